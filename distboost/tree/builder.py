"""A worker's part of growing a tree: its threads, their memory, and the order of their steps."""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE_CODES, Bundling, Cuts
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Hosts, Team
from distboost.tree.allreduce import Allreduce, Level
from distboost.tree.fixed_point import GradientScale
from distboost.tree.frontier import Capacity, best_splits, init_root, make_frontier, pick_splits_kernel
from distboost.tree.gain import TreeParams
from distboost.tree.layout import HistogramLayout, describe_features, place_features
from distboost.tree.levels import (
    HistogramBuffers,
    build_level_kernel,
    grow_tree,
    make_buffers,
    search_level_kernel,
)
from distboost.tree.sampling import RowSample, sample_tree_features
from distboost.tree.shard_rows import DistinctRows, ShardRows, rows_of
from distboost.tree.splitting import SplitSearcher, TreeContext, make_searcher
from distboost_actors import Worker


class TreeRequest(NamedTuple):
    """What changes from one tree to the next."""

    position: int  # among the trees of its round
    first_output: int
    scale: GradientScale
    row_sample: RowSample
    column_key: np.uint64


class GrowerConfig(NamedTuple):
    """What stays the same from tree to tree."""

    params: TreeParams
    capacity: Capacity
    threads: tuple[int, ...]  # for each worker, how many take part
    builder: "type[TreeBuilder]"
    device: str
    hosts: Hosts = ((0,),)
    allreduce: Allreduce = Allreduce.SHARED_MEMORY
    whole_trees: bool = False  # whether the workers grow a tree in one call, and not a level
    trees: int = 1  # how many grow in the same exchanges

    @property
    def searchers(self) -> int:
        return 1 if self.allreduce is Allreduce.DRIVER else sum(self.threads)


class HistogramPlan:
    """Where the bins lie in the histograms, and who searches which. The driver and the workers each work it out."""

    def __init__(self, cuts: Cuts, bundling: Bundling, searchers: int, sparse_cost: int = 0) -> None:
        self._cuts, self._bundling, self._searchers, self._sparse_cost = cuts, bundling, searchers, sparse_cost
        self._features = describe_features(cuts, bundling)
        self.whole_layout = self._lay_out(np.ones(len(cuts.categorical), np.bool_))

    def make_searcher(self, position: int, capacity: Capacity) -> SplitSearcher:
        # Slices end at the edge of a column, so one can exceed its share by the widest column.
        bins, widest = int(self.whole_layout.slices[-1]), max(BYTE_CODES, int(self._bundling.radix.max(initial=0)))
        slice_bins = min(bins, (bins + self._sparse_cost) // self._searchers + widest)
        return make_searcher(position, self._cuts, capacity.slots, capacity.outputs, slice_bins)

    def context(self, params: TreeParams, request: TreeRequest) -> TreeContext:
        layout = self.whole_layout
        if params.colsample_bytree < 1:
            layout = self._lay_out(sample_tree_features(params, request.column_key))
        return TreeContext(layout, self._cuts, self._bundling, params, request.scale, request.column_key)

    def _lay_out(self, in_tree: np.ndarray) -> HistogramLayout:
        return place_features(self._features, self._bundling, in_tree, self._searchers, self._sparse_cost)


class TreeBuilder:
    """The memory in which a worker's threads grow one tree at a time, each thread on the rows of its own shard.

    `thread` numbers the worker's own threads. The buffers have an entry for each thread of its team.
    """

    levels_have_latency = False  # whether each level costs a fixed wait, even on one worker
    entry_cost = 0  # in bins: what each of a row's sparse entries adds to the work of a thread whose slice has any
    grows_together = True  # whether several builders can each have a tree under way

    def __init__(
        self, worker: Worker, config: GrowerConfig, binned: BinnedShard, team: Team | None = None, place: int = 0
    ) -> None:
        """`place` tells it from other builders whose trees are under way at the same time."""
        self.worker, self.config, self.cuts, self.bundling = worker, config, binned.cuts, binned.bundling
        self.team = team = team or Team(worker, config.hosts, config.threads)
        self.threads, self.barrier, self._place = team.threads, team.barrier, place
        self.shards: list[ShardRows | DistinctRows] = []
        sparse_cost = int(self.entry_cost * self.bundling.row_entries)
        self.plan = plan = HistogramPlan(self.cuts, self.bundling, config.searchers, sparse_cost)
        self.whole_layout, capacity = plan.whole_layout, config.capacity
        self.frontiers = [make_frontier(capacity) for _ in self.threads]
        self.buffers = make_buffers(team.size, capacity, self.whole_layout, team.zeros)
        if config.allreduce is Allreduce.DRIVER:
            self._first_searchers, self.searchers = np.arange(2), []
        else:
            self._first_searchers = np.cumsum([0, *config.threads])
            first = int(self._first_searchers[worker.rank])
            self.searchers = [plan.make_searcher(first + thread, capacity) for thread in self.threads]

    @staticmethod
    def count_threads(shards: int, searched_bins: int, workers: int) -> int:
        """How many to use on a worker that has this many shards, and searches up to this many bins for a tree."""
        return shards

    def start_tree(self, inputs: list[TreeInput], config: GrowerConfig, request: TreeRequest) -> None:
        self.config, self.request, self.tree = config, request, self.plan.context(config.params, request)
        self.take_rows(inputs, slice(request.first_output, request.first_output + config.capacity.outputs))

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        self.shards = [rows_of(each, outputs, self.config.capacity, self._place) for each in inputs]

    def grow(self) -> None:
        """The whole tree that `start_tree` began, together with the rest of the team."""
        self.team.run(lambda thread: self.grow_on_thread(self.barrier, thread))

    def grow_on_thread(self, barrier: np.ndarray, thread: int) -> None:
        self.init_root(thread)
        (buffers, tree), entry = self.view_of(thread), self.team.first + thread
        (rows,) = self.shards[thread].scan()
        grow_tree(entry, buffers, barrier, self.frontiers[thread], self.searchers[thread], rows, tree)

    def view_of(self, thread: int) -> tuple[HistogramBuffers, TreeContext]:
        return self.buffers, self.tree

    def build_level(self, picked: np.ndarray | None) -> None:
        """Apply the picked splits, or start at the root, and build the histograms of the new nodes."""

        def build(thread: int) -> None:
            frontier = self.frontiers[thread]
            if picked is None:
                self.init_root(thread)
            else:
                pick_splits_kernel(frontier, picked, self.tree.params, self.tree.scale.units)
            for rows in self.shards[thread].scan():
                build_level_kernel(self.team.first + thread, self.buffers, frontier, rows, self.tree)

        self.worker.pool.map(build, self.threads)

    def level(self, is_root: bool) -> Level:
        """What `build_level` has built, for the allreduce."""
        edges = self.tree.layout.slices[self._first_searchers].tolist()
        return Level(self.buffers.built, self._jobs(), edges, self.buffers.root_sums if is_root else None)

    def search_level(self, root_sums: np.ndarray) -> np.ndarray:
        """The best splits in this worker's slices, once the allreduce is done."""
        buffers, first = self.buffers._replace(root_sums=root_sums), self.team.first

        def search(thread: int) -> None:
            frontier, searcher = self.frontiers[thread], self.searchers[thread]
            search_level_kernel(first + thread, buffers, len(buffers.built), frontier, searcher, self.tree)

        self.worker.pool.map(search, self.threads)
        return best_splits(buffers.found[first : first + len(self.threads), : 2 * self._jobs()])

    def _jobs(self) -> int:
        return int(self.frontiers[0].state["jobs"][0])

    def init_root(self, thread: int) -> None:
        init_root(self.frontiers[thread])
        self.shards[thread].init_root(self.request.row_sample, self.request.scale)
