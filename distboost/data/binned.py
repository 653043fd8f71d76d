"""Binned rows, and the cuts and bundling that say what their bins mean."""

from typing import NamedTuple

import numpy as np

# The stores that a feature's bins can live in.
BYTE, WIDE, SPARSE = 0, 1, 2
BYTE_CODES = 256
# Bins, the missing bin and the beyond bin must fit in 16 bits.
MAX_BINS = 65_534


class Cuts(NamedTuple):
    """The bin edges of all features. A feature with n bins has the n edges `edges[starts[f]:starts[f + 1]]`.

    A number's bin is the count of edges that are at most that number, so `bin <= b` means `value < edges[b]`. The last
    edge is a sentinel above every training value. A category's bin is its code, and its feature's edges are 1 to n.
    Bin n holds the missing values. Bin n + 1, "beyond", holds what training never saw: a number from the sentinel up,
    or a code outside 0 to n - 1. A feature with no present value has no bins.
    """

    edges: np.ndarray  # float32[all bins]
    starts: np.ndarray  # int64[features + 1]
    categorical: np.ndarray  # bool[features]


class Bundling(NamedTuple):
    """Where each feature's bins are stored. It is the same on all shards of a data set.

    Features with few bins share a byte, and so one histogram update: a feature's bin is `code // stride % radix`. One
    that has its column to itself has stride 1. `radix` counts the bins that can occur: n, or more if there are missing
    or beyond values.

    The sparse store has no entries for a feature's `default` bin, and a histogram has no room for it.
    """

    store: np.ndarray  # uint8[features]: BYTE, WIDE or SPARSE
    column: np.ndarray  # int32[features]: the column in that store
    stride: np.ndarray  # int32[features]
    radix: np.ndarray  # int32[features]
    default: np.ndarray  # int32[features]: below `radix` in the sparse store, and 0 in the others
    row_entries: float = 0.0  # about how many entries a row has in the sparse store, if that is known


class SparseEntries(NamedTuple):
    """Some rows' cells that are not in their default bin, row by row. All is empty if there are no sparse columns."""

    counts: np.ndarray  # int32[rows]
    columns: np.ndarray  # uint32[entries], ascending in each row
    bins: np.ndarray  # uint16[entries]


class BinnedBatch(NamedTuple):
    """One copy of the bins of consecutive rows, on their way into a shard."""

    byte_columns: np.ndarray  # uint8[byte columns, rows]
    wide_columns: np.ndarray  # uint16[wide columns, rows]
    entries: SparseEntries

    @property
    def rows(self) -> int:
        return self.byte_columns.shape[1]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.byte_columns, self.wide_columns, *self.entries))

    def between(self, start: int, stop: int) -> "BinnedBatch":
        counts, columns, bins = self.entries
        own, entries = slice(start, stop), slice(int(counts[:start].sum()), int(counts[:stop].sum()))
        byte, wide = (np.ascontiguousarray(store[:, own]) for store in (self.byte_columns, self.wide_columns))
        return BinnedBatch(byte, wide, SparseEntries(counts[own], columns[entries], bins[entries]))


class BinnedRows(NamedTuple):
    """The bins of a shard, or of a page of it. Columns serve the partitioning of rows, and rows serve histograms.

    A set that is only evaluated needs no histograms, and leaves `byte_rows`, `wide_rows`, `row_starts` and `row_bins`
    empty. Where memory is short, a training set does without `byte_columns`, `wide_columns` and the three
    `column_` arrays.
    """

    byte_columns: np.ndarray  # uint8[byte columns, rows]
    byte_rows: np.ndarray  # uint8[rows, byte columns and perhaps padding]
    wide_columns: np.ndarray  # uint16[wide columns, rows]
    wide_rows: np.ndarray  # uint16[rows, wide columns and perhaps padding]
    # The sparse store holds only the cells that are not in their feature's default bin.
    column_starts: np.ndarray  # int64[sparse columns + 1]
    column_rows: np.ndarray  # uint32[entries], ascending in each column
    column_bins: np.ndarray  # uint16[entries]
    row_starts: np.ndarray  # int64[rows + 1], or empty if there are no sparse columns
    row_bins: np.ndarray  # uint32[entries]: `bin_starts[column] + bin - (bin > default)`, ascending in each row
    bin_starts: np.ndarray  # uint32[sparse columns + 1]: the sum of `radix - 1` over the earlier sparse columns

    @property
    def rows(self) -> int:
        return max(self.byte_columns.shape[1], len(self.byte_rows))

    @property
    def has_columns(self) -> bool:
        return len(self.column_starts) > 0
