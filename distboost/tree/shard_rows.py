"""The rows that one thread grows a tree from, and whose margins it then adds the tree to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distboost.data.binned import BinnedRows, Bundling, Cuts
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.budget import MemoryBudget
from distboost.distributed.pages import PagedBins
from distboost.distributed.shard import TreeInput
from distboost.jit import formula, kernel
from distboost.numerics.intrinsics import address
from distboost.tree.duplicates import AMOUNT_ROWS, Duplicates, add_to_duplicates, find_duplicates, sum_duplicates
from distboost.tree.fixed_point import GradientScale, factors_of
from distboost.tree.frontier import (
    Capacity,
    Frontier,
)
from distboost.tree.histogram import RowGradients
from distboost.tree.partition import (
    Partition,
    Partitions,
    add_leaf_values,
    init_root_rows,
    make_partition,
    partitions_of,
)
from distboost.tree.sampling import RowSample

_NO_MASK, _NO_SUMS = np.zeros(0, np.bool_), np.zeros((0, 0, 2), np.int64)


class PageRows(NamedTuple):
    partition: Partition
    bins: BinnedRows
    gradients: np.ndarray  # float32[outputs, 2 * rows of the shard]
    start: int  # of the page among them
    sums: np.ndarray = _NO_SUMS  # int64[outputs, rows, 2]: in their place, for rows that stand for their duplicates


@formula
def gradients_of(rows: PageRows, output: int, scale: GradientScale) -> RowGradients:
    scales, is_fixed = factors_of(scale, output), len(rows.sums) > 0
    pairs = address(rows.sums[output]) if is_fixed else address(rows.gradients[output]) + 8 * rows.start
    return RowGradients(pairs, is_fixed, scales, scale.packed and not is_fixed)


class ShardRows(NamedTuple):
    pages: PagedBins
    partitions: Partitions
    gradients: np.ndarray
    first_row: int
    eligible: np.ndarray  # a mask, or empty to allow all
    copy: int  # of the partitions

    def scan(self) -> Iterator[PageRows]:
        for partition, (page, bins) in zip(self.partitions.of_pages, self.pages.scan(), strict=True):
            yield PageRows(partition, bins, self.gradients, page.start)

    def init_root(self, sample: RowSample, scale: GradientScale) -> None:
        start = 0
        for stop, partition in zip(*self.partitions, strict=True):
            init_root_rows(partition, stop - start, self.first_row + start, sample, self.eligible[start:stop])
            start = stop

    def add_leaves(self, frontier: Frontier, values: np.ndarray, binned: BinnedShard, margins: np.ndarray) -> None:
        """Add the tree that was grown from these rows to the margins of `binned`, which may hold any rows."""
        grown_here = binned.pages is self.pages
        partitions = self.partitions if grown_here else partitions_of(binned, len(frontier.nodes.info), self.copy)
        for partition, (page, bins) in zip(partitions.of_pages, binned.pages.scan(), strict=True):
            rows = PageRows(partition, bins, self.gradients, page.start)
            _add_leaves(frontier, values, rows, binned.cuts, binned.bundling, margins, grown_here)


class DistinctRows:
    """In place of a shard's rows, if most are duplicates. It is kept from tree to tree, and given each one's `rows`."""

    rows: ShardRows

    def __init__(self, duplicates: Duplicates, capacity: Capacity, budget: MemoryBudget) -> None:
        count, self.capacity, self._duplicates = len(duplicates.distinct.byte_rows), capacity, duplicates
        self._partition, self._amounts = make_partition(count, capacity.nodes), np.zeros(3 * AMOUNT_ROWS, np.int64)
        self._sums, self._values = (
            np.zeros((capacity.outputs, count, 2), np.int64),
            np.full((capacity.outputs, count), -0.0),
        )
        budget.count(self._sums, self._values, self._partition.order)

    def scan(self) -> Iterator[PageRows]:
        yield PageRows(self._partition, self._duplicates.distinct, self.rows.gradients, 0, self._sums)

    def init_root(self, sample: RowSample, scale: GradientScale) -> None:
        rows, numbers = self.rows, self._duplicates.numbers
        rows.init_root(sample, scale)
        (sampled,) = rows.partitions.of_pages
        sum_duplicates(sampled, numbers, rows.gradients, scale, self._amounts, self._sums, self._partition)

    def add_leaves(self, frontier: Frontier, values: np.ndarray, binned: BinnedShard, margins: np.ndarray) -> None:
        if binned.pages is not self.rows.pages:
            self.rows.add_leaves(frontier, values, binned, margins)
            return
        _add_leaves(frontier, values, next(self.scan()), binned.cuts, binned.bundling, self._values, True)
        add_to_duplicates(self._values, self._duplicates.numbers, margins)


class _DistinctCopies:
    """Those that are kept with a shard's bins."""

    def __init__(self, binned: BinnedShard) -> None:
        self._duplicates, self._budget = find_duplicates(binned), binned.budget
        self._copies: dict[int, DistinctRows] = {}

    def replace(self, rows: ShardRows, capacity: Capacity) -> ShardRows | DistinctRows:
        if self._duplicates is None or not rows.pages.is_whole:
            return rows
        kept = self._copies.get(rows.copy)
        if kept is None or kept.capacity != capacity:
            kept = self._copies[rows.copy] = DistinctRows(self._duplicates, capacity, self._budget)
        kept.rows = rows
        return kept


def rows_of(tree_input: TreeInput, outputs: slice, capacity: Capacity, copy: int = 0) -> ShardRows | DistinctRows:
    """What a tree for these outputs is grown from. Trees that grow at the same time each need another `copy`."""
    binned, gradients = tree_input.binned, tree_input.gradients[outputs].reshape(capacity.outputs, -1)
    eligible = _NO_MASK if tree_input.mask is None else tree_input.mask
    partitions = partitions_of(binned, capacity.nodes, copy)
    rows = ShardRows(binned.pages, partitions, gradients, binned.block.first_row, eligible, copy)
    if binned.version:  # the bins change from tree to tree
        return rows
    return binned.cached(_DistinctCopies, lambda: _DistinctCopies(binned)).replace(rows, capacity)


@kernel
def _add_leaves(
    frontier: Frontier,
    values: np.ndarray,
    rows: PageRows,
    cuts: Cuts,
    bundling: Bundling,
    margins: np.ndarray,
    grown_here: bool,
) -> None:
    state, nodes = frontier.state[0], frontier.nodes
    if not state["out_of_nodes"]:
        add_leaf_values(
            rows.partition, nodes, state["nodes"], values, rows.bins, cuts, bundling, margins, rows.start, grown_here
        )
