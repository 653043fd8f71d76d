"""Running calls on other threads, without keeping the program from exiting, as an executor's threads would."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_background(thread_name: str, function: Callable[..., Result], *args: Any) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=thread_name, daemon=True).start()
    return future


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """The results in order. Each thread, the caller's among them, takes the next item whenever it is free."""
    results: list[Any] = [None] * len(items)
    waiting = deque(range(len(items)))

    def work() -> None:
        try:
            while (place := _next_of(waiting)) is not None:
                results[place] = function(items[place])
        finally:
            waiting.clear()

    helpers = [in_background("distboost-helper", work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results


def _next_of(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
