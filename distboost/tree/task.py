"""What changes from one tree to the next, and the fixed point in which its sums are taken.

Each gradient and hessian is scaled and rounded to an integer once, so that the order of addition cannot matter and a
sibling's histogram comes exactly by subtraction. The scale is as fine as 64-bit sums allow, or else *narrow*: coarse
enough that a row's two numbers share one word, which builds histograms a quarter faster.
"""

import math
from typing import NamedTuple

import numpy as np

from distboost.jit import formula, signed

_SUM_BITS = 62
_LEAST_GAIN = 1e-6

_NARROW_BITS = 19
NARROW_RUN = 2 ** (31 - _NARROW_BITS) - 1  # the rows that half a word can sum
# Narrow needs typical magnitudes within this factor of the largest, so that they keep nine bits or more. Skewed
# weights, outliers, rare classes and nearly separated ones all fail the test, and get the fine scale.
_NARROW_SPREAD = 2**9
_NARROW_ROWS = 50_000  # with fewer there is no time to gain


class Magnitudes(NamedTuple):
    """Of the gradients and of the hessians, over all rows. Both are float[outputs, 2]."""

    largest: np.ndarray
    typical: np.ndarray  # about the geometric mean of those that are not zero


class Task(NamedTuple):
    units: np.ndarray  # float64[outputs, 2]: what one stands for in sums of gradients, and of hessians; powers of two
    narrow: bool
    least_gain: float
    column_key: np.uint64


def make_task(largest: np.ndarray, rows: int, column_key: np.uint64, typical: np.ndarray | None = None) -> Task:
    """Choose the scales from the `Magnitudes` of all `rows`. Without `typical` they are the fine ones."""
    pairs = largest.tolist()
    narrow = rows >= _NARROW_ROWS and typical is not None and bool((largest <= _NARROW_SPREAD * typical).all())
    terms, bits = (1, _NARROW_BITS) if narrow else (rows, _SUM_BITS)
    units = [[math.ldexp(1.0, math.frexp(bound * terms)[1] - bits) for bound in pair] for pair in pairs]
    # XGBoost's fixed floor would learn nothing from small labels, so ours falls with the gain that one row can give.
    row_gain = max(g * g / h if h else 0.0 for g, h in pairs)
    return Task(np.array(units), narrow, _LEAST_GAIN * min(1.0, row_gain), column_key)


@formula
def fixed_gradient(gradient: float, scale: float) -> int:
    return signed(math.floor(gradient * scale + 0.5))  # a float on the GPU, which has no np.floor


@formula
def fixed_hessian(hessian: float, scale: float) -> int:
    """No row with a positive hessian weighs nothing."""
    rounded = fixed_gradient(hessian, scale)
    return rounded + ((rounded == 0) & (hessian > 0))
