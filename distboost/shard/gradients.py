"""Filling a shard's gradients, and finding how large they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distboost.jit import lean_kernel
from distboost.shard.shard import Shard

_MAGNITUDE = np.uint32(2**31 - 1)


def fill_gradients(shard: Shard, fill: Callable[..., None], shared: Any) -> np.ndarray:
    """`fill(part, shared, gradients)` for the training set. Returns `largest_magnitudes`."""
    gradients, mask, part = shard.gradients, shard.selections[0].rows, shard.scored(0)
    if mask is None:
        fill(part, shared, gradients)
    else:
        compact = np.empty((*part.margins.shape, 2), np.float32)
        fill(part, shared, compact)
        _expand(compact.view(np.uint64)[..., 0], mask, gradients.view(np.uint64)[..., 0])
    return largest_magnitudes(gradients)


def largest_magnitudes(gradients: np.ndarray) -> np.ndarray:
    """float32[outputs, 2]: of the gradients and of the hessians. It is NaN if any of them is."""
    largest = np.empty((len(gradients), 2), np.float32)
    _find_largest(gradients.view(np.uint32).reshape(len(gradients), -1), largest.view(np.uint32))
    return largest


@lean_kernel
def _find_largest(bits: np.ndarray, largest: np.ndarray) -> None:
    # The bits of magnitudes sort as the magnitudes do, with NaN on top, and integer maxima vectorise.
    for output in range(len(bits)):
        pairs, g, h = bits[output], np.uint32(0), np.uint32(0)
        for row in range(np.uint64(len(pairs) // 2)):
            g = max(g, np.uint32(pairs[row + row] & _MAGNITUDE))
            h = max(h, np.uint32(pairs[row + row + np.uint64(1)] & _MAGNITUDE))
        largest[output, 0], largest[output, 1] = g, h


@lean_kernel
def _expand(compact: np.ndarray, mask: np.ndarray, pairs: np.ndarray) -> None:
    for output in range(len(pairs)):
        taken = 0
        for row in range(len(mask)):
            pairs[output, row] = compact[output, taken] if mask[row] else 0
            taken += mask[row]
