"""A worker's part of binning: turn a block's batches into bins, one after another."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from distboost.data.batch import CHANGED, Block, SparseRows, Targets, checked_batches
from distboost.data.binned import BYTE, SPARSE, WIDE, BinnedBatch, Bundling, Cuts
from distboost.data.binning.bundling import column_count
from distboost.data.binning.dense import DenseBinner
from distboost.data.binning.fingerprint import sum_rows
from distboost.data.binning.search import make_search_tables
from distboost.data.binning.sparse import SparseBinner
from distboost.data.binning.stores import NO_ENTRIES
from distboost.errors import DataError


class BinnedPiece(NamedTuple):
    """Consecutive rows as bins, which can be pickled."""

    first_row: int
    bins: BinnedBatch
    targets: Targets
    checksums: np.ndarray  # uint32[rows], or empty: the low half of each row's term of the fingerprint
    fingerprint: int  # the sum of those terms. That of a piece cut from a shard is right only modulo 2**32
    dense_zeros: bool  # whether the rows that it was binned with are dense and have a zero

    def between(self, start: int, stop: int) -> "BinnedPiece":
        """The data set's rows `start` to `stop`, of a piece that has checksums."""
        first, last = start - self.first_row, stop - self.first_row
        bins, targets, checksums = self.bins.between(first, last), self.targets.between(first, last), self.checksums
        fingerprint = int(checksums[first:last].sum(dtype=np.uint32))
        return BinnedPiece(start, bins, targets, checksums[first:last], fingerprint, self.dense_zeros)


def bin_batches(
    block: Block, cuts: Cuts, bundling: Bundling, *, find_zeros: bool, checksums: bool
) -> Iterator[BinnedPiece]:
    """The fingerprints and checksums cover only the features."""
    tables, has_sparse_store = make_search_tables(cuts, bundling), SPARSE in bundling.store
    byte_count, wide_count = column_count(bundling, BYTE), column_count(bundling, WIDE)
    dense, sparse = cache(partial(DenseBinner, tables)), cache(partial(SparseBinner, tables, byte_count, wide_count))
    first_row, dense_zeros = block.first_row, False
    for batch in checked_batches(block, len(bundling.store), row_major=False):
        rows = batch.targets.rows
        columns = np.zeros((byte_count, rows), np.uint8), np.zeros((wide_count, rows), np.uint16)
        states, sums = np.zeros(rows, np.uint64), np.zeros(rows if checksums else 0, np.uint32)
        if isinstance(batch.values, SparseRows):
            misfit, entries = sparse().bin(batch.values, *columns, states)
        else:
            misfit, entries = dense().bin(batch.values, *columns, states)
        if misfit >= 0:
            raise misfit_error(cuts, misfit)
        if find_zeros and not dense_zeros and isinstance(batch.values, np.ndarray):
            dense_zeros = bool((batch.values == 0).any())
        bins = BinnedBatch(*columns, entries if has_sparse_store else NO_ENTRIES)
        yield BinnedPiece(first_row, bins, batch.targets, sums, int(sum_rows(states, first_row, sums)), dense_zeros)
        first_row += rows


def misfit_error(cuts: Cuts, feature: int) -> DataError:
    if not cuts.categorical[feature]:
        return DataError(CHANGED.format(f"feature {feature} has a value that it did not have before"))
    codes = cuts.starts[feature + 1] - cuts.starts[feature]
    return DataError(
        f"Feature {feature} has a number that is not the code of one of its {codes:,} categories. To add "
        "categories to a model, pass a table with their names. Or else the data changed while it was read."
    )
