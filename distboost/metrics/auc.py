"""Metrics over all thresholds: the areas under the ROC and precision-recall curves, and AMS."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.errors import DataError
from distboost.jit import formula, kernel
from distboost.metrics.base import Metric, has_partial_labels
from distboost.metrics.threshold_counts import (
    NEGATIVE,
    NO_ROWS,
    POSITIVE,
    ROWS,
    CurvePart,
    ScoreRange,
    join_ranges,
    pack_keys,
    reduce_range,
    split_into_ranges,
)
from distboost.numerics.elementary import log1p
from distboost.numerics.exact_sums import add_and_clear, add_sums, to_float
from distboost.numerics.radix_sort import sort_by_upper_half
from distboost.numerics.sorting import regular_sample, splitters
from distboost.objectives.base import Formula, is_built_in, labels_of
from distboost.objectives.queries import ideal_order, queries_of, query_sums, rank_rows
from distboost.objectives.softmax import SoftProbabilities
from distboost.objectives.weighted_sums import ratios, weight_scale, weight_sum

Totals = tuple[float, float, float]

_GATHERED_SCORES = 2**15  # up to this many, sorting them in one place is quicker than a sample sort


class _ScoreSample(NamedTuple):
    weight: np.ndarray  # an exact sum
    scores: np.ndarray | None = None  # float32[outputs, a few rows]
    keys: np.ndarray | None = None  # or else uint64[outputs, rows], as in `ScoreRange` but not sorted
    curves: list[Sequence[CurvePart]] | None = None  # or else, from the only shard, `reduce_curves`


class _CurveMetric(Metric):
    """A metric computed from one term for each step of a curve. Each output has its own curve."""

    maximize = True
    term: ClassVar[Formula]  # (totals above the step, totals of the step, *constants) -> term
    reduce: ClassVar[Formula]  # (int64[SUM_SIZE], terms): it takes the terms into the array, which starts as zeros
    label_rule = "between 0 and 1"

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray | bool:
        return (label >= 0) & (label <= 1)

    def binary_labels(self, label: np.ndarray, output: int) -> np.ndarray:
        """float32[rows]: the labels for one output's curve."""
        if isinstance(self.objective, SoftProbabilities):
            return (label[0] == output).astype(np.float32)
        return label[output]

    def constants(self, rows: int, scale: float) -> tuple[float, ...]:
        """The term's further arguments, for a set of so many rows whose weights are multiplied by `scale`."""
        return ()

    def measure(self, part: ScoredRows) -> Any:
        weight = weight_sum(part)
        if not _is_gathered(part):
            return _ScoreSample(weight, scores=self.objective.scores(regular_sample(part.margins)))
        label, keys = self._labels_for(part), np.empty(part.margins.shape, np.uint64)
        for output, score in enumerate(self.objective.scores(part.margins)):
            pack_keys(score, self.binary_labels(label, output), part.targets.weight, keys[output])
        if part.shard_count > 1:
            return _ScoreSample(weight, keys=keys)
        return _ScoreSample(weight, curves=self._reduce_whole(keys, weight_scale([weight])))

    def is_replayable(self, part: ScoredRows) -> bool:
        return is_built_in(self) and is_built_in(self.objective) and part.targets.query is None and _is_gathered(part)

    def reduce_curves(self, samples: list[_ScoreSample], data: DistributedRows) -> list[Sequence[CurvePart]]:
        """For each output, the parts of its curve."""
        if samples[0].curves:
            return samples[0].curves
        scale = weight_scale(sample.weight for sample in samples)
        if scores := [sample.scores for sample in samples if sample.scores is not None]:
            edges, constants = splitters(scores, data.shard_count), self.constants(data.rows, scale)
            return list(zip(*data.exchange(self._send, self._receive, edges, scale, constants), strict=True))
        return self._reduce_whole(np.hstack([sample.keys for sample in samples if sample.keys is not None]), scale)

    def _reduce_whole(self, keys: np.ndarray, scale: float) -> list[Sequence[CurvePart]]:
        for own in keys:
            sort_by_upper_half(own)
        constants = self.constants(keys.shape[1], scale)
        return [[self._reduce(ScoreRange(NO_ROWS, NO_ROWS, own), scale, constants)] for own in keys]

    def _labels_for(self, part: ScoredRows) -> np.ndarray:
        label, outputs = labels_of(part.targets, self.name), len(part.margins)
        if len(label) != outputs and not isinstance(self.objective, SoftProbabilities):
            raise DataError(f"{self.name} got {len(label)} label columns for a model with {outputs} outputs.")
        return label

    def _send(self, part: ScoredRows, edges: np.ndarray, scale: float, constants: Any) -> list[Any]:
        label, weight = self._labels_for(part), part.targets.weight
        by_output = [
            split_into_ranges(score, self.binary_labels(label, output), weight, edges[output], scale)
            for output, score in enumerate(self.objective.scores(part.margins))
        ]
        return list(zip(*by_output, strict=True))

    def _receive(self, part: ScoredRows, messages: list[Any], edges: np.ndarray, scale: float, constants: Any) -> Any:
        return [self._reduce(join_ranges(ranges), scale, constants) for ranges in zip(*messages, strict=True)]

    def _reduce(self, rows: ScoreRange, scale: float, constants: tuple[float, ...]) -> CurvePart:
        return reduce_range(type(self).term, type(self).reduce, rows, scale, constants)


def _is_gathered(part: ScoredRows) -> bool:
    """Whether a shard sends all its rows to the driver. A row that is partly positive would need two keys."""
    # A sample sort costs each of the driver's threads more in Python than it would save on half that many scores.
    shards = min(part.shard_count, 2) if part.on_driver else part.shard_count
    return part.margins.size * shards <= _GATHERED_SCORES and not has_partial_labels(part)


class _AreaUnderCurve(_CurveMetric):
    """With queries, the plain mean of the area of each query that has one."""

    multiclass = None
    reduce = staticmethod(add_and_clear)

    @abstractmethod
    def full_area(self, positive: float, negative: float) -> float: ...

    @abstractmethod
    def class_weight(self, positive: float) -> float: ...

    @abstractmethod
    def fill_query_areas(self, part: ScoredRows, score: np.ndarray, areas: np.ndarray) -> None: ...

    def measure(self, part: ScoredRows) -> Any:
        if part.targets.query is None or len(part.margins) > 1:
            return super().measure(part)
        areas = np.empty(len(queries_of(part).weights))
        self.fill_query_areas(part, self.objective.scores(part.margins)[0], areas)
        return query_sums(np.nan_to_num(areas), np.isfinite(areas))

    def finalize(self, measures: list[Any], data: DistributedRows) -> float:
        area = self._over_rows(measures, data) if isinstance(measures[0], _ScoreSample) else ratios(measures)[0]
        if math.isnan(area):
            warnings.warn(f"{self.name} is NaN: it needs both positive and negative rows to compare.", stacklevel=2)
        return area

    def _over_rows(self, samples: list[_ScoreSample], data: DistributedRows) -> float:
        areas, weights = [], []
        for parts in self.reduce_curves(samples, data):
            positive, negative, _ = map(float, parts[-1].totals.tolist())
            # A class that is absent has no area, and does not count.
            if weight := self.class_weight(positive) if isinstance(self.objective, SoftProbabilities) else 1.0:
                total = to_float(add_sums([part.reduced for part in parts]))
                area = total / self.full_area(positive, negative) if positive and negative else math.nan
                areas.append(weight * area)
                weights.append(weight)
        return math.fsum(areas) / math.fsum(weights) if weights else math.nan


@formula
def trapezoid(above: Totals, step: Totals) -> float:
    return step[NEGATIVE] * (above[POSITIVE] + 0.5 * step[POSITIVE])


class RocAuc(_AreaUnderCurve):
    stem = "auc"
    term = trapezoid

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray | bool:
        return targets.query is not None or super().allows(label, targets)

    def full_area(self, positive: float, negative: float) -> float:
        return positive * negative

    def class_weight(self, positive: float) -> float:
        return positive

    def fill_query_areas(self, part: ScoredRows, score: np.ndarray, areas: np.ndarray) -> None:
        queries, ideal = queries_of(part), ideal_order(part)
        work = np.empty((2, queries.longest + 1), np.int64)
        _query_roc_areas(score, rank_rows(part, score), ideal, queries.starts, work[0], work[1], areas)


@formula
def precision_integral(above: Totals, step: Totals) -> float:
    """Precision integrated over a step's positives, with its negatives spread evenly among them."""
    negative_rate = step[NEGATIVE] / step[POSITIVE]
    offset = above[NEGATIVE] - above[POSITIVE] * negative_rate
    growth = log1p((step[POSITIVE] + step[NEGATIVE]) / (above[POSITIVE] + above[NEGATIVE]))
    lost = offset / (1.0 + negative_rate) * growth if offset else 0.0
    return (step[POSITIVE] - lost) / (1.0 + negative_rate) if step[POSITIVE] else 0.0


class PrecisionRecallAuc(_AreaUnderCurve):
    stem = "aucpr"
    term = precision_integral

    def full_area(self, positive: float, negative: float) -> float:
        return positive

    def class_weight(self, positive: float) -> float:
        return float(positive > 0)

    def fill_query_areas(self, part: ScoredRows, score: np.ndarray, areas: np.ndarray) -> None:
        label = labels_of(part.targets, self.name)[0]
        _query_precision_recall_areas(score, label, rank_rows(part, score), queries_of(part).starts, areas)


@formula
def significance(above: Totals, step: Totals, top: float, scale: float) -> float:
    """AMS at the end of a step or, if `top` is not 0, after that many rows, with tied rows counted in proportion."""
    share = (top - above[ROWS]) / step[ROWS] if top else 1.0
    signal = (above[POSITIVE] + share * step[POSITIVE]) / scale
    background = (above[NEGATIVE] + share * step[NEGATIVE]) / scale + 10.0
    square = 2.0 * ((signal + background) * log1p(signal / background) - signal)
    return math.sqrt(max(square, 0.0)) if 0.0 < share <= 1.0 else 0.0


@formula
def _keep_largest(reduced: np.ndarray, terms: np.ndarray) -> None:
    """Keep the bits of the largest term. None is negative, so they sort as their bits do."""
    for term in terms:
        reduced[0] = max(reduced[0], np.float64(term).view(np.int64))


class MedianSignificance(_CurveMetric):
    stem = "ams"
    term = significance
    reduce = _keep_largest

    def configure(self, suffix: str) -> None:
        self.share = self.number_after_at(suffix, "the share of rows to select, or 0 for the best share", 0, 1)

    def binary_labels(self, label: np.ndarray, output: int) -> np.ndarray:
        return (label[output] > 0.5).astype(np.float32)

    def constants(self, rows: int, scale: float) -> tuple[float, ...]:
        return float(math.floor(round(self.share * rows, 6))) if self.share < 1 else 0.0, scale

    def finalize(self, measures: list[Any], data: DistributedRows) -> float:
        curves = self.reduce_curves(measures, data)
        values = [max(part.reduced.view(np.float64).item(0) for part in parts) for parts in curves]
        return math.fsum(values) / len(values) if data.rows else math.nan


@kernel
def _query_roc_areas(
    scores: np.ndarray,
    order: np.ndarray,
    ideal: np.ndarray,
    starts: np.ndarray,
    ideal_rank: np.ndarray,
    seen: np.ndarray,
    areas: np.ndarray,
) -> None:
    """Each query's fraction of pairs that are in the ideal order, with ties in score counted as half.

    `seen` is a Fenwick tree over the ideal ranks of the rows with a higher score.
    """
    for query in range(len(areas)):
        start, size = starts[query], starts[query + 1] - starts[query]
        for rank in range(size):
            ideal_rank[ideal[start + rank]], seen[rank + 1] = rank, 0
        halves, inserted = 0, 0
        for rank in range(size):
            while scores[start + order[start + inserted]] > scores[start + order[start + rank]]:
                node = ideal_rank[order[start + inserted]] + 1
                while node <= size:
                    seen[node] += 1
                    node += node & -node
                inserted += 1
            halves += rank - inserted
            node = ideal_rank[order[start + rank]]
            while node:
                halves += 2 * seen[node]
                node &= node - 1
        areas[query] = halves / (size * (size - 1)) if size >= 3 else math.nan


@kernel
def _query_precision_recall_areas(
    scores: np.ndarray, label: np.ndarray, order: np.ndarray, starts: np.ndarray, areas: np.ndarray
) -> None:
    for query in range(len(areas)):
        start, stop = starts[query], starts[query + 1]
        area = positive = negative = step_positive = step_negative = 0.0
        for place in range(start, stop):
            row = start + order[place]
            step_positive, step_negative = step_positive + label[row], step_negative + (1.0 - label[row])
            if place + 1 == stop or scores[start + order[place + 1]] != scores[row]:
                area += precision_integral((positive, negative, 0.0), (step_positive, step_negative, 0.0))
                positive, negative = positive + step_positive, negative + step_negative
                step_positive = step_negative = 0.0
        areas[query] = area / positive if positive and negative else math.nan
