"""Adding a run of rows to the bins of dense columns, in an order that keeps those bins in the first-level cache.

A *panel* is the columns in a cache line's worth of a row, and a *tile* is a panel of a thousand rows. A tile is
added in *passes* of a few columns each, during which the next tile is prefetched. So that the passes need not each
fetch the rows' lines, the tile is first copied, with the words of one pass end to end:

    rows   | a0 b0 c0 |        copy   | a0 a1 a2 ... | b0 b1 b2 ... | c0 c1 c2 ... |
           | a1 b1 c1 |
"""

from typing import NamedTuple

import numpy as np

from distboost.jit import device_function, formula, signed
from distboost.numerics.intrinsics import address, load_uint32, load_word, prefetch_far, store_uint32, store_word
from distboost.tree.layout import BYTE_STRIDE
from distboost.tree.occupancy import BIN_BYTES
from distboost.tree.row_loops import (
    ADJACENT_BYTES,
    ANY_BYTES,
    ANY_WIDE,
    BYTE_HALVES,
    BYTE_WORDS,
    COPIED_ROWS,
    PACKED_STRIDE,
    PASS_COLUMNS,
    WIDE_WORDS,
    PassColumns,
    Run,
    add_codes,
    copy_words,
)

_PANEL_BYTES, _TILE_ROWS = 64, 1024
_LEAST_COPIED_BYTES, _LEAST_COPIED_ROWS = 8, 128  # of a panel's codes, and of a run
_CACHED_BYTES = 2**20  # the rows of a smaller store stay in the second-level cache
_BURST_ROWS = 48  # between two bursts of prefetches
_MOST_ADJACENT = PASS_COLUMNS[ADJACENT_BYTES]

# The parts of the memory to work in, in bytes: a pass's tables, the numbers 0, 1, 2..., and the copy. Its parts are a
# line longer than they need be, or they would share one set of the cache.
_CODES, _BINS, _NUMBERS = 0, 64, 128
_COPY, _COPY_STRIDE = _NUMBERS + 4 * _TILE_ROWS, 8 * _TILE_ROWS + 64
WORK_WORDS = (_COPY + _PANEL_BYTES // 8 * _COPY_STRIDE) // 8


class DenseStore(NamedTuple):
    """The byte or the wide columns of a page, by row."""

    codes: int  # an address
    code_bytes: int
    row_bytes: int
    rows: int


@formula
def dense_store(by_row: np.ndarray) -> DenseStore:
    return DenseStore(address(by_row), by_row.itemsize, by_row.strides[0], len(by_row))


@formula
def panel_end(store: DenseStore, columns: np.ndarray, start: int) -> int:
    """Of the panel that begins with `columns[start]`."""
    stop = min(start + _PANEL_BYTES, len(columns))
    while _offset(store, columns, stop - 1) > _offset(store, columns, start) | _PANEL_BYTES - 1:
        stop -= 1
    return stop


@formula
def _offset(store: DenseStore, columns: np.ndarray, index: int) -> int:
    return store.code_bytes * signed(columns[np.uint64(index)])


@device_function
def add_panel(
    run: Run, store: DenseStore, columns: np.ndarray, start: int, stop: int, target: int, starts: int, work: int
) -> None:
    """Add to the bins of the panel `columns[start:stop]`. The last three arguments are addresses.

    The bins of byte columns follow each other from `target`. Those of a wide one begin `starts[index]` bins after it.
    `work` is int64[WORK_WORDS].
    """
    count, first, last = stop - start, _offset(store, columns, start), _offset(store, columns, stop - 1)
    is_wide, words, cell_bytes = store.code_bytes > 1, 0, 8 if run.is_packed else BIN_BYTES
    if count * store.code_bytes >= _LEAST_COPIED_BYTES and run.size >= _LEAST_COPIED_ROWS:
        words = (last - first) // 8 + 1
    for row in range(min(_TILE_ROWS, run.size) if words else 0):
        store_uint32(work + _NUMBERS + 4 * row, row)
    most = 4 if is_wide else 8 if words or last - first >= count else _MOST_ADJACENT
    burst = 4 * ((_BURST_ROWS * most + count - 1) // count)
    prefetches = store.rows * (store.row_bytes + 8) > _CACHED_BYTES

    for top in range(0, run.size, _TILE_ROWS):
        size, rows = min(_TILE_ROWS, run.size - top), run.rows + 4 * top
        for row in range(0, size if words else 0, COPIED_ROWS):
            copy = work + _COPY + 8 * row
            copy_words(rows + 4 * row, store.codes, store.row_bytes, first, words, copy, _COPY_STRIDE)
        tile = Run(work + _NUMBERS if words else rows, size, run.amounts + top * cell_bytes, run.is_packed, 0, 0, 0)

        # The next tile is further down, or at the top of the next panel, or in the next run.
        coming, left, low = rows + 4 * size, run.size - top - size, first
        if left == 0:
            coming, left = (run.rows, run.size) if stop < len(columns) else (run.later_rows, run.later_size)
            low = _offset(store, columns, stop if stop < len(columns) else 0)
        high = min(low | _PANEL_BYTES - 1, _offset(store, columns, len(columns) - 1))
        end, later = coming + 4 * min(left, _TILE_ROWS) * prefetches, run.later_rows + 4 * top
        later_end = run.later_rows + 4 * min(top + size, run.later_size) if prefetches and start == 0 else later

        for column in range(start, stop, most):
            own = _plan_pass(store, columns, column, min(most, stop - column), first if words else -1, work)
            stride = cell_bytes * (PACKED_STRIDE if run.is_packed else BYTE_STRIDE)
            store_word(own.bins, target + stride * (column - start))
            for i in range(own.size * is_wide):
                store_word(own.bins + 8 * i, target + cell_bytes * load_word(starts + 8 * (column + i)))
            row = 0
            while row < size:
                following = min(row + _BURST_ROWS, size) if coming < end or later < later_end else size
                for at in range(coming, min(coming + burst, end), 4):
                    prefetch_far(store.codes + load_uint32(at) * store.row_bytes + low)
                    prefetch_far(store.codes + load_uint32(at) * store.row_bytes + high)
                for at in range(later, min(later + burst, later_end), 4):
                    prefetch_far(run.pairs + 8 * load_uint32(at))
                add_codes(tile, row, following, own)
                row, coming, later = following, coming + burst, later + burst


@formula
def _plan_pass(store: DenseStore, columns: np.ndarray, start: int, size: int, copied: int, work: int) -> PassColumns:
    """It leaves the table of bins to be filled. `copied` is the offset in a row where the copy begins, or -1."""
    is_wide, first = store.code_bytes > 1, _first_code(store, _offset(store, columns, start), copied, work)
    span = _first_code(store, _offset(store, columns, start + size - 1), copied, work) + store.code_bytes - first
    form = ANY_WIDE if is_wide else ADJACENT_BYTES if span == size else ANY_BYTES
    if copied >= 0 and span == size * store.code_bytes == 8:
        form = WIDE_WORDS if is_wide else BYTE_WORDS
    elif copied >= 0 and span == size == 4:
        form = BYTE_HALVES
    for i in range(size if form >= ANY_BYTES else 1):
        store_word(work + _CODES + 8 * i, _first_code(store, _offset(store, columns, start + i), copied, work))
    return PassColumns(work + _CODES, work + _BINS, size, store.row_bytes if copied < 0 else 8, form)


@formula
def _first_code(store: DenseStore, offset: int, copied: int, work: int) -> int:
    """The address of a column's code for row 0."""
    if copied < 0:
        return store.codes + offset
    word = (offset - copied) >> 3
    return work + _COPY + word * _COPY_STRIDE + offset - min(copied + 8 * word, store.row_bytes - 8)
