"""Sorting: floats as integer sort keys, splitters for a sample sort over shards, and a stable argsort for kernels.

A key is packed into 64 bits together with whatever belongs to it, and sorted by numpy's vectorised sort. That is
several times as fast as any `argsort`, and releases the GIL.
"""

from typing import Any

import numpy as np

from distboost.jit import device_function, formula, signed
from distboost.numerics.intrinsics import address, load_uint32
from distboost.numerics.simd import SUM_LANES, rank_keys

_SAMPLE_ROWS = 256  # from each shard
_COUNTED_KEYS = 192
SPARE_KEYS = 2 * SUM_LANES
_SIGN_BIT = np.int32(-(2**31))
_LARGEST_BITS = 0x7FEF_FFFF_FFFF_FFFF  # of a finite float64


@formula
def float_bits(value: Any) -> Any:
    """The uint32 bits of a number rounded to float32. Adding zero turns -0.0 into 0.0."""
    return np.float32(np.float32(value) + np.float32(0)).view(np.uint32)


@formula
def sort_key(value: Any) -> Any:
    """A uint32 that sorts as the float32 does. Outside kernels it also takes an array."""
    bits = np.uint32(float_bits(value)).view(np.int32)
    return np.uint32(bits ^ ((bits >> 31) | _SIGN_BIT))


@formula
def key_value(key: Any) -> Any:
    """The float32 whose `sort_key` is the low 32 bits of `key`. Outside kernels it also takes an array."""
    bits = np.uint32(key).view(np.int32)
    return np.int32(bits ^ ((~bits >> 31) | _SIGN_BIT)).view(np.float32)


@formula
def descending_key(value: float) -> int:
    """A key of 32 bits that sorts the largest value first."""
    return 0xFFFFFFFF ^ signed(sort_key(value))


@formula
def grouped_key(group: int, value: np.float32) -> int:
    """An int64 that sorts by group, such as a feature or a leaf, and then by value."""
    return (signed(group) << 32) | signed(sort_key(value))


@formula
def key_group(key: int) -> int:
    return key >> 32


def regular_sample(values: np.ndarray) -> np.ndarray:
    """A few evenly spaced entries of the last axis, for `splitters`."""
    return values[..., :: max(values.shape[-1] // _SAMPLE_ROWS, 1)].copy()


def splitters(samples: list[np.ndarray], ranges: int) -> np.ndarray:
    """Ascending values that cut the shards' samples into near-equal ranges. They only divide work among the shards."""
    pooled = np.sort(np.concatenate(samples, axis=-1))
    if not (count := pooled.shape[-1]):
        return np.zeros((*pooled.shape[:-1], ranges - 1), pooled.dtype)
    return pooled.take(np.arange(1, ranges) * count // ranges, axis=-1)


@device_function
def stable_argsort(keys: np.ndarray, count: int, orders: np.ndarray) -> None:
    """Write the positions of the first `count` float64 keys, by ascending key, into `orders[0]`.

    `orders[1]` is scratch. All need `SPARE_KEYS` spare elements.
    """
    order, spare = orders[0], orders[1]
    # Short runs are sorted by counting each key's rank, which has no branches and fills vectors.
    for start in range(0, count, _COUNTED_KEYS):
        length = min(_COUNTED_KEYS, count - start)
        for first in range(0, length, SUM_LANES):
            rank_keys(address(keys) + 8 * start, length, first, address(spare))
            for lane in range(min(SUM_LANES, length - first)):
                order[np.uint64(start + load_uint32(address(spare) + 8 * lane))] = start + first + lane
    run = _COUNTED_KEYS
    while run < count:
        for start in range(0, count, 2 * run):
            _merge(keys, order, spare, start, min(start + run, count), min(start + 2 * run, count))
        for rank in range(np.uint64(count)):
            order[rank] = spare[rank]
        run *= 2


@device_function
def argsort_smallest(keys: np.ndarray, count: int, wanted: int, spare: np.ndarray, orders: np.ndarray) -> int:
    """Like `stable_argsort`, but it may stop after the first `wanted`, of which there is one. Returns how many it gave.

    `spare` and `orders[2]` are scratch too.
    """
    groups, chosen = 2 * wanted, orders[2]
    if count <= 3 * wanted:
        stable_argsort(keys, count, orders)
        return count
    # At least `wanted` keys are no larger than the middle one of the groups' minima, and seldom many more.
    for start in range(0, count, groups):
        for group in range(np.uint64(min(groups, count - start))):
            key = keys[np.uint64(start) + group]
            spare[group] = key if start == 0 or key < spare[group] else spare[group]
    stable_argsort(spare, groups, orders)
    limit, kept, ties = spare[orders[0, wanted - 1]], 0, 0
    for position in range(np.uint64(count)):
        if keys[position] <= limit:
            spare[np.uint64(kept)], chosen[np.uint64(kept)] = keys[position], position
            ties += keys[position] == limit
            kept += keys[position] < limit or ties <= wanted
    stable_argsort(spare, kept, orders)
    for rank in range(np.uint64(wanted)):
        orders[0, rank] = chosen[orders[0, rank]]
    return wanted


@device_function
def limit_of_smallest(keys: np.ndarray, wanted: int) -> float:
    """A finite number that only the `wanted` smallest keys do not exceed, and their ties. No key may be negative.

    It bisects the bits of a float64. Each step is a count without branches, so they all take far less than a sort.
    """
    low, high = -1, _LARGEST_BITS
    while high - low > 1:
        middle, count = low + ((high - low) >> 1), 0
        limit = np.int64(middle).view(np.float64)
        for position in range(np.uint64(len(keys))):
            count += keys[position] <= limit
        if count == wanted:
            return limit
        low, high = (middle, high) if count < wanted else (low, middle)
    return np.int64(high).view(np.float64)


@formula
def _merge(keys: np.ndarray, source: np.ndarray, target: np.ndarray, start: int, middle: int, stop: int) -> None:
    low, high, one = np.uint64(start), np.uint64(middle), np.uint64(1)
    for rank in range(np.uint64(start), np.uint64(stop)):
        first, second = source[low], source[min(high, np.uint64(stop) - one)]
        take_high = (low == np.uint64(middle)) | ((high < np.uint64(stop)) & (keys[second] < keys[first]))
        target[rank] = second if take_high else first
        high += np.uint64(take_high)
        low += one - np.uint64(take_high)
