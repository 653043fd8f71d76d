"""Metrics that are the weighted mean of a loss over rows and outputs."""

import math
from typing import ClassVar

import numpy as np

from distboost.data.spread import ScoredRows, Spread
from distboost.errors import DataError
from distboost.metrics.base import Metric
from distboost.objectives.base import Formula, labels_of
from distboost.objectives.means import ratios, term_sum, weight_sum


class MeanLoss(Metric):
    """A subclass names its formula, and whatever else differs from these defaults."""

    loss: ClassVar[Formula]  # (prediction, label, *constants) -> loss
    takes_root: ClassVar[bool] = False

    def constants(self, output: int) -> tuple[float, ...]:
        """The formula's further arguments."""
        return ()

    def measure(self, part: ScoredRows) -> np.ndarray:
        scores, label = self.scores(part), labels_of(part.targets, self.name)
        if len(label) not in (1, len(scores)):
            raise DataError(f"{self.name} got {len(label)} label columns for a model with {len(scores)} outputs.")
        sums = np.zeros((2, len(weights := weight_sum(part))), np.int64)
        for output, score in enumerate(scores):
            sums[0] += term_sum(part, type(self).loss, score, (label[output % len(label)],), self.constants(output))
            sums[1] += weights
        return sums

    def conclude(self, measures: list[np.ndarray], data: Spread) -> float:
        (mean,) = ratios(measures)
        return math.sqrt(mean) if self.takes_root else mean
