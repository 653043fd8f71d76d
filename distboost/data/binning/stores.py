"""Laying batches of bins out as the stores that trees are grown from, and taking them out again."""

import numpy as np

from distboost.data.batch import starts_of
from distboost.data.binned import BYTE, SPARSE, WIDE, BinnedBatch, BinnedRows, Bundling, SparseEntries
from distboost.data.binning.bundling import column_count
from distboost.jit import kernel
from distboost.numerics.intrinsics import address, aligned_zeros, prefetch
from distboost.numerics.simd import transpose

_AHEAD = np.uint64(24)  # entries between a prefetch and its use

NO_ENTRIES = SparseEntries(np.zeros(0, np.int32), np.zeros(0, np.uint32), np.zeros(0, np.uint16))


class StoreWriter:
    """Collects the batches of `rows` rows, by row, by column or both. A single copy saves memory, so is not padded."""

    def __init__(self, rows: int, bundling: Bundling, *, by_row: bool, by_column: bool) -> None:
        columns, wide = column_count(bundling, BYTE), column_count(bundling, WIDE)
        self._byte_columns = np.empty((columns, rows * by_column), np.uint8)
        self._byte_rows = aligned_rows(rows * by_row, columns, np.uint8, pad=by_column)
        self._wide_columns = np.empty((wide, rows * by_column), np.uint16)
        self._wide_rows = aligned_rows(rows * by_row, wide, np.uint16, pad=by_column)
        self._bin_starts, self._defaults = sparse_bin_starts(bundling), sparse_defaults(bundling)
        self._column_sizes = np.zeros(len(self._bin_starts) - 1, np.int64)
        self._entries: list[SparseEntries] = []
        self._by_row, self._by_column, self._done = by_row, by_column, 0

    def add(self, batch: BinnedBatch) -> None:
        rows = slice(self._done, self._done + batch.rows)
        if self._by_column:
            self._byte_columns[:, rows], self._wide_columns[:, rows] = batch.byte_columns, batch.wide_columns
        if self._by_row:
            transpose(batch.byte_columns, self._byte_rows[rows])
            transpose(batch.wide_columns, self._wide_rows[rows])
        if len(self._column_sizes):
            _count_entries(batch.entries.columns, self._column_sizes)
            self._entries.append(batch.entries)
        self._done = rows.stop

    def finish(self) -> BinnedRows:
        column_starts = starts_of(self._column_sizes)
        count, by_row = column_starts[-1], self._by_row and bool(self._entries)
        rows, bins = np.empty(count * self._by_column, np.uint32), np.empty(count * self._by_column, np.uint16)
        row_starts = np.empty(0, np.int64)
        if by_row:
            row_starts = starts_of(np.concatenate([entries.counts for entries in self._entries]))
        row_bins = np.empty(count if by_row else 0, np.uint32)
        cursors, row = column_starts.copy(), 0
        while self._entries:
            entries = self._entries.pop(0)
            if self._by_column:
                _scatter(entries, row, cursors, rows, bins)
            if by_row:
                _number_entries(entries, self._bin_starts, self._defaults, row_bins[row_starts[row] :])
            row += len(entries.counts)
        dense = self._byte_columns, self._byte_rows, self._wide_columns, self._wide_rows
        stores = BinnedRows(*dense, column_starts, rows, bins, row_starts, row_bins, self._bin_starts)
        return stores if self._by_column else without_columns(stores)


def sparse_bin_starts(bundling: Bundling) -> np.ndarray:
    return starts_of(bundling.radix[bundling.store == SPARSE] - 1).astype(np.uint32)


def sparse_defaults(bundling: Bundling) -> np.ndarray:
    """uint16[sparse columns]."""
    return bundling.default[bundling.store == SPARSE].astype(np.uint16)


def without_columns(bins: BinnedRows) -> BinnedRows:
    return bins._replace(
        byte_columns=np.empty((len(bins.byte_columns), 0), np.uint8),
        wide_columns=np.empty((len(bins.wide_columns), 0), np.uint16),
        column_starts=np.empty(0, np.int64),
        column_rows=np.empty(0, np.uint32),
        column_bins=np.empty(0, np.uint16),
    )


def batch_of(bins: BinnedRows, bundling: Bundling, start: int, stop: int) -> BinnedBatch:
    """Some of the rows. The dense stores may be views."""
    if bins.has_columns:
        byte_columns, wide_columns = bins.byte_columns[:, start:stop], bins.wide_columns[:, start:stop]
    else:
        byte_columns = _transposed(bins.byte_rows[start:stop, : len(bins.byte_columns)])
        wide_columns = _transposed(bins.wide_rows[start:stop, : len(bins.wide_columns)])
    entries = _entries_of(bins, bundling, start, stop) if len(bins.bin_starts) > 1 else NO_ENTRIES
    return BinnedBatch(byte_columns, wide_columns, entries)


def _transposed(rows: np.ndarray) -> np.ndarray:
    columns = np.empty(rows.shape[::-1], rows.dtype)
    transpose(rows, columns)
    return columns


def _entries_of(bins: BinnedRows, bundling: Bundling, start: int, stop: int) -> SparseEntries:
    if not bins.has_columns:
        starts = bins.row_starts[start : stop + 1]
        numbers = bins.row_bins[starts[0] : starts[-1]]
        columns = (bins.bin_starts.searchsorted(numbers, "right") - 1).astype(np.uint32)
        own = numbers - bins.bin_starts.take(columns)
        own += own >= sparse_defaults(bundling).take(columns)
        return SparseEntries(np.diff(starts).astype(np.int32), columns, own.astype(np.uint16))
    counts, firsts = np.zeros(stop - start, np.int32), bins.column_starts[:-1].copy()
    _find_entries(bins, start, firsts, counts)
    cursors = starts_of(counts)
    entries = SparseEntries(counts, np.empty(cursors[-1], np.uint32), np.empty(cursors[-1], np.uint16))
    _gather_entries(bins, start, firsts, cursors, entries)
    return entries


def join_batches(batches: list[BinnedBatch]) -> BinnedBatch:
    """A copy, even of one."""
    byte_columns, wide_columns, entries = zip(*batches, strict=True)
    joined = SparseEntries(*map(np.concatenate, zip(*entries, strict=True)))
    return BinnedBatch(np.concatenate(byte_columns, axis=1), np.concatenate(wide_columns, axis=1), joined)


def padded_width(columns: int) -> int:
    """The bytes of a row: padded, where that costs little, so that rows straddle fewer cache lines."""
    widths = (-(-columns // unit) * unit for unit in (64, 32, 16))
    return next((width for width in widths if 6 * (width - columns) <= columns), columns)


def aligned_rows(rows: int, columns: int, dtype: type, *, pad: bool = True) -> np.ndarray:
    size = np.dtype(dtype).itemsize
    return aligned_zeros((rows, padded_width(size * columns) // size if pad else columns), dtype)


@kernel
def _count_entries(columns: np.ndarray, sizes: np.ndarray) -> None:
    for column in columns:
        sizes[column] += 1


@kernel
def _scatter(entries: SparseEntries, first_row: int, cursors: np.ndarray, rows: np.ndarray, bins: np.ndarray) -> None:
    entry, last = np.uint64(0), np.uint64(len(entries.columns) - 1)
    for row in range(len(entries.counts)):
        for _ in range(entries.counts[row]):
            coming = cursors[entries.columns[min(entry + _AHEAD, last)]]
            prefetch(address(rows) + 4 * coming)
            prefetch(address(bins) + 2 * coming)
            column = entries.columns[entry]
            position = np.uint64(cursors[column])
            rows[position], bins[position] = first_row + row, entries.bins[entry]
            cursors[column] += 1
            entry += np.uint64(1)


@kernel
def _number_entries(entries: SparseEntries, bin_starts: np.ndarray, defaults: np.ndarray, row_bins: np.ndarray) -> None:
    for i in range(len(entries.bins)):
        column, found = entries.columns[i], entries.bins[i]
        row_bins[i] = bin_starts[column] + found - (found > defaults[column])


@kernel
def _find_entries(bins: BinnedRows, start: int, firsts: np.ndarray, counts: np.ndarray) -> None:
    """Move `firsts` to each column's first entry from row `start` on, and count the entries of each row."""
    for column in range(len(firsts)):
        end = high = bins.column_starts[column + 1]
        while firsts[column] < high:
            middle = (firsts[column] + high) // 2
            if bins.column_rows[middle] < start:
                firsts[column] = middle + 1
            else:
                high = middle
        for entry in range(firsts[column], end):
            if bins.column_rows[entry] - start >= len(counts):
                break
            counts[bins.column_rows[entry] - start] += 1


@kernel
def _gather_entries(
    bins: BinnedRows, start: int, firsts: np.ndarray, cursors: np.ndarray, entries: SparseEntries
) -> None:
    for column in range(len(firsts)):
        for entry in range(firsts[column], bins.column_starts[column + 1]):
            row = bins.column_rows[entry] - start
            if row >= len(entries.counts):
                break
            entries.columns[cursors[row]], entries.bins[cursors[row]] = column, bins.column_bins[entry]
            cursors[row] += 1
