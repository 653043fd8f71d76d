"""What the workers of one `Workers` hold, and how that follows a change of the layout."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.layout import Layout, Span, contiguous_layout, divided_layout, fair_shares
from distboost.distributed.memory import MemoryNeeds, measure_memory, memory_limits, plan_memory
from distboost.distributed.raw_values import RawRows
from distboost.errors import DataError
from distboost_actors import Group, Member, Worker

if TYPE_CHECKING:
    from distboost.distributed.elasticity import Elasticity
    from distboost.distributed.loading import RunShards

# In `Worker.state`, a key leads to a list of objects, one for each of the worker's shards. It has None for a shard that
# the worker has just been given. Objects that were made from others share their number. Anything
# but a list has nothing to do with the shards.
Key = tuple[int, str]
Command = tuple[Key, Callable[..., Any], tuple[Any, ...]]
EventKind = Literal["join", "drain", "loss", "balance", "decision"]

log = logging.getLogger("distboost")

_HELD: Key = (-1, "")


class Event(NamedTuple):
    """A change of the workers, for the log and the summary."""

    event: EventKind
    time: float
    round: int | None  # the rounds that the model had; None while the data loads
    worker: int | None
    host: str | None
    node: str | None
    message: str


class Placement:
    """All jobs on one `Workers` share it."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.layout = contiguous_layout(group.members, fair_shares(group.members, {}, {}))
        self.generation = 0  # rises whenever the workers may no longer hold what the driver thinks they do
        self.deferred: list[Command] = []
        self.garbage: list[int] = []  # the numbers of the objects that the workers have yet to free
        self.runs: list[RunShards] = []
        self.user = -1  # the number of the `Cluster` that called the workers last
        self.elasticity: Elasticity | None = None
        self.needs: MemoryNeeds | None = None  # of the latest run
        self.speeds: dict[Member, float] = {}  # in data sets a second
        self.limits: dict[Member, int] = {}  # in bytes
        self.events: list[Event] = []
        self.round: int | None = None
        self._told: Layout | None = None  # what the workers have last been told
        if group.in_process:
            self.synchronize()

    @property
    def shards(self) -> list[list[int]]:
        return self.layout.shards

    @property
    def has_all_members(self) -> bool:
        """Whether the layout's workers are those of the group."""
        return list(self.layout.members) == self.group.members

    def invalidate(self) -> None:
        self.deferred = []
        self.generation += 1

    def fair_shares(self, members: Sequence[Member]) -> list[float]:
        capacities = {member: limit / self.needs.total for member, limit in self.limits.items()} if self.needs else {}
        return fair_shares(members, self.speeds, capacities)

    def switch_to(self, layout: Layout) -> None:
        """Shards that are neither kept nor staged are left empty, and are loaded when they are next needed."""
        if layout != self.layout:
            self.invalidate()
            self.layout = layout
            if not self.has_all_members:
                self.group.regroup(layout.members)
        self.synchronize()

    def synchronize(self) -> None:
        """Divide the rows of any workers that are gone, and make sure that all workers know the layout."""
        if not self.has_all_members:
            self.layout = self._divide()
        if self._told is self.layout:
            return
        self.group.call_each(_take_spans, [(self.layout.spans_of(member),) for member in self.layout.members])
        self._told = self.layout

    def arrange(self) -> None:
        """While no rows are loaded, workers can come and go, and rows be shared anew, at no cost."""
        changes = self.group.changes()
        members = sorted({*self.group.members, *changes.arrived} - {*changes.draining}) or self.group.members
        before = self.layout
        self.switch_to(contiguous_layout(members, self.fair_shares(members)))
        if self.needs:
            self._measure_limits()
            self.switch_to(contiguous_layout(members, self.fair_shares(members)))
        self.record_change(before)

    def record(self, kind: EventKind, member: Member | None, message: str, level: int = logging.INFO) -> None:
        slot, host, node = (member.slot, member.address[0], member.node or None) if member else (None, None, None)
        message = f"{message[0].upper()}{message[1:]}"
        self.events.append(Event(kind, round(time.time(), 3), self.round, slot, host, node, message))
        log.log(level, "%s", message)

    def record_change(self, before: Layout) -> None:
        """The workers that have joined and left in an orderly way."""
        now = f"There {'is 1 worker' if self.group.size == 1 else f'are {self.group.size} workers'} now."
        when = "" if self.round is None else f" after round {self.round:,}"
        for member in (member for member in self.layout.members if member not in before.members):
            self.record("join", member, f"{member} has joined{when}. {now}")
        for member in (member for member in before.members if member not in self.layout.members):
            self.record("drain", member, f"{member} has left{when}, as its node is being drained. {now}")

    def _divide(self) -> Layout:
        """If the rows cannot be held without the lost workers, not even on disk, this waits for a new worker."""
        while True:
            self._measure_limits()
            layout = divided_layout(self.layout, self.group.members, self.fair_shares(self.group.members))
            try:
                if self.needs:
                    plan_memory(self.group, self.needs, layout.shares())
            except DataError as error:
                log.warning("The remaining workers cannot hold all rows, so training waits for another. %s", error)
                arrived = self.group.wait_for_arrival()
                self.group.regroup(sorted([*self.group.members, arrived]))
                self.record("join", arrived, f"{arrived} has joined.")
            else:
                return layout

    def _measure_limits(self) -> None:
        self.limits = dict(zip(self.group.members, memory_limits(self.group.call(measure_memory)), strict=True))


class PerWorker(list[Any]):
    """In `Worker.state`: one object for the whole worker. It is dropped when the worker's shards change."""


@dataclass
class Staging:
    """Objects for the shards that a worker is going to have."""

    number: int
    objects: dict[Key, dict[Span, Any]] = field(default_factory=dict)


@dataclass
class HeldRows:
    """A worker's own part of the layout."""

    spans: list[Span] = field(default_factory=list)
    staging: Staging | None = None
    progress: int = 0  # the rows or items that its current call has read


def held_rows(worker: Worker) -> HeldRows:
    return worker.state.setdefault(_HELD, HeldRows())


def _take_spans(worker: Worker, spans: list[Span]) -> None:
    held = held_rows(worker)
    staged, held.staging = held.staging.objects if held.staging else {}, None
    for key in {*(key for key, value in list(worker.state.items()) if isinstance(value, list)), *staged}:
        objects = worker.state.pop(key, [])
        if isinstance(objects, PerWorker):
            continue
        for each in objects:
            if isinstance(each, BinnedShard):
                # Its buffers for growing trees depend on the worker's rank and on its other shards.
                each.forget_all_but(RawRows)
        by_span = dict(zip(held.spans, objects, strict=False)) | staged.get(key, {})
        worker.state[key] = [by_span.get(span) for span in spans]
    held.spans = spans
