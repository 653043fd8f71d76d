"""The interface of a group of workers. Backends differ only in where the workers live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from distboost_actors.handshake import Address
from distboost_actors.settings import GroupSettings
from distboost_actors.thread_pool import ThreadPool

Result = TypeVar("Result")


class WorkerLost(Exception):
    """A worker died, froze or was cut off. The current call is aborted on all workers. Call `Group.recover` next."""


class StartError(Exception):
    """The workers cannot be placed or started. The message states what was needed and what is available."""


class CallAborted(BaseException):
    """The call has failed elsewhere. Not an Exception, so that the function that was called does not catch it."""


class Member(NamedTuple):
    """One worker process."""

    slot: int  # its number in logs and names, which its replacement takes over
    serial: int  # tells it from others that have had the slot
    threads: int
    address: Address
    pid: int
    node: str = ""  # Ray's id of its node

    @property
    def place(self) -> str:
        return f"{self.address[0]}, node {short_node_id(self.node)}" if self.node else self.address[0]

    def __str__(self) -> str:
        return f"worker {self.slot} (process {self.pid} on {self.place})"


class Loss(NamedTuple):
    member: Member
    cause: str  # a phrase to follow the worker's name
    expected: bool  # it had given notice


class Offer(NamedTuple):
    """Room on a new node, for a group that was given no upper size."""

    node: str
    workers: int
    threads: int  # of each


class Changes(NamedTuple):
    """What the group's user may act on, at a moment of its choosing."""

    arrived: Sequence[Member] = ()  # started, and without a rank so far
    draining: Sequence[Member] = ()  # members whose nodes are about to go
    offers: Sequence[Offer] = ()


class Traffic(NamedTuple):
    """Bytes sent since the group started."""

    driver: int = 0  # to and from the driver
    peers: int = 0  # from worker to worker


class Worker:
    """The first argument of every function that runs on a worker."""

    def __init__(self, threads: int, settings: GroupSettings) -> None:
        self.settings = settings
        self.rank = 0
        self.size = 1
        self.threads = threads
        self.pool = ThreadPool()
        self.state: dict[Any, Any] = {}  # kept between calls, and when other workers are lost
        self.calls = 0
        self.busy_seconds = 0.0  # spent in calls, and not waiting for other workers
        self.epoch = 0  # rises on all workers between the same two calls, after a failed call or a change of ranks

    def all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        """Send `messages[r]` to rank r and return what each rank sent here. All workers call it at the same point.

        Arrays that arrive are writable and aligned. The worker's message to itself is not copied.
        """
        return list(messages)

    def on_abort(self, method: Callable[[], None]) -> None:
        """Have a bound method called, on any thread, if a call fails here or elsewhere. Its object is not kept alive.

        This is how a wait for another worker ends, if that wait is not in `all_to_all`. It holds for this epoch.
        """

    def call_in_background(self, member: Member, function: Callable[..., Result], *args: Any) -> Result:
        """As `Group.call_in_background`, from one worker to another or to itself."""
        return function(self, *args)


class Group(ABC):
    """Workers that are called together. Their *ranks* number them from 0, and change when the members do."""

    members: list[Member]  # by rank
    in_process: bool = False  # True if arguments and results are shared with the caller instead of pickled

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def wanted_size(self) -> int:
        """The size that it grows to, as workers arrive."""
        return self.size

    @property
    def threads(self) -> int:
        """Of the largest worker."""
        return max(member.threads for member in self.members)

    @abstractmethod
    def call_each(self, function: Callable[..., Result], args: Sequence[tuple[Any, ...]]) -> list[Result]:
        """`function(worker, *args[rank])` on every worker. An exception on a worker is raised again here."""

    def call(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(worker, *args)` on every worker."""
        return self.call_each(function, [args] * self.size)

    @abstractmethod
    def call_in_background(self, member: Member, function: Callable[..., Result], *args: Any) -> Result:
        """`function(worker, *args)` on a new thread of one worker, which need not have a rank.

        Any thread may call this, while other calls go on. If the worker is lost, it raises ConnectionError.
        """

    def pids(self) -> list[int]:
        """Each rank's process id, on its own node."""
        return [member.pid for member in self.members]

    def traffic(self) -> Traffic:
        return Traffic()

    @abstractmethod
    def close(self) -> None: ...

    # Only workers in other processes come and go.

    def changes(self) -> Changes:
        """It returns at once."""
        return Changes()

    def accept(self, offer: Offer) -> None:
        """Start workers in the room that was offered. They turn up in `changes`."""
        raise NotImplementedError

    def regroup(self, members: Sequence[Member]) -> None:
        """Give these workers the ranks, in this order, and stop the present members that are not among them."""
        raise NotImplementedError

    def wait_for_arrival(self) -> Member:
        """The next worker that starts. It raises StartError if none does in time."""
        raise NotImplementedError

    def losses(self) -> list[Loss]:
        """The members that are lost."""
        return []

    def recover(self) -> list[Loss]:
        """Go on without the lost members, and with those replacements that start soon. Returns who was lost."""
        return []


def short_node_id(node: str) -> str:
    return f"{node[:6]}..{node[-4:]}"
