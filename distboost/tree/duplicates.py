"""Rows that have the same bins. A table of a few few-valued columns has far fewer distinct rows than rows.

Duplicates take the same path through any tree. So a tree can be grown from the distinct rows alone, each with the sum
of its duplicates' fixed-point gradients. Since sums are integers, it is the same tree.
"""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BinnedRows
from distboost.distributed.binned_shard import BinnedShard
from distboost.jit import kernel, signed
from distboost.numerics.intrinsics import add_to_bin, address, load_pair, trailing_zeros
from distboost.numerics.randomness import GOLDEN_RATIO
from distboost.tree.amounts import gather_packed, gather_pairs
from distboost.tree.fixed_point import GradientScale, factors_of
from distboost.tree.occupancy import BIN_BYTES
from distboost.tree.partition import Partition, set_root_rows

_KEY_BYTES = 8  # the most byte columns
_MOST_DISTINCT = 2**18
_LEAST_ROWS, _LEAST_DUPLICATES = 10_000, 4  # of a shard, and of an average distinct row. With fewer nothing is gained
AMOUNT_ROWS = 512  # whose amounts fit the first-level cache


class Duplicates(NamedTuple):
    distinct: BinnedRows
    numbers: np.ndarray  # uint32[rows]: which distinct row each one is


def find_duplicates(binned: BinnedShard) -> Duplicates | None:
    """None unless they are many, and the bins are a few byte columns in memory."""
    rows = binned.block.rows
    if rows < _LEAST_ROWS or not binned.pages.is_whole:
        return None
    bins = binned.bins
    columns = len(bins.byte_columns)
    if not 0 < columns <= _KEY_BYTES or len(bins.wide_columns) or len(bins.bin_starts) > 1:
        return None
    keys, numbers = np.zeros(min(_MOST_DISTINCT, rows // _LEAST_DUPLICATES), np.uint64), np.empty(rows, np.uint32)
    slots = np.full(2 << (len(keys) - 1).bit_length(), -1, np.int32)
    if not (count := _number_rows(bins.byte_rows, columns, slots, keys, numbers)):
        return None
    by_row = keys[:count].view(np.uint8).reshape(count, _KEY_BYTES)
    by_column = by_row.T[:columns].copy()
    binned.budget.count(numbers, keys, by_column)
    return Duplicates(bins._replace(byte_rows=by_row, byte_columns=by_column), numbers)


@kernel
def _number_rows(byte_rows: np.ndarray, columns: int, slots: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> int:
    """With a hash table of the rows' bytes. Returns how many are distinct, or 0 if `keys` has no room for them."""
    count, shift = 0, np.uint64(64 - trailing_zeros(len(slots)))
    for row in range(np.uint64(len(numbers))):
        key = np.uint64(0)
        for column in range(np.uint64(columns)):
            key |= np.uint64(byte_rows[row, column]) << (np.uint64(8) * column)
        slot = (key * GOLDEN_RATIO) >> shift
        while slots[slot] >= 0 and keys[np.uint32(slots[slot])] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if slots[slot] < 0:
            if count == len(keys):
                return 0
            slots[slot], keys[count] = count, key
            count += 1
        numbers[row] = slots[slot]
    return count


@kernel
def sum_duplicates(
    sampled: Partition,
    numbers: np.ndarray,
    gradients: np.ndarray,
    scale: GradientScale,
    amounts: np.ndarray,
    sums: np.ndarray,
    distinct: Partition,
) -> None:
    """Fill int64[outputs, distinct rows, 2] from the root's rows in `sampled`, and give `distinct` its root.

    `amounts` is int64[3 * AMOUNT_ROWS].
    """
    rows = sampled.order[0, : sampled.ranges[0, 1]]
    for output in range(len(sums)):
        scales, own = factors_of(scale, output), sums[output]
        source, pairs = address(gradients[output]), address(amounts)
        for row in range(np.uint64(len(own))):
            own[row, 0] = own[row, 1] = 0
        for start in range(0, len(rows), AMOUNT_ROWS):
            run = rows[start : start + AMOUNT_ROWS]
            if scale.packed:  # it rounds more quickly, though only its pairs are used
                gather_packed(address(run), len(run), source, scales, pairs + BIN_BYTES * AMOUNT_ROWS, pairs)
            else:
                gather_pairs(address(run), len(run), source, scales, pairs)
            for i in range(np.uint64(len(run))):
                add_to_bin(address(own), numbers[run[i]], load_pair(pairs + BIN_BYTES * signed(i)))
    set_root_rows(distinct, sums.shape[1])


@kernel
def add_to_duplicates(values: np.ndarray, numbers: np.ndarray, margins: np.ndarray) -> None:
    """Move float64[outputs, distinct rows] to the margins. It leaves -0.0, which adds to a number without a change."""
    for output in range(len(values)):
        own, margin = values[output], margins[output]
        for row in range(np.uint64(len(numbers))):
            margin[row] += own[numbers[row]]
        for row in range(np.uint64(len(own))):
            own[row] = -0.0
