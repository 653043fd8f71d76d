"""Sums of non-negative terms for each group of rows, which do not depend on the sharding."""

from collections.abc import Sequence

import numpy as np

from distboost.jit import kernel
from distboost.numerics.reproducible_sums import (
    ACCUMULATOR_SIZE,
    accumulate,
    accumulate_at,
    accumulator_value,
    load_accumulator,
    to_accumulator,
)


def group_sums(groups: np.ndarray, terms: np.ndarray | None, count: int) -> np.ndarray:
    """On a shard: an accumulator for each of `count` groups. Without `terms`, each row counts as 1."""
    groups = groups.astype(np.int64, copy=False)
    if terms is None:
        groups, terms = np.arange(count), np.bincount(groups, minlength=count)
    sums = np.zeros((count, ACCUMULATOR_SIZE), np.int64)
    _add_terms(groups, terms.astype(np.float64), sums)
    return sums


def group_totals(by_shard: Sequence[np.ndarray]) -> np.ndarray:
    """On the driver: the shards' accumulators added up, as floats. All axes but their last are kept."""
    flat = [sums.reshape(-1, ACCUMULATOR_SIZE) for sums in by_shard]
    merged, totals = np.zeros_like(flat[0]), np.empty(by_shard[0].shape[:-1])
    for sums in flat:
        accumulate_at(merged, np.arange(len(merged)), sums.copy())  # one that a worker has sent may be read-only
    _fill_values(merged, totals.reshape(-1))
    return totals


@kernel
def _add_terms(groups: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(groups)):
        accumulate(sums[groups[row]], to_accumulator(terms[row]))


@kernel
def _fill_values(sums: np.ndarray, values: np.ndarray) -> None:
    for group in range(len(values)):
        values[group] = accumulator_value(load_accumulator(sums[group]))
