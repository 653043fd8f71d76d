"""Growing a tree with the GPU's histograms.

The GPU partitions the rows and builds each level's histograms, with one wait a level. The frontier and the split search
are the CPU's, on the worker's threads.
"""

import math

import numpy as np

from distboost.cuda import histogram, partition
from distboost.cuda.bins import DeviceBins, device_bins_of
from distboost.cuda.histogram import PANEL, UNUSED
from distboost.cuda.routes import make_split_tables
from distboost.cuda.state import DeviceInput
from distboost.data.binned import SPARSE
from distboost.data.binning.stores import sparse_bin_starts
from distboost.device.devices import gpu_of
from distboost.device.gpu import Array
from distboost.device.language import SLOTS
from distboost.distributed.barrier import barrier_wait
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Team
from distboost.jit import kernel
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.frontier import Capacity, Frontier, init_root, pick_splits_kernel
from distboost.tree.layout import BYTE_STRIDE, HistogramLayout
from distboost.tree.levels import HistogramBuffers, search_level_kernel
from distboost.tree.occupancy import histogram_rows, mark_all
from distboost.tree.splitting import SplitSearcher, TreeContext
from distboost_actors import Worker

_ALL_LEVELS = 2**62
_WAKING_BINS = 2**14  # as many as can be searched in the time that it takes to wake a thread


class GpuTreeBuilder(TreeBuilder):
    levels_have_latency = True
    grows_together = False

    def __init__(
        self, worker: Worker, config: GrowerConfig, binned: BinnedShard, team: Team | None = None, place: int = 0
    ) -> None:
        super().__init__(worker, config, binned, team, place)
        self._histograms: DeviceHistograms | None = None

    @staticmethod
    def count_threads(shards: int, searched_bins: int, workers: int) -> int:
        """Threads share the search but wake one by one, so their best number is a square root."""
        return min(max(math.isqrt(searched_bins // _WAKING_BINS), 1), shards)

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        """This starts the GPU on the root, so that it works while the threads wake."""
        rows = device_bins_of(gpu_of(self.worker, self.config.device), [each.binned for each in inputs])
        if self._histograms is None or self._histograms.rows is not rows:
            self._histograms = DeviceHistograms(rows, self.config.capacity, int(self.whole_layout.slices[-1]))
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
        self._histograms.start_root(self.request, self.tree.layout, gradients, eligible)

    def grow_on_thread(self, barrier: np.ndarray, thread: int) -> None:
        """The first thread drives the GPU between the levels, and the others only search."""
        frontier, histograms = self.frontiers[thread], self._histograms
        arguments = thread, self.buffers, barrier, frontier, self.searchers[thread], self.tree
        assert histograms is not None
        init_root(frontier)
        if thread:
            _search_levels(_ALL_LEVELS, *arguments)
            return
        self.buffers.root_sums[0] = histograms.root_sums()
        histograms.collect()
        while _search_levels(1, *arguments):
            histograms.start_level(frontier)
            histograms.collect()

    def build_level(self, picked: np.ndarray | None) -> None:
        histograms = self._histograms
        assert histograms is not None
        for frontier in self.frontiers:
            if picked is None:
                init_root(frontier)
            else:
                pick_splits_kernel(frontier, picked, self.config.params, self.request.scale.units)
                if frontier is self.frontiers[0]:
                    histograms.start_level(frontier)
        if picked is None:
            self.buffers.root_sums[self.team.first] = histograms.root_sums()
        histograms.collect()
        if self.team.is_shared:  # the GPU can write only to pinned memory. The other threads' entries stay zero
            self.buffers.built[self.team.first, : self._jobs()] = histograms.built[: self._jobs()]


@kernel
def _search_levels(
    levels: int,
    thread: int,
    buffers: HistogramBuffers,
    barrier: np.ndarray,
    frontier: Frontier,
    searcher: SplitSearcher,
    tree: TreeContext,
) -> bool:
    """Search the histograms of some levels, each when the first thread has them. Returns whether the tree goes on."""
    threads, units = len(buffers.found), tree.scale.units
    for _ in range(levels):
        if not barrier_wait(barrier, threads):
            return False
        search_level_kernel(thread, buffers, 1, frontier, searcher, tree)
        if not (barrier_wait(barrier, threads) and pick_splits_kernel(frontier, buffers.found, tree.params, units)):
            return False
    return True


class DeviceHistograms:
    """After `start_root` and each `start_level`, `collect` leaves the jobs' histograms in `built`."""

    def __init__(self, rows: DeviceBins, capacity: Capacity, bins: int) -> None:
        self.rows, gpu = rows, rows.gpu
        self.built = gpu.pinned((capacity.jobs, capacity.outputs, histogram_rows(bins), 2), np.int64)
        self._plan = gpu.pinned((capacity.jobs, partition.ROUTE + rows.route_width), np.int64)
        self._built_on_device, self._plan_on_device = (
            gpu.empty(each.shape, np.int64) for each in (self.built, self._plan)
        )
        self._order = rows.space.array("order", (2, rows.count), np.uint32)
        self._ranges, self._tables = np.zeros((capacity.nodes, 2), np.int64), make_split_tables()
        self._layout: HistogramLayout | None = None

    def start_root(self, request: TreeRequest, layout: HistogramLayout, gradients: Array, eligible: Array) -> None:
        """Start on the root. `gradients` is float32[the tree's outputs, 2 * rows], and `eligible` a mask or empty."""
        rows, scale, gpu = self.rows, request.scale, self.rows.gpu
        if layout is not self._layout:
            self._lay_out(layout)
        divided = request.row_sample.rate < 1 or len(eligible) > 0
        chosen = rows.space.array("chosen", (1, rows.count if divided else 0), np.uint8)
        if divided:
            gpu.launch(partition.choose_rows, *request.row_sample, rows.numbering, eligible, chosen[0])
        lines, self._packed, self._jobs = 1 if scale.packed else 2, scale.packed, 1
        self._amounts = rows.space.array("amounts", (lines * len(gradients), rows.count), np.int64)
        self._sums = rows.space.zeros("root sums", (len(gradients), 2, SLOTS), np.int64)
        for output, scales in enumerate((1 / scale.units).tolist()):
            amounts = self._amounts[lines * output : lines * (output + 1)]
            targets = amounts, self._order[int(divided)], self._sums[output]
            gpu.launch(partition.fix_gradients, gradients[output], tuple(scales), chosen[0], *targets)
        partition.plan_root(self._plan, rows.count, divided)
        self._launch((chosen, *rows.bins[1:]) if divided else None)

    def start_level(self, frontier: Frontier) -> None:
        """Start on the frontier's jobs."""
        rows = self.rows
        partition.plan_step(self._plan, self._jobs, self._ranges, self._tables, frontier, rows.cuts, rows.bundling)
        self._jobs = int(frontier.state["jobs"][0])
        self._launch(rows.bins)

    def collect(self) -> None:
        gpu, jobs = self.rows.gpu, self._jobs
        gpu.download(self.built[:jobs], self._built_on_device[:jobs])
        gpu.download(self._plan[:jobs], self._plan_on_device[:jobs])
        mark_all(self.built[:jobs])

    def root_sums(self) -> np.ndarray:
        return self.rows.gpu.read(self._sums).sum(axis=2)

    def _launch(self, dividing: tuple[Array, ...] | None) -> None:
        rows, gpu = self.rows, self.rows.gpu
        plan, built = self._plan_on_device[: self._jobs], self._built_on_device[: self._jobs]
        gpu.upload(plan, self._plan[: self._jobs])
        if dividing is not None:
            gpu.launch(partition.divide, plan, dividing, self._order)
        gpu.clear(built)
        if len(self._offsets):
            gpu.launch(
                histogram.byte_kernel(self._packed),
                plan,
                self._order,
                self._words(),
                self._amounts,
                self._offsets,
                built,
            )
        if any(map(len, self._places)):
            gpu.launch(histogram.add_others, plan, self._order, rows.bins, self._amounts, self._places, built)

    def _words(self) -> Array:
        rows = self.rows
        if rows.words is None:
            rows.words = rows.space.array("words", (rows.count, 4 * -(-len(rows.bins[0]) // PANEL)), np.uint64)
            rows.gpu.launch(histogram.copy_to_rows, rows.bins[0], rows.words)
        return rows.words

    def _lay_out(self, layout: HistogramLayout) -> None:
        """Tell the GPU where each column of each store starts in a histogram."""
        rows, sparse = self.rows, self.rows.bundling.store == SPARSE
        byte, wide = (np.full(len(columns), UNUSED, np.int64) for columns in rows.bins[:2])
        byte[layout.byte_columns] = BYTE_STRIDE * np.arange(len(layout.byte_columns))
        wide[layout.wide_columns] = layout.wide_offsets[:-1]
        places = {
            "wide offsets": wide,
            "sparse offsets": layout.wide_offsets[-1] + sparse_bin_starts(rows.bundling)[:-1].astype(np.int64),
            "default bins": rows.bundling.default[sparse].astype(np.uint16),
        }
        self._layout, self._offsets = layout, rows.space.copy_of("byte offsets", byte)
        self._places = tuple(rows.space.copy_of(*place) for place in places.items())
