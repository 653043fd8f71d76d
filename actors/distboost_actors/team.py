"""The threads of one worker."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Team:
    """Runs a function on several items at the same moment, each on its own thread, so the calls may wait for each other."""

    def __init__(self) -> None:
        self._inboxes: list[SimpleQueue[Any]] = []

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The first item runs on the calling thread. All calls end before the first error among them is raised."""
        if len(items) < 2:
            return [function(item) for item in items]
        while len(self._inboxes) < len(items) - 1:
            self._inboxes.append(SimpleQueue())
            threading.Thread(target=_serve, args=(self._inboxes[-1],), daemon=True).start()
        outbox: SimpleQueue[Any] = SimpleQueue()
        for position in range(1, len(items)):
            self._inboxes[position - 1].put((function, items[position], position, outbox))
        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        try:
            results[0] = function(items[0])
        finally:
            for _ in items[1:]:
                position, outcome, failed = outbox.get()
                (errors if failed else results)[position] = outcome
        if errors:
            raise errors[min(errors)]
        return results

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        self._inboxes = []


def _serve(inbox: "SimpleQueue[Any]") -> None:
    while _serve_one(inbox.get()):
        pass


def _serve_one(task: Any) -> bool:
    """A function of its own, so that an idle thread keeps no data alive."""
    if task is None:
        return False
    function, item, position, outbox = task
    try:
        outbox.put((position, function(item), False))
    except BaseException as error:
        outbox.put((position, error, True))
    return True
