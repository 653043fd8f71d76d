"""Metrics for ranking. A hit is a row whose label is 1."""

from abc import abstractmethod
from typing import Any

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.errors import ParameterError
from distboost.jit import kernel
from distboost.metrics.base import Metric
from distboost.objectives.base import labels_of
from distboost.objectives.queries import (
    GRADE_RULE,
    NO_CUTOFF,
    allows_grades,
    as_one_query,
    dcg,
    ideal_dcg,
    queries_of,
    query_sums,
    rank_rows,
)
from distboost.objectives.weighted_sums import ratios


class _RankingMetric(Metric):
    maximize = ranks_rows = True

    def configure(self, suffix: str) -> None:
        self.if_nothing_relevant = 0.0 if suffix.endswith("-") else 1.0
        at = suffix.removesuffix("-")
        cutoff = self.number_after_at(at, "the number of top rows", 1, NO_CUTOFF) if at else NO_CUTOFF
        if cutoff != int(cutoff):
            raise ParameterError(f"The metric {self.name} needs a whole number of top rows.")
        self.cutoff = int(cutoff)

    @abstractmethod
    def fractions(self, part: ScoredRows, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numerator and the denominator of each query's value, both float64[queries]."""

    def measure(self, part: ScoredRows) -> np.ndarray | None:
        self.only_margin(part)
        return None if part.targets.query is None else self._measure_queries(part)

    def finalize(self, measures: list[Any], data: DistributedRows) -> float:
        return ratios([as_one_query(data, self._measure_queries)] if measures[0] is None else measures)[0]

    def _measure_queries(self, part: ScoredRows) -> np.ndarray:
        achieved, possible = self.fractions(part, self.objective.scores(part.margins)[0])
        values = np.divide(achieved, possible, out=np.full_like(achieved, self.if_nothing_relevant), where=possible > 0)
        return query_sums(values, queries_of(part).weights)


class Ndcg(_RankingMetric):
    stem = "ndcg"
    label_rule = GRADE_RULE

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray:
        return allows_grades(label, self.objective.params.ndcg_exp_gain)

    def fractions(self, part: ScoredRows, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        options = self.objective.params.ndcg_exp_gain, self.cutoff
        return dcg(part, rank_rows(part, score), *options), ideal_dcg(part, *options)


class _BinaryRelevanceMetric(_RankingMetric):
    label_rule = "0 or 1"

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray:
        return (label == 0) | (label == 1)

    def count_hits(self, part: ScoredRows, score: np.ndarray) -> np.ndarray:
        """float64[3, queries]: the hits in the top rows, the sum of the precision at each, and all hits."""
        starts = queries_of(part).starts
        counts = np.empty((3, len(starts) - 1))
        _count_hits(labels_of(part.targets, self.name)[0], rank_rows(part, score), starts, self.cutoff, counts)
        return counts


class MeanAveragePrecision(_BinaryRelevanceMetric):
    stem = "map"

    def fractions(self, part: ScoredRows, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, precisions, hits = self.count_hits(part, score)
        return precisions, np.minimum(hits, self.cutoff)


class PrecisionAtK(_BinaryRelevanceMetric):
    stem = "pre"

    def configure(self, suffix: str) -> None:
        # Over a whole query, precision would not depend on the order.
        super().configure(suffix if "@" in suffix else f"@32{suffix}")

    def fractions(self, part: ScoredRows, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.count_hits(part, score)[0], np.minimum(np.diff(queries_of(part).starts), self.cutoff)


@kernel
def _count_hits(label: np.ndarray, order: np.ndarray, starts: np.ndarray, cutoff: int, counts: np.ndarray) -> None:
    for query in range(len(starts) - 1):
        start, stop = starts[query], starts[query + 1]
        top_hits = precisions = hits = 0.0
        for rank in range(min(cutoff, stop - start)):
            hit = label[start + order[start + rank]]
            top_hits += hit
            precisions += hit * top_hits / (rank + 1)
        for row in range(start, stop):
            hits += label[row]
        counts[0, query], counts[1, query], counts[2, query] = top_hits, precisions, hits
