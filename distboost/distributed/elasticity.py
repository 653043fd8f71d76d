"""Deciding, between rounds, when workers join and leave, and when rows are shared anew by the workers' speeds."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import NamedTuple

from distboost.distributed.cluster import Cluster
from distboost.distributed.handover import Handover
from distboost.distributed.layout import Layout, contiguous_layout, divided_layout
from distboost.errors import DataError, counted
from distboost_actors import Changes, Member, Offer, Worker
from distboost_actors.group import short_node_id

log = logging.getLogger("distboost")

_CHECK_SECONDS = 0.05
_WINDOW_SECONDS, _WINDOW_ROUNDS = 1.0, 2  # the least over which speeds are measured
_LONGEST_WAIT_SECONDS, _DRAIN_RETRY_SECONDS = 300, 3
_LEAST_GAIN = 0.05  # of a round's time. A smaller one may be noise
_TIDY_SECONDS = 30  # for a replacement to come, before the shards that a loss has left are merged
_FRAGMENTS_COST = 0.1  # of a round's time, for the second shard that each thread then has

# Rough costs, from benchmarks/elasticity.py and the scaling suite. They decide only whether a change is worth it.
_PAUSE_SECONDS = 0.5
_START_SECONDS = 15  # of a worker on a new node, which has to compile
_BYTES_PER_SECOND = 100e6  # that a worker takes over
_CALL_SECONDS = 0.0002  # what a call costs a worker, however few rows it has
_PEER_SECONDS = 0.0001  # what one more worker adds to a call
_SECOND_HOST_SECONDS = 0.004  # what a round loses when its trees, which grew in shared memory, take a call a level


class _Reading(NamedTuple):
    time: float
    rounds: int
    busy: list[float]  # by rank
    calls: int


class Pace(NamedTuple):
    """Of one round, on average over a window."""

    seconds: float
    busy: list[float]  # by rank
    calls: float


def seconds_saved(pace: Pace, threads: int, offer: Offer) -> float:
    """For each round, if workers that have `threads` in all were joined by those of the offer."""
    added = offer.workers * offer.threads
    divisible = max(max(pace.busy) - pace.calls * _CALL_SECONDS, 0)
    return divisible * added / (threads + added) - pace.calls * offer.workers * _PEER_SECONDS


class Elasticity:
    """All runs on the workers share it. One handover is under way at a time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._placement, self._group = cluster, cluster.placement, cluster.group
        self._handover: Handover | None = None
        self._rounds = 0
        self._next_check = self._failed_at = 0.0
        self._failures = 0
        self._declined: set[str] = set()
        self._members = self._group.members
        self._window_seconds = _WINDOW_SECONDS
        self._restart_measuring()

    def before_round(self, may_grow: bool) -> None:
        self._rounds += 1
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _CHECK_SECONDS
        changes = self._group.changes()
        if self._handover and not self._advance(self._handover, changes):
            return
        if self._generation != self._placement.generation:
            self._restart_measuring()
            return  # this round restores what the workers lack
        backoff = min(2**self._failures - 1, _DRAIN_RETRY_SECONDS if changes.draining else _LONGEST_WAIT_SECONDS)
        if now >= self._failed_at + backoff and not self._follow(changes) and (pace := self._measure()):
            for offer in changes.offers if may_grow else ():
                self._consider(offer, pace)
            self._balance(pace)

    def stop(self) -> None:
        if self._handover:
            self._handover.cancel()

    def _advance(self, handover: Handover, changes: Changes) -> bool:
        """Finish the handover if it is ready, or give it up if events have overtaken it. False while it goes on."""
        usable = {*self._group.members, *changes.arrived} - {*changes.draining}
        if handover.is_stale or not usable.issuperset(handover.members):
            handover.cancel()
            self._handover = None
            return True
        if not handover.staged.done():
            return False
        self._handover = None
        try:
            handover.finish()
        except (OSError, CancelledError, DataError, MemoryError) as error:
            handover.cancel()
            self._failures, self._failed_at = self._failures + 1, time.monotonic()
            if self._failures == 1 and not self._group.losses():
                log.warning("Rows could not be moved between workers, which will be tried again: %s", error)
            return True
        finally:
            if self._placement.layout is not handover.before and self._placement.has_all_members:
                self._record(handover)
        self._failures = 0
        return True

    def _record(self, handover: Handover) -> None:
        layout = self._placement.layout
        self._placement.record_change(handover.before)
        if layout.members == handover.before.members:
            shares = zip(layout.members, layout.shares(), strict=True)
            listed = ", ".join(f"{share:.0%} on worker {member.slot}" for member, share in shares)
            self._placement.record(
                "balance", None, f"The rows have been shared anew, by the workers' speeds: {listed}."
            )

    def _follow(self, changes: Changes) -> bool:
        """Start to hand rows over to new workers, and from draining ones. The last one stays until another comes."""
        members = sorted({*self._group.members, *changes.arrived} - {*changes.draining})
        if not members or members == self._group.members:
            return False
        for member in changes.draining if not self._failures else ():
            log.info("The node of %s is being drained, so it is handing over its rows.", member)
        for member in changes.arrived:
            log.info("A new %s is loading its rows while training goes on.", member)
        # A draining node has little time, so then no other rows are moved.
        is_urgent, before = len(changes.arrived) <= len(changes.draining), self._placement.layout
        self._start(members, (lambda *plan: divided_layout(before, *plan)) if is_urgent else contiguous_layout)
        return True

    def _start(self, members: list[Member], make_layout: Callable[[list[Member], list[float]], Layout]) -> None:
        shares = self._placement.fair_shares
        self._handover = Handover(self._cluster, members, lambda: make_layout(members, shares(members)))
        self._restart_measuring()

    # Speeds.

    def _restart_measuring(self) -> None:
        self._generation, self._since = self._placement.generation, time.monotonic()
        self._reading: _Reading | None = None
        self._first_round = self._rounds + 2  # the first round on new shards also allocates, and may compile
        self._was_uneven = False
        if self._members != self._group.members:
            self._members, self._window_seconds = self._group.members, _WINDOW_SECONDS

    def _measure(self) -> Pace | None:
        """At the end of each window."""
        before, now = self._reading, time.monotonic()
        if self._rounds < (before.rounds + _WINDOW_ROUNDS if before else self._first_round):
            return None
        if before and now - before.time < self._window_seconds:
            return None
        busy, calls = zip(*self._group.call(_usage), strict=True)
        after = self._reading = _Reading(now, self._rounds, list(busy), calls[0])
        if before is None:
            return None
        rounds = after.rounds - before.rounds
        spent = [max(new - old, 1e-9) / rounds for old, new in zip(before.busy, after.busy, strict=True)]
        return Pace((after.time - before.time) / rounds, spent, (after.calls - before.calls) / rounds)

    def _balance(self, pace: Pace) -> None:
        """Move rows if two windows in a row show that it would pay."""
        placement, members, layout = self._placement, self._group.members, self._placement.layout
        speeds = [share / busy for share, busy in zip(layout.shares(), pace.busy, strict=True)]
        if self._was_uneven:
            speeds = [(speed + placement.speeds[member]) / 2 for member, speed in zip(members, speeds, strict=True)]
        placement.speeds = dict(zip(members, speeds, strict=True))
        now, even = (
            max(share / speed for share, speed in zip(shares, speeds, strict=True))
            for shares in (layout.shares(), placement.fair_shares(members))
        )
        saved = now - even
        if layout.is_fragmented and time.monotonic() - self._since > _TIDY_SECONDS:
            saved = max(saved, _FRAGMENTS_COST * pace.seconds)
        is_uneven = saved > _LEAST_GAIN * pace.seconds and self._total_saved(saved, pace, 0) > 0
        if is_uneven and self._was_uneven:
            # Longer and longer windows keep a noisy machine from moving rows back and forth.
            self._window_seconds = min(2 * self._window_seconds, _LONGEST_WAIT_SECONDS / 10)
            self._start(members, contiguous_layout)
        else:
            self._was_uneven = is_uneven

    def _consider(self, offer: Offer, pace: Pace) -> None:
        if offer.node in self._declined:
            return
        threads = sum(member.threads for member in self._group.members)
        saved = seconds_saved(pace, threads, offer) - _SECOND_HOST_SECONDS * (
            self._cluster.allreduce == "shared_memory"
        )
        total = self._total_saved(saved, pace, _START_SECONDS)
        room = f"{counted(offer.workers, 'worker')} of {counted(offer.threads, 'thread')}"
        found = f"The new node {short_node_id(offer.node)} has room for {room}."
        if total > 0:
            self._group.accept(offer)
            decision = f"It is taken, since that should make a round about {saved / pace.seconds:.0%} shorter."
        else:
            self._declined.add(offer.node)
            why = "the run will end before it could help" if saved > 0 else "it would not make a round shorter"
            decision = f"It is not taken, since {why}."
        self._placement.record("decision", None, f"{found} {decision}")

    def _total_saved(self, saved: float, pace: Pace, start_seconds: float) -> float:
        """Over the rounds that will be left when a handover is done, less the pause."""
        needs, runs = self._placement.needs, self._placement.runs
        moving = start_seconds + (needs.total if needs else 0) / self._group.size / _BYTES_PER_SECOND
        rounds_left = sum(run.rounds_left for run in runs) - moving / pace.seconds
        return saved * rounds_left - _PAUSE_SECONDS if saved > 0 else -math.inf


def _usage(worker: Worker) -> tuple[float, int]:
    return worker.busy_seconds, worker.calls
