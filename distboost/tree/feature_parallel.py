"""Growing a tree from one small shard, with the features divided among the threads in place of the rows."""

import math

import numpy as np

from distboost.distributed.barrier import barrier_wait
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Team
from distboost.jit import device_function, formula, kernel, signed
from distboost.numerics.intrinsics import address, aligned_zeros
from distboost.tree.builder import GrowerConfig, TreeBuilder
from distboost.tree.frontier import NO_SLOT, SUMS, Frontier, Nodes, pick_splits_kernel
from distboost.tree.histogram import HistogramPart, build_histogram
from distboost.tree.layout import BYTE_STRIDE, HistogramLayout
from distboost.tree.levels import HistogramBuffers, discard_if_unfinished, reach_node
from distboost.tree.occupancy import WORD_BINS, histogram_rows, sum_and_subtract
from distboost.tree.partition import place_of
from distboost.tree.shard_rows import PageRows, gradients_of, rows_of
from distboost.tree.splitting import SplitSearcher, TreeContext, begin_search, search_node
from distboost_actors import Worker

_THREAD_COLUMNS, _THREAD_CELLS = 4, 30_000  # the least work that is worth waking another thread for
_PANEL_BINS = 32 * BYTE_STRIDE
# Panels pay for at least so many byte columns and at most so many rows. The other stores must fit the cache together.
_LEAST_PANEL_COLUMNS, _MOST_PANEL_ROWS, _MOST_OTHER_BINS = 256, 8000, 2**16


def count_feature_threads(layout: HistogramLayout, rows: int, most: int) -> int:
    """How many threads should divide the features of one shard."""
    sparse_columns = int(layout.slices[-1] - layout.wide_offsets[-1]) // BYTE_STRIDE
    columns = len(layout.byte_columns) + len(layout.wide_columns) + sparse_columns
    return max(1, min(most, columns // _THREAD_COLUMNS, 1 + math.isqrt(rows * columns // _THREAD_CELLS)))


def suits_panels(layout: HistogramLayout, rows: int) -> bool:
    is_wide = len(layout.byte_columns) >= _LEAST_PANEL_COLUMNS and _other_bins(layout) <= _MOST_OTHER_BINS
    return is_wide and rows <= _MOST_PANEL_ROWS


def _other_bins(layout: HistogramLayout) -> int:
    return int(layout.slices[-1] - layout.wide_offsets[0])


class FeatureParallelBuilder(TreeBuilder):
    """For one small shard, all of whose rows every thread takes.

    With few rows, passing histograms between cores takes longer than building them. So each thread builds only the
    columns that it searches, and repeats the cheap partitioning of the rows.
    """

    entry_cost = 3 * BYTE_STRIDE // 2  # it adds all of them, each more slowly than a byte column's code

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        self.shards = [rows_of(inputs[0], outputs, self.config.capacity, thread) for thread in self.threads]

    def view_of(self, thread: int) -> tuple[HistogramBuffers, TreeContext]:
        buffers, own = self.buffers, slice(thread, thread + 1)
        return buffers._replace(built=buffers.built[own], root_sums=buffers.root_sums[own]), self.tree


class PanelBuilder(FeatureParallelBuilder):
    """For few rows and many columns, whose histograms take longer to fetch from memory than to build again.

    None is kept for subtraction. A *panel* of a few columns is built and searched while it is in the cache, and then
    the next one takes its place.
    """

    def __init__(
        self, worker: Worker, config: GrowerConfig, binned: BinnedShard, team: Team | None = None, place: int = 0
    ) -> None:
        super().__init__(worker, config, binned, team, place)
        rows = histogram_rows(max(_PANEL_BINS, _other_bins(self.whole_layout)) + WORD_BINS)
        shape = len(self.threads), 1, config.capacity.outputs, rows, 2
        self.buffers = self.buffers._replace(built=aligned_zeros(shape, np.int64))

    def grow_on_thread(self, barrier: np.ndarray, thread: int) -> None:
        self.init_root(thread)
        (buffers, tree), (rows,) = self.view_of(thread), self.shards[thread].scan()
        _grow_by_panels(thread, buffers, barrier, self.frontiers[thread], self.searchers[thread], rows, tree)


@kernel
def _grow_by_panels(
    thread: int,
    buffers: HistogramBuffers,
    barrier: np.ndarray,
    frontier: Frontier,
    searcher: SplitSearcher,
    rows: PageRows,
    tree: TreeContext,
) -> None:
    """Like `grow_tree`. No node has a slot, so each job is one node, which is built and searched in one step."""
    nodes, threads, units = frontier.nodes, len(buffers.found), tree.scale.units
    scratch, built = buffers.scratch[thread], buffers.built
    nodes.info[0]["slot"], frontier.state[0]["free_slots"] = NO_SLOT, 0
    for output in range(len(units)):
        g, h = _build(nodes, 0, output, HistogramPart(0, 0, 0), rows, tree, scratch, built)
        nodes.splits[0, SUMS + 2 * output], nodes.splits[0, SUMS + 2 * output + 1] = g, h
    while frontier.state[0]["jobs"] and barrier_wait(barrier, threads):
        for job in range(frontier.state[0]["jobs"]):
            node, split = signed(frontier.jobs[job, 0]), buffers.found[thread, 2 * job]
            if begin_search(searcher, nodes, node, tree, split):
                reach_node(rows, nodes, node, tree)
                _search_panels(nodes, node, searcher, rows, tree, scratch, built, split)
        if not barrier_wait(barrier, threads):
            break
        pick_splits_kernel(frontier, buffers.found, tree.params, units)
    discard_if_unfinished(frontier)


@device_function
def _search_panels(
    nodes: Nodes,
    node: int,
    searcher: SplitSearcher,
    rows: PageRows,
    tree: TreeContext,
    scratch: np.ndarray,
    built: np.ndarray,
    split: np.ndarray,
) -> None:
    """The byte columns of the searcher's slice a panel at a time, and then its other columns together."""
    layout, bytes_end, position = tree.layout, tree.layout.wide_offsets[0], searcher.position
    first, end, entry = layout.slices[position], layout.slices[position + 1], layout.first_entries[position]
    while first < end:
        last, next_entry = min(first + _PANEL_BINS, bytes_end, end) if first < bytes_end else end, entry
        while next_entry < len(layout.entries) and layout.entries[next_entry]["offset"] < last:
            next_entry += 1
        part = HistogramPart(first, last, min(first, bytes_end) & -WORD_BINS)
        for output in range(len(tree.scale.units)):
            _build(nodes, node, output, part, rows, tree, scratch, built)
        first_word, words = (first - part.origin) >> 8, ((last + WORD_BINS - 1) >> 8) - (first >> 8)
        sum_and_subtract(built, 0, first_word, words, searcher.kept, searcher.kept_index, NO_SLOT, -1)
        index = address(searcher.kept_index) - 16 * (first >> 8)
        search_node(searcher, searcher.kept[NO_SLOT], index, entry, next_entry, nodes.bounds[node], tree, split)
        first, entry = last, next_entry


@formula
def _build(
    nodes: Nodes,
    node: int,
    output: int,
    part: HistogramPart,
    rows: PageRows,
    tree: TreeContext,
    scratch: np.ndarray,
    built: np.ndarray,
) -> tuple[int, int]:
    own, gradients = rows.partition.order[place_of(rows.partition, nodes, node)], gradients_of(rows, output, tree.scale)
    histogram = built[0, 0, output]
    return build_histogram(rows.bins, tree.bundling, tree.layout, part, own, gradients, scratch, histogram, True)
