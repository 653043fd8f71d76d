"""A stable sort and a heap that allocate nothing. numba's own take seconds to compile."""

import numpy as np

from distboost.jit import formula, routine

ENTRY = np.dtype([("major", np.float64), ("minor", np.float64), ("item", np.int64)])


@routine
def stable_order(keys: np.ndarray, count: int, orders: np.ndarray) -> None:
    """Write the positions of the first `count` keys, by ascending key, into `orders[0]`. `orders[1]` is scratch."""
    order, spare = orders[0], orders[1]
    # Most categories are absent from a deep node. Their keys are zero, and need no sorting.
    nonzero = negative = 0
    for position in range(count):
        order[nonzero] = position
        nonzero += keys[position] != 0.0
        negative += keys[position] < 0.0
    run = 1
    while run < nonzero:
        for start in range(0, nonzero, 2 * run):
            _merge(keys, order, spare, start, min(start + run, nonzero), min(start + 2 * run, nonzero))
        order, spare = spare, order
        run *= 2
    for rank in range(nonzero - 1, -1, -1):
        orders[0, rank if rank < negative else rank + count - nonzero] = order[rank]
    for position in range(count):
        if keys[position] == 0.0:
            orders[0, negative] = position
            negative += 1


@formula
def _merge(keys: np.ndarray, source: np.ndarray, target: np.ndarray, start: int, middle: int, stop: int) -> None:
    low, high, one = np.uint64(start), np.uint64(middle), np.uint64(1)
    for rank in range(np.uint64(start), np.uint64(stop)):
        first, second = source[low], source[min(high, np.uint64(stop) - one)]
        take_high = (low == np.uint64(middle)) | ((high < np.uint64(stop)) & (keys[second] < keys[first]))
        target[rank] = second if take_high else first
        high += np.uint64(take_high)
        low += one - np.uint64(take_high)


@routine
def push(heap: np.ndarray, size: int, major: float, minor: float, item: int) -> None:
    """Add to a heap of `size` ENTRY records. The largest (major, minor) is on top."""
    heap[size]["major"], heap[size]["minor"], heap[size]["item"] = major, minor, item
    child = size
    while child > 0 and _above(heap, child, (child - 1) >> 1):
        _swap(heap, child, (child - 1) >> 1)
        child = (child - 1) >> 1


@routine
def pop(heap: np.ndarray, size: int) -> int:
    last = size - 1
    _swap(heap, 0, last)
    child = 1
    while child < last:
        child += child + 1 < last and _above(heap, child + 1, child)
        if not _above(heap, child, (child - 1) >> 1):
            break
        _swap(heap, child, (child - 1) >> 1)
        child = 2 * child + 1
    return heap[last]["item"]


@formula
def _above(heap: np.ndarray, first: int, second: int) -> bool:
    a, b = heap[first], heap[second]
    return a["major"] > b["major"] or (a["major"] == b["major"] and a["minor"] > b["minor"])


@formula
def _swap(heap: np.ndarray, first: int, second: int) -> None:
    a, b = heap[first], heap[second]
    a["major"], b["major"] = b["major"], a["major"]
    a["minor"], b["minor"] = b["minor"], a["minor"]
    a["item"], b["item"] = b["item"], a["item"]
