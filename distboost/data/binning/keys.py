"""A cell as one int64 that sorts by feature and then by value, so that one vectorised sort serves all features."""

import numpy as np

from distboost.jit import formula

_SIGN = 1 << 31
_LOW = (1 << 32) - 1


@formula
def bits_of(value: np.float32) -> int:
    # Adding zero turns -0.0 into 0.0.
    return np.int64(np.float32(value + np.float32(0.0)).view(np.uint32))  # type: ignore[return-value]


@formula
def key_of(feature: int, value: np.float32) -> int:
    bits = bits_of(value)
    return (np.int64(feature) << 32) | (bits ^ (_LOW if bits & _SIGN else _SIGN))  # type: ignore[return-value]


@formula
def feature_of(key: int) -> int:
    return key >> 32


@formula
def value_of(key: int) -> np.float32:
    return np.uint32(key ^ (_SIGN if key & _SIGN else _LOW)).view(np.float32)
