"""`tree_method=approx`: each tree has cuts of its own, at quantiles weighted by the hessian.

The rows are binned once, far more finely than `max_bin` asks, and a tree's *coarse* cuts are chosen among those *fine*
edges. So no tree reads or sorts raw values, and every tree can be followed on the fine bins of any set. A feature's
number of cuts never changes, so the grower keeps its memory.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distboost.boosters.gbtree import GBTree, TreeGrower
from distboost.data.batch import starts_of
from distboost.data.binned import BYTE, BYTE_CODES, MAX_BINS, SPARSE, WIDE, BinnedRows, Bundling, Cuts
from distboost.data.binning.bundling import column_count, make_bundling
from distboost.data.binning.cuts import make_cuts
from distboost.data.binning.plan import LEAST_FINE_BINS
from distboost.data.binning.stores import aligned_rows, sparse_bin_starts
from distboost.data.binning.tally import Tally, weight_scale
from distboost.data.binning.zero_weights import with_spare_bins, zero_weight_rows
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.pages import PagedBins
from distboost.distributed.shard import TreeInput
from distboost.jit import formula, kernel
from distboost.numerics.simd import transpose
from distboost.params.params import Params
from distboost.tree.fixed_point import Magnitudes, choose_scale, fixed_hessian

# These change the model. There are this many fine bins for each of `max_bin`, and at least `LEAST_FINE_BINS`.
_FINE_PER_BIN = 16


class Approx(GBTree):
    """The driver's half."""

    option = "tree_method=approx"
    needs_memory = True
    extra_dense_bytes, extra_sparse_bytes = 2, 6

    @staticmethod
    def bins_to_load(params: Params) -> int:
        return min(max(_FINE_PER_BIN * params.max_bin, LEAST_FINE_BINS), MAX_BINS)

    def make_grower(self) -> TreeGrower:
        context, stored = self.context, self.context.cuts
        self._shards = context.cluster.create(self.inputs, CoarseBins, context.model.params.boosting_step == "gradient")
        stores_missing = context.bundling.radix > np.diff(stored.starts)
        self._spare, has_missing = self._survey_weights(stores_missing)
        # Spare bins take no part in the choice of cuts, and are put back after it.
        self._spare_places = stored.starts[1:][self._spare] - 1
        self._sentinels = np.zeros(len(self._spare), np.float32)
        self._sentinels[self._spare] = stored.edges[self._spare_places]
        self._fine = fine = Cuts(
            np.delete(stored.edges, self._spare_places), stored.starts - starts_of(self._spare), stored.categorical
        )
        max_bin, fine_bins = context.model.params.max_bin, np.diff(fine.starts)
        merged = (fine_bins > max_bin) & ~fine.categorical
        self._bins = np.where(merged, max_bin - (has_missing & (max_bin == BYTE_CODES)), fine_bins)
        self._merged = np.flatnonzero(merged)
        self._lower_edges = np.roll(fine.edges, 1)
        self._lower_edges[fine.starts[:-1][fine_bins > 0]] = -np.inf

        starts = starts_of(self._bins + self._spare)
        self._cuts = cuts = Cuts(np.zeros(starts[-1], np.float32), starts, context.cuts.categorical)
        radix = np.maximum(np.diff(starts) + stores_missing, 1)
        bundling = make_bundling(radix, context.bundling.store == SPARSE, np.diff(starts), bundle=True)
        context.cluster.map(self._shards, CoarseBins.allocate, cuts._replace(edges=cuts.edges.copy()), bundling)

        dense = np.flatnonzero((bundling.store != SPARSE) & (bundling.radix > 1))
        self._stale = dense[np.argsort(bundling.stride[dense], kind="stable")]
        in_byte = bundling.store == BYTE
        self._changing = merged | (in_byte & np.isin(bundling.column, bundling.column[merged & in_byte]))
        return self.histogram_grower(cuts, bundling)

    def update_cuts(self, output: int, magnitudes: Magnitudes) -> None:
        """Cut for the hessians of one output, unless they are those of the last tree."""
        cluster = self.context.cluster
        if not any(cluster.map(self._shards, CoarseBins.take_hessians, output)):
            return
        unit = float(choose_scale(magnitudes.largest, self.context.rows).units[0, 1])
        masses = sum(cluster.map(self._shards, CoarseBins.weigh_bins, output, unit, self._merged))
        fine, edges, used = self._fine, self._cuts.edges, self._bins > 0
        weights = np.delete(masses, self._spare_places).astype(np.float64)
        totals = (weights * weight_scale(weights.max(initial=0))).astype(np.int64) + 1
        cuts = make_cuts(
            Tally(fine.starts, self._lower_edges, totals), self._bins, np.zeros(len(used), np.float32), fine.categorical
        )
        cuts.edges[cuts.starts[1:][used] - 1] = fine.edges[fine.starts[1:][used] - 1]
        edges[:] = with_spare_bins(cuts, self._spare, self._sentinels).edges
        cluster.defer(self._shards, CoarseBins.rebin, edges.copy(), self._stale)
        self._stale = self._stale[self._changing[self._stale]]

    def _survey_weights(self, stores_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which features end in a spare bin, for rows of weight zero alone, and which are missing in other rows."""
        cluster, cuts = self.context.cluster, self.context.cuts
        if not any(cluster.map(self._shards, CoarseBins.has_zero_weights)):
            return np.zeros_like(stores_missing), stores_missing
        rows, counts = zip(*cluster.map(self._shards, CoarseBins.count_weighted), strict=True)
        running, starts, ends = starts_of(np.sum(counts, axis=0)), cuts.starts[:-1], cuts.starts[1:]
        spare = (ends > starts) & (running[ends] == running[ends - 1]) & ~cuts.categorical
        return spare, running[ends] - running[starts] < sum(rows)


class CoarseBins:
    """The workers' half: it weighs a shard's fine bins by the hessian, and merges them into a tree's own."""

    def __init__(self, tree_input: TreeInput, first_order: bool) -> None:
        self._input, self._fine, self._first_order = tree_input, tree_input.binned, first_order
        self._weights, self._by_code = np.zeros(self._fine.block.rows, np.int64), np.zeros(2**16, np.int64)
        self._hessians: np.ndarray | None = None

    def allocate(self, cuts: Cuts, bundling: Bundling) -> None:
        """Give the tree's input empty stores for the coarse bins. The sparse entries keep their places."""
        fine, rows = self._fine.bins, self._fine.block.rows
        bins = fine._replace(
            byte_columns=np.zeros((column_count(bundling, BYTE), rows), np.uint8),
            byte_rows=aligned_rows(rows, column_count(bundling, BYTE), np.uint8),
            wide_columns=np.zeros((column_count(bundling, WIDE), rows), np.uint16),
            wide_rows=aligned_rows(rows, column_count(bundling, WIDE), np.uint16),
            column_bins=np.zeros_like(fine.column_bins),
            row_bins=np.zeros_like(fine.row_bins),
            bin_starts=sparse_bin_starts(bundling),
        )
        dense = bins.byte_columns, bins.byte_rows, bins.wide_columns, bins.wide_rows
        self._fine.budget.count(*dense, bins.column_bins, bins.row_bins)
        pages = PagedBins(rows, cuts, bundling, True, self._fine.budget)
        pages.hold(bins)
        self._input.binned = replace(self._fine, cuts=cuts, bundling=bundling, host_pages=pages)

    def has_zero_weights(self) -> bool:
        return zero_weight_rows(self._fine.targets) is not None

    def count_weighted(self) -> tuple[int, np.ndarray]:
        """The rows whose weight is not zero, and how many of them are in each fine bin."""
        weightless = zero_weight_rows(self._fine.targets)
        counted = np.ones(self._fine.block.rows, np.float32) if weightless is None else (~weightless).astype(np.float32)
        features = np.flatnonzero(np.diff(self._fine.cuts.starts))
        return int(np.count_nonzero(counted)), self._masses(counted.repeat(2), 1.0, features)

    def take_hessians(self, output: int) -> bool:
        """Keep a copy of the hessians. Returns whether they differ from the last ones."""
        hessians = self._gradients(output)[:, 1]
        changed = self._hessians is None or not np.array_equal(self._hessians, hessians)
        if changed:
            self._hessians = hessians.copy()
        return changed

    def weigh_bins(self, output: int, unit: float, features: np.ndarray) -> np.ndarray:
        """int64[fine bins]: the hessian in each bin of the given features, in fixed point."""
        return self._masses(self._gradients(output).reshape(-1), unit, features)

    def rebin(self, edges: np.ndarray, features: np.ndarray) -> None:
        """Take new edges, and bin these features anew. Those of one bundle must come in the order of their strides."""
        fine, coarse = self._fine, self._input.binned
        coarse.cuts.edges[:] = edges
        sparse_table = np.empty(len(fine.cuts.edges) if len(fine.bins.row_bins) else 0, np.uint32)
        _rebin(_bins_of(fine), _bins_of(coarse), features, np.empty((2, 2**16), np.uint16), sparse_table)
        transpose(coarse.bins.byte_columns, coarse.bins.byte_rows)
        transpose(coarse.bins.wide_columns, coarse.bins.wide_rows)
        coarse.version += 1

    def _gradients(self, output: int) -> np.ndarray:
        """MART's, or else the round's own: the cuts are chosen before any rows are sampled."""
        return (self._input if self._first_order else self._input.shard).gradients[output]

    def _masses(self, pairs: np.ndarray, unit: float, features: np.ndarray) -> np.ndarray:
        masses = np.zeros(len(self._fine.cuts.edges), np.int64)
        _weigh(_bins_of(self._fine), features, pairs, 1 / unit, self._weights, self._by_code, masses)
        return masses


class _Bins(NamedTuple):
    bins: BinnedRows
    cuts: Cuts
    bundling: Bundling


def _bins_of(binned: BinnedShard) -> _Bins:
    return _Bins(binned.bins, binned.cuts, binned.bundling)


@formula
def _bin_of_byte(code: int, bundling: Bundling, feature: int) -> int:
    return code // bundling.stride[feature] % bundling.radix[feature]


@kernel
def _weigh(
    fine: _Bins,
    features: np.ndarray,
    pairs: np.ndarray,
    scale: float,
    weights: np.ndarray,
    by_code: np.ndarray,
    masses: np.ndarray,
) -> None:
    bins, cuts, bundling = fine
    for row in range(len(weights)):
        weights[row] = fixed_hessian(abs(pairs[2 * row + 1]), scale)
    for feature in features:
        store, column = bundling.store[feature], bundling.column[feature]
        own = masses[cuts.starts[feature] : cuts.starts[feature + 1]]
        if store == SPARSE:
            for entry in range(np.uint64(bins.column_starts[column]), np.uint64(bins.column_starts[column + 1])):
                own[bins.column_bins[entry]] += weights[bins.column_rows[entry]]
            continue
        if store == BYTE:
            _add_by_code(bins.byte_columns[column], weights, by_code)
        else:
            _add_by_code(bins.wide_columns[column], weights, by_code)
        for code in range(BYTE_CODES if store == BYTE else bundling.radix[feature]):
            found = _bin_of_byte(code, bundling, feature) if store == BYTE else code
            if found < len(own):
                own[np.uint64(found)] += by_code[code]
            by_code[code] = 0


@formula
def _add_by_code(codes: np.ndarray, weights: np.ndarray, by_code: np.ndarray) -> None:
    for row in range(len(codes)):
        by_code[codes[row]] += weights[row]


@kernel
def _rebin(fine: _Bins, coarse: _Bins, features: np.ndarray, tables: np.ndarray, sparse_table: np.ndarray) -> None:
    by_bin, by_code = tables[0], tables[1]
    for feature in features:
        _merge_bins(fine.cuts, coarse.cuts, feature, by_bin)
        source = fine.bundling.column[feature]
        target = coarse.bundling.column[feature]
        stride = coarse.bundling.stride[feature]
        if coarse.bundling.store[feature] == WIDE:
            _translate(fine.bins.wide_columns[source], by_bin, 1, coarse.bins.wide_columns[target])
        elif fine.bundling.store[feature] == WIDE:
            _translate(fine.bins.wide_columns[source], by_bin, stride, coarse.bins.byte_columns[target])
        else:
            for code in range(BYTE_CODES):
                by_code[code] = by_bin[_bin_of_byte(code, fine.bundling, feature)]
            _translate(fine.bins.byte_columns[source], by_code, stride, coarse.bins.byte_columns[target])
    fine_start = coarse_start = 0
    for feature in range(len(fine.bundling.store) if len(sparse_table) else 0):
        if fine.bundling.store[feature] == SPARSE:
            count, column = _merge_bins(fine.cuts, coarse.cuts, feature, by_bin), fine.bundling.column[feature]
            entries = slice(fine.bins.column_starts[column], fine.bins.column_starts[column + 1])
            _translate(fine.bins.column_bins[entries], by_bin, 1, coarse.bins.column_bins[entries])
            for found in range(count):
                sparse_table[fine_start + found] = coarse_start + by_bin[found]
            fine_start, coarse_start = fine_start + count, coarse_start + by_bin[count]
    _translate(fine.bins.row_bins, sparse_table, 1, coarse.bins.row_bins)


@formula
def _merge_bins(fine: Cuts, coarse: Cuts, feature: int, by_bin: np.ndarray) -> int:
    """Note the coarse bin of each fine one, the missing bin included, and return the number of fine bins."""
    edges, ends = fine.edges[fine.starts[feature] : fine.starts[feature + 1]], coarse.edges[coarse.starts[feature] :]
    merged = np.uint64(0)
    for found in range(len(edges)):
        by_bin[found] = merged
        merged += np.uint64(edges[found] == ends[merged])
    by_bin[len(edges)] = merged
    return len(edges)


@formula
def _translate(source: np.ndarray, table: np.ndarray, stride: int, target: np.ndarray) -> None:
    """The feature with stride 1 overwrites its column, and the others add to it."""
    if stride == 1:
        for i in range(len(source)):
            target[i] = table[source[i]]
    else:
        for i in range(len(source)):
            target[i] += table[source[i]] * stride
