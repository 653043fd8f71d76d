"""One thread's compiled steps for a level of a tree: building its shard's histograms, and searching its slice.

A shard whose bins are in several pages takes a level in one pass: each page in turn partitions its own rows, and adds
them to the same histograms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distboost.distributed.barrier import barrier_wait
from distboost.jit import formula, kernel, linked_kernel, signed
from distboost.numerics.intrinsics import aligned_zeros
from distboost.tree.frontier import (
    SUMS,
    Capacity,
    Frontier,
    Nodes,
    codes_start,
    pick_splits_kernel,
)
from distboost.tree.histogram import SCRATCH_WORDS, HistogramPart, build_histogram
from distboost.tree.layout import HistogramLayout
from distboost.tree.occupancy import histogram_rows
from distboost.tree.partition import (
    has_rows,
    place_of,
    split_rows,
)
from distboost.tree.shard_rows import PageRows, gradients_of
from distboost.tree.splitting import SplitSearcher, TreeContext, find_splits


class HistogramBuffers(NamedTuple):
    """What the threads of a worker share. Each writes only its own entry.

    A thread that sees only its own entry of `built` and `root_sums` has all the rows, and builds only its own slice.
    """

    built: np.ndarray  # int64[threads, jobs, outputs, bins, 2]
    scratch: np.ndarray  # int64[threads, SCRATCH_WORDS]
    root_sums: np.ndarray  # int64[threads, outputs, 2]
    found: np.ndarray  # int64[threads, 2 * jobs, split row]


def make_buffers(
    threads: int, capacity: Capacity, layout: HistogramLayout, zeros: Callable[..., np.ndarray] = aligned_zeros
) -> HistogramBuffers:
    """`zeros(shape, dtype)` makes the arrays that threads read from each other, each on a cache line."""
    return HistogramBuffers(
        built=zeros((threads, capacity.jobs, capacity.outputs, histogram_rows(int(layout.slices[-1])), 2), np.int64),
        scratch=aligned_zeros((threads, SCRATCH_WORDS), np.int64),
        root_sums=zeros((threads, capacity.outputs, 2), np.int64),
        found=zeros((threads, 2 * capacity.jobs, codes_start(capacity.outputs) + capacity.codes), np.int64),
    )


@formula
def reach_node(rows: PageRows, nodes: Nodes, node: int, tree: TreeContext) -> None:
    """Split the rows of a node's parent, unless that was done for its sibling."""
    if not has_rows(rows.partition, node):
        split_rows(rows.partition, nodes, signed(nodes.info[node]["parent"]), rows.bins, tree.cuts, tree.bundling)


@linked_kernel
def build_level_kernel(
    thread: int, buffers: HistogramBuffers, frontier: Frontier, rows: PageRows, tree: TreeContext
) -> None:
    """Partition a page's rows by the last splits, and add them to the histograms of the frontier's jobs."""
    nodes, entry, partition, scale = frontier.nodes, thread % len(buffers.built), rows.partition, tree.scale
    part = HistogramPart(0, tree.layout.slices[len(tree.layout.slices) - 1], 0)
    if len(buffers.built) < len(buffers.found):
        part = HistogramPart(tree.layout.slices[thread], tree.layout.slices[thread + 1], 0)
    for job in range(frontier.state[0]["jobs"]):
        node = frontier.jobs[job, 0]
        reach_node(rows, nodes, node, tree)
        for output in range(len(scale.units)):
            own, histogram = partition.order[place_of(partition, nodes, node)], buffers.built[entry, job, output]
            gradients = gradients_of(rows, output, scale)
            scratch, is_first, sums = buffers.scratch[thread], rows.start == 0, buffers.root_sums[entry, output]
            g, h = build_histogram(
                rows.bins,
                tree.bundling,
                tree.layout,
                part,
                own,
                gradients,
                scratch,
                histogram,
                is_first,
            )
            if node == 0:
                sums[0], sums[1] = (g, h) if is_first else (sums[0] + g, sums[1] + h)


@linked_kernel
def search_level_kernel(
    thread: int, buffers: HistogramBuffers, sources: int, frontier: Frontier, searcher: SplitSearcher, tree: TreeContext
) -> None:
    """Search this thread's slice of the sum of the first `sources` threads' histograms."""
    if frontier.jobs[0, 0] == 0:
        for i in range(2 * len(tree.scale.units)):
            total = 0
            for source in range(sources):
                total += buffers.root_sums[source, i >> 1, i & 1]
            frontier.nodes.splits[0, SUMS + i] = total
    find_splits(searcher, buffers.built[:sources], frontier, tree, buffers.found[thread])


@kernel
def grow_tree(
    thread: int,
    buffers: HistogramBuffers,
    barrier: np.ndarray,
    frontier: Frontier,
    searcher: SplitSearcher,
    rows: PageRows,
    tree: TreeContext,
) -> None:
    """A whole tree in one call, for when all shards are in one team's memory."""
    threads = len(buffers.found)
    while frontier.state[0]["jobs"]:
        build_level_kernel(thread, buffers, frontier, rows, tree)
        if not barrier_wait(barrier, threads):
            break
        search_level_kernel(thread, buffers, len(buffers.built), frontier, searcher, tree)
        if not barrier_wait(barrier, threads):
            break
        pick_splits_kernel(frontier, buffers.found, tree.params, tree.scale.units)
    discard_if_unfinished(frontier)


@formula
def discard_if_unfinished(frontier: Frontier) -> None:
    """Jobs are left if the barrier was cancelled, and then the tree must not be used."""
    if frontier.state[0]["jobs"]:
        frontier.state[0]["out_of_nodes"] = 1
