"""The passes that find the cuts, for rows that are on a GPU. Only the samples and the distinct values leave it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from distboost.data.batch import Batch, Targets, read_only, starts_of
from distboost.data.binning.device_binner import decode
from distboost.data.binning.distinct import OVER_LIMIT, merge_distinct
from distboost.data.binning.sample import CUTS_STREAM, SampleBuffer, sample_block, sample_drawn
from distboost.data.binning.statistics import BinningStatistics, Survey, block_statistics
from distboost.data.binning.tally import FeatureValues, group_by_feature
from distboost.data.binning.zero_weights import mask_zero_weight_rows
from distboost.device.arrays import Strided
from distboost.device.gpu import Array
from distboost.device.language import cuda, gpu_kernel
from distboost.jit import signed
from distboost.numerics.exact_sums import exact_sum
from distboost.numerics.randomness import derive, uniform
from distboost.numerics.sorting import float_bits, key_value, sort_key

if TYPE_CHECKING:
    from distboost.data.block import DeviceRows

_GATHERED_CELLS = 1 << 24  # at a time, in the second pass
_PROBES = 16  # after so many, a thread looks whether the feature has gone over its limit meanwhile
# The lines of the counts. The two for rows of weight zero follow those for the other rows.
_PRESENT, _LARGEST, _ZERO_WEIGHT, _DISTINCT = 0, 1, 2, 4


def _statistics(rows: "DeviceRows", survey: Survey) -> BinningStatistics:
    gpu, (count, features), weight = rows.values.gpu, rows.values.shape, rows.targets.weight
    weights = np.zeros(0, np.float32) if weight is None else weight
    # A feature's distinct values are a list, and a hash table that is at most half full until the limit is passed.
    room = survey.limits.clip(0, count)
    list_starts, table_starts = starts_of(room), starts_of(np.where(room, 2 << np.frexp(room)[1], 0))
    counts, listed = gpu.zeros((_DISTINCT + 1, features), np.int64), gpu.empty((int(list_starts[-1]),), np.float32)
    sets = gpu.copy_of(np.stack([list_starts, table_starts])), gpu.zeros((int(table_starts[-1]),), np.uint32), listed
    described = gpu.copy_of(rows.markers), gpu.copy_of(survey.numeric), gpu.copy_of(weights)
    gpu.launch(_count_cells, rows.values.strided, *described, sets, counts)
    found = gpu.read(counts)
    limits = np.where(found[_DISTINCT] > room, OVER_LIMIT, survey.limits)
    distinct = FeatureValues(list_starts[:-1], found[_DISTINCT], gpu.read(listed), np.empty(0))
    largest = np.where(found[_PRESENT:_DISTINCT:2] > 0, key_value(found[_LARGEST:_DISTINCT:2]), np.float32(-np.inf))

    drawn, _ = _draw_rows(rows, survey.rate, None)
    columns = _gather(rows, drawn, np.flatnonzero(survey.numeric))
    if weight is not None:
        columns[:, weight[drawn] == 0] = np.nan
    counted = weights[weights != 0]
    return BinningStatistics(
        rows=count - len(weights) + len(counted),
        present=found[_PRESENT],
        largest=largest[0],
        distinct=merge_distinct([distinct], limits, 1),
        many_valued=limits == OVER_LIMIT,
        sample=[FeatureValues.of(len(drawn) * survey.numeric.astype(np.int64), columns.reshape(-1))],
        small_sample=[],
        weight_sum=exact_sum(counted),
        weight_range=(float(counted.min(initial=np.inf)), float(counted.max(initial=-np.inf))),
        zero_weight_present=found[_ZERO_WEIGHT + _PRESENT] * survey.numeric,
        zero_weight_largest=largest[1],
    )


def _sample(rows: "DeviceRows", rates: np.ndarray, mean_weight: float | None) -> FeatureValues:
    features, weight = np.flatnonzero(rates), rows.targets.weight
    drawn, draws = _draw_rows(rows, float(rates.max()), mean_weight)
    buffer, step = SampleBuffer(rows.targets.rows * rates.sum()), max(_GATHERED_CELLS // len(features), 1)
    for start in range(0, len(drawn), step):
        own = drawn[start : start + step]
        targets = Targets(len(own), weight=None if weight is None else weight[own])
        batch = Batch(0, read_only(_gather(rows, own, features).T), targets)
        batch = mask_zero_weight_rows(batch, np.ones(len(features), bool))
        buffer.add(sample_drawn(batch, draws[start : start + step], rates[features], mean_weight))
    grouped = group_by_feature(*buffer.sample(), len(features))
    starts, sizes = np.zeros((2, len(rates)), np.int64)
    starts[features], sizes[features] = grouped.starts, grouped.sizes
    return grouped._replace(starts=starts, sizes=sizes)


# What stands in for each function that `plan_binning` applies to blocks.
ON_DEVICE: dict[Callable[..., Any], Callable[..., Any]] = {block_statistics: _statistics, sample_block: _sample}


def _draw_rows(rows: "DeviceRows", rate: float, mean_weight: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that `sample_drawn` may take cells of at this rate, in any order, and their draws."""
    gpu, weight, count = rows.values.gpu, rows.targets.weight, rows.targets.rows
    weights = gpu.copy_of(weight if weight is not None and mean_weight else np.zeros(0, np.float32))
    # Boosts average under two, and a sum of so many draws keeps close to its mean.
    room = min(count, int(3 * rate * count) + 1000)
    found, drawn, draws = gpu.zeros((1,), np.int64), gpu.empty((room,), np.int64), gpu.empty((room,), np.float64)
    gpu.launch(_list_drawn, CUTS_STREAM, rows.first_row, count, rate, weights, mean_weight or 1.0, found, drawn, draws)
    (size,) = gpu.read(found).tolist()
    assert size <= room
    return gpu.read(drawn[:size]), gpu.read(draws[:size])


def _gather(rows: "DeviceRows", chosen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """float32[features, chosen rows]."""
    gpu = rows.values.gpu
    columns = gpu.empty((len(features), len(chosen)), np.float32)
    gpu.launch(_copy_cells, rows.values.strided, *map(gpu.copy_of, (rows.markers, chosen, features)), columns)
    return gpu.read(columns)


@gpu_kernel()
def _count_cells(
    matrix: Strided, markers: Array, numeric: Array, weights: Array, sets: tuple[Array, ...], counts: Array
) -> None:
    """A thread keeps to one feature, and neighbouring threads read neighbouring cells."""
    (rows, features), steps = matrix[2], matrix[3]
    lanes, by_column = max(cuda.gridsize(1) // features, 1), abs(steps[0]) < abs(steps[1])
    for item in range(cuda.grid(1), features * lanes, cuda.gridsize(1)):
        feature, lane = (item // lanes, item % lanes) if by_column else (item % features, item // features)
        marker, is_numeric, is_listed = (
            markers[feature],
            numeric[feature],
            sets[0][0, feature] < sets[0][0, feature + 1],
        )
        present = largest = zero_present = zero_largest = 0
        for row in range(lane, rows, lanes):
            value = decode(matrix, row, feature, marker)
            weighs = len(weights) == 0 or weights[row] != 0
            if value == value and not weighs:
                zero_present, zero_largest = zero_present + 1, max(zero_largest, signed(sort_key(value)))
            if value == value and (weighs or not is_numeric):
                present, largest = present + 1, max(largest, signed(sort_key(value)))
                is_listed = is_listed and _insert(sets, counts, feature, value)
        for line, count, key in ((0, present, largest), (_ZERO_WEIGHT, zero_present, zero_largest)):
            if count:
                cuda.atomic.add(counts, (line + _PRESENT, feature), count)
                cuda.atomic.max(counts, (line + _LARGEST, feature), key)


def _insert(sets: tuple[Array, ...], counts: Array, feature: int, value: np.float32) -> bool:
    """False once the feature is known to have more distinct values than its list has room for."""
    starts, tables, listed = sets
    room, size = starts[0, feature + 1] - starts[0, feature], starts[1, feature + 1] - starts[1, feature]
    key = np.uint32(float_bits(value) + np.uint32(1))
    first = signed(derive(np.uint64(0), key) >> np.uint64(32))
    for probe in range(size):
        slot = starts[1, feature] + ((first + probe) & (size - 1))
        held = tables[slot]
        if held == 0:
            held = cuda.atomic.cas(tables, slot, np.uint32(0), key)
        if held == key:
            return True
        if held == 0:
            place = cuda.atomic.add(counts, (_DISTINCT, feature), 1)
            if place < room:
                listed[starts[0, feature] + place] = value
            return place < room
        if probe % _PROBES == _PROBES - 1 and cuda.atomic.add(counts, (_DISTINCT, feature), 0) > room:
            break
    return False


@gpu_kernel()
def _list_drawn(
    key: np.uint64,
    first_row: int,
    rows: int,
    rate: float,
    weights: Array,
    mean_weight: float,
    found: Array,
    drawn: Array,
    draws: Array,
) -> None:
    for row in range(cuda.grid(1), rows, cuda.gridsize(1)):
        draw = uniform(key, first_row + row)
        if draw / (max(np.float64(weights[row]) / mean_weight, 1.0) if len(weights) else 1.0) < rate:
            place = cuda.atomic.add(found, 0, 1)
            if place < len(drawn):
                drawn[place], draws[place] = row, draw


@gpu_kernel()
def _copy_cells(matrix: Strided, markers: Array, rows: Array, features: Array, columns: Array) -> None:
    for at in range(cuda.grid(1), len(features) * len(rows), cuda.gridsize(1)):
        line, place = at // len(rows), at % len(rows)
        columns[line, place] = decode(matrix, rows[place], features[line], markers[features[line]])
