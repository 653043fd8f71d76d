"""Summing gradients into bins on the GPU, with integer atomics. `built` is int64[jobs, outputs, bins, 2].

A block sums a *panel* of 32 byte columns in shared memory, where a column has a bank to itself. Four threads share a
row, with eight columns each, and the eight rows of a warp go through those columns in different orders. So the
additions of a warp never meet in a bank, whatever the data.

Shared memory adds only 32 bits quickly. It has two cells for each bin: the gradient and the hessian if they are
packed, and otherwise the low and the high half of one of them.
"""

import functools

import numpy as np
from numba import int32

from distboost.cuda.bins import Bins
from distboost.cuda.partition import JOBS, LINE, range_of
from distboost.data.binned import BYTE_CODES
from distboost.device.gpu import Array
from distboost.device.language import Kernel, cuda, gpu_kernel
from distboost.jit import signed
from distboost.tree.fixed_point import KEPT_SUM, RUN_ROWS

PANEL = 32
UNUSED = -1  # in place of a column's offset
_CELLS = PANEL * BYTE_CODES
_THREADS = 512
_JOB_ROWS = 1024  # as much work as it is to move a block's sums to global memory


@gpu_kernel()
def copy_to_rows(byte_columns: Array, words: Array) -> None:
    """Fill uint64[rows, 4 * panels]."""
    for row in range(cuda.grid(1), len(words), cuda.gridsize(1)):
        for word in range(words.shape[1]):
            bits = np.uint64(0)
            for column in range(8 * word, min(8 * word + 8, len(byte_columns))):
                bits |= np.uint64(byte_columns[column, row]) << np.uint64(8 * (column & 7))
            words[row, word] = bits


@functools.cache
def byte_kernel(packed: bool) -> Kernel:
    def add_bytes(
        sizes: Array, plan: Array, order: Array, words: Array, amounts: Array, offsets: Array, built: Array
    ) -> None:
        """The jobs' rows are cut into equal shares, and a block takes one share of one panel and line of `amounts`."""
        cells, panels = cuda.shared.array(0, int32), words.shape[1] // 4
        kinds, work = panels * len(amounts), 0
        for job in range(sizes[JOBS]):
            start, stop = range_of(plan, job)
            work += stop - start + _JOB_ROWS
        shares = max(cuda.gridDim.x // kinds, 1)
        share = max((work + shares - 1) // shares, 2 * _JOB_ROWS)
        for item in range(cuda.blockIdx.x, shares * kinds, cuda.gridDim.x):
            panel, line, skip = item % panels, item % kinds // panels, item // kinds * share
            places = offsets[PANEL * panel : PANEL * panel + PANEL]
            for cell in range(cuda.threadIdx.x, 2 * _CELLS, cuda.blockDim.x):
                cells[np.uint32(cell)] = 0
            cuda.syncthreads()
            for job in range(sizes[JOBS]):
                start, stop = range_of(plan, job)
                first, last = start + max(skip, 0), min(stop, start + skip + share)
                if first < last:
                    rows, histogram = order[plan[job, LINE]][first:last], built[job, line if packed else line >> 1]
                    _add_rows(rows, words, panel, amounts[line], cells, places, histogram, packed, line & 1)
                skip -= stop - start + _JOB_ROWS

    return Kernel(add_bytes, _THREADS, 8 * _CELLS, blocks=2)


def _add_rows(
    rows: Array,
    words: Array,
    panel: int,
    amounts: Array,
    cells: Array,
    offsets: Array,
    histogram: Array,
    packed: bool,
    half: int,
) -> None:
    thread, step, final = cuda.threadIdx.x, cuda.blockDim.x >> 2, len(rows) - 1
    quarter, at = thread & 3, thread >> 2
    position, lane = np.uint32(4 * panel + quarter), np.uint32(8 * quarter + (at & 7))
    # A row's number is loaded two turns before its use, and its values one turn before.
    row, coming = rows[np.uint32(min(at, final))], rows[np.uint32(min(at + step, final))]
    word, amount = words[row, position], amounts[row]
    for done in range(0, len(rows), RUN_ROWS):
        stop = min(done + RUN_ROWS, len(rows))
        while at < stop:
            row, coming = coming, rows[np.uint32(min(at + 2 * step, final))]
            next_word, next_amount = words[row, position], amounts[row]
            if 8 * quarter < len(offsets):
                _add_word(cells, word, amount, lane, packed)
            word, amount, at = next_word, next_amount, at + step
        if packed and stop < len(rows):
            _move_sums(cells, offsets, histogram, packed, half, KEPT_SUM)
    _move_sums(cells, offsets, histogram, packed, half, 1)


def _add_word(cells: Array, word: np.uint64, amount: int, lane: np.uint32, packed: bool) -> None:
    low, high = np.int32(amount), np.int32(amount >> 32)
    for i in range(8):
        column = signed(lane) ^ i
        code = signed((word >> np.uint64(8 * (column & 7))) & np.uint64(255))
        cell = (code * PANEL | column) & (_CELLS - 1)
        before = cuda.atomic.add(cells, cell, low)
        carry = not packed and np.uint32(before + low) < np.uint32(low)
        cuda.atomic.add(cells, _CELLS + cell, np.int32(high + np.int32(carry)))


def _move_sums(cells: Array, offsets: Array, histogram: Array, packed: bool, half: int, least: int) -> None:
    """Move the sums of bins with a cell of at least this size. Two threads take a column, for whole memory sectors."""
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    cuda.syncthreads()
    for lane in range(thread & 63, 2 * len(offsets), min(threads, 64)):
        offset = offsets[lane >> 1]
        for code in range(2 * (thread >> 6) + (lane & 1), BYTE_CODES, 2 * max(threads >> 6, 1)):
            cell = (code * PANEL + (lane >> 1)) & (_CELLS - 1)
            low, high = signed(cells[cell]), signed(cells[_CELLS + cell])
            if offset != UNUSED and max(abs(low), abs(high)) >= least:
                cells[cell] = cells[_CELLS + cell] = 0
                if packed:
                    cuda.atomic.add(histogram, (offset + code, 0), low)
                    cuda.atomic.add(histogram, (offset + code, 1), high)
                else:
                    cuda.atomic.add(histogram, (offset + code, half), (high << 32) | (low & 0xFFFFFFFF))
    cuda.syncthreads()


@gpu_kernel()
def add_others(
    sizes: Array, plan: Array, order: Array, bins: Bins, amounts: Array, places: tuple[Array, ...], built: Array
) -> None:
    """Wide and sparse columns have too many bins for shared memory, so they are summed where they belong."""
    (_, wide_columns, starts, columns, codes), (wide_offsets, sparse_offsets, defaults) = bins, places
    for job in range(sizes[JOBS]):
        start, stop = range_of(plan, job)
        for at in range(start + cuda.grid(1), stop, cuda.gridsize(1)):
            row = signed(order[plan[job, LINE], at])
            for output in range(built.shape[1]):
                histogram, pair = built[job, output], _pair_of(amounts, len(amounts) == built.shape[1], output, row)
                for column in range(len(wide_columns)):
                    if wide_offsets[column] != UNUSED:
                        _add_pair(histogram, wide_offsets[column] + wide_columns[column, row], pair)
                if len(starts):
                    for entry in range(starts[row], starts[row + 1]):
                        sparse = columns[entry]
                        default = signed(defaults[sparse])
                        found = signed(codes[entry]) ^ default
                        _add_pair(histogram, sparse_offsets[sparse] + found - signed(found > default), pair)


def _pair_of(amounts: Array, packed: bool, output: int, row: int) -> tuple[int, int]:
    if packed:
        return signed(np.int32(amounts[output, row])), amounts[output, row] >> 32
    return amounts[2 * output, row], amounts[2 * output + 1, row]


def _add_pair(histogram: Array, position: int, pair: tuple[int, int]) -> None:
    cuda.atomic.add(histogram, (position, 0), pair[0])
    cuda.atomic.add(histogram, (position, 1), pair[1])
