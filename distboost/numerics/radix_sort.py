"""A stable sort of uint64 by their upper halves, which leaves the lower halves for whatever belongs to the keys."""

import numpy as np

from distboost.jit import device_function, kernel

_WIDE_BITS, _NARROW_BITS = 11, 8
_FEW_KEYS = 1500  # for these, a pass more is quicker than larger tables of counts
COUNT_SHAPE = 4, 2**_WIDE_BITS


def sort_by_upper_half(keys: np.ndarray) -> None:
    _sort_kernel(keys, np.empty_like(keys), np.empty(COUNT_SHAPE, np.int64))


@device_function
def radix_sort(keys: np.ndarray, spare: np.ndarray, counts: np.ndarray) -> None:
    """`spare` is at least as long as `keys`, and `counts` is int64[COUNT_SHAPE]. Both are scratch."""
    size, passes = np.uint64(len(keys)), 4 if len(keys) <= _FEW_KEYS else 3
    bits = np.uint64(_NARROW_BITS if passes == 4 else _WIDE_BITS)
    digits = np.uint64(1) << bits
    mask = digits - np.uint64(1)
    for place in range(passes):
        for digit in range(digits):
            counts[place, digit] = 0
    for i in range(size):
        upper = keys[i] >> np.uint64(32)
        counts[0, upper & mask] += 1
        counts[1, upper >> bits & mask] += 1
        counts[2, upper >> bits >> bits & mask] += 1
    for i in range(size if passes == 4 else np.uint64(0)):
        counts[3, keys[i] >> np.uint64(56)] += 1
    source, target = keys, spare
    for place in range(passes):
        ends, shift, total = counts[place], np.uint64(32) + np.uint64(place) * bits, 0
        for digit in range(digits):
            ends[digit], total = total, total + ends[digit]
        for i in range(size):
            key = source[i]
            slot = ends[key >> shift & mask]
            target[np.uint64(slot)], ends[key >> shift & mask] = key, slot + 1
        source, target = target, source
    for i in range(size if passes == 3 else np.uint64(0)):
        keys[i] = spare[i]


_sort_kernel = kernel(radix_sort)
