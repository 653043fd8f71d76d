"""A block's batches in the one form that the kernels are compiled for, and of the size that they trust."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distboost.data.batch import Batch, Block, SparseRows
from distboost.errors import DataError

CHANGED = "The data changed while it was being read ({}). Keep it unchanged until training has loaded it."


def checked_batches(block: Block, feature_count: int) -> Iterator[Batch]:
    rows = 0
    for batch in block.batches():
        values = batch.values
        rows += batch.targets.rows
        if rows > block.rows:
            break
        if isinstance(values, SparseRows):
            fits = values.features.max(initial=-1) < feature_count
            values = SparseRows(*map(read_only, values))
        else:
            fits = values.shape == (batch.targets.rows, feature_count)
            values = read_only(values)
        if not fits:
            raise DataError(CHANGED.format(f"it no longer has {feature_count:,} features"))
        yield replace(batch, values=values)
    if rows != block.rows:
        raise DataError(CHANGED.format("its number of rows is different"))


def read_only(array: np.ndarray) -> np.ndarray:
    """Users' arrays may be read-only, which numba would compile for separately."""
    view = array.view()
    view.flags.writeable = False
    return view
