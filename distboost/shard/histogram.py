"""Summing the gradients of some rows into bins. Most of training is spent here.

A histogram is int64[bins, 2], laid out by `tree.layout`. `pairs` is the flat float32 (gradient, hessian) of every row.
"""

import numpy as np

from distboost.data.binned import BinnedRows
from distboost.jit import formula, routine
from distboost.machine import add_to_bin, address, load_byte, load_four_bytes, prefetch
from distboost.tree.layout import BYTE_CODES, Layout
from distboost.tree.task import fixed_gradient, fixed_hessian

_COLUMN_BYTES = 16 * BYTE_CODES
_PANEL = 64  # columns in one pass: a cache line of a row, and histograms that fit the second-level cache
_AHEAD = np.uint64(24)  # rows between a prefetch and its use


@routine
def build_histogram(
    bins: BinnedRows, layout: Layout, rows: np.ndarray, pairs: np.ndarray, units: np.ndarray, histogram: np.ndarray
) -> tuple[int, int]:
    """Fill the histogram of one output, and return the sums over the rows."""
    cells = histogram.flat
    for i in range(np.uint64(2 * layout.slices[-1])):
        cells[i] = 0
    scales, base = (1.0 / units[0], 1.0 / units[1]), address(histogram)
    # One pass is made even with no byte column, for the sums.
    sums = 0, 0
    for first in range(0, max(len(layout.byte_columns), 1), _PANEL):
        columns = layout.byte_columns[first : first + _PANEL]
        sums = _add_bytes(bins.byte_rows, columns, rows, pairs, scales, base + first * _COLUMN_BYTES)
    for i in range(len(layout.wide_columns)):
        codes, offset = bins.wide_columns[layout.wide_columns[i]], layout.wide_offsets[i]
        for row in rows:
            g, h = _fixed(pairs, row, scales)
            add_to_bin(base, offset + codes[row], g, h)
    if len(bins.row_starts):
        for row in rows:
            g, h = _fixed(pairs, row, scales)
            for entry in range(np.uint64(bins.row_starts[row]), np.uint64(bins.row_starts[row + 1])):
                add_to_bin(base + 16 * layout.wide_offsets[-1], bins.row_bins[entry], g, h)
    return sums


@formula
def _fixed(pairs: np.ndarray, row: np.uint32, scales: tuple[float, float]) -> tuple[int, int]:
    at = np.uint64(2) * np.uint64(row)
    return fixed_gradient(pairs[at], scales[0]), fixed_hessian(pairs[at + np.uint64(1)], scales[1])


@formula
def _add_bytes(
    byte_rows: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    pairs: np.ndarray,
    scales: tuple[float, float],
    histogram: int,
) -> tuple[int, int]:
    width, count = byte_rows.shape[1], len(columns)
    first, last = (np.int64(columns[0]), np.int64(columns[-1])) if count else (0, 0)
    in_fours = count // 4 * 4 if last - first == count - 1 else 0
    codes, final = address(byte_rows), np.uint64(len(rows) - 1)
    total_g = total_h = 0
    for i in range(np.uint64(len(rows))):
        coming = np.int64(rows[min(i + _AHEAD, final)])
        prefetch(codes + coming * width + first)
        prefetch(codes + coming * width + last)
        prefetch(address(pairs) + 8 * coming)
        g, h = _fixed(pairs, rows[i], scales)
        total_g, total_h = total_g + g, total_h + h
        row, target = codes + np.int64(rows[i]) * width, histogram
        for column in range(first, first + in_fours, 4):
            four = load_four_bytes(row + column)
            add_to_bin(target, four[0], g, h)
            add_to_bin(target + _COLUMN_BYTES, four[1], g, h)
            add_to_bin(target + 2 * _COLUMN_BYTES, four[2], g, h)
            add_to_bin(target + 3 * _COLUMN_BYTES, four[3], g, h)
            target += 4 * _COLUMN_BYTES
        for position in range(np.uint64(in_fours), np.uint64(count)):
            add_to_bin(target, load_byte(row + columns[position]), g, h)
            target += _COLUMN_BYTES
    return total_g, total_h
