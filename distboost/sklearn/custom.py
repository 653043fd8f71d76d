"""Objectives and metrics in scikit-learn's form, `function(y_true, y_pred)`, adapted to the form that `train` calls."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distboost.data.matrix import DMatrix
from distboost.errors import ParameterError

Metric = Callable[[np.ndarray, DMatrix], list[tuple[str, float]]]


def adapt_objective(function: Callable[..., Any]) -> Callable[[np.ndarray, DMatrix], Any]:
    def objective(margins: np.ndarray, matrix: DMatrix) -> Any:
        return function(_labels(matrix, margins), margins, **_weights(function, matrix))

    return objective


def adapt_metrics(functions: Sequence[Callable[..., float]], *, by_query: bool) -> Metric:
    score = _mean_over_queries if by_query else _score

    def metric(predictions: np.ndarray, matrix: DMatrix) -> list[tuple[str, float]]:
        return [(_name(function), score(function, predictions, matrix)) for function in functions]

    return metric


def _score(function: Callable[..., float], predictions: np.ndarray, matrix: DMatrix) -> float:
    return float(function(_labels(matrix, predictions), predictions, **_weights(function, matrix)))


def _mean_over_queries(function: Callable[..., float], predictions: np.ndarray, matrix: DMatrix) -> float:
    """scikit-learn's ranking metrics take a row for each query, and refuse a lone item, which cannot be misplaced."""
    edges = np.cumsum(matrix.get_group())[:-1]
    queries = zip(np.split(matrix.get_label(), edges), np.split(predictions, edges), strict=True)
    scores = [function(labels[None], scores[None]) if len(labels) > 1 else 1.0 for labels, scores in queries]
    weights = matrix.get_weight()
    return float(np.average(scores, weights=weights if len(weights) else None))


def _labels(matrix: DMatrix, predictions: np.ndarray) -> np.ndarray:
    labels = matrix.get_label()
    return labels.reshape(predictions.shape) if labels.size == predictions.size else labels


def _weights(function: Callable[..., Any], matrix: DMatrix) -> dict[str, np.ndarray]:
    weights = matrix.get_weight()
    if not len(weights):
        return {}
    try:
        inspect.signature(function).bind_partial(sample_weight=weights)
    except TypeError:
        raise ParameterError(f"The rows have weights, but {_name(function)} takes no sample_weight.") from None
    return {"sample_weight": weights}


def _name(function: Callable[..., Any]) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)
