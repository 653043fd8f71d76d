"""Ways to estimate `base_score` from the labels of all shards: their mean, their quantiles, or one Newton step."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from distboost.data.distributed_rows import DistributedRows, Result, ScoredRows, cached_per_shard
from distboost.errors import DataError
from distboost.numerics.exact_sums import exact_sum, to_float
from distboost.numerics.quantiles import WeightedKeys, select_by_weight
from distboost.numerics.sorting import sort_key
from distboost.objectives.base import Objective, labels_of
from distboost.objectives.weighted_sums import ratios, weight_scale, weight_sum

NO_WEIGHT = "There is nothing to learn from: no training row has a weight above 0."


def label_means(
    data: DistributedRows, summarise: Callable[..., Iterable[np.ndarray]] = iter, *args: object
) -> list[float]:
    """The weighted mean of each label column, or of each column that `summarise(label, *args)` makes of them."""
    check_weight(data)
    return ratios(data.map(_label_sums, summarise, *args))


def check_weight(data: DistributedRows) -> None:
    if not any(digits.any() for digits in data.map(weight_sum)):
        raise DataError(NO_WEIGHT)


def _label_sums(part: ScoredRows, summarise: Callable[..., Iterable[np.ndarray]], *args: object) -> np.ndarray:
    weight = part.targets.weight
    columns = summarise(part.targets.label, *args)
    sums = [exact_sum(each if weight is None else np.multiply(each, weight, dtype=np.float64)) for each in columns]
    return np.stack([*sums, weight_sum(part)])


def label_quantiles(data: DistributedRows, levels: Sequence[float], column: int = 0) -> list[float]:
    """With weights: the lowest label whose cumulative weight reaches each level. Without: numpy's "weibull" method."""
    check_weight(data)
    scale = weight_scale(data.map(weight_sum))
    totals, weighted = zip(*data.map(_total_weight, column, scale), strict=True)
    if any(weighted):
        # A level is taken as the decimal that was written: as a float, 0.1 of ten equal weights is more than one.
        wanted = [max(math.ceil(Fraction(str(level)) * sum(totals)), 1) for level in levels]
        return _select_labels(data, column, scale, wanted)
    ranks = [min(max(level * (data.rows + 1), 1), data.rows) for level in levels]
    around = [rounded(rank) for rank in ranks for rounded in (math.floor, math.ceil)]
    found = _select_labels(data, column, scale, around)
    return [low + rank % 1 * (high - low) for rank, low, high in zip(ranks, found[::2], found[1::2], strict=True)]


def _select_labels(data: DistributedRows, column: int, scale: float, wanted: list[int]) -> list[float]:
    def weight_below(limits: np.ndarray) -> np.ndarray:
        return np.sum(data.map(_weight_below, column, scale, limits), axis=0)

    labels = select_by_weight(weight_below, np.array(wanted))
    data.map(ScoredRows.clear_scratch)  # the sorted labels are not needed again
    return labels.tolist()


@cached_per_shard
def _sorted_labels(part: ScoredRows, column: int, scale: float) -> WeightedKeys:
    label, weight = labels_of(part.targets, "A quantile")[column], part.targets.weight
    weights = None if weight is None else np.multiply(weight, scale, dtype=np.float64).astype(np.int64)
    return WeightedKeys(sort_key(label), weights)


def _total_weight(part: ScoredRows, column: int, scale: float) -> tuple[int, bool]:
    return _sorted_labels(part, column, scale).total_weight, part.targets.weight is not None


def _weight_below(part: ScoredRows, column: int, scale: float, limits: np.ndarray) -> np.ndarray:
    return _sorted_labels(part, column, scale).weight_below(limits)


def newton_step(objective: Objective, data: DistributedRows, start: Sequence[float]) -> list[float]:
    """For each output, the margin that one unregularised leaf over all rows would reach from `start`."""
    check_weight(data)
    constant = _ConstantMargins(data, start)
    totals = np.asarray(sum(constant.map(_gradient_sums, objective, objective.prepare(constant, 0, {}))))
    sums = [(to_float(gradient), to_float(hessian)) for gradient, hessian in totals]
    return [margin - (g / h if h > 0 else 0.0) for margin, (g, h) in zip(start, sums, strict=True)]


def _gradient_sums(part: ScoredRows, objective: Objective, prepared: Any) -> np.ndarray:
    gradients = np.empty((*part.margins.shape, 2), np.float32)
    objective.fill_gradients(part, prepared, gradients)
    return np.array([[exact_sum(column) for column in pairs.T] for pairs in gradients])


class _ConstantMargins:
    """A view of a `DistributedRows` in which all rows have the same margins."""

    def __init__(self, data: DistributedRows, margins: Sequence[float]) -> None:
        self.rows, self.shard_count = data.rows, data.shard_count
        self._data = data
        self._wrap = partial(partial, _call_with_margins, np.array(margins, np.float64))

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self._data.map(self._wrap(function), *args)

    def exchange(self, send: Callable[..., list[Any]], receive: Callable[..., Result], *args: Any) -> list[Result]:
        return self._data.exchange(self._wrap(send), self._wrap(receive), *args)


def _call_with_margins(margins: np.ndarray, function: Callable[..., Result], part: ScoredRows, *args: Any) -> Result:
    return function(dataclasses.replace(part, margins=margins[:, None].repeat(part.targets.rows, axis=1)), *args)
