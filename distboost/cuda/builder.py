"""Growing a tree with the GPU's histograms.

The GPU partitions the rows and builds each level's histograms, with one wait a level. The frontier and the split search
are the CPU's, on the worker's threads. On one worker, a whole tree is one compiled call.
"""

import math
from collections.abc import Callable

import numpy as np

from distboost.cuda.bins import device_bins_of
from distboost.cuda.levels import DeviceHistograms, DeviceLevels, build_on_device
from distboost.cuda.state import DeviceInput
from distboost.device.devices import gpu_of
from distboost.distributed.barrier import barrier_wait
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.replay import Replays
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Team
from distboost.jit import kernel
from distboost.tree.builder import GrowerConfig, TreeBuilder
from distboost.tree.fixed_point import GradientScale
from distboost.tree.frontier import Frontier, init_root, pick_splits_kernel
from distboost.tree.gain import TreeParams
from distboost.tree.layout import HistogramLayout
from distboost.tree.levels import HistogramBuffers, search_level_kernel
from distboost.tree.occupancy import mark_all
from distboost.tree.splitting import SplitSearcher, TreeContext
from distboost_actors import Worker

_WAKING_BINS = 2**14  # as many as can be searched in the time that it takes to wake a thread


class GpuTreeBuilder(TreeBuilder):
    levels_have_latency = True
    grows_together = False

    def __init__(
        self, worker: Worker, config: GrowerConfig, binned: BinnedShard, team: Team | None = None, place: int = 0
    ) -> None:
        super().__init__(worker, config, binned, team, place)
        self._histograms: DeviceHistograms | None = None
        self._replays = Replays(worker)

    @staticmethod
    def count_threads(shards: int, searched_bins: int, workers: int) -> int:
        """Between workers, the threads wake one by one for each level, so their best number is a square root."""
        share = searched_bins // _WAKING_BINS
        return min(max(math.isqrt(share) if workers > 1 else share, 1), shards)

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        rows = device_bins_of(gpu_of(self.worker, self.config.device), [each.binned for each in inputs])
        if self._histograms is None or self._histograms.rows is not rows:
            self._histograms = DeviceHistograms(rows, self.config.capacity, int(self.whole_layout.slices[-1]))
            self._replays.clear()
            if not self.team.is_shared:
                built, root_sums = self._histograms.built[None], self.buffers.root_sums[:1]
                self.buffers = self.buffers._replace(built=built, root_sums=root_sums)
        if isinstance(inputs[0], DeviceInput):
            state = inputs[0].state
            gradients, eligible = state.sampled or (state.fetch_gradients(), state.sets[0].mask)
            gradients = gradients[outputs]
        else:
            gradients = rows.join_gradients([each.gradients[outputs] for each in inputs])
            eligible = rows.join_optional([each.mask for each in inputs], np.bool_, "eligible")
        self._levels = self._histograms.start_root(self.request, self.tree.layout, gradients, eligible)

    def grow(self) -> None:
        tree = self.tree
        variables = self._levels, tree.scale, tree.column_key, tree.layout, tree.params
        with self.team:
            self._replays.map("tree", self._prepare, len(self.threads), variables, self.team.cancelled)
        self._check()

    def _prepare(
        self,
        levels: DeviceLevels,
        scale: GradientScale,
        column_key: np.uint64,
        layout: HistogramLayout,
        params: TreeParams,
    ) -> Callable[[int], None]:
        tree = self.tree._replace(scale=scale, column_key=column_key, layout=layout, params=params)

        def step(thread: int) -> None:
            init_root(frontier := self.frontiers[thread])
            _grow_tree(thread, self.buffers, self.barrier, frontier, self.searchers[thread], levels, tree)

        return step

    def build_level(self, picked: np.ndarray | None) -> None:
        assert self._histograms is not None
        for frontier in self.frontiers:
            if picked is None:
                init_root(frontier)
            else:
                pick_splits_kernel(frontier, picked, self.config.params, self.request.scale.units)
        root_sums, built = self.buffers.root_sums[self.team.first], self._histograms.built[: self._jobs()]
        build_on_device(self._levels, self.frontiers[0], self.cuts, self.bundling, root_sums)
        self._check()
        mark_all(built)
        if self.team.is_shared:  # the GPU can write only to pinned memory. The other threads' entries stay zero
            self.buffers.built[self.team.first, : self._jobs()] = built

    def _check(self) -> None:
        gpu_of(self.worker, self.config.device).check(int(self._levels.status[0]))


@kernel
def _grow_tree(
    thread: int,
    buffers: HistogramBuffers,
    barrier: np.ndarray,
    frontier: Frontier,
    searcher: SplitSearcher,
    levels: DeviceLevels,
    tree: TreeContext,
) -> None:
    """The first thread drives the GPU between the searches, in which all take part."""
    threads = len(buffers.found)
    while frontier.state[0]["jobs"]:
        if thread == 0:
            build_on_device(levels, frontier, tree.cuts, tree.bundling, buffers.root_sums[0])
        if not barrier_wait(barrier, threads) or levels.status[0]:
            break
        search_level_kernel(thread, buffers, 1, frontier, searcher, tree)
        if not barrier_wait(barrier, threads):
            break
        pick_splits_kernel(frontier, buffers.found, tree.params, tree.scale.units)
