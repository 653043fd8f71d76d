"""Building a histogram: summing the gradients of some rows into bins. Most of training is spent here.

A node's rows are taken a run at a time. Their gradients are first gathered and rounded to fixed point, as *amounts*,
and these are then added to the bins of each store in turn. `pairs` is the flat float32 (gradient, hessian) of every
row. A store that gets few updates for its size marks the lines that they reach, and any other marks all its lines.
"""

from typing import Any

import numpy as np

from distboost.data.binned import BYTE_CODES, BinnedRows
from distboost.jit import device_function, formula, signed
from distboost.numerics.exact_sums import add_packed
from distboost.numerics.intrinsics import (
    add_to_bin,
    address,
    load_byte,
    load_four_bytes,
    load_pair,
    load_uint16,
    load_uint32,
    load_word,
    prefetch,
)
from distboost.numerics.simd import LANES, copy_labelled
from distboost.tree.fixed_point import PACKED_RUN, fixed_gradient, fixed_hessian
from distboost.tree.layout import HistogramLayout
from distboost.tree.occupancy import BIN_BYTES, add_marks, clear_histogram, mark_bin, mark_bins, marks_of

_PANEL = 64  # columns in one pass: a cache line of a row, and histograms that fit the second-level cache
_AHEAD = 24  # rows, or entries, between a prefetch and its use
_LEAST_PACKED_ROWS = 600  # with fewer, unpacking the sums costs more than packing saves
_MOST_MARKED_ROWS = 96  # with more, nearly all the lines of a byte column are occupied
_BUFFERED_ENTRIES = 1024

# The parts of a thread's scratch, in words: packed sums, gathered gradients, amounts, and sparse entries.
_GATHERED = _PANEL * BYTE_CODES
_AMOUNTS = _GATHERED + PACKED_RUN + 41
_ENTRIES = _AMOUNTS + 2 * PACKED_RUN + 42
_OWNERS = _ENTRIES + _BUFFERED_ENTRIES // 2 + 40
SCRATCH_WORDS = _OWNERS + _BUFFERED_ENTRIES // 2 + 40


@device_function
def build_histogram(
    bins: BinnedRows,
    layout: HistogramLayout,
    first: int,
    last: int,
    rows: np.ndarray,
    pairs: np.ndarray,
    units: np.ndarray,
    may_pack: bool,
    scratch: np.ndarray,
    histogram: np.ndarray,
    clear: bool,
) -> tuple[int, int]:
    """Add to the histogram of one output, which is first cleared if `clear`, and return the sums over the rows.

    The columns from bin `first` to `last` are built, and perhaps others. `scratch` is int64[SCRATCH_WORDS], zero at
    first.
    """
    if clear:
        clear_histogram(histogram)
    base, marks, amounts = address(histogram), marks_of(histogram), address(scratch) + 8 * _AMOUNTS
    byte_first, byte_last = min(first >> 8, len(layout.byte_columns)), min(last >> 8, len(layout.byte_columns))
    wide_first = wide_last = 0
    for column in range(len(layout.wide_columns)):
        wide_first += layout.wide_offsets[column] < first
        wide_last += layout.wide_offsets[column] < last
    sparse_first, size = layout.wide_offsets[len(layout.wide_columns)], layout.slices[len(layout.slices) - 1]
    has_sparse = last > max(first, sparse_first) and len(rows) > 0
    marks_entries = has_sparse and len(rows) * (len(bins.row_bins) / len(bins.row_starts)) < size - sparse_first
    packs = may_pack and len(rows) >= _LEAST_PACKED_ROWS and byte_first < byte_last
    total_g = total_h = 0
    for start in range(0, len(rows), PACKED_RUN):
        run, count = address(rows) + 4 * start, min(PACKED_RUN, len(rows) - start)
        g, h = _fix_gradients(run, count, pairs, units, packs, not packs or last > 256 * byte_last, scratch)
        total_g, total_h = total_g + g, total_h + h
        for column in range(byte_first, byte_last, _PANEL):
            columns, target = layout.byte_columns[column : min(column + _PANEL, byte_last)], base + 4096 * column
            if packs:
                words = address(scratch) + 8 * _GATHERED
                _add_packed_rows(bins.byte_rows, columns, run, count, words, address(scratch))
                _unpack(scratch, len(columns) * BYTE_CODES, histogram[column * BYTE_CODES :])
            else:
                _add_byte_rows(bins.byte_rows, columns, run, count, amounts, target)
            _mark_byte_columns(bins.byte_rows, columns, run, len(rows), marks + 8 * column)
        if wide_first < wide_last:
            columns, offsets = layout.wide_columns[wide_first:wide_last], layout.wide_offsets[wide_first:]
            _add_wide_rows(bins.wide_rows, columns, offsets, run, count, len(rows), amounts, base, marks)
        if has_sparse:
            own_marks = marks if marks_entries else 0
            _add_sparse_rows(bins.row_starts, bins.row_bins, run, count, scratch, base, sparse_first, own_marks)
    if has_sparse and not marks_entries:
        mark_bins(marks, sparse_first, size)
    return total_g, total_h


@device_function
def _fix_gradients(
    rows: int, count: int, pairs: np.ndarray, units: np.ndarray, as_words: bool, as_pairs: bool, scratch: np.ndarray
) -> tuple[int, int]:
    """Leave the rows' amounts in the scratch, as pairs, or packed in place of what was gathered, or both."""
    gathered, amounts, source = scratch[_GATHERED:], scratch[_AMOUNTS:], address(pairs)
    for i in range(np.uint64(count)):
        gathered[i] = load_word(source + 8 * load_uint32(rows + 4 * signed(i)))
    g_scale, h_scale, total_g, total_h = 1.0 / units[0], 1.0 / units[1], 0, 0
    for i in range(np.uint64(count)):
        g = fixed_gradient(np.uint32(gathered[i]).view(np.float32), g_scale)
        h = fixed_hessian(np.uint32(gathered[i] >> 32).view(np.float32), h_scale)
        total_g, total_h = total_g + g, total_h + h
        if as_words:
            gathered[i] = (g << 32) + h
        if as_pairs:
            amounts[i + i], amounts[i + i + np.uint64(1)] = g, h
    return total_g, total_h


def _byte_loop(load_amount: Any, amount_bytes: int) -> Any:
    def add_rows(byte_rows: np.ndarray, columns: np.ndarray, rows: int, count: int, amounts: int, target: int) -> None:
        width, first, last = byte_rows.shape[1], signed(columns[0]), signed(columns[len(columns) - 1])
        codes, neighbours = address(byte_rows), last - first == len(columns) - 1
        for i in range(count):
            coming = codes + load_uint32(rows + 4 * min(i + _AHEAD, count - 1)) * width
            prefetch(coming + first)
            prefetch(coming + last)
            row, amount = codes + load_uint32(rows + 4 * i) * width, load_amount(amounts + amount_bytes * i)
            _add_row(target, row, columns, first, neighbours, amount, amount_bytes * BYTE_CODES)

    add_rows.__qualname__ += str(amount_bytes)
    return device_function(add_rows)


_add_packed_rows, _add_byte_rows = _byte_loop(load_word, 8), _byte_loop(load_pair, BIN_BYTES)


@formula
def _add_row(
    target: int,
    row: int,
    columns: np.ndarray,
    first: int,
    neighbours: bool,
    amount: int | tuple[int, int],
    column_bytes: int,
) -> None:
    count, done = np.uint64(len(columns)), np.uint64(0)
    one, two, three, four, eight = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4), np.uint64(8)
    if neighbours:
        at = row + first
        while done + eight <= count:
            _add_four(target, load_four_bytes(at), amount, column_bytes)
            _add_four(target + 4 * column_bytes, load_four_bytes(at + 4), amount, column_bytes)
            done, at, target = done + eight, at + 8, target + 8 * column_bytes
        if done + four <= count:
            _add_four(target, load_four_bytes(at), amount, column_bytes)
            done, target = done + four, target + 4 * column_bytes
    else:
        while done + four <= count:
            low = load_byte(row + columns[done]), load_byte(row + columns[done + one])
            high = load_byte(row + columns[done + two]), load_byte(row + columns[done + three])
            _add_four(target, low + high, amount, column_bytes)
            done, target = done + four, target + 4 * column_bytes
    while done < count:
        add_to_bin(target, load_byte(row + columns[done]), amount)
        done, target = done + one, target + column_bytes


@formula
def _add_four(target: int, codes: tuple[int, ...], amount: int | tuple[int, int], column_bytes: int) -> None:
    add_to_bin(target, codes[0], amount)
    add_to_bin(target + column_bytes, codes[1], amount)
    add_to_bin(target + 2 * column_bytes, codes[2], amount)
    add_to_bin(target + 3 * column_bytes, codes[3], amount)


@formula
def _unpack(packed: np.ndarray, count: int, histogram: np.ndarray) -> None:
    cells = histogram.flat
    for i in range(np.uint64(count)):
        add_packed(cells, i, packed[i])
        packed[i] = 0


@formula
def _mark_byte_columns(byte_rows: np.ndarray, columns: np.ndarray, rows: int, count: int, marks: int) -> None:
    for column in range(len(columns)):
        codes, bits = address(byte_rows) + signed(columns[column]), -signed(count > _MOST_MARKED_ROWS)
        for i in range(0 if bits else count):
            bits |= 1 << (load_byte(codes + load_uint32(rows + 4 * i) * byte_rows.shape[1]) >> 2)
        add_marks(marks, column, bits)


@device_function
def _add_wide_rows(
    wide_rows: np.ndarray,
    columns: np.ndarray,
    offsets: np.ndarray,
    rows: int,
    count: int,
    node_rows: int,
    amounts: int,
    histogram: int,
    marks: int,
) -> None:
    codes, width = address(wide_rows), wide_rows.strides[0]
    for i in range(count):
        coming = codes + load_uint32(rows + 4 * min(i + _AHEAD, count - 1)) * width
        prefetch(coming + 2 * signed(columns[0]))
        prefetch(coming + 2 * signed(columns[len(columns) - 1]))
        row, amount = codes + load_uint32(rows + 4 * i) * width, load_pair(amounts + BIN_BYTES * i)
        for column in range(np.uint64(len(columns))):
            add_to_bin(histogram, offsets[column] + load_uint16(row + 2 * signed(columns[column])), amount)
    for column in range(len(columns)):
        first, last, own = offsets[column], offsets[column + 1], codes + 2 * signed(columns[column])
        if 2 * node_rows > last - first:
            mark_bins(marks, first, last)
            continue
        for i in range(count):
            mark_bin(marks, first + load_uint16(own + load_uint32(rows + 4 * i) * width))


@device_function
def _add_sparse_rows(
    row_starts: np.ndarray,
    row_bins: np.ndarray,
    rows: int,
    count: int,
    scratch: np.ndarray,
    histogram: int,
    first: int,
    marks: int,
) -> None:
    """The entries are copied end to end, so that the loop that adds them has no branch at the end of each row.

    They are marked unless `marks` is 0.
    """
    starts, bins, target = address(row_starts), address(row_bins), histogram + BIN_BYTES * first
    entries, owners = address(scratch) + 8 * _ENTRIES, address(scratch) + 8 * _OWNERS
    amounts, i, entry, end = address(scratch) + 8 * _AMOUNTS, 0, 0, 0
    while i < count or entry < end:
        filled = 0
        while filled < _BUFFERED_ENTRIES and (i < count or entry < end):
            if entry == end:
                prefetch(starts + 8 * load_uint32(rows + 4 * min(i + _AHEAD, count - 1)))
                coming = bins + 4 * load_word(starts + 8 * load_uint32(rows + 4 * min(i + _AHEAD // 2, count - 1)))
                prefetch(coming)
                prefetch(coming + 64)
                own = starts + 8 * load_uint32(rows + 4 * i)
                entry, end, i = load_word(own), load_word(own + 8), i + 1
            taken = min(end - entry, LANES)
            copy_labelled(bins + 4 * entry, taken, entries + 4 * filled, BIN_BYTES * (i - 1), owners + 4 * filled)
            entry, filled = entry + taken, filled + taken
        for at in range(0, 4 * filled, 4):
            prefetch(target + BIN_BYTES * load_uint32(entries + at + 4 * _AHEAD))
            add_to_bin(target, load_uint32(entries + at), load_pair(amounts + load_uint32(owners + at)))
        for at in range(0, 4 * filled if marks else 0, 4):
            mark_bin(marks, first + load_uint32(entries + at))
