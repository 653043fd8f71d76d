"""Choosing how trees are grown: the allreduce, the threads, and the memory for histograms. No choice changes a tree."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distboost.data.binned import Bundling, Cuts
from distboost.distributed.budget import LEAST_SLOTS, MOST_BUILT_BYTES, MOST_KEPT_BYTES, budget_of
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Hosts
from distboost.tree.allreduce import Allreduce
from distboost.tree.allreduce_choice import choose_allreduce
from distboost.tree.builder import GrowerConfig, TreeBuilder
from distboost.tree.feature_parallel import FeatureParallelBuilder, PanelBuilder, count_feature_threads, suits_panels
from distboost.tree.frontier import Capacity
from distboost.tree.gain import TreeParams
from distboost.tree.layout import HistogramLayout, make_layout
from distboost.tree.occupancy import BIN_BYTES
from distboost_actors import Group, Worker

_BUILT_BYTES = 16 * 2**20  # for each shard: the histograms of one tree in one exchange
_CACHE_BYTES = 2**19  # the same in shared memory, where it pays to search histograms while they are in cache
_MOST_JOBS = 128
_FIRST_NODES = 2048
# Python handles signals only between kernels, so the driver grows a tree over more bins than this a level at a time.
_MOST_CELLS_IN_ONE_CALL = 2**28
# For each worker: what further trees in the same exchanges may take. A tree that needs much gains little by sharing.
_TOGETHER_BYTES = 256 * 2**20
_PARTITION_ROW_BYTES = 10


class WorkerRoom(NamedTuple):
    paged: bool  # whether a level takes a pass over pages
    histogram_bytes: float  # the most that one tree's histograms may take
    free_bytes: float  # of its limit, once the bins have theirs
    shards: int
    rows: int


def measure_room(worker: Worker, inputs: list[TreeInput]) -> WorkerRoom:
    budget, rows = budget_of(worker), sum(each.binned.block.rows for each in inputs)
    paged = not all(each.binned.is_whole for each in inputs)
    free = budget.limit - budget.essential_bytes - budget.bin_bytes
    return WorkerRoom(paged, budget.histogram_bytes, free, len(inputs), rows)


@dataclass
class Planner:
    cuts: Cuts
    bundling: Bundling
    params: TreeParams
    rows: int
    outputs: int  # of a tree
    trees: int  # of a round
    builder: type[TreeBuilder]
    device: str

    def plan(
        self, group: Group, rooms: list[WorkerRoom], hosts: Hosts, way: Allreduce | None, in_use: str | None
    ) -> GrowerConfig:
        """`way` is given if it is forced."""
        paged, has_latency = any(room.paged for room in rooms), self.builder.levels_have_latency
        built = MOST_BUILT_BYTES if paged else _BUILT_BYTES
        capacity = self._capacity(rooms, built, speculative=True)
        alone = paged or (len(hosts) == 1 and not way) or not self.builder.grows_together
        trees = 1 if alone else self._count_together(rooms, capacity)
        way = way or choose_allreduce(group, hosts, trees, self._level_bytes(capacity), in_use)
        whole_trees = way is Allreduce.SHARED_MEMORY and not paged and self._allows_whole_trees(group, rooms)
        if way is Allreduce.DRIVER:
            capacity = capacity._replace(slots=max(capacity.slots // len(rooms), LEAST_SLOTS))
        if whole_trees and not has_latency:
            capacity = self._capacity(rooms, _CACHE_BYTES, speculative=False)
        threads, builder = self._threads(group, rooms, capacity)
        return GrowerConfig(self.params, capacity, threads, builder, self.device, hosts, way, whole_trees, trees)

    @cached_property
    def _layout(self) -> HistogramLayout:
        return make_layout(self.cuts, self.bundling, np.ones(len(self.params.monotone), np.bool_), 1)

    @property
    def _histogram_bytes(self) -> int:
        return max(1, int(self._layout.slices[-1])) * self.outputs * BIN_BYTES

    def _allows_whole_trees(self, group: Group, rooms: list[WorkerRoom]) -> bool:
        if self.builder.levels_have_latency:
            return group.size == 1  # the first thread of the team builds all the histograms
        cells = self.rows * (len(self._layout.byte_columns) + len(self._layout.wide_columns))
        return not group.in_process or cells // rooms[0].shards <= _MOST_CELLS_IN_ONE_CALL

    def _threads(
        self, group: Group, rooms: list[WorkerRoom], capacity: Capacity
    ) -> tuple[tuple[int, ...], type[TreeBuilder]]:
        """How many threads of each worker take part, and how they divide the work."""
        layout, nodes = self._layout, min(capacity.nodes // 2, 2 * self.params.max_leaves or capacity.nodes)
        searched = int(layout.slices[-1]) * capacity.outputs * nodes // group.size
        threads = tuple(self.builder.count_threads(room.shards, searched, group.size) for room in rooms)
        if threads == (1,) and not capacity.speculative:
            count = count_feature_threads(layout, self.rows, group.threads)
            if suits_panels(layout, self.rows):
                return (count,), PanelBuilder
            if count > 1:
                return (count,), FeatureParallelBuilder
        return threads, self.builder

    def _capacity(self, rooms: list[WorkerRoom], built_bytes: int, speculative: bool) -> Capacity:
        """Each thread builds up to `built_bytes` at a time, and all of a worker's histograms fit its room."""
        params, cuts, size, copies = self.params, self.cuts, self._histogram_bytes, _copies(rooms)
        allowed_bytes = min(room.histogram_bytes for room in rooms)
        nodes = min(_FIRST_NODES, 2 ** min(params.max_depth + 1, 30))
        jobs = max(2, min(_MOST_JOBS, nodes // 4 + 1, int(min(built_bytes, allowed_bytes / (copies + 1))) // size))
        # Without its parent's histogram, both children's are built.
        kept_bytes = int(min(MOST_KEPT_BYTES, allowed_bytes - jobs * copies * size))
        slots = min(2 ** min(params.max_depth, 14), kept_bytes * len(rooms) // size)
        categories = int(np.diff(cuts.starts)[cuts.categorical].max(initial=0))
        codes = min(categories, params.max_cat_threshold)
        return Capacity(nodes, max(slots, LEAST_SLOTS), jobs, self.outputs, codes, speculative)

    def _count_together(self, rooms: list[WorkerRoom], capacity: Capacity) -> int:
        """The budget provides for one tree. The others get half of what is free, in batches of equal size."""
        kept = min(capacity.slots, self.params.max_leaves or capacity.slots) / len(rooms)
        histograms = (capacity.jobs * _copies(rooms) + kept) * self._histogram_bytes
        further = min(
            min(room.free_bytes / 2, _TOGETHER_BYTES) // (histograms + room.rows * _PARTITION_ROW_BYTES)
            for room in rooms
        )
        return math.ceil(self.trees / math.ceil(self.trees / (1 + max(further, 0))))

    def _level_bytes(self, capacity: Capacity) -> int:
        """What is sent for one tree in an average exchange. Half of its leaves need a histogram, in half the bytes."""
        leaves = max(2, min(2 ** min(self.params.max_depth, 30), self.params.max_leaves or self.rows, self.rows))
        return int(min(capacity.jobs, leaves / 2 / math.log2(leaves)) * self._histogram_bytes / 2)


def _copies(rooms: list[WorkerRoom]) -> int:
    """A job takes a histogram on each thread and, between workers, one that is sent and one that arrives."""
    return max(room.shards for room in rooms) + 2 * (len(rooms) > 1)
