"""A stable sort of uint32, or of uint64 by their upper halves, which leaves the lower for whatever belongs to them."""

import numpy as np

from distboost.jit import device_function, formula, kernel, signed

_WIDE_BITS, _NARROW_BITS = 11, 8
_FEW_KEYS = 1500  # for these, a pass more is quicker than larger tables of counts
_MOST_INSERTED = 24
COUNT_SHAPE = 4, 2**_WIDE_BITS


def sort_by_upper_half(keys: np.ndarray) -> None:
    _sort_kernel(keys, np.empty_like(keys), np.empty(COUNT_SHAPE, np.int64))


@formula
def radix_sort(keys: np.ndarray, spare: np.ndarray, counts: np.ndarray) -> None:
    """`spare` is at least as long as `keys`, and `counts` is integers of COUNT_SHAPE. Both are scratch."""
    for i in range(len(keys) if sort_into_either(keys, spare, counts) else 0):
        keys[i] = spare[i]


@device_function
def sort_into_either(keys: np.ndarray, spare: np.ndarray, counts: np.ndarray) -> bool:
    """Like `radix_sort`, but it returns whether the result is in `spare`, and does not copy it back."""
    if len(keys) <= _MOST_INSERTED:
        _insertion_sort(keys)
        return False
    bits, passes = (_NARROW_BITS, 4) if len(keys) <= _FEW_KEYS else (_WIDE_BITS, 3)
    mask, swapped = (1 << bits) - 1, False
    for place in range(passes):
        for digit in range(mask + 1):
            counts[place, digit] = 0
    for i in range(len(keys)):
        key = _key_at(keys, i)
        for place in range(3):
            counts[place, np.uint64(key >> place * bits & mask)] += 1
        if passes == 4:
            counts[3, np.uint64(key >> 24)] += 1
    for place in range(passes):
        ends, shift, total = counts[place], place * bits, 0
        if ends[_key_at(keys, 0) >> shift & mask] == len(keys):
            continue
        for digit in range(mask + 1):
            ends[digit], total = total, total + ends[digit]
        source, target = (spare, keys) if swapped else (keys, spare)
        for i in range(len(keys)):
            whole, own = source[i], np.uint64(_key_at(source, i) >> shift & mask)
            slot = ends[own]
            target[np.uint64(slot)], ends[own] = whole, slot + 1
        swapped = not swapped
    return swapped


@formula
def _key_at(keys: np.ndarray, at: int) -> int:
    return signed(np.uint64(keys[np.uint64(at)]) >> np.uint64(8 * keys.itemsize - 32))


@formula
def _insertion_sort(keys: np.ndarray) -> None:
    for i in range(1, len(keys)):
        whole, key, at = keys[i], _key_at(keys, i), i
        while at and _key_at(keys, at - 1) > key:
            keys[np.uint64(at)] = keys[np.uint64(at - 1)]
            at -= 1
        keys[np.uint64(at)] = whole


_sort_kernel = kernel(radix_sort)
