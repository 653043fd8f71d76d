"""Multiclass classification with the softmax loss."""

from typing import Any

import numpy as np

from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.errors import ParameterError
from distboost.jit import formula, interleaved, kernel
from distboost.numerics.elementary import exp, log
from distboost.numerics.exact_sums import exact_sum, to_float
from distboost.objectives.base import Objective, labels_of
from distboost.objectives.binary import SMALLEST_HESSIAN
from distboost.objectives.intercept import label_means
from distboost.objectives.links import EPSILON
from distboost.params import Params

_TILE = 256  # rows at a time, so that the passes over the classes stay in the cache


@formula
def softmax(probability: float, is_label: bool) -> tuple[float, float]:
    """Derivatives for one class. Its probability is `exp(margin - largest) * (1 / total)`, summed in class order."""
    return probability - (1.0 if is_label else 0.0), max(2.0 * probability * (1.0 - probability), SMALLEST_HESSIAN)


class SoftProbabilities(Objective):
    name = "multi:softprob"
    default_metric = "mlogloss"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.label_rule = f"whole numbers from 0 to {params.num_class - 1}, since num_class is {params.num_class}"

    def outputs(self, label_columns: int) -> int:
        if self.params.num_class < 1:
            raise ParameterError(f"{self.name} needs num_class, the number of classes.")
        return super().outputs(label_columns) * self.params.num_class

    def allows(self, label: np.ndarray) -> np.ndarray:
        return (label >= 0) & (label < self.params.num_class) & (label == np.floor(label))

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        margins = np.array([log(frequency + EPSILON) for frequency in label_means(data, _one_hot, outputs)])
        return (margins - to_float(exact_sum(margins)) / outputs).astype(np.float32)

    def fill_gradients(self, part: ScoredRows, prepared: Any, gradients: np.ndarray) -> None:
        self.fill_some_gradients(part, range(part.targets.rows), gradients)

    def fill_some_gradients(self, part: ScoredRows, rows: range, gradients: np.ndarray) -> None:
        label, tile = labels_of(part.targets, self.name)[0], np.empty((len(gradients) + 2, _TILE))
        _fill_gradients(part.margins, label, part.targets.weight, rows.start, rows.stop, tile, gradients)

    def fill_scores(self, margins: np.ndarray, first: int, scores: np.ndarray) -> None:
        _fill_probabilities(margins, first, np.empty((len(margins) + 2, min(_TILE, scores.shape[1]))), scores)


class Softmax(SoftProbabilities):
    name = "multi:softmax"

    def transform(self, margins: np.ndarray) -> np.ndarray:
        return margins.argmax(axis=1, keepdims=True).astype(np.float32)


def _one_hot(label: np.ndarray, classes: int) -> Any:
    return (label[0] == code for code in range(classes))


@kernel
@interleaved
def _exponentiate(margins: np.ndarray, start: int, count: int, tile: np.ndarray) -> None:
    """Leave `exp(margin - largest)` in a row of `tile` for each class, and one over their total in the last row."""
    largest, total = tile[len(margins)], tile[len(margins) + 1]
    for i in range(count):
        largest[i], total[i] = -np.inf, 0.0
    for code in range(len(margins)):
        margin = margins[code, start:]
        for i in range(count):
            largest[i] = max(largest[i], margin[i])
    for code in range(len(margins)):
        margin, power = margins[code, start:], tile[code]
        for i in range(count):
            power[i] = exp(margin[i] - largest[i])
            total[i] += power[i]
    for i in range(count):
        total[i] = 1.0 / total[i]


@kernel
def _fill_gradients(
    margins: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray | None,
    first: int,
    last: int,
    tile: np.ndarray,
    gradients: np.ndarray,
) -> None:
    scale = tile[len(margins) + 1]
    for start in range(first, last, _TILE):
        count = min(_TILE, last - start)
        _exponentiate(margins, start, count, tile)
        for code in range(len(margins)):
            power, pairs = tile[code], gradients[code, start:]
            for i in range(count):
                row = np.uint64(start + i)
                gradient, hessian = softmax(power[i] * scale[i], label[row] == code)
                factor = 1.0 if weight is None else weight[row]
                pairs.flat[2 * i] = gradient * factor
                pairs.flat[2 * i + 1] = hessian * factor


@kernel
def _fill_probabilities(margins: np.ndarray, first: int, tile: np.ndarray, scores: np.ndarray) -> None:
    scale = tile[len(margins) + 1]
    for start in range(0, scores.shape[1], _TILE):
        count = min(_TILE, scores.shape[1] - start)
        _exponentiate(margins, first + start, count, tile)
        for code in range(len(margins)):
            power, score = tile[code], scores[code, start:]
            for i in range(count):
                score[i] = power[i] * scale[i]
