"""Exact sums of floats, which therefore do not depend on the order or the grouping of their terms.

A sum is an int64 array of `SUM_SIZE` digits. Sums from different shards are combined by adding the arrays.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from distboost.jit import formula, kernel, signed
from distboost.numerics.elementary import nearest_integer, power_of_two, truncated

_DIGIT_BITS = 40  # leaves room to add eight million sums before a carry
_LOWEST_BIT = -1000  # smaller parts of a term are dropped, in the same way on every shard
_ONE = 1 << -_LOWEST_BIT
_DIGITS = 52
_PLUS_INFINITY, _MINUS_INFINITY = _DIGITS, _DIGITS + 1
SUM_SIZE = _DIGITS + 2
CHUNK = 1024
_MAGNITUDE = 2**63 - 1


def exact_sum(values: np.ndarray) -> np.ndarray:
    """The sum of a float array's entries, as digits."""
    digits = np.zeros(SUM_SIZE, np.int64)
    flat = values.reshape(-1)
    for start in range(0, len(flat), 64 * CHUNK):
        add_and_clear(digits, flat[start : start + 64 * CHUNK].astype(np.float64))
    return digits


def add_sums(sums: Iterable[np.ndarray]) -> np.ndarray:
    """The total of one or more sums, or of arrays of sums."""
    return functools.reduce(np.add, sums)


def to_float(digits: np.ndarray) -> float:
    """The float nearest to a sum."""
    values, whole = digits.tolist(), 0
    if values[_PLUS_INFINITY] or values[_MINUS_INFINITY]:
        return (math.inf if values[_PLUS_INFINITY] else 0.0) - (math.inf if values[_MINUS_INFINITY] else 0.0)
    for place in digits.nonzero()[0].tolist():
        whole += values[place] << (place * _DIGIT_BITS)
    if whole.bit_length() > 1024 - _LOWEST_BIT:
        return math.inf if whole > 0 else -math.inf
    return whole / _ONE


@kernel
def add_and_clear(digits: np.ndarray, terms: np.ndarray) -> None:
    """Add contiguous float64 `terms` to `digits`, and overwrite the terms."""
    for start in range(0, len(terms), CHUNK):
        chunk = terms[start : start + CHUNK]
        exponent = _largest_exponent(chunk)
        if exponent == 1024:
            _count_and_clear_non_finite(digits, chunk)
            exponent = _largest_exponent(chunk)
        while exponent >= _LOWEST_BIT:
            place = (exponent - _LOWEST_BIT) // _DIGIT_BITS
            unit = power_of_two(_LOWEST_BIT + place * _DIGIT_BITS)
            per_unit = power_of_two(-_LOWEST_BIT - place * _DIGIT_BITS)
            total = 0
            for i in range(len(chunk)):
                digit = truncated(chunk[i] * per_unit)
                chunk[i] -= digit * unit
                total += nearest_integer(digit)
            digits[place] += total
            exponent = _largest_exponent(chunk)
        for place in range(_DIGITS - 1):
            carry = digits[place] >> _DIGIT_BITS
            digits[place] -= carry << _DIGIT_BITS
            digits[place + 1] += carry


@formula
def _largest_exponent(chunk: np.ndarray) -> int:
    largest = 0
    for i in range(len(chunk)):
        largest = max(largest, int(np.float64(chunk[i]).view(np.int64) & _MAGNITUDE))
    return (largest >> 52) - 1023


@formula
def _count_and_clear_non_finite(digits: np.ndarray, chunk: np.ndarray) -> None:
    # A NaN is counted as both infinities, since their sum is NaN.
    for i in range(len(chunk)):
        if not abs(chunk[i]) < math.inf:
            digits[_PLUS_INFINITY] += not chunk[i] < 0.0
            digits[_MINUS_INFINITY] += not chunk[i] > 0.0
            chunk[i] = 0.0


@formula
def add_packed(cells: np.flatiter, position: int, word: int) -> None:
    """Unpack `word = (g << 32) + h`, and add g and h to a bin of a flat int64 histogram."""
    h = signed(np.int32(word))
    cells[position + position] += (word - h) >> 32
    cells[position + position + np.uint64(1)] += h
