"""The first pass over the training rows: each feature's count, largest value and distinct values, and two samples.

All that it finds is the same for any split of the rows into blocks.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distboost.data.batch import Block, SparseRows, checked_batches, is_column_major, read_only
from distboost.data.binning.distinct import OVER_LIMIT, DistinctValues, merge_distinct
from distboost.data.binning.sample import RowSampler, draw_rows
from distboost.data.binning.tally import FeatureValues
from distboost.data.binning.zero_weights import mask_zero_weight_rows, zero_weight_rows
from distboost.jit import formula, kernel
from distboost.numerics.exact_sums import SUM_SIZE, exact_sum, to_float

# Cells are counted this many at a time, to fill the vector registers: several narrow rows, or a run of a column.
_ROW_LANES = 256
_COLUMN_LANES = 128
# Whole numbers from 0 to below this have a bit each in a feature's mask, and all other values share the last bit.
_MASKED = 63


class Survey(NamedTuple):
    """What the first pass is asked for."""

    limits: np.ndarray  # int64[features]: the most distinct values to list, or OVER_LIMIT for none
    numeric: np.ndarray  # bool[features]
    rate: float  # the share of the rows in the sample for the quantiles, which has the numeric features
    small_rate: float  # the share in the sample for the commonest values, which has all. It is at most `rate`


@dataclass
class BinningStatistics:
    """Rows of weight zero count only in `zero_weight_*` and for categorical features, whose bins are their codes."""

    rows: int
    present: np.ndarray  # int64[features]: the cells that are not missing
    largest: np.ndarray  # float32[features]
    many_valued: np.ndarray  # bool[features]: has more distinct values than its limit
    distinct: FeatureValues  # of the other features, ascending and end to end
    sample: list[FeatureValues]
    small_sample: list[FeatureValues]
    weight_sum: np.ndarray  # exact
    weight_range: tuple[float, float]
    zero_weight_present: np.ndarray
    zero_weight_largest: np.ndarray

    def mean_weight(self) -> float | None:
        """None if all rows weigh the same."""
        lightest, heaviest = self.weight_range
        return to_float(self.weight_sum) / self.rows if lightest < heaviest else None


class _Counts(NamedTuple):
    """All are 32 bits wide, so that a vector holds as many as it can. No block has more rows than that can count."""

    present: np.ndarray  # uint32
    largest: np.ndarray  # float32
    low_masks: np.ndarray  # uint32
    high_masks: np.ndarray  # uint32

    @staticmethod
    def of_nothing(size: int) -> "_Counts":
        present, low_masks, high_masks = np.zeros((3, size), np.uint32)
        return _Counts(present, np.full(size, -np.inf, np.float32), low_masks, high_masks)


class _CellCounter:
    """Each feature's present cells and largest value, and the small whole numbers among its dense cells."""

    def __init__(self, features: int) -> None:
        self._shape = max(1, _ROW_LANES // max(features, 1)), features
        self._counts = _Counts.of_nothing(math.prod(self._shape))

    def add(self, values: np.ndarray | SparseRows, *, masks: bool = False) -> None:
        if isinstance(values, SparseRows):
            _count_sparse(values.features, values.values, self._counts)
        elif is_column_major(values):
            _count_columns(values.T, masks, self._counts, _Counts.of_nothing(_COLUMN_LANES))
        elif values.size:
            _count_rows(values.reshape(-1), masks, self._counts)

    def present(self) -> np.ndarray:
        return self._counts.present.reshape(self._shape).sum(axis=0, dtype=np.int64)

    def largest(self) -> np.ndarray:
        return self._counts.largest.reshape(self._shape).max(axis=0)

    def has_other_values(self) -> np.ndarray:
        return self._masks() >= 1 << _MASKED

    def small_numbers(self) -> FeatureValues:
        masks = self._masks()
        numbers = np.unpackbits(masks[masks > 0].astype("<u8").view(np.uint8), bitorder="little").reshape(-1, 64)
        sizes = np.zeros(len(masks), np.int64)
        sizes[masks > 0] = numbers[:, :_MASKED].sum(axis=1)
        return FeatureValues.of(sizes, numbers[:, :_MASKED].nonzero()[1].astype(np.float32))

    def _masks(self) -> np.ndarray:
        masks = self._counts.high_masks.astype(np.uint64) << 32 | self._counts.low_masks
        return np.bitwise_or.reduce(masks.reshape(self._shape))


def block_statistics(block: Block, survey: Survey) -> BinningStatistics:
    features, counted, numeric = len(survey.limits), block.rows, survey.numeric
    counts, zero_weight, distinct = _CellCounter(features), _CellCounter(features), DistinctValues(survey.limits)
    rows, draws = draw_rows(block, survey.rate)
    sample = RowSampler(block.first_row, rows, survey.rate, numeric)
    small = RowSampler(block.first_row, rows[draws < survey.small_rate], survey.small_rate, np.ones(features, bool))
    # A few rows are enough to put continuous features over their limit, after which they cost nothing.
    probed = 5 * int(survey.limits[numeric].max(initial=0)) // 4 + 1
    others = np.zeros(features, bool)  # the features whose masks do not hold all their values
    weight_sum, lightest, heaviest = np.zeros(SUM_SIZE, np.int64), math.inf, -math.inf
    for batch in checked_batches(block, features, row_major=False):
        weights = batch.targets.weight
        if weights is not None and (is_zero := zero_weight_rows(batch.targets)) is not None:
            zero_weight.add(read_only(batch.take(np.flatnonzero(is_zero)).values))
            batch, weights, counted = (
                mask_zero_weight_rows(batch, numeric),
                weights[~is_zero],
                counted - int(is_zero.sum()),
            )
        counts.add(values := batch.values, masks=bool((~others & (distinct.limits != OVER_LIMIT)).any()))
        if isinstance(values, SparseRows):
            distinct.add_sparse(values)
        elif values.size:
            others, first_rows = counts.has_other_values(), min(probed, len(values))
            distinct.add_dense(values, 0, first_rows, others)
            distinct.add_dense(values, first_rows, len(values), others)
            probed -= first_rows
        sample.add(batch)
        small.add(batch)
        if weights is not None and len(weights):
            weight_sum += exact_sum(weights)
            lightest, heaviest = min(lightest, float(weights.min())), max(heaviest, float(weights.max()))
    listed = distinct.merged(counts.small_numbers())
    return BinningStatistics(
        rows=counted,
        present=counts.present(),
        largest=counts.largest(),
        many_valued=distinct.limits == OVER_LIMIT,
        distinct=listed,
        sample=sample.parts(),
        small_sample=small.parts(),
        weight_sum=weight_sum,
        weight_range=(lightest, heaviest),
        zero_weight_present=zero_weight.present() * numeric,
        zero_weight_largest=zero_weight.largest(),
    )


def merge_statistics(parts: list[BinningStatistics], limits: np.ndarray, threads: int) -> BinningStatistics:
    if len(parts) == 1:
        return parts[0]
    limits = np.where(np.any([part.many_valued for part in parts], axis=0), OVER_LIMIT, limits)
    distinct = merge_distinct([part.distinct for part in parts], limits, threads)
    return BinningStatistics(
        rows=sum(part.rows for part in parts),
        present=np.sum([part.present for part in parts], axis=0),
        largest=np.max([part.largest for part in parts], axis=0),
        many_valued=limits == OVER_LIMIT,
        distinct=distinct,
        sample=[values for part in parts for values in part.sample],
        small_sample=[values for part in parts for values in part.small_sample],
        weight_sum=np.sum([part.weight_sum for part in parts], axis=0),
        weight_range=(min(part.weight_range[0] for part in parts), max(part.weight_range[1] for part in parts)),
        zero_weight_present=np.sum([part.zero_weight_present for part in parts], axis=0),
        zero_weight_largest=np.max([part.zero_weight_largest for part in parts], axis=0),
    )


@kernel
def _count_rows(cells: np.ndarray, masks: bool, counts: _Counts) -> None:
    _count_cells(cells, masks, counts)


@kernel
def _count_columns(columns: np.ndarray, masks: bool, counts: _Counts, lanes: _Counts) -> None:
    for feature in range(len(columns)):
        _count_cells(columns[feature], masks, lanes)
        used, present, low, high = min(len(lanes.present), columns.shape[1]), 0, 0, 0
        for i in range(used):
            present, low, high = present + lanes.present[i], low | lanes.low_masks[i], high | lanes.high_masks[i]
            lanes.present[i], lanes.low_masks[i], lanes.high_masks[i] = 0, 0, 0
        counts.present[feature] += present
        counts.low_masks[feature] |= low
        counts.high_masks[feature] |= high
        largest = counts.largest[feature]
        for i in range(used):
            largest, lanes.largest[i] = max(largest, lanes.largest[i]), -np.inf
        counts.largest[feature] = largest


@formula
def _count_cells(cells: np.ndarray, masks: bool, counts: _Counts) -> None:
    """Cell i counts for entry i modulo their number. A loop over independent entries is one that LLVM vectorizes."""
    for start in range(0, len(cells), len(counts.present)):
        run = cells[start : start + len(counts.present)]
        for i in range(len(run)):
            value, before = run[i], counts.largest[i]
            counts.present[i] += value == value
            counts.largest[i] = value if value > before else before
        for i in range(len(run) if masks else 0):
            value, first, last = run[i], np.float32(0), np.float32(_MASKED)
            clamped = value if value > first else first
            whole = np.floor(clamped if clamped < last else last)
            place = whole if whole == value else last  # as a float, since numba would widen an integer
            bit = np.uint32(np.uint32(value == value) << np.uint32(np.int32(place) & 31))
            low_bit = bit if place < np.float32(32) else np.uint32(0)
            counts.low_masks[i] |= low_bit
            counts.high_masks[i] |= bit ^ low_bit


@kernel
def _count_sparse(features: np.ndarray, values: np.ndarray, counts: _Counts) -> None:
    for i in range(len(features)):
        feature = np.uint32(features[i])
        counts.present[feature] += 1
        counts.largest[feature] = max(counts.largest[feature], values[i])
