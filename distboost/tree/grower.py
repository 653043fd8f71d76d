"""Growing one tree: the workers build histograms and search them, and the driver picks each node's split.

For each level, every shard builds histograms of its own rows over all features. After the allreduce, each thread
searches its own slice of the features over the rows of all shards, and only the best splits go to the driver. With all
shards in one process, the same steps run for a whole tree in one compiled call.
"""

import functools
from collections.abc import Sequence

import numpy as np

from distboost.data.binned import Bundling, Cuts
from distboost.distributed.allreduce import cancel_barrier, make_barrier
from distboost.distributed.budget import LEAST_SLOTS, MOST_BUILT_BYTES, MOST_KEPT_BYTES, budget_of
from distboost.distributed.cluster import Cluster, Ref
from distboost.distributed.shard import TreeInput
from distboost.model.tree import Tree
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.convert import export_tree
from distboost.tree.feature_parallel import FeatureParallelBuilder, count_feature_threads
from distboost.tree.frontier import (
    Capacity,
    Frontier,
    grow_levels,
    init_root,
    make_frontier,
    pick_splits_kernel,
)
from distboost.tree.gain import TreeParams
from distboost.tree.layout import make_layout
from distboost.tree.rounds import RoundBuilder
from distboost_actors import Worker

_BIN_BYTES = 16
_BUILT_BYTES = 16 * 2**20  # for each shard: the histograms of one exchange
_CACHE_BYTES = 2**19  # the same within one process, where it pays to search histograms while they are in cache
_MOST_JOBS = 128
_FIRST_NODES = 2048
# Python handles signals only between kernels, so a tree over more bins than this is grown a level at a time.
_MOST_CELLS_IN_ONE_CALL = 2**28


class Grower:
    """The driver's half."""

    def __init__(
        self,
        cluster: Cluster,
        inputs: Ref[TreeInput],
        cuts: Cuts,
        bundling: Bundling,
        params: TreeParams,
        *,
        rows: int,
        outputs: int,
        builder: type[TreeBuilder],
        device: str,
    ) -> None:
        self._cluster, self._inputs, self._cuts, self._rows = cluster, inputs, cuts, rows
        self._params, self._outputs, self._builder, self._device = params, outputs, builder, device
        self._layout = layout = make_layout(cuts, bundling, np.ones(len(params.monotone), np.bool_), 1)
        self._cells = rows * (len(layout.byte_columns) + len(layout.wide_columns)) // cluster.shard_count
        self._plan()

    def grow(self, request: TreeRequest, eta: float) -> Tree:
        """Grow a tree from the shards' `TreeInput`. Their margins do not change."""
        params, units = self._config.params, request.scale.units
        while True:
            if self._local:
                frontier, self._unsent = self._cluster.map_workers(self._shards, _grow_local, request)[0], None
                if frontier is None:
                    self._plan()
                    continue
            else:
                init_root(frontier := self._frontier)
                self._unsent = grow_levels(frontier, functools.partial(self._search_level, request), params, units)
            if not frontier.state["out_of_nodes"][0]:
                return export_tree(frontier, self._cuts, params.penalty, units, eta)
            self._enlarge()

    def grow_round(self, requests: Sequence[TreeRequest], eta: float, backup: bool) -> list[Tree]:
        """Grow trees and add them to the margins of all sets, by the partitions that growing them left."""
        trees: dict[int, Tree] = {}
        while left := [request for request in requests if request.position not in trees]:
            if not self._local:
                tree = trees[left[0].position] = self.grow(left[0], eta)
                self._cluster.defer(self._shards, ShardGrower.add_to_margins, self._unsent, tree.value, backup)
            elif (grown := self._cluster.map_workers(self._shards, _grow_round, left, eta, backup)[0]) is None:
                self._plan()
            else:
                trees |= {request.position: tree for request, tree in zip(left, grown, strict=True) if tree}
                if len(trees) < len(requests):
                    self._enlarge()
        return [trees[request.position] for request in requests]

    def _enlarge(self) -> None:
        capacity = self._config.capacity
        self._configure(self._config._replace(capacity=capacity._replace(nodes=4 * capacity.nodes)))

    def _search_level(self, request: TreeRequest, picked: np.ndarray | None) -> np.ndarray:
        if picked is None:
            return np.concatenate(self._cluster.map_workers(self._shards, _search_root, request))
        return np.concatenate(self._cluster.map_workers(self._shards, _grow_level, picked))

    def _configure(self, config: GrowerConfig) -> None:
        self._config, self._frontier = config, make_frontier(config.capacity)
        self._shards = self._cluster.create(self._inputs, ShardGrower, config)

    def _plan(self) -> None:
        paged, allowed = zip(*self._cluster.map_workers(self._inputs, _memory_of), strict=True)
        has_latency, small = self._builder.levels_have_latency, self._cells <= _MOST_CELLS_IN_ONE_CALL
        self._local = self._cluster.group.in_process and not any(paged) and (small or has_latency)
        self._batched = has_latency or not self._local
        built = MOST_BUILT_BYTES if any(paged) else _BUILT_BYTES if self._batched else _CACHE_BYTES
        capacity = self._plan_capacity(built, min(allowed))
        self._configure(GrowerConfig(self._params, capacity, *self._plan_threads(capacity), self._device))

    def _plan_threads(self, capacity: Capacity) -> tuple[tuple[int, ...], type[TreeBuilder]]:
        """How many threads of each worker take part, and how they divide the work."""
        builder, params, layout = self._builder, self._params, self._layout
        group, bins = self._cluster.group, int(layout.slices[-1])
        nodes = min(capacity.nodes // 2, 2 * params.max_leaves or capacity.nodes)
        searched = bins * capacity.outputs * nodes // group.size
        threads = tuple(builder.count_threads(len(shards), searched) for shards in self._cluster.placement.shards)
        if (
            threads == (1,)
            and not self._batched
            and (count := count_feature_threads(layout, self._rows, group.threads))
        ):
            return (count,), FeatureParallelBuilder
        return threads, builder

    def _plan_capacity(self, built_bytes: int, allowed_bytes: float) -> Capacity:
        """Each thread builds up to `built_bytes` at a time, and all of a worker's histograms fit `allowed_bytes`."""
        params, outputs, cuts, workers = self._params, self._outputs, self._cuts, self._cluster.group.size
        size = max(1, int(self._layout.slices[-1])) * outputs * _BIN_BYTES
        nodes = min(_FIRST_NODES, 2 ** min(params.max_depth + 1, 30))
        # A job takes a histogram on each thread and, between workers, one that is sent and one that arrives.
        copies = max(map(len, self._cluster.placement.shards)) + 2 * (workers > 1)
        jobs = max(2, min(_MOST_JOBS, nodes // 4 + 1, int(min(built_bytes, allowed_bytes / (copies + 1))) // size))
        # Without its parent's histogram, both children's are built.
        kept_bytes = int(min(MOST_KEPT_BYTES, allowed_bytes - jobs * copies * size))
        slots = min(2 ** min(params.max_depth, 14), kept_bytes * workers // size)
        categories = int(np.diff(cuts.starts)[cuts.categorical].max(initial=0))
        codes = min(categories, params.max_cat_threshold)
        return Capacity(nodes, max(slots, LEAST_SLOTS), jobs, outputs, codes, speculative=self._batched)


class ShardGrower:
    """The workers' half, for one shard of one run. `builder` and `thread` are set when a tree starts."""

    builder: TreeBuilder
    thread: int
    rounds: RoundBuilder | None = None  # on a worker's first shard

    def __init__(self, tree_input: TreeInput, config: GrowerConfig) -> None:
        self.input, self.config = tree_input, config

    def add_to_margins(self, picked: np.ndarray | None, values: np.ndarray, backup: bool) -> None:
        """`picked` holds the splits that the driver picked last, if the shard has yet to see them."""
        shard, request, frontier = self.input.shard, self.builder.request, self.builder.frontiers[self.thread]
        if picked is not None:
            pick_splits_kernel(frontier, picked, self.config.params, request.scale.units)
        shard.begin_change(backup)
        outputs = slice(request.first_output, request.first_output + values.shape[1])
        for margins in shard.margins:
            self.builder.shards[self.thread].add_leaves(frontier, values, margins.binned, margins.values[outputs])


def _memory_of(worker: Worker, inputs: list[TreeInput]) -> tuple[bool, float]:
    """Whether a level takes a pass over pages, and the bytes that the worker's histograms may take."""
    return not all(each.binned.pages.is_whole for each in inputs), budget_of(worker).histogram_bytes


def _grow_local(worker: Worker, shards: list[ShardGrower], request: TreeRequest) -> Frontier | None:
    """Grow the whole tree on the only worker. None if another run has since made it divide its bins into pages."""
    if not all(shard.input.binned.pages.is_whole for shard in shards):
        return None
    builder, barrier = _start_tree(worker, shards, request), make_barrier()
    worker.pool.map(
        functools.partial(builder.grow_on_thread, barrier), builder.threads, lambda: cancel_barrier(barrier)
    )
    return builder.frontiers[0]


def _grow_round(
    worker: Worker, shards: list[ShardGrower], requests: Sequence[TreeRequest], eta: float, backup: bool
) -> list[Tree | None] | None:
    """Like `_grow_local`, for `RoundBuilder.grow`."""
    if not all(shard.input.binned.pages.is_whole for shard in shards):
        return None
    first, builder = shards[0], _builder_of(worker, shards[0])
    if first.rounds is None or first.rounds.builder is not builder:
        first.rounds = RoundBuilder(builder, [shard.input for shard in shards], first.config)
    return first.rounds.grow(requests, eta, backup)


def _search_root(worker: Worker, shards: list[ShardGrower], request: TreeRequest) -> np.ndarray:
    return _start_tree(worker, shards, request).grow_level(None)


def _grow_level(worker: Worker, shards: list[ShardGrower], picked: np.ndarray) -> np.ndarray:
    return shards[0].builder.grow_level(picked)


def _builder_of(worker: Worker, shard: ShardGrower) -> TreeBuilder:
    config, binned = shard.config, shard.input.binned
    return binned.cached(TreeBuilder, lambda: config.builder(worker, config, binned), lambda kept: kept.fits(config))


def _start_tree(worker: Worker, shards: list[ShardGrower], request: TreeRequest) -> TreeBuilder:
    config, builder = shards[0].config, _builder_of(worker, shards[0])
    for thread, shard in enumerate(shards):
        shard.builder, shard.thread = builder, thread
    builder.start_tree([shard.input for shard in shards], config, request)
    return builder
