"""From bins back to values: for each cell one that lies in its bin, and so takes the same way at every cut."""

from collections.abc import Iterator

import numpy as np

from distboost.data.batch import SparseRows, rows_per_batch, starts_of
from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, BinnedBatch, Bundling, Cuts
from distboost.jit import kernel
from distboost.numerics.simd import transpose


class Representatives:
    def __init__(self, cuts: Cuts, bundling: Bundling) -> None:
        counts = np.diff(cuts.starts)
        self._bundling, self._starts = bundling, starts_of(counts + 2)
        self._dense, self._sparse = (np.flatnonzero((bundling.store == SPARSE) == each) for each in (False, True))
        features = np.repeat(np.arange(len(counts)), counts + 2)
        bins, count = np.arange(len(features)) - self._starts[features], counts[features]
        # A number's bin stands for its lower edge. "Beyond" begins at the last edge, or at the first unused code.
        lower = np.minimum(bins, count)
        edges = np.append(np.finfo(np.float32).min, cuts.edges)[np.where(lower > 0, cuts.starts[features] + lower, 0)]
        self._values = np.where(cuts.categorical[features], lower, edges).astype(np.float32)
        self._values[bins == count] = np.nan
        # A sparse feature whose default bin has values is given as a column, like those of the dense stores.
        filled = bundling.default[self._sparse] != counts[self._sparse]
        self._dense = np.union1d(self._dense, self._sparse[filled])
        self._places = np.where(filled, np.searchsorted(self._dense, self._sparse), -1)

    def of(self, batch: BinnedBatch) -> Iterator[np.ndarray | SparseRows]:
        """The rows in order, some at a time, since a few entries can stand for very many values."""
        step = rows_per_batch(len(self._dense)) if (self._places >= 0).any() else max(batch.rows, 1)
        return (self._values_of(batch.between(start, start + step)) for start in range(0, max(batch.rows, 1), step))

    def _values_of(self, batch: BinnedBatch) -> np.ndarray | SparseRows:
        """float32[rows, features], or sparse rows if the sparse store leaves out any feature's missing values."""
        columns = np.empty((len(self._dense), batch.rows), np.float32)
        stores = np.ascontiguousarray(batch.byte_columns), np.ascontiguousarray(batch.wide_columns)
        by_code = np.empty(BYTE_CODES, np.float32)
        _look_up(*stores, self._dense, self._bundling, self._starts, self._values, by_code, columns)
        counts, entries, bins = batch.entries
        rows, features, places = np.repeat(np.arange(len(counts)), counts), self._sparse[entries], self._places[entries]
        values, apart = self._values[self._starts[features] + bins], places < 0
        columns[places[~apart], rows[~apart]] = values[~apart]
        dense = np.empty(columns.shape[::-1], np.float32)
        transpose(columns, dense)
        if len(self._dense) == len(self._bundling.store):
            return dense
        starts, present, dense_values = SparseRows.of(dense)
        rows = np.append(np.repeat(np.arange(batch.rows), np.diff(starts)), rows[apart])
        features, values = np.append(self._dense[present], features[apart]), np.append(dense_values, values[apart])
        order = np.argsort(rows * len(self._starts) + features, kind="stable")  # of two sorted runs, so it is a merge
        starts = starts_of(np.bincount(rows, minlength=batch.rows))
        return SparseRows(starts, features[order].astype(np.int32), values[order])


@kernel
def _look_up(
    byte_columns: np.ndarray,
    wide_columns: np.ndarray,
    features: np.ndarray,
    bundling: Bundling,
    starts: np.ndarray,
    values: np.ndarray,
    by_code: np.ndarray,
    columns: np.ndarray,
) -> None:
    for i, feature in enumerate(features):
        own, column, target = values[starts[feature] :], bundling.column[feature], columns[i]
        if bundling.radix[feature] == 1 or bundling.store[feature] == SPARSE:
            for row in range(len(target)):
                target[row] = own[bundling.default[feature]]
        elif bundling.store[feature] == BYTE:
            for code in range(BYTE_CODES):
                by_code[code] = own[code // bundling.stride[feature] % bundling.radix[feature]]
            for row in range(len(target)):
                target[row] = by_code[byte_columns[column, row]]
        else:
            for row in range(len(target)):
                target[row] = own[wide_columns[column, row]]
