"""Metrics that are the weighted mean of a loss over rows and outputs."""

import math
from typing import ClassVar

import numpy as np

from distboost.data.distributed_rows import DistributedRows, ScoredRows, cached_per_shard
from distboost.errors import DataError
from distboost.metrics.base import Metric
from distboost.numerics.exact_sums import SUM_SIZE
from distboost.objectives.base import Formula, is_built_in, labels_of
from distboost.objectives.weighted_sums import add_terms, ratios, weight_sum

_CELLS = 1 << 17  # scores at a time: they stay in the cache, and memory does not grow with the rows


class MeanLoss(Metric):
    """A subclass sets `loss`, and overrides any default that does not fit."""

    loss: ClassVar[Formula]  # (prediction, label, *constants) -> loss
    takes_root: ClassVar[bool] = False

    def constants(self, output: int) -> tuple[float, ...]:
        """The formula's further arguments."""
        return ()

    def loss_for(self, part: ScoredRows) -> Formula:
        """`loss`, or a quicker formula that gives the same on these rows."""
        return type(self).loss

    def predictions(self, scores: np.ndarray, label: np.ndarray, first: int) -> np.ndarray:
        """The predictions to pass to `loss`, given the scores of the rows from `first` on. It may overwrite these."""
        return scores

    def labels_for(self, part: ScoredRows) -> np.ndarray:
        label, outputs = labels_of(part.targets, self.name), len(part.margins)
        if len(label) not in (1, outputs):
            raise DataError(f"{self.name} got {len(label)} label columns for a model with {outputs} outputs.")
        return label

    def measure(self, part: ScoredRows) -> np.ndarray:
        label, (outputs, rows) = self.labels_for(part), part.margins.shape
        sums = np.zeros((2, SUM_SIZE), np.int64)
        step = max(min(_CELLS // outputs, rows), 1)
        buffer, loss = _score_buffer(part, outputs * step), self.loss_for(part)
        for first in range(0, rows, step):
            scores = buffer[: outputs * min(step, rows - first)].reshape(outputs, -1)
            self.objective.fill_scores(part.margins, first, scores)
            for output, score in enumerate(self.predictions(scores, label, first)):
                column = (label[output % len(label)],)
                add_terms(part, loss, score, column, self.constants(output), first, sums[0], not (first or output))
        sums[1] = weight_sum(part) * (1 if self.multiclass else outputs)
        return sums

    def is_replayable(self, part: ScoredRows) -> bool:
        # With several outputs, each batch of scores has scratch memory of its own, which a replay would keep.
        is_small = len(part.margins) == 1 or part.margins.size <= 4 * _CELLS
        return is_small and is_built_in(self) and is_built_in(self.objective) and type(self).measure is MeanLoss.measure

    def finalize(self, measures: list[np.ndarray], data: DistributedRows) -> float:
        (mean,) = ratios(measures)
        return math.sqrt(mean) if self.takes_root else mean


@cached_per_shard
def _score_buffer(part: ScoredRows, size: int) -> np.ndarray:
    return np.empty(size, np.float32)
