"""The thread pool of one worker."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from distboost_actors.forks import after_fork

Item = TypeVar("Item")
Result = TypeVar("Result")


class Resident(Protocol):
    """Keeps threads of the pool between calls, and gives them work in a way of its own."""

    def serve(self, position: int) -> object:
        """Run by one thread, until the resident is dismissed or has no more use for it."""

    def dismiss(self) -> None: ...


class ThreadPool:
    """Runs a function on several items at once, each on its own thread, so the calls may wait for each other."""

    def __init__(self) -> None:
        self._task_queues: list[SimpleQueue[Any]] = []
        self.resident: Resident | None = None
        after_fork(self, ThreadPool._forget_threads)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], cancel: Callable[[], None] = lambda: None
    ) -> list[Result]:
        """The first item runs on the calling thread. If calls fail, the first error is raised once all have ended.

        After an error, `cancel` is called, and must unblock any call that waits for the failed one.
        """
        if len(items) < 2:
            return [function(item) for item in items]
        self._free_threads(len(items) - 1)
        outcomes: SimpleQueue[Any] = SimpleQueue()
        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        running = 0
        try:
            for position in range(1, len(items)):
                self._task_queues[position - 1].put((function, items[position], position, outcomes, cancel))
                running += 1
            results[0] = function(items[0])
        except BaseException:
            cancel()
            raise
        finally:
            for _ in range(running):
                position, outcome, failed = outcomes.get()
                (errors if failed else results)[position] = outcome
        if errors:
            raise errors[min(errors)]
        return results

    def lend(self, resident: Resident, count: int) -> None:
        """Start `resident.serve` for positions 1 to `count - 1`, and return. The next `map` takes the threads back."""
        self._free_threads(count - 1)
        for position in range(1, count):
            self._task_queues[position - 1].put((resident.serve, position, position, SimpleQueue(), resident.dismiss))
        self.resident = resident  # last, or Ctrl-C could leave a resident with too few threads

    def close(self) -> None:
        self._free_threads(0)
        for tasks in self._task_queues:
            tasks.put(None)
        self._forget_threads()

    def _free_threads(self, count: int) -> None:
        if resident := self.resident:
            self.resident = None
            resident.dismiss()
        while len(self._task_queues) < count:
            tasks: SimpleQueue[Any] = SimpleQueue()
            threading.Thread(target=_run_tasks, args=(tasks,), daemon=True).start()
            self._task_queues.append(tasks)  # after the start, or Ctrl-C could leave a queue without a thread

    def _forget_threads(self) -> None:
        self._task_queues, self.resident = [], None


def _run_tasks(tasks: "SimpleQueue[Any]") -> None:
    while _run_task(tasks.get()):
        pass


def _run_task(task: Any) -> bool:
    """A separate function, so that an idle thread holds no reference to its last task's data."""
    if task is None:
        return False
    function, item, position, outcomes, cancel = task
    try:
        outcomes.put((position, function(item), False))
    except BaseException as error:
        cancel()
        outcomes.put((position, error, True))
    return True
