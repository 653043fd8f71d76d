"""What changes from one tree to the next, and the fixed point in which its sums are taken.

Each gradient and hessian is scaled and rounded to an integer once, so that the order of addition cannot matter and a
sibling's histogram comes exactly by subtraction.
"""

import math
from typing import NamedTuple

import numpy as np

from distboost.jit import formula

_SUM_BITS = 62
_LEAST_GAIN = 1e-6


class Task(NamedTuple):
    units: np.ndarray  # float64[outputs, 2]: what one stands for in sums of gradients, and of hessians; powers of two
    least_gain: float
    column_key: np.uint64


def make_task(largest: np.ndarray, rows: int, column_key: np.uint64) -> Task:
    """`largest` is float[outputs, 2]: the greatest magnitudes among the gradients and the hessians of all `rows`."""
    pairs = largest.tolist()
    units = [[math.ldexp(1.0, math.frexp(bound * rows)[1] - _SUM_BITS) for bound in pair] for pair in pairs]
    # XGBoost's fixed floor would learn nothing from small labels, so ours falls with the gain that one row can give.
    row_gain = max(g * g / h if h else 0.0 for g, h in pairs)
    return Task(np.array(units), _LEAST_GAIN * min(1.0, row_gain), column_key)


@formula
def fixed_gradient(gradient: float, scale: float) -> int:
    return int(gradient * scale)


@formula
def fixed_hessian(hessian: float, scale: float) -> int:
    """Rounded up, so that no row with a positive hessian weighs nothing."""
    return math.ceil(hessian * scale)
