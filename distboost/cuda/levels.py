"""A level of a tree on the GPU: from the frontier's jobs to their histograms in the host's memory.

A level is always the same few launches, so they are a `Program` that compiled code repeats. The first fetches the plan
from pinned memory, and the last writes the results there. Kernels follow each other sooner than they follow copies.
"""

from typing import NamedTuple

import numpy as np

from distboost.cuda import histogram, partition
from distboost.cuda.bins import DeviceBins
from distboost.cuda.histogram import PANEL, UNUSED
from distboost.cuda.partition import BINS, JOBS, LEFTS, plan_step
from distboost.cuda.routes import make_split_tables
from distboost.data.binned import SPARSE, Bundling, Cuts
from distboost.data.binning.stores import sparse_bin_starts
from distboost.device.gpu import Array, Launch
from distboost.device.language import SLOTS, cuda, gpu_kernel
from distboost.device.programs import Program, run_program
from distboost.jit import kernel
from distboost.tree.builder import TreeRequest
from distboost.tree.fixed_point import factors_of
from distboost.tree.frontier import Capacity, Frontier
from distboost.tree.layout import BYTE_STRIDE, HistogramLayout
from distboost.tree.occupancy import LINE_BINS, histogram_rows, mark_all


class DeviceLevels(NamedTuple):
    """What the host needs to drive the GPU through a tree. The first three are pinned."""

    sizes: np.ndarray
    plan: np.ndarray
    sums: np.ndarray  # int64[outputs, 2, SLOTS]: after the root, its sums
    ranges: np.ndarray  # int64[nodes, 2]: where each node's rows are
    tables: np.ndarray
    root_calls: np.ndarray  # those of a `Program`
    level_calls: np.ndarray
    status: np.ndarray  # int64[1]: what the last program returned


@kernel
def build_on_device(
    levels: DeviceLevels, frontier: Frontier, cuts: Cuts, bundling: Bundling, root_sums: np.ndarray
) -> None:
    """Partition the rows by the last splits, and build the histograms of the frontier's jobs."""
    if frontier.jobs[0, 0] == 0:
        levels.status[0] = run_program(levels.root_calls)
        for i in range(2 * len(root_sums)):
            total = 0
            for slot in range(SLOTS):
                total += levels.sums[i >> 1, i & 1, slot]
            root_sums[i >> 1, i & 1] = total
    else:
        plan_step(levels.plan, levels.sizes[JOBS], levels.ranges, levels.tables, frontier, cuts, bundling)
        levels.sizes[JOBS] = frontier.state[0]["jobs"]
        levels.status[0] = run_program(levels.level_calls)


class DeviceHistograms:
    """The memory and the programs for the trees of one worker. Each level leaves its histograms in `built`."""

    def __init__(self, rows: DeviceBins, capacity: Capacity, bins: int) -> None:
        self.rows, gpu, self._outputs = rows, rows.gpu, capacity.outputs
        self.built = gpu.pinned((capacity.jobs, capacity.outputs, histogram_rows(bins), 2), np.int64)
        self.built[...] = 0
        mark_all(self.built)
        # The sizes are its first line.
        self._plan = gpu.pinned((1 + capacity.jobs, partition.ROUTE + rows.route_width), np.int64)
        self._sums = gpu.pinned((capacity.outputs, 2, SLOTS), np.int64)
        self._built_on_device, self._plan_on_device, self._sums_on_device = (
            gpu.zeros(each.shape, np.int64) for each in (self.built, self._plan, self._sums)
        )
        self._order = rows.space.array("order", (2, rows.count), np.uint32)
        self._ranges, self._tables = np.zeros((capacity.nodes, 2), np.int64), make_split_tables()
        self._layout: HistogramLayout | None = None
        self._version = rows.version
        self._setups: dict[tuple[bool, bool], _Setup] = {}

    def start_root(
        self, request: TreeRequest, layout: HistogramLayout, gradients: Array, eligible: Array
    ) -> DeviceLevels:
        """`gradients` is float32[the tree's outputs, 2 * rows], and `eligible` a mask or empty."""
        rows, scale, gpu = self.rows, request.scale, self.rows.gpu
        if self._version != rows.version:
            self._version, self._setups = rows.version, {}
        if layout is not self._layout:
            self._lay_out(layout)
        divided = request.row_sample.rate < 1 or len(eligible) > 0
        if (scale.packed, divided) not in self._setups:
            self._setups[scale.packed, divided] = self._set_up(scale.packed, divided)
        levels, chosen, amounts, _ = self._setups[scale.packed, divided]
        if divided:
            gpu.launch(partition.choose_rows, *request.row_sample, rows.numbering, eligible, chosen)
        gpu.clear(self._sums_on_device)
        lines = len(amounts) // self._outputs
        for output in range(len(scale.units)):
            targets = amounts[lines * output : lines * (output + 1)], self._order[int(divided)]
            gpu.launch(
                partition.fix_gradients,
                gradients[output],
                factors_of(scale, output),
                chosen,
                *targets,
                self._sums_on_device[output],
            )
        levels.sizes[JOBS] = 1
        partition.plan_root(levels.plan, rows.count, divided)
        return levels

    def _set_up(self, packed: bool, divided: bool) -> "_Setup":
        rows, gpu = self.rows, self.rows.gpu
        chosen = rows.space.array("chosen", (1, rows.count if divided else 0), np.uint8)
        amounts = rows.space.array("amounts", ((1 if packed else 2) * self._outputs, rows.count), np.int64)
        steps, built = (self._plan_on_device[0], self._plan_on_device[1:]), self._built_on_device
        building: list[Launch] = []
        if len(self._offsets):
            building += [
                (histogram.byte_kernel(packed), *steps, self._order, self._words(), amounts, self._offsets, built)
            ]
        if any(map(len, self._places)):
            building += [(histogram.add_others, *steps, self._order, rows.bins, amounts, self._places, built)]
        plan, histograms = gpu.mapped(self._plan), built.reshape(len(built) * self._outputs, 2 * built.shape[2])
        on_host = gpu.mapped(self.built).reshape(*histograms.shape)
        sums = tuple(each.reshape(self._sums.size) for each in (self._sums_on_device, gpu.mapped(self._sums)))
        fetch = _fetch_plan, plan, self._plan_on_device
        building += [(_hand_over, self._outputs, (self._plan_on_device, plan), (histograms, on_host), sums)]
        choosing = [(partition.divide, *steps, (chosen, *rows.bins[1:]), self._order)] if divided else []
        root = gpu.program([fetch, *choosing, *building])
        level = gpu.program([fetch, (partition.divide, *steps, rows.bins, self._order), *building])
        host = self._plan[0], self._plan[1:], self._sums, self._ranges, self._tables
        return _Setup(
            DeviceLevels(*host, root.calls, level.calls, np.zeros(1, np.int64)), chosen[0], amounts, (root, level)
        )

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
        offsets = layout.wide_offsets[-1] + sparse_bin_starts(rows.bundling)[:-1].astype(np.int64)
        tables = byte, wide, offsets, rows.bundling.default[sparse].astype(np.uint16)
        if self._layout is None:  # the programs hold on to these arrays
            self._offsets, *places = (rows.gpu.empty(each.shape, each.dtype) for each in tables)
            self._places = tuple(places)
        for target, table in zip((self._offsets, *self._places), tables, strict=True):
            rows.gpu.upload(target, table)
        self._layout, self._plan[0, BINS] = layout, -(-int(layout.slices[-1]) // LINE_BINS) * LINE_BINS


class _Setup(NamedTuple):
    """For one kind of gradients, with or without a choice of rows."""

    levels: DeviceLevels
    chosen: Array
    amounts: Array
    programs: tuple[Program, Program]


@gpu_kernel(threads=1024, blocks=1, grid=1)
def _fetch_plan(source: Array, target: Array) -> None:
    width = source.shape[1]
    for at in range(cuda.threadIdx.x, (1 + source[0, JOBS]) * width, cuda.blockDim.x):
        target[at // width, at % width] = source[at // width, at % width]


@gpu_kernel()
def _hand_over(
    outputs: int, plans: tuple[Array, Array], histograms: tuple[Array, Array], sums: tuple[Array, Array]
) -> None:
    """Each pair is on the GPU and on the host. The GPU's histograms are left cleared."""
    jobs, cells = plans[0][0, JOBS], 2 * plans[0][0, BINS]
    for at in range(cuda.grid(1), jobs * outputs * cells, cuda.gridsize(1)):
        line, cell = at // cells, at % cells
        histograms[1][line, cell], histograms[0][line, cell] = histograms[0][line, cell], 0
    for job in range(cuda.grid(1), jobs, cuda.gridsize(1)):
        plans[1][1 + job, LEFTS] = plans[0][1 + job, LEFTS]
    for at in range(cuda.grid(1), len(sums[0]), cuda.gridsize(1)):
        sums[1][at] = sums[0][at]
