"""Marking the categories of splits in bit sets and tables. A model can list many millions of them."""

import numpy as np
from numpy import uint32, uint64

from distboost.data.batch import starts_of
from distboost.jit import kernel
from distboost.model.joined_trees import JoinedTrees


def mark_right(
    trees: JoinedTrees, nodes: np.ndarray, starts: np.ndarray, target: np.ndarray, bits: np.ndarray | None = None
) -> None:
    """Mark what goes right at these categorical splits: at `starts` a missing value, and from there on each code.

    With `bits`, a place is a word of `target`, and gets its split's bit. Without, a place is a single bit.
    """
    if len(nodes):
        bounds = starts_of(trees.set_sizes)
        splits = bounds[nodes], bounds[nodes + 1], trees.default_left[nodes], starts
        marks, shift = (np.ones(len(nodes), uint32), 5) if bits is None else (bits, 0)
        _mark(trees.categories, np.column_stack([*splits, marks]), shift, target)


@kernel
def _mark(categories: np.ndarray, splits: np.ndarray, shift: int, target: np.ndarray) -> None:
    for split in range(len(splits)):
        first, last, default_left, start, mark = splits[split]
        for entry in range(first - 1 + default_left, last):
            place = start + (categories[uint64(entry)] + 1 if entry >= first else 0)
            target[uint64(place >> shift)] |= mark << (place & ((1 << shift) - 1))
