"""The allreduce of histograms: summing them over all shards, for the split search.

The threads of a team read each other's histograms in shared memory. With several teams, each sums its own as it packs
them, and sends them one of two ways:

- To the driver, which sums and searches them. A level takes two hops, but the driver receives every team's histograms.
- By reduce-scatter. The bins are cut into one slice for each thread that searches, and each worker gets only its own
  threads' slices. So a team sends less than one histogram for each node, however many teams there are. Each slice's
  best split then goes to the driver, which makes three hops.
"""

import enum
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distboost.distributed.barrier import barrier_wait_kernel
from distboost.distributed.team import Hosts, Team
from distboost.errors import counted
from distboost.tree.wire import add_words, most_words, pack

_DRIVER = -1


class Allreduce(enum.Enum):
    SHARED_MEMORY = "shared_memory"
    DRIVER = "driver"
    REDUCE_SCATTER = "reduce_scatter"


def describe_allreduce(way: Allreduce, hosts: Hosts) -> str:
    count = sum(map(len, hosts))
    workers = counted(count, "worker")
    if way is Allreduce.SHARED_MEMORY:
        return f"The histograms of {workers} are summed in shared memory."
    within = "" if len(hosts) == count else f" in shared memory on each of {len(hosts)} hosts, and then"
    between = "the driver" if way is Allreduce.DRIVER else "reduce-scatter"
    return f"The histograms of {workers} are summed{within} by {between}."


class Level(NamedTuple):
    """A team's histograms for one level of one tree."""

    built: np.ndarray  # int64[sources, jobs or more, outputs, rows, 2]
    jobs: int
    edges: Sequence[int]  # where each worker's slices start, and the last one's end
    root_sums: np.ndarray | None  # int64[sources, outputs, 2], at the root


class Message(NamedTuple):
    """Levels are numbered by their place in the exchange."""

    words: list[tuple[int, np.ndarray]]
    root_sums: list[tuple[int, np.ndarray]]  # of the whole team, from its first worker alone

    def add_to(self, histograms: Sequence[np.ndarray], root_sums: Sequence[np.ndarray]) -> None:
        """Both have an entry for each level."""
        for level, words in self.words:
            add_words(words, histograms[level])
        for level, sums in self.root_sums:
            root_sums[level][:] += sums


class _Piece(NamedTuple):
    to: int
    level: int
    first: int
    last: int


class Reducer:
    """A worker's part. All workers call the same method once they have built their histograms."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._outboxes = [np.empty(0, np.int64) for _ in team.threads]

    def send_to_driver(self, levels: Sequence[Level]) -> Message:
        """This worker's share of its team's sums. It is good until the next call."""
        return self._pack(levels, [{_DRIVER: (0, level.edges[-1])} for level in levels])[_DRIVER]

    def reduce_scatter(self, levels: Sequence[Level]) -> list[np.ndarray]:
        """Add the other teams' sums of this worker's slices to its first thread's histograms.

        Returns for each level the global root sums as int64[sources, outputs, 2], with all in the first source.
        """
        team, worker = self._team, self._team.worker
        others = [rank for rank in range(worker.size) if rank not in team.ranks]
        messages = self._pack(levels, [{to: (each.edges[to], each.edges[to + 1]) for to in others} for each in levels])
        # The team's own are left as they are, since its other workers are reading them.
        totals = [np.zeros((len(level.built), level.built.shape[2], 2), np.int64) for level in levels]
        for total, level in zip(totals, levels, strict=True):
            if level.root_sums is not None:
                total[0] = level.root_sums.sum(axis=0)
        arrived = worker.all_to_all([messages.get(rank) for rank in range(worker.size)]) if others else []
        histograms, sums = [level.built[team.first] for level in levels], [total[0] for total in totals]
        for message in filter(None, arrived):
            message.add_to(histograms, sums)
        if others and team.is_shared:  # the search reads whole words of marks, and so a little of the next slice
            team.run(lambda _: barrier_wait_kernel(team.barrier, team.size))
        return totals

    def _pack(self, levels: Sequence[Level], ranges: Sequence[Mapping[int, tuple[int, int]]]) -> dict[int, Message]:
        """A message for each receiver in `ranges`, which has their bins for each level."""
        team, pieces = self._team, _cut(ranges, self._team.size)

        def pack_share(thread: int) -> list[tuple[_Piece, np.ndarray]]:
            if team.is_shared and not barrier_wait_kernel(team.barrier, team.size):
                return []
            return self._pack_pieces(thread, levels, pieces[team.first + thread :: team.size])

        packed = team.run(pack_share) if pieces or team.is_shared else []
        roots = [level.root_sums for level in levels] if team.first == 0 else []
        sums = [(level, each.sum(axis=0)) for level, each in enumerate(roots) if each is not None]
        messages = {to: Message([], sums) for to in ranges[0]}
        for piece, words in itertools.chain(*packed):
            if len(words):
                messages[piece.to].words.append((piece.level, words))
        return messages

    def _pack_pieces(
        self, thread: int, levels: Sequence[Level], pieces: Sequence[_Piece]
    ) -> list[tuple[_Piece, np.ndarray]]:
        needed = sum(most_words(levels[at].jobs * levels[at].built.shape[2], b - a) for _, at, a, b in pieces)
        if needed > len(self._outboxes[thread]):
            self._outboxes[thread] = np.empty(needed, np.int64)
        free, packed = self._outboxes[thread], []
        for piece in pieces:
            used = pack(levels[piece.level].built, levels[piece.level].jobs, piece.first, piece.last, free)
            packed.append((piece, free[:used]))
            free = free[used:]
        return packed


def _cut(ranges: Sequence[Mapping[int, tuple[int, int]]], threads: int) -> list[_Piece]:
    """Into as few pieces as will keep all the threads busy."""
    parts = -(-threads // max(sum(map(len, ranges)), 1))
    return [
        _Piece(to, level, first + (last - first) * part // parts, first + (last - first) * (part + 1) // parts)
        for level, by_receiver in enumerate(ranges)
        for to, (first, last) in by_receiver.items()
        for part in range(parts)
    ]
