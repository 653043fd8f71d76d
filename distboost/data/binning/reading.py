"""A block's batches in the one form that the kernels are compiled for, and of the size that they trust."""

from collections.abc import Iterator
from dataclasses import replace

from distboost.data.batch import Batch, Block, SparseRows, read_only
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
        else:
            fits = values.shape == (batch.targets.rows, feature_count)
        if not fits:
            raise DataError(CHANGED.format(f"it no longer has {feature_count:,} features"))
        yield replace(batch, values=read_only(values))
    if rows != block.rows:
        raise DataError(CHANGED.format("its number of rows is different"))
