"""Metrics for classification."""

import math

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import ScoredRows
from distboost.jit import formula, kernel
from distboost.metrics.base import has_partial_labels
from distboost.metrics.regression import squared_error
from distboost.metrics.rowwise import MeanLoss
from distboost.numerics.elementary import log
from distboost.objectives.base import Formula, Objective
from distboost.objectives.binary import Logistic, RawLogistic

_SMALLEST_PROBABILITY = 1e-16


def with_probabilities(objective: Objective) -> Objective:
    return Logistic(objective.params) if isinstance(objective, RawLogistic) else objective


class _BinaryMetric(MeanLoss):
    label_rule = "between 0 and 1"

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.objective = with_probabilities(self.objective)

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray:
        return (label >= 0) & (label <= 1)


@formula
def negative_log_likelihood(probability: float, label: float) -> float:
    """The loss on a row whose label was given `probability`."""
    return -log(max(probability, _SMALLEST_PROBABILITY))


@formula
def cross_entropy(probability: float, label: float) -> float:
    if_positive = negative_log_likelihood(probability, 1.0)
    if_negative = negative_log_likelihood(1.0 - probability, 0.0)
    return label * if_positive + (1.0 - label) * if_negative


@formula
def _cross_entropy_of_class(probability: float, label: float) -> float:
    return negative_log_likelihood(probability if label else 1.0 - probability, label)


class LogLoss(_BinaryMetric):
    stem = "logloss"
    loss = cross_entropy

    def loss_for(self, part: ScoredRows) -> Formula:
        is_plain = type(self).loss is cross_entropy and not has_partial_labels(part)
        return _cross_entropy_of_class if is_plain else type(self).loss


@formula
def binary_error(prediction: float, label: float, threshold: float) -> float:
    return 1.0 - label if prediction > threshold else label


class Error(_BinaryMetric):
    stem = "error"
    loss = binary_error

    def configure(self, suffix: str) -> None:
        # A stated threshold is on the scale of the predictions, even if those are raw margins.
        self.threshold = self.number_after_at(suffix, "the threshold", -math.inf, math.inf) if suffix else 0.5
        if self.threshold == 0.5:
            self.name = self.stem
            super().configure("")

    def constants(self, output: int) -> tuple[float, ...]:
        return (float(np.float32(self.threshold)),)


class Brier(_BinaryMetric):
    stem = "brier"
    loss = squared_error


@formula
def scaled(loss: float, label: float, factor: float) -> float:
    return factor * loss


class MulticlassBrier(MeanLoss):
    stem = "brier"
    multiclass = True
    loss = scaled

    def constants(self, output: int) -> tuple[float, ...]:
        return (0.5 if self.objective.params.num_class == 2 else 1.0,)  # so that two classes get the binary score

    def predictions(self, scores: np.ndarray, label: np.ndarray, first: int) -> np.ndarray:
        _sum_squared_errors(scores, label[0, first:])
        return scores[:1]


class MulticlassLogLoss(MeanLoss):
    stem = "mlogloss"
    multiclass = True
    loss = negative_log_likelihood

    def predictions(self, scores: np.ndarray, label: np.ndarray, first: int) -> np.ndarray:
        _gather_label_probabilities(scores, label[0, first:])
        return scores[:1]


@formula
def multiclass_error(predicted: float, label: float) -> float:
    return 0.0 if predicted == label else 1.0


class MulticlassError(MeanLoss):
    stem = "merror"
    multiclass = True
    loss = multiclass_error

    def predictions(self, scores: np.ndarray, label: np.ndarray, first: int) -> np.ndarray:
        argmax_classes(scores)
        return scores[:1]


@kernel
def _gather_label_probabilities(probabilities: np.ndarray, label: np.ndarray) -> None:
    """Overwrite `probabilities[0]` with the probability of each row's label."""
    for row in range(probabilities.shape[1]):
        probabilities[0, row] = probabilities[int(label[row]), row] if 0 <= label[row] < len(probabilities) else 0.0


@kernel
def _sum_squared_errors(probabilities: np.ndarray, label: np.ndarray) -> None:
    """Overwrite `probabilities[0]` with the sum of each row's squared errors over the classes."""
    for row in range(probabilities.shape[1]):
        total = 0.0
        for code in range(len(probabilities)):
            total += squared_error(np.float64(probabilities[code, row]), 1.0 if label[row] == code else 0.0)
        probabilities[0, row] = total


@kernel
def argmax_classes(probabilities: np.ndarray) -> None:
    """Overwrite `probabilities[0]` with each row's most probable class, the first if several tie."""
    likeliest, best = probabilities[0], probabilities[min(1, len(probabilities) - 1)]
    for row in range(len(best)):
        first, second = likeliest[row], best[row]
        best[row] = max(first, second)
        likeliest[row] = second > first
    for code in range(2, len(probabilities)):
        probability = probabilities[code]
        for row in range(len(best)):
            likeliest[row] = max(likeliest[row], np.float32(code) * np.float32(probability[row] > best[row]))
            best[row] = max(best[row], probability[row])
