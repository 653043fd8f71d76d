"""Elementary functions. `exp` and `log` use only `+ - * /`, so that every CPU gives the same bits.

They have no branches, which lets the loops around them vectorise. Both are within two units in the last place.
"""

import math

import numpy as np

from distboost.jit import formula

_LN2_HIGH = 0.6931471803691238  # its low 21 bits are zero, so multiplying by an exponent is exact
_LN2_LOW = 1.9082149292705877e-10
LOG2_E = 1.4426950408889634
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SMALLEST_NORMAL = 2.0**-1022

FLOAT32_MAX = float(np.finfo(np.float32).max)


@formula
def power_of_two(exponent: int) -> float:
    """2 ** exponent, for exponents from -1022 to 1023."""
    return np.int64((exponent + 1023) << 52).view(np.float64)


@formula
def nearest_integer(x: float) -> int:
    """For sizes below 2 ** 51. Unlike a conversion, it fills vectors on every CPU."""
    return int(np.float64(x + _ROUNDER).view(np.int64) - _ROUNDER_BITS)


@formula
def truncated(x: float) -> float:
    """For sizes below 2 ** 51. A GPU's kernels have no `np.trunc`."""
    size = abs(x) + _ROUNDER - _ROUNDER
    size = size - 1.0 if size > abs(x) else size
    return -size if x < 0.0 else size


@formula
def exp(x: float) -> float:
    bounded = -746.0 if x < -746.0 else x
    bounded = 710.0 if bounded > 710.0 else bounded
    whole = bounded * LOG2_E + _ROUNDER - _ROUNDER
    r = bounded - whole * _LN2_HIGH - whole * _LN2_LOW
    # The Taylor series to r ** 13, grouped so that the multiplications need not wait for one another.
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    exponent = nearest_integer(bounded * LOG2_E) if x == x else 0
    # A single power of two could not give a subnormal number or infinity, so the exponent is split in two.
    half = exponent >> 1
    return series * power_of_two(half) * power_of_two(exponent - half)


@formula
def log(x: float) -> float:
    subnormal = x < _SMALLEST_NORMAL
    bits = np.float64(abs(x) * 2.0**54 if subnormal else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    # With the mantissa in [sqrt(1/2), sqrt(2)), its log is 2 atanh(s) for a small s.
    f = mantissa - 1.0
    s = f / (2.0 + f)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9))
    middle = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    tail = z * (low + z4 * (middle + z4 * (2 / 19 + z * (2 / 21))))
    whole = float(np.int32(exponent - (54 if subnormal else 0)))  # AVX2 converts no vectors of int64
    result: float = whole * _LN2_HIGH + (f - (s * (f - tail) - whole * _LN2_LOW))
    result = result if x < math.inf else x
    result = -math.inf if x == 0.0 else result
    return math.nan if x < 0.0 else result


@formula
def log1p(x: float) -> float:
    rounded = 1.0 + x
    return x if rounded == 1.0 or x == math.inf else log(rounded) * (x / (rounded - 1.0))


@formula
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@formula
def clip_to_float32(value: float) -> float:
    """The nearest number in the range of float32, in which model files hold their numbers."""
    return min(max(value, -FLOAT32_MAX), FLOAT32_MAX)


def to_finite_float32(values: np.ndarray) -> np.ndarray:
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
