"""The distribution of one number for each row: its exact weighted quantiles, while the rows stay on the workers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import ScoredRows
from distboost.distributed.shard import HasScoredRows, ShardedRows
from distboost.numerics.quantiles import WeightedKeys, select_by_weight
from distboost.numerics.sorting import grouped_key, sort_key
from distboost.objectives.base import Objective, labels_of
from distboost.objectives.softmax import SoftProbabilities
from distboost.objectives.weighted_sums import weight_scale, weight_sum

_TAILS = np.array([0.05, 0.02, 0.01, 0.005, 0.002, 0.001])
_LEAST_TAIL_ROWS = 200


class _OneOutput:
    """A shard's rows with one output's predictions in place of their margins, and that output's labels."""

    def __init__(self, shard: HasScoredRows, objective: Objective, output: int) -> None:
        part = shard.fetch_scored(0)
        label = labels_of(part.targets, "The report")
        own = label[0] == output if isinstance(objective, SoftProbabilities) else label[output % len(label)]
        targets = Targets(len(own), own.astype(np.float32)[None], part.targets.weight)
        predictions = objective.scores(part.margins)[output].astype(np.float64)
        self._rows = replace(part, targets=targets, margins=predictions[None], scratch={})

    def fetch_scored(self, subset: int) -> ScoredRows:
        return self._rows


def one_output(rows: ShardedRows, objective: Objective, output: int) -> ShardedRows:
    """Of several classes, one against the rest. It holds until the next is made."""
    return replace(rows, ref=rows.cluster.create(rows.ref, _OneOutput, objective, output))


class GroupedValues(NamedTuple):
    groups: np.ndarray | int
    values: np.ndarray  # they are rounded to float32
    weights: np.ndarray | None


class Distribution:
    """Of what `select(part, *args)` gives on each shard, in some groups. It holds until the next is made."""

    def __init__(self, rows: ShardedRows, groups: int, select: Callable[..., GroupedValues], *args: Any) -> None:
        self._cluster = rows.cluster
        self._keys = self._cluster.create(rows.ref, _sort_keys, weight_scale(rows.map(weight_sum)), select, args)
        starts = self._weight_before(np.arange(groups + 1) << 32)
        self._starts, self.totals = starts[:-1], np.diff(starts)  # all weights here are integers, in a common unit

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """float32[levels], over all groups. Each is the lowest value at which the weight reaches that share."""
        wanted = _shares(self.totals.sum(), levels)
        return select_by_weight(lambda keys: self._weight_below(keys).sum(axis=0), wanted)

    def group_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """float32[groups, levels], with NaN for a group without weight."""
        wanted = self._starts[:, None] + _shares(self.totals[:, None], levels)
        found = select_by_weight(self._weight_before, wanted.ravel(), np.arange(len(wanted)).repeat(len(levels)))
        return np.where(self.totals[:, None] > 0, found.reshape(wanted.shape), np.float32(np.nan))

    def weight_above(self, values: np.ndarray) -> np.ndarray:
        """int64[groups, values]."""
        return self.totals[:, None] - self._weight_below(sort_key(values).astype(np.int64) + 1)

    def _weight_below(self, keys: np.ndarray) -> np.ndarray:
        """Within each group, which is the first axis."""
        shape = (-1, *[1] * keys.ndim)
        offsets = np.arange(len(self.totals)) << 32
        return self._weight_before(offsets.reshape(shape) + keys) - self._starts.reshape(shape)

    def _weight_before(self, grouped_keys: np.ndarray) -> np.ndarray:
        return np.sum(self._cluster.map(self._keys, WeightedKeys.weight_below, grouped_keys), axis=0)


def bin_edges(predictions: Distribution, rows: int) -> np.ndarray:
    """The upper edges of all bins but the last: the deciles, and finer tails, where a rare class has all its rows."""
    tails = _TAILS[_TAILS * rows >= _LEAST_TAIL_ROWS]
    return predictions.quantiles(np.sort(np.concatenate([tails, np.arange(1, 10) / 10, 1 - tails])))


def _shares(total: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.clip(np.ceil(total * levels).astype(np.int64), 1, total)


def _sort_keys(
    shard: HasScoredRows, scale: float, select: Callable[..., GroupedValues], args: tuple[Any, ...]
) -> WeightedKeys:
    groups, values, weights = select(shard.fetch_scored(0), *args)
    integers = None if weights is None else (weights.astype(np.float64) * scale).astype(np.int64)
    return WeightedKeys(grouped_key(groups, values), integers)  # type: ignore[arg-type]
