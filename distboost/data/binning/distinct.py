"""Each feature's distinct values, for as long as they are few."""

from collections.abc import Sequence

import numpy as np

from distboost.data.batch import SparseRows, is_column_major
from distboost.data.binning.tally import FeatureValues, Tally, group_by_feature, map_tallies
from distboost.jit import formula, kernel
from distboost.numerics.randomness import GOLDEN_RATIO
from distboost.numerics.sorting import grouped_key

OVER_LIMIT = -1
_RECENT_BITS = 18


def merge_distinct(parts: Sequence[FeatureValues], limits: np.ndarray, threads: int) -> FeatureValues:
    """The values, ascending and end to end. A feature with more than its limit gets none, and the limit OVER_LIMIT."""

    def within_limits(tally: Tally, features: slice) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.diff(tally.starts)
        kept = sizes <= limits[features]
        limits[features][~kept] = OVER_LIMIT
        return sizes * kept, tally.values[kept.repeat(sizes)]

    found = map_tallies(within_limits, [part.only(limits != OVER_LIMIT) for part in parts], threads)
    return FeatureValues.of(*map(np.concatenate, zip(*found, strict=True)))


class DistinctValues:
    """Collects what `merge_distinct` gives, from batches."""

    def __init__(self, limits: np.ndarray) -> None:
        self.limits = limits.copy()
        self._merged = FeatureValues.of(np.zeros(len(limits), np.int64), np.empty(0, np.float32))
        self._pending: list[np.ndarray] = []
        self._pending_size = 0
        # A hash table of recent values catches nearly all repeats. Sorting removes the rest.
        self._recent = np.zeros(1 << _RECENT_BITS, np.uint64)
        self._last = np.full(len(limits), np.nan, np.float32)  # one-hot rows need no more than this, which is smaller

    def add_dense(self, values: np.ndarray, start: int, stop: int, wanted: np.ndarray) -> None:
        """Add a range of the rows, of the features that `wanted` marks."""
        features = np.flatnonzero(wanted & (self.limits != OVER_LIMIT)).astype(np.uint32)
        if len(found := np.empty((stop - start) * len(features), np.int64)):
            if is_column_major(values):
                count = _find_in_columns(values.T, start, stop, features, self._recent, found)
            else:
                count = _find_in_rows(values[start:stop], features, self._recent, found)
            self._add_keys(found[:count].copy())

    def add_sparse(self, rows: SparseRows) -> None:
        found = np.empty(len(rows.values), np.int64)
        self._add_keys(
            found[: _find_sparse(rows.features, rows.values, self.limits, self._last, self._recent, found)].copy()
        )

    def _add_keys(self, keys: np.ndarray) -> None:
        self._pending.append(keys)
        self._pending_size += len(keys)
        if self._pending_size > 3 * len(self._merged.values):
            self.merged()

    def merged(self, *others: FeatureValues) -> FeatureValues:
        parts = [part for part in others if len(part.values)]
        if self._pending_size:
            parts.append(group_by_feature(np.concatenate(self._pending), np.empty(0), len(self.limits)))
        self._pending, self._pending_size = [], 0
        if parts:
            self._merged = merge_distinct([self._merged, *parts], self.limits, 1)
        return self._merged


@formula
def _note(feature: int, value: np.float32, recent: np.ndarray, found: np.ndarray, count: int) -> int:
    tag = (np.uint64(feature + 1) << np.uint64(32)) | np.uint64(np.float32(value).view(np.uint32))
    slot = (tag * GOLDEN_RATIO) >> np.uint64(64 - _RECENT_BITS)
    if recent[slot] != tag:
        recent[slot] = tag
        found[count] = grouped_key(feature, value)
        count += value == value
    return count


@kernel
def _find_in_rows(values: np.ndarray, features: np.ndarray, recent: np.ndarray, found: np.ndarray) -> int:
    count = 0
    for row in range(len(values)):
        for i in range(len(features)):
            count = _note(features[i], values[row, features[i]], recent, found, count)
    return count


@kernel
def _find_in_columns(
    columns: np.ndarray, start: int, stop: int, features: np.ndarray, recent: np.ndarray, found: np.ndarray
) -> int:
    count = 0
    for feature in features:
        for value in columns[feature][start:stop]:
            count = _note(feature, value, recent, found, count)
    return count


@kernel
def _find_sparse(
    features: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    last: np.ndarray,
    recent: np.ndarray,
    found: np.ndarray,
) -> int:
    count = 0
    for i in range(len(features)):
        feature = np.uint32(features[i])
        if last[feature] != values[i] and limits[feature] != OVER_LIMIT:
            last[feature] = values[i]
            count = _note(features[i], values[i], recent, found, count)
    return count
