"""A fingerprint of decoded rows that is a sum over them, and so the same however they are split or stored.

A row's state is a sum over its present cells, each with a random multiplier for its column. The state is then mixed
with the row's number.
"""

import zlib

import numpy as np

from distboost.data.batch import Targets
from distboost.jit import formula, kernel
from distboost.numerics.randomness import derive
from distboost.numerics.sorting import float_bits

_CHUNK = 1 << 16


@formula
def multiplier(column: int) -> np.uint64:
    return derive(np.uint64(0), column) | np.uint64(1)


@formula
def cell_term(factor: np.uint64, value: np.float32) -> np.uint64:
    return np.uint64(np.uint32(float_bits(value) + 1 if value == value else 0)) * factor


@formula
def row_term(state: np.uint64, row: int) -> np.uint64:
    return derive(state ^ derive(np.uint64(1), row), 0)


@kernel
def sum_rows(states: np.ndarray, first_row: int, checksums: np.ndarray) -> np.uint64:
    """Unless `checksums` is empty, the low half of each row's term is also added to it."""
    total = np.uint64(0)
    for i in range(len(states)):
        states[i] = row_term(states[i], first_row + i)
        total += states[i]
    for i in range(min(len(states), len(checksums))):
        checksums[i] += np.uint32(states[i])
    return total


def fingerprint_targets(targets: Targets, first_row: int, checksums: np.ndarray) -> int:
    arrays = targets.arrays()
    if targets.query is not None:
        # Only where queries begin matters, not what they are called.
        arrays["query"] = np.ones(targets.rows, bool)
        arrays["query"][1:] = targets.query[1:] != targets.query[:-1]
    total = 0
    for start in range(0, targets.rows, _CHUNK):
        states = np.ones(min(_CHUNK, targets.rows - start), np.uint64)
        for name, array in arrays.items():
            for index, line in enumerate(np.atleast_2d(array)[:, start : start + _CHUNK]):
                _add_column(states, line.astype(np.float32, copy=False), (zlib.crc32(name.encode()) << 24) + index)
        total += sum_rows(states, first_row + start, checksums[start:])
    return total


@kernel
def _add_column(states: np.ndarray, values: np.ndarray, column: int) -> None:
    factor = multiplier(column)
    for i in range(len(states)):
        states[i] += cell_term(factor, values[i])
