"""A group of workers, as its user sees it. Backends differ only in where the workers live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from distboost_actors.team import Team

Result = TypeVar("Result")


class WorkerLost(Exception):
    """A worker died or froze. The call in flight is abandoned on all workers, and `Group.recover` must come next."""


class Worker:
    """What a function that runs on a worker is given."""

    def __init__(self, threads: int) -> None:
        self.rank = 0
        self.size = 1
        self.threads = threads
        self.team = Team()
        self.state: dict[Any, Any] = {}  # lasts from call to call, and through the loss of other workers

    def all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        """Send `messages[r]` to rank r and return what each rank sent here. All workers call it at the same point.

        Arrays that arrive are writable and aligned. The worker's message to itself is not copied.
        """
        return list(messages)


class Group(ABC):
    size: int
    threads: int  # for each worker
    in_process: bool = False  # True if arguments and results are shared with the caller instead of pickled

    @abstractmethod
    def call_each(self, function: Callable[..., Result], args: Sequence[tuple[Any, ...]]) -> list[Result]:
        """`function(worker, *args[rank])` on every worker. An error on a worker is raised here, as itself."""

    def call(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(worker, *args)` on every worker."""
        return self.call_each(function, [args] * self.size)

    @abstractmethod
    def recover(self) -> list[int | None]:
        """Replace the lost workers, or shrink if that cannot be done. For each rank: its old rank, or None if it is new."""

    @abstractmethod
    def close(self) -> None: ...
