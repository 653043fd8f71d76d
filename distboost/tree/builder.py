"""A worker's part of growing a tree: its threads, their memory, and the order of their steps."""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE_CODES
from distboost.distributed.allreduce import reduce_scatter
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.shard import TreeInput
from distboost.tree.fixed_point import GradientScale
from distboost.tree.frontier import (
    Capacity,
    best_splits,
    init_root,
    make_frontier,
    pick_splits_kernel,
)
from distboost.tree.gain import TreeParams
from distboost.tree.layout import HistogramLayout, make_layout
from distboost.tree.levels import (
    HistogramBuffers,
    ShardRows,
    build_level_kernel,
    grow_tree,
    make_buffers,
    rows_of,
    search_level_kernel,
)
from distboost.tree.occupancy import mark_all
from distboost.tree.sampling import RowSample, sample_tree_features
from distboost.tree.splitting import TreeContext, make_searcher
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


class TreeBuilder:
    """The memory in which a worker's threads grow trees, each thread on the rows of its own shard."""

    levels_have_latency = False  # whether each level costs a fixed wait, even on one worker

    def __init__(self, worker: Worker, config: GrowerConfig, binned: BinnedShard) -> None:
        self.worker, self.config, self.cuts, self.bundling = worker, config, binned.cuts, binned.bundling
        self.shards: list[ShardRows] = []
        self.threads = range(config.threads[worker.rank])
        self._first_searchers = np.cumsum([0, *config.threads])
        self.whole_layout = self._lay_out(np.ones(len(self.cuts.categorical), np.bool_))
        capacity, bins, threads = config.capacity, int(self.whole_layout.slices[-1]), len(self.threads)
        # Slices end at the edge of a column, so one can exceed its share by the widest column.
        widest = max(BYTE_CODES, int(self.bundling.radix.max(initial=0)))
        slice_bins = min(bins, bins // sum(config.threads) + widest)
        first = int(self._first_searchers[worker.rank])
        self.frontiers = [make_frontier(capacity) for _ in self.threads]
        self.searchers = [
            make_searcher(first + thread, self.cuts, capacity.slots, capacity.outputs, slice_bins)
            for thread in self.threads
        ]
        self._outbox = np.empty(2 * capacity.jobs * capacity.outputs * bins if worker.size > 1 else 0, np.int64)
        self.buffers = make_buffers(threads, capacity, self.whole_layout)

    @staticmethod
    def count_threads(shards: int, searched_bins: int) -> int:
        """How many to use on a worker that has this many shards, and searches up to this many bins for a tree."""
        return shards

    def fits(self, config: GrowerConfig) -> bool:
        """Whether its memory serves another run too. Only the tree's parameters may differ."""
        return self.config[1:] == config[1:]

    def start_tree(self, inputs: list[TreeInput], config: GrowerConfig, request: TreeRequest) -> None:
        self.config, self.request, layout, params = config, request, self.whole_layout, config.params
        if params.colsample_bytree < 1:
            layout = self._lay_out(sample_tree_features(params, request.column_key))
        self.tree = TreeContext(layout, self.cuts, self.bundling, params, request.scale, request.column_key)
        self.take_rows(inputs, slice(request.first_output, request.first_output + config.capacity.outputs))

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        self.shards = [rows_of(each, outputs, self.config.capacity) for each in inputs]

    def grow_on_thread(self, barrier: np.ndarray, thread: int) -> None:
        self._init_root(thread)
        buffers, tree = self.view_of(thread)
        (rows,) = self.shards[thread].scan()
        grow_tree(thread, buffers, barrier, self.frontiers[thread], self.searchers[thread], rows, tree)

    def view_of(self, thread: int) -> tuple[HistogramBuffers, TreeContext]:
        return self.buffers, self.tree

    def grow_level(self, picked: np.ndarray | None) -> np.ndarray:
        """Apply the picked splits, or start at the root. Returns the worker's best splits for the new nodes."""
        buffers = self.buffers

        def search(thread: int) -> None:
            search_level_kernel(thread, buffers, sources, self.frontiers[thread], self.searchers[thread], self.tree)

        self.build_level(picked)
        jobs, sources = int(self.frontiers[0].state["jobs"][0]), len(buffers.built)
        if self.worker.size > 1:
            edges, sources = self.tree.layout.slices[self._first_searchers].tolist(), 1
            reduce_scatter(self.worker, buffers.built, buffers.root_sums, jobs, edges, self._outbox)
            mark_all(buffers.built[0, :jobs])
        self.worker.pool.map(search, self.threads)
        return best_splits(buffers.found[:, : 2 * jobs])

    def build_level(self, picked: np.ndarray | None) -> None:
        def build(thread: int) -> None:
            frontier = self.frontiers[thread]
            if picked is None:
                self._init_root(thread)
            else:
                pick_splits_kernel(frontier, picked, self.tree.params, self.tree.scale.units)
            for rows in self.shards[thread].scan():
                build_level_kernel(thread, self.buffers, frontier, rows, self.tree)

        self.worker.pool.map(build, self.threads)

    def _init_root(self, thread: int) -> None:
        init_root(self.frontiers[thread])
        self.shards[thread].init_root(self.request.row_sample)

    def _lay_out(self, in_tree: np.ndarray) -> HistogramLayout:
        return make_layout(self.cuts, self.bundling, in_tree, sum(self.config.threads))
