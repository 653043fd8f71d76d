"""Floats as integers in the same order.

Packed into 64 bits above whatever belongs to them, they are sorted by numpy's vectorised sort, which is several times
as fast as any `argsort` and releases the GIL. It is unstable, but equal keys cannot be told apart.
"""

import numpy as np

from distboost.jit import formula

_SAMPLE_ROWS = 256  # from each shard
_SIGN = np.uint32(2**31)


def ascending_keys(values: np.ndarray) -> np.ndarray:
    """uint32 in the order of these float32."""
    bits = (values + np.float32(0)).view(np.uint32)  # the addition turns -0.0 into 0.0
    return bits ^ ((bits.view(np.int32) >> 31).view(np.uint32) | _SIGN)


def values_of(keys: np.ndarray) -> np.ndarray:
    """The float32 whose `ascending_keys` are the low 32 bits of these integers."""
    bits = keys.astype(np.uint32)
    return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float32)


@formula
def descending_key(value: float) -> int:
    """32 bits that ascend as the value, rounded to float32, descends."""
    bits = int(np.float32(np.float32(value) + np.float32(0)).view(np.int32))  # the addition turns -0.0 into 0.0
    return (bits if bits < 0 else bits ^ 0x7FFFFFFF) & 0xFFFFFFFF


def sample_of(values: np.ndarray) -> np.ndarray:
    """A few evenly spaced entries of the last axis, for `splitters`."""
    return values[..., :: max(values.shape[-1] // _SAMPLE_ROWS, 1)].copy()


def splitters(samples: list[np.ndarray], ranges: int) -> np.ndarray:
    """Ascending values that cut the shards' samples into near-equal ranges. They steer work, never a result."""
    pooled = np.sort(np.concatenate(samples, axis=-1))
    if not (count := pooled.shape[-1]):
        return np.zeros((*pooled.shape[:-1], ranges - 1), pooled.dtype)
    return pooled.take(np.arange(1, ranges) * count // ranges, axis=-1)
