"""Building a histogram: summing the gradients of some rows into bins. Most of training is spent here.

A node's rows are taken a run at a time. Their gradients are first gathered and rounded to fixed point, as *amounts*,
and these are then added to the bins of each store in turn.

Where a run makes many updates for each bin, packed amounts are summed in the scratch and then unpacked: after the last
run, or before they could overflow. Where a node makes few updates, the lines that they reach are marked one by one, and
otherwise all are.
"""

import math
from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE_CODES, BinnedRows, Bundling
from distboost.jit import device_function, formula, signed
from distboost.numerics.intrinsics import (
    add_to_bin,
    address,
    load_byte,
    load_pair,
    load_uint16,
    load_uint32,
    store_uint32,
)
from distboost.tree.amounts import gather_packed, gather_pairs, unpack
from distboost.tree.dense_panels import WORK_WORDS, DenseStore, add_panel, dense_store, panel_end
from distboost.tree.fixed_point import RUN_ROWS, Factors
from distboost.tree.layout import BYTE_STRIDE, HistogramLayout
from distboost.tree.occupancy import (
    BIN_BYTES,
    WORD_BINS,
    clear_histogram,
    mark_bin,
    mark_bins,
    mark_lines,
    marks_of,
    set_bin,
)
from distboost.tree.row_loops import (
    AHEAD,
    PACKED_STRIDE,
    Run,
    add_sparse_rows,
)

_PACKED_BINS = 2**15  # they fit the second-level cache
_CACHED_BINS = 2**16  # in a larger store, each update waits for memory unless they come column by column
_LEAST_PACKED_UPDATES = 2  # for each bin. With fewer, unpacking the sums costs more than packing saves
_COLUMN_RUN = 512  # entries whose amounts fit the first-level cache
_SHORT_ROW_ENTRIES = 10
_MOST_MARKED_ROWS = 96  # with more, nearly all the lines of a byte column are occupied

# The parts of a thread's scratch: packed sums, a run's amounts as words and as pairs, its rows, and a panel's memory.
_WORDS, _PAIRS, _ROWS = (_PACKED_BINS + words * RUN_ROWS for words in (0, 1, 3))
_PANEL_WORK = _ROWS + RUN_ROWS + AHEAD
SCRATCH_WORDS = _PANEL_WORK + WORK_WORDS


class RowGradients(NamedTuple):
    """Of one output, for every row of a page."""

    pairs: int  # the address of float32[rows, 2] or, if they are in fixed point already, of int64[rows, 2]
    is_fixed: bool
    scales: Factors
    may_pack: bool


class HistogramPart(NamedTuple):
    """The columns from bin `first` to `last`, and perhaps the other sparse ones if there is one among them."""

    first: int
    last: int
    origin: int  # the bin that the histogram's array starts with, a multiple of WORD_BINS


class _Packing(NamedTuple):
    """Where one store's packed sums are."""

    words: int  # an address
    stay: bool  # whether they have that memory to themselves, from run to run
    is_final: bool  # whether all must be unpacked after this run


@device_function
def build_histogram(
    bins: BinnedRows,
    bundling: Bundling,
    layout: HistogramLayout,
    part: HistogramPart,
    rows: np.ndarray,
    gradients: RowGradients,
    scratch: np.ndarray,
    histogram: np.ndarray,
    clear: bool,
) -> tuple[int, int]:
    """Add to the histogram of one output, which is first cleared if `clear`, and return the sums over the rows.

    `scratch` is int64[SCRATCH_WORDS], zero at first.
    """
    if clear:
        clear_histogram(histogram)
    (first, last, origin), bytes_in_use, offsets = part, len(layout.byte_columns), layout.wide_offsets
    byte_first, byte_last = min(first // BYTE_STRIDE, bytes_in_use), min(last // BYTE_STRIDE, bytes_in_use)
    wide_first = wide_last = 0
    for column in range(len(offsets) - 1):
        wide_first, wide_last = wide_first + (offsets[column] < first), wide_last + (offsets[column] < last)
    wide_columns, wide_bins = layout.wide_columns[wide_first:wide_last], offsets[wide_last] - offsets[wide_first]
    sparse_first = offsets[len(offsets) - 1]
    sparse_bins = layout.slices[len(layout.slices) - 1] - sparse_first if last > max(first, sparse_first) else 0
    row_entries = len(bins.row_bins) / max(len(bins.row_starts), 1)
    byte_store, wide_store = dense_store(bins.byte_rows), dense_store(bins.wide_rows)

    (pairs, is_fixed, scales, may_pack), total_g, total_h = gradients, 0, 0
    if sparse_bins > _CACHED_BINS and len(rows) == len(bins.row_starts) - 1 and len(bins.column_starts):
        own = HistogramPart(max(first, sparse_first), last, origin)
        _add_sparse_columns(bins, bundling, layout.entries, own, pairs, scales, scratch, histogram)
        sparse_bins = 0
    worth = min(len(rows), RUN_ROWS) / _LEAST_PACKED_UPDATES * may_pack  # the bins worth packing, for a row's update
    packs_bytes = byte_first == byte_last or worth >= BYTE_CODES
    packs_wide = wide_bins <= min(worth * len(wide_columns), _PACKED_BINS)
    packs_sparse = sparse_bins <= min(worth * row_entries, _PACKED_BINS)
    byte_words, wide_words = PACKED_STRIDE * (byte_last - byte_first), wide_bins * packs_wide
    stay = byte_words + wide_words + sparse_bins * packs_sparse <= _PACKED_BINS
    for start in range(0, len(rows), RUN_ROWS):
        at, count = address(rows) + 4 * start, min(RUN_ROWS, len(rows) - start)
        if start + count + AHEAD > len(rows):
            at = _copy_with_padding(at, count, address(scratch) + 8 * _ROWS)
        words, amounts = address(scratch) + 8 * _WORDS, address(scratch) + 8 * _PAIRS
        later, later_count = address(rows) + 4 * (start + count), min(RUN_ROWS, len(rows) - start - count)
        packed = Run(at, count, words, True, later, later_count, pairs)
        paired = Run(at, count, amounts, False, later, later_count, pairs)
        needs_pairs = not (packs_bytes and packs_wide and packs_sparse)
        if is_fixed:
            g, h = _gather_fixed(at, count, pairs, amounts)
        elif may_pack:
            g, h = gather_packed(at, count, pairs, scales, words, amounts * needs_pairs)
        else:
            g, h = gather_pairs(at, count, pairs, scales, amounts)
        total_g, total_h = total_g + g, total_h + h

        is_final, work = later_count == 0 or not stay, address(scratch) + 8 * _PANEL_WORK
        if byte_first < byte_last:
            packing = _Packing(address(scratch), stay, is_final)
            run, columns = packed if packs_bytes else paired, layout.byte_columns[byte_first:byte_last]
            _add_bytes(run, len(rows), byte_store, columns, BYTE_STRIDE * byte_first - origin, packing, work, histogram)
        if wide_bins:
            packing = _Packing(address(scratch) + 8 * byte_words * stay, stay, is_final)
            run = packed if packs_wide else paired
            _add_wide(run, len(rows), wide_store, wide_columns, offsets[wide_first:], origin, packing, work, histogram)
        if sparse_bins:
            packing = _Packing(address(scratch) + 8 * (byte_words + wide_words) * stay, stay, is_final)
            run, are_few = packed if packs_sparse else paired, 2 * len(rows) * row_entries < sparse_bins
            _add_sparse(
                run, are_few, bins.row_starts, bins.row_bins, sparse_first - origin, sparse_bins, packing, histogram
            )
    return total_g, total_h


@formula
def _gather_fixed(rows: int, count: int, pairs: int, amounts: int) -> tuple[int, int]:
    total_g = total_h = 0
    for i in range(count):
        g, h = load_pair(pairs + BIN_BYTES * load_uint32(rows + 4 * i))
        set_bin(amounts, i, g, h)
        total_g, total_h = total_g + g, total_h + h
    return total_g, total_h


@formula
def _copy_with_padding(rows: int, count: int, target: int) -> int:
    for at in range(0, 4 * count, 4):
        store_uint32(target + at, load_uint32(rows + at))
    for at in range(0, 4 * AHEAD, 4):
        store_uint32(target + 4 * count + at, 0)
    return target


@device_function
def _add_bytes(
    run: Run,
    node_rows: int,
    store: DenseStore,
    columns: np.ndarray,
    first: int,
    packing: _Packing,
    work: int,
    histogram: np.ndarray,
) -> None:
    start = 0
    while start < len(columns):
        stop = panel_end(store, columns, start)
        words = packing.words + 8 * PACKED_STRIDE * start * packing.stay
        pairs = address(histogram) + BIN_BYTES * (first + BYTE_STRIDE * start)
        add_panel(run, store, columns, start, stop, words if run.is_packed else pairs, 0, work)
        for i in range(start, stop):
            if run.is_packed:
                own = words + 8 * PACKED_STRIDE * (i - start)
                _unpack(own, BYTE_CODES, histogram, first + BYTE_STRIDE * i, packing.is_final)
            codes, lines = store.codes + signed(columns[i]), -signed(node_rows > _MOST_MARKED_ROWS)
            for at in range(0, 0 if lines else 4 * run.size, 4):
                lines |= 1 << (load_byte(codes + load_uint32(run.rows + at) * store.row_bytes) >> 2)
            mark_lines(marks_of(histogram), first + BYTE_STRIDE * i, lines)
        start = stop


@device_function
def _add_wide(
    run: Run,
    node_rows: int,
    store: DenseStore,
    columns: np.ndarray,
    offsets: np.ndarray,
    origin: int,
    packing: _Packing,
    work: int,
    histogram: np.ndarray,
) -> None:
    target = packing.words - 8 * offsets[0] if run.is_packed else address(histogram) - BIN_BYTES * origin
    start = 0
    while start < len(columns):
        stop = panel_end(store, columns, start)
        add_panel(run, store, columns, start, stop, target, address(offsets), work)
        start = stop
    if run.is_packed:
        _unpack(packing.words, offsets[len(columns)] - offsets[0], histogram, offsets[0] - origin, packing.is_final)
    for i in range(len(columns)):
        first, last, codes = offsets[i] - origin, offsets[i + 1] - origin, store.codes + 2 * signed(columns[i])
        if 2 * node_rows < last - first:
            for at in range(0, 4 * run.size, 4):
                mark_bin(marks_of(histogram), first + load_uint16(codes + load_uint32(run.rows + at) * store.row_bytes))
        else:
            mark_bins(marks_of(histogram), first, last)


@device_function
def _add_sparse(
    run: Run,
    are_few: bool,
    starts: np.ndarray,
    entries: np.ndarray,
    first: int,
    count: int,
    packing: _Packing,
    histogram: np.ndarray,
) -> None:
    target = packing.words if run.is_packed else address(histogram) + BIN_BYTES * first
    mean = len(entries) / len(starts)
    least = int(mean + 1.5 * math.sqrt(mean)) if mean < _SHORT_ROW_ENTRIES else 0
    add_sparse_rows(run, address(starts), address(entries), len(entries), least, target)
    if run.is_packed:
        _unpack(packing.words, count, histogram, first, packing.is_final)
    if are_few:
        for at in range(0, 4 * run.size, 4):
            row = np.uint64(load_uint32(run.rows + at))
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                mark_bin(marks_of(histogram), first + entries[entry])
    else:
        mark_bins(marks_of(histogram), first, first + count)


@device_function
def _add_sparse_columns(
    bins: BinnedRows,
    bundling: Bundling,
    entries: np.ndarray,
    part: HistogramPart,
    pairs: int,
    scales: Factors,
    scratch: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """For all the rows of a page."""
    amounts = address(scratch) + 8 * _PAIRS
    for position in range(np.uint64(len(entries))):
        offset, feature = entries[position]["offset"], np.uint32(entries[position]["feature"])
        if not part.first <= offset < part.last:
            continue
        column, default = bundling.column[feature], signed(bundling.default[feature])
        target, end = address(histogram) + BIN_BYTES * (offset - part.origin), bins.column_starts[column + 1]
        for start in range(bins.column_starts[column], end, _COLUMN_RUN):
            count = min(_COLUMN_RUN, end - start)
            gather_pairs(address(bins.column_rows) + 4 * start, count, pairs, scales, amounts)
            for i in range(count):
                found = load_uint16(address(bins.column_bins) + 2 * (start + i))
                add_to_bin(target, found - (found > default), load_pair(amounts + BIN_BYTES * i))
    # Whole words, since the children are built by row, and may mark lines just outside the part.
    mark_bins(marks_of(histogram), (part.first - part.origin) & -WORD_BINS, -((part.origin - part.last) & -WORD_BINS))


@device_function
def _unpack(words: int, count: int, histogram: np.ndarray, first: int, is_final: bool) -> None:
    """Move packed sums to the histogram's bins from `first` on."""
    unpack(words, count, address(histogram) + BIN_BYTES * first, is_final)
