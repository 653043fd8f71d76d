"""Gradients in fixed point.

Each gradient and hessian is scaled and rounded to an integer once. So the order of addition cannot matter, and a node's
histogram is exactly its parent's minus its sibling's. The scale is normally as fine as 64-bit sums allow. *Packed*
gradients have a coarser scale, at which a row's two numbers share one word, and build histograms a quarter faster.

Where a split needs a least number of rows, each row also adds 1 to the low bits of its hessian. Histograms then count
their rows without growing, and the count is far too small a part of the hessian to matter.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from distboost.jit import formula, kernel, signed

_SUM_BITS = 62
_LEAST_GAIN = 1e-6
_PACKED_BITS = 19
PACKED_RUN = 2 ** (31 - _PACKED_BITS) - 1  # the number of rows whose sum fits half a word
# A run fills at most seven eighths of it, so a sum within the last eighth need not be unpacked before the next run.
RUN_ROWS, KEPT_SUM = (PACKED_RUN + 1) // 8 * 7, 2**31 // 8
# Gradients are packed only if the typical one is within this factor of the largest, so that it keeps nine bits or more.
# Skewed weights, outliers, rare classes and nearly separated classes all fail this test.
_PACKED_SPREAD = 2**9
_PACKED_ROWS = 50_000  # with fewer there is no time to gain
_LOW_HALF, BOTH_HALVES = 2**32 - 1, 2**32 + 1
_MAGNITUDES = (2**31 - 1) * BOTH_HALVES
_MEASURED_RUN = 2**22  # rows whose exponents' sum fits half a word
_COUNT_BITS, _SPARE_COUNT_BITS = 20, 6  # more would take too much precision from the hessians of many rows


class Magnitudes(NamedTuple):
    """Of the gradients and of the hessians, over all rows. Both are float[outputs, 2]."""

    largest: np.ndarray
    typical: np.ndarray  # about the geometric mean of those that are not zero

    def of(self, outputs: slice) -> "Magnitudes":
        return Magnitudes(self.largest[outputs], self.typical[outputs])


class RowCounter(NamedTuple):
    bits: int = 0  # of a hessian that count its rows
    largest: int = 1  # hessian of one row, in fixed point


class GradientScale(NamedTuple):
    units: np.ndarray  # float64[outputs, 2]: the gradient and the hessian that the integer 1 stands for; powers of two
    packed: bool
    least_gain: float
    counter: RowCounter = RowCounter()


# What one output's gradients and hessians are multiplied by, and the bits of the counter.
Factors = tuple[float, float, int]


def choose_scale(largest: np.ndarray, rows: int, typical: np.ndarray | None = None, counted: int = 0) -> GradientScale:
    """From the `Magnitudes` of all `rows`. Without `typical`, the gradients are never packed.

    `counted` is the largest number of rows that `has_rows` will be asked about.
    """
    pairs, counter = largest.tolist(), _make_counter(rows, counted)
    may_pack = rows >= _PACKED_ROWS and not counter.bits
    packed = may_pack and typical is not None and _has_little_spread(pairs, typical.tolist())
    terms, bits = (1, _PACKED_BITS) if packed else (rows, _SUM_BITS)
    exponents, row_gain = [], 0.0
    for g, h in pairs:
        exponents.append((math.frexp(g * terms)[1] - bits, math.frexp(h * terms)[1] - bits))
        row_gain = max(row_gain, g * g / h if h else 0.0)
    # XGBoost's fixed floor would learn nothing from small labels, so ours falls with the gain that one row can give.
    return _make_scale(tuple(exponents), packed, _LEAST_GAIN * min(1.0, row_gain), counter)


@functools.lru_cache(maxsize=8)
def _make_counter(rows: int, counted: int) -> RowCounter:
    if counted < 2:
        return RowCounter()
    bits = min(rows.bit_length(), max(_COUNT_BITS, counted.bit_length() + _SPARE_COUNT_BITS))
    return RowCounter(bits, 2**_SUM_BITS // max(rows, 1) + 2**bits + 1)


def _has_little_spread(largest: list[list[float]], typical: list[list[float]]) -> bool:
    for (g, h), (typical_g, typical_h) in zip(largest, typical, strict=True):
        if not (g <= _PACKED_SPREAD * typical_g and h <= _PACKED_SPREAD * typical_h):
            return False
    return True


@functools.lru_cache(maxsize=64)
def _make_scale(
    exponents: tuple[tuple[int, int], ...], packed: bool, least_gain: float, counter: RowCounter
) -> GradientScale:
    """Most trees have the scale of the one before, and a replay need not copy an object that it has seen."""
    units = np.array([[math.ldexp(1.0, each) for each in pair] for pair in exponents])
    return GradientScale(units, packed, least_gain, counter)


@formula
def factors_of(scale: GradientScale, output: int) -> Factors:
    bits = scale.counter.bits
    return 1.0 / scale.units[output, 0], 1.0 / (scale.units[output, 1] * (1 << bits)), bits


@formula
def fixed_gradient(gradient: float, scale: float) -> int:
    return signed(math.floor(gradient * scale + 0.5))  # a float on the GPU, which has no np.floor


@formula
def fixed_hessian(hessian: float, scale: float) -> int:
    """A positive hessian is never rounded to zero."""
    rounded = fixed_gradient(hessian, scale)
    return rounded + ((rounded == 0) & (hessian > 0))


@formula
def counted_hessian(hessian: int, bits: int) -> int:
    """A row's rounded hessian, with the counter below it."""
    return (hessian << bits) + ((hessian != 0) & (bits > 0))


@formula
def has_rows(hessian: int, least: int, counter: RowCounter) -> bool:
    """Whether a sum of hessians is of `least` rows or more. If the counter has wrapped round, its size tells."""
    return hessian & ((1 << counter.bits) - 1) >= least or hessian // counter.largest >= least


def measure_gradients(gradients: np.ndarray, rows: range | None = None) -> np.ndarray:
    """int64[3, outputs, 2]: the bits of the largest magnitudes, the sums of the exponents, and the counts."""
    measures = np.empty((3, len(gradients), 2), np.int64)
    first, last = (0, gradients.shape[1]) if rows is None else (rows.start, rows.stop)
    _measure(gradients.view(np.int64).reshape(gradients.shape[:2]), first, last, measures)
    return measures


def combine_measures(measures: list[np.ndarray]) -> Magnitudes:
    """The magnitudes over all shards. The largest is NaN if any is."""
    stacked = np.array(measures)
    both = np.empty((2, *stacked.shape[2:]), np.float32)
    _combine(stacked, both)
    return Magnitudes(both[0], both[1])


@kernel
def _measure(pairs: np.ndarray, first: int, last: int, measures: np.ndarray) -> None:
    """A word holds a row's two numbers, which are summed side by side in its halves."""
    for output in range(len(pairs)):
        for cell in range(6):
            measures[cell >> 1, output, cell & 1] = 0
        for start in range(first, last, _MEASURED_RUN):
            words = pairs[output, start : min(start + _MEASURED_RUN, last)]
            largest_g = largest_h = exponents = counts = 0
            for row in range(len(words)):
                # The bits of magnitudes sort as the magnitudes do, with NaN on top, and integer maxima vectorise.
                word = words[row] & _MAGNITUDES
                largest_g, largest_h = max(largest_g, word & _LOW_HALF), max(largest_h, word)
                exponents += word >> 23 & 0xFF * BOTH_HALVES
                counts += signed(np.uint64(word) + np.uint64(_MAGNITUDES)) >> 31 & BOTH_HALVES
            for half, largest in enumerate((largest_g, largest_h >> 32)):
                measures[0, output, half] = max(measures[0, output, half], largest)
                measures[1, output, half] += exponents >> 32 * half & _LOW_HALF
                measures[2, output, half] += counts >> 32 * half & _LOW_HALF


@kernel
def _combine(measures: np.ndarray, magnitudes: np.ndarray) -> None:
    for output in range(magnitudes.shape[1]):
        for half in range(2):
            bits = exponents = count = 0
            for shard in range(len(measures)):
                bits = max(bits, measures[shard, 0, output, half])
                exponents += measures[shard, 1, output, half]
                count += measures[shard, 2, output, half]
            magnitudes[0, output, half] = np.uint32(bits).view(np.float32)
            magnitudes[1, output, half] = np.uint32(((exponents << 4) // max(count, 1)) << 19).view(np.float32)
