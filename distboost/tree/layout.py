"""Where each feature's bins lie in the histograms of one tree, and which thread searches them.

A histogram has the columns of the binned rows end to end. Dense columns that a tree does not use are left out.

    | byte column | byte column | ... | wide column | ... | sparse column | ... |
      BYTE_STRIDE   BYTE_STRIDE         its radix           its radix - 1
"""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, Bundling, Cuts
from distboost.jit import kernel

# How a feature's score is bounded before it is searched: not at all, from its bins, from its bins and the default one
# that they leave out, likewise where that is the missing bin, or together with its neighbours, if each stores one bin.
UNBOUNDED, ALL_STORED, WITH_DEFAULT, MISSING_DEFAULT, SINGLE_BINS = range(5)
# A cache line more than the codes. Otherwise the same code of every column would compete for one set of the cache.
BYTE_STRIDE = BYTE_CODES + 4
_GROUP = 32  # features of a single bin that share a bound

ENTRY = np.dtype(
    [
        ("offset", np.int64),  # where its column starts
        ("feature", np.int32),
        ("stored", np.int32),  # the bins of its column that can be occupied
        ("present", np.int32),  # those of them that come before the missing bin
        ("default", np.int32),  # and before the default bin
        ("bound", np.int16),
        ("group", np.int16),  # how many entries, from this one on, share its bound
    ],
    align=True,
)


class HistogramLayout(NamedTuple):
    """Each searching thread takes a slice of whole columns."""

    in_tree: np.ndarray  # bool[features]
    entries: np.ndarray  # ENTRY: the features that can split, by offset and, in a bundle, by falling stride
    byte_columns: np.ndarray  # uint32: the columns in use, ascending
    wide_columns: np.ndarray  # uint32: likewise
    wide_offsets: np.ndarray  # int64[wide columns + 1]; the last is where the sparse columns start
    slices: np.ndarray  # int64[searchers + 1]; the last is the number of bins
    first_entries: np.ndarray  # int64[searchers + 1]: of the slices


def make_layout(cuts: Cuts, bundling: Bundling, in_tree: np.ndarray, searchers: int) -> HistogramLayout:
    return place_features(describe_features(cuts, bundling), bundling, in_tree, searchers)


def place_features(
    described: np.ndarray, bundling: Bundling, in_tree: np.ndarray, searchers: int, sparse_cost: int = 0
) -> HistogramLayout:
    """The part of `make_layout` that differs from tree to tree, given `describe_features`.

    Any slice with sparse columns has further work, worth `sparse_cost` bins. So the others get more of the dense ones.
    """
    entries, count = np.empty_like(described), len(described)
    columns, starts = np.empty(count, np.uint32), np.empty(count + 1, np.int64)
    slices, first_entries = np.empty(searchers + 1, np.int64), np.empty(searchers + 1, np.int64)
    placed, byte_end, wide_end = _place(
        described, bundling, in_tree, sparse_cost, entries, columns, starts, slices, first_entries
    )
    dense = columns[:byte_end], columns[byte_end:wide_end], starts[byte_end : wide_end + 1]
    return HistogramLayout(in_tree, entries[:placed], *dense, slices, first_entries)


def describe_features(cuts: Cuts, bundling: Bundling) -> np.ndarray:
    """ENTRY without `offset` and `group`, for each feature that can split, in the order of a histogram."""
    counts, radix, sparse = np.diff(cuts.starts), bundling.radix, bundling.store == SPARSE
    byte = (bundling.store == BYTE) & (radix > 1)
    codes = np.zeros(len(radix), np.int32)
    np.maximum.at(codes, bundling.column[byte], (radix * bundling.stride)[byte])
    entries = np.zeros(len(radix), ENTRY)
    entries["feature"] = np.arange(len(radix))
    entries["stored"] = stored = np.where(byte, codes[bundling.column], radix - sparse)
    entries["present"] = counts - (sparse & (bundling.default < counts))
    entries["default"] = bundling.default
    kinds = [sparse & (stored == 1), cuts.categorical | (stored > radix), ~sparse, bundling.default < counts]
    entries["bound"] = np.select(kinds, [SINGLE_BINS, UNBOUNDED, ALL_STORED, WITH_DEFAULT], MISSING_DEFAULT)
    order = np.lexsort((-bundling.stride, bundling.column, bundling.store))
    return entries[order[radix[order] > 1]]


@kernel
def _place(
    described: np.ndarray,
    bundling: Bundling,
    in_tree: np.ndarray,
    sparse_cost: int,
    entries: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    slices: np.ndarray,
    first_entries: np.ndarray,
) -> tuple[int, int, int]:
    """Returns the number of entries, and where the byte and the wide columns end among `columns` and `starts`."""
    placed = count = byte_end = wide_end = 0
    starts[0] = 0
    for index in range(len(described)):
        feature = described[index]["feature"]
        store, column = bundling.store[feature], bundling.column[feature]
        joins_bundle = store == BYTE and count > 0 and columns[count - 1] == column
        if store == SPARSE or (in_tree[feature] and not joins_bundle):
            size = BYTE_STRIDE if store == BYTE else described[index]["stored"]
            columns[count], starts[count + 1] = column, starts[count] + size
            count, byte_end, wide_end = count + 1, byte_end + (store == BYTE), wide_end + (store != SPARSE)
        if in_tree[feature]:
            entries[placed] = described[index]
            entries[placed]["offset"] = starts[count - 1]
            placed += 1
    singles = 0
    for index in range(placed - 1, -1, -1):
        singles = singles + 1 if entries[index]["bound"] == SINGLE_BINS else 0
        entries[index]["group"] = min(max(singles, 1), _GROUP)
    edge = first = 0
    for searcher in range(len(slices)):
        even = starts[count] * searcher // (len(slices) - 1)
        weighted = min((starts[count] + sparse_cost) * searcher // (len(slices) - 1), starts[wide_end])
        while starts[edge] < max(even, weighted):
            edge += 1
        while first < placed and entries[first]["offset"] < starts[edge]:
            first += 1
        slices[searcher], first_entries[searcher] = starts[edge], first
    return placed, byte_end, wide_end
