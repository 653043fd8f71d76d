"""Rows of weight zero. They have no effect on the cuts, but they are binned, since they still have margins."""

from dataclasses import replace

import numpy as np

from distboost.data.batch import Batch, SparseRows, Targets, read_only, starts_of
from distboost.data.binned import MAX_BINS, Cuts


def zero_weight_rows(targets: Targets) -> np.ndarray | None:
    """bool[rows], or None if there are no such rows."""
    return None if targets.weight is None or targets.weight.all() else targets.weight == 0


def count_zero_weight_rows(targets: Targets) -> int:
    return 0 if targets.weight is None else targets.rows - int(np.count_nonzero(targets.weight))


def mask_zero_weight_rows(batch: Batch, features: np.ndarray) -> Batch:
    """Make the marked features missing in the rows of weight zero. Removing the rows would change the others' draws."""
    rows, values = zero_weight_rows(batch.targets), batch.values
    if rows is None:
        return batch
    if isinstance(values, SparseRows):
        values = values.keep(~(rows.repeat(np.diff(values.starts)) & features[values.features]))
    else:
        values = np.where(rows[:, None] & features, np.float32(np.nan), values)
    return replace(batch, values=read_only(values))


def with_spare_bins(cuts: Cuts, features: np.ndarray, sentinels: np.ndarray) -> Cuts:
    """Give each marked feature one more bin, up to its new sentinel, for values above all that have weight.

    That bin's sums are zero and ties go to the lower cut, so no tree splits at its edge.
    """
    if not features.any():
        return cuts
    edges, ends = cuts.edges.copy(), cuts.starts[1:]
    full = features & (np.diff(cuts.starts) == MAX_BINS)
    edges[ends[full] - 1] = sentinels[full]
    growing = features & ~full
    return Cuts(np.insert(edges, ends[growing], sentinels[growing]), cuts.starts + starts_of(growing), cuts.categorical)
