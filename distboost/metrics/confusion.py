"""The confusion matrix, and the metrics that follow from it: precision, recall and F1."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.errors import DataError, ParameterError
from distboost.metrics.base import Metric, has_partial_labels
from distboost.metrics.classification import argmax_classes, with_probabilities
from distboost.metrics.group_sums import group_sums, group_totals
from distboost.objectives.base import labels_of
from distboost.objectives.softmax import SoftProbabilities

MAX_MATRIX_CLASSES = 256
_CELLS = 1 << 17  # scores at a time


class ClassCounts(NamedTuple):
    """Weights, as float64 for each class. A ratio with nothing to divide by is 0, as in scikit-learn."""

    correct: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray

    @staticmethod
    def of(matrix: np.ndarray) -> "ClassCounts":
        return ClassCounts(matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1))

    def precision(self) -> np.ndarray:
        return _ratio(self.correct, self.predicted)

    def recall(self) -> np.ndarray:
        return _ratio(self.correct, self.actual)

    def f1(self) -> np.ndarray:
        return _ratio(2 * self.correct, self.predicted + self.actual)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


class _Outcomes(NamedTuple):
    """The class of each row for one output, by its label and by the model."""

    actual: np.ndarray
    predicted: np.ndarray
    weight: np.ndarray | None


class _OutcomeMetric(Metric):
    """A binary model predicts the positive class above a threshold, and any other its likeliest class."""

    multiclass = None
    label_rule = "between 0 and 1"

    @property
    def has_class_outputs(self) -> bool:
        return isinstance(self.objective, SoftProbabilities)

    @property
    def classes(self) -> int:
        return self.objective.params.num_class if self.has_class_outputs else 2

    def configure(self, suffix: str) -> None:
        if suffix and self.has_class_outputs:
            raise ParameterError(
                f"The metric {self.name} does not fit {self.objective.name}, which predicts the likeliest class and "
                f"has no threshold. Use {self.stem}."
            )
        # As for `error`, a stated threshold is on the scale of the predictions, even if those are raw margins.
        self.threshold = self.number_after_at(suffix, "the threshold", -math.inf, math.inf) if suffix else 0.5
        if self.threshold == 0.5:
            self.objective = with_probabilities(self.objective)

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray:
        return (label >= 0) & (label <= 1)

    def outcomes(self, part: ScoredRows) -> Iterator[_Outcomes]:
        """One for each label column. A row that is partly positive comes twice, with its weight divided."""
        label, weight = labels_of(part.targets, self.name), part.targets.weight
        if len(label) != len(part.margins) and not self.has_class_outputs:
            raise DataError(f"{self.name} got {len(label)} label columns for a model with {len(part.margins)} outputs.")
        for actual, predicted in zip(label, self._predict(part), strict=True):
            if has_partial_labels(part):
                shares = np.stack([1 - actual.astype(np.float64), actual]) * (1 if weight is None else weight)
                yield _Outcomes(np.repeat([0, 1], len(actual)), np.tile(predicted, 2), shares.ravel())
            else:
                yield _Outcomes(actual.astype(np.int64), predicted, weight)

    def _predict(self, part: ScoredRows) -> np.ndarray:
        outputs, rows = part.margins.shape
        predicted = np.empty((1 if self.has_class_outputs else outputs, rows), np.int32)
        for first in range(0, rows, step := max(_CELLS // outputs, 1)):
            scores = np.empty((outputs, min(step, rows - first)), np.float32)
            self.objective.fill_scores(part.margins, first, scores)
            if self.has_class_outputs:
                argmax_classes(scores)
            predicted[:, first : first + step] = scores[0] if self.has_class_outputs else scores > self.threshold
        return predicted


class ConfusionMatrix(_OutcomeMetric):
    """It is measured like a metric, but has no single value, so training does not take it."""

    stem = "confusion"

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        if self.classes > MAX_MATRIX_CLASSES:
            raise ParameterError(
                f"A confusion matrix has at most {MAX_MATRIX_CLASSES} classes, and the model has {self.classes:,}."
            )

    def measure(self, part: ScoredRows) -> np.ndarray:
        size = self.classes
        return np.stack([_matrix_sums(each, size) for each in self.outcomes(part)])

    def finalize(self, measures: list[np.ndarray], data: DistributedRows) -> np.ndarray:  # type: ignore[override]
        """float64[label columns, actual class, predicted class]: the weight of the rows."""
        return group_totals(measures)


def _matrix_sums(outcomes: _Outcomes, size: int) -> np.ndarray:
    return group_sums(outcomes.actual * size + outcomes.predicted, outcomes.weight, size * size).reshape(size, size, -1)


class _ClassMetric(_OutcomeMetric):
    """That of the positive class, or the mean over the classes that occur in the labels or the predictions."""

    maximize = True

    @abstractmethod
    def by_class(self, counts: ClassCounts) -> np.ndarray: ...

    def configure(self, suffix: str) -> None:
        self.weighs_classes = suffix == "@weighted" and self.has_class_outputs
        super().configure("" if self.weighs_classes else suffix)

    def measure(self, part: ScoredRows) -> np.ndarray:
        """Accumulators [label columns, by label or by prediction, wrong or right, class]: less than a whole matrix."""
        size, sums = self.classes, []
        for actual, predicted, weight in self.outcomes(part):
            offset = (actual == predicted) * size
            sums += [group_sums(classes + offset, weight, 2 * size) for classes in (actual, predicted)]
        return np.reshape(sums, (len(sums) // 2, 2, 2, size, -1))

    def finalize(self, measures: list[np.ndarray], data: DistributedRows) -> float:
        totals = group_totals(measures)
        if not totals.any():
            return math.nan
        by_label, by_prediction = totals[0] if self.has_class_outputs else totals[..., 1].transpose(1, 2, 0)
        counts = ClassCounts(by_label[1], by_prediction.sum(axis=0), by_label.sum(axis=0))
        counted = (counts.actual + counts.predicted > 0) | (not self.has_class_outputs)
        weights = counts.actual if self.weighs_classes else counted
        return math.fsum(self.by_class(counts) * weights) / math.fsum(weights)


class Precision(_ClassMetric):
    stem = "precision"

    def by_class(self, counts: ClassCounts) -> np.ndarray:
        return counts.precision()


class Recall(_ClassMetric):
    stem = "recall"

    def by_class(self, counts: ClassCounts) -> np.ndarray:
        return counts.recall()


class F1(_ClassMetric):
    stem = "f1"

    def by_class(self, counts: ClassCounts) -> np.ndarray:
        return counts.f1()
