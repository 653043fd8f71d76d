"""The models of all folds, as callbacks see them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from distboost.booster import Booster
from distboost.callback.base import scores_by_metric
from distboost.data.matrix import DMatrix
from distboost.engine.run import Run
from distboost.errors import ParameterError
from distboost.numerics.exact_sums import exact_sum, to_float
from distboost.params import GivenParams


class FoldModel:
    """One fold, under XGBoost's names. Its matrices are made only if they are asked for."""

    def __init__(self, run: Run, matrix: Callable[[int], DMatrix], test_rows: np.ndarray | None = None) -> None:
        """`test_rows` has the input's row for each of a test matrix of its own."""
        self.run, self.test_rows = run, test_rows
        self.bst = Booster.from_model(run.model)
        self.best_weights = run.model.mutable_weights
        self._matrix = matrix

    @functools.cached_property
    def dtrain(self) -> DMatrix:
        return self._matrix(0)

    @functools.cached_property
    def dtest(self) -> DMatrix:
        return self._matrix(1)


class FoldModels:
    """Acts as a Booster for callbacks. Setters apply to every fold, and getters read the first."""

    def __init__(self, folds: list[FoldModel]) -> None:
        self.cvfolds = folds

    def set_attr(self, **attributes: object) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: GivenParams | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    @property
    def best_iteration(self) -> int:
        return self.cvfolds[0].bst.best_iteration

    @property
    def best_score(self) -> float:
        return self.cvfolds[0].bst.best_score

    def note_best_round(self) -> None:
        """Call it after each round's callbacks."""
        if self.attr("best_iteration") == str(self.num_boosted_rounds() - 1):
            for fold in self.cvfolds:
                fold.best_weights = fold.run.model.mutable_weights

    def end_at(self, rounds: int) -> None:
        """Go back to the best round."""
        for fold in self.cvfolds:
            fold.run.end_with(fold.run.model.as_it_was(rounds, fold.best_weights))
            fold.bst = Booster.from_model(fold.run.model)

    def boost(
        self, objective: Callable[..., Any] | None, metric: Callable[..., Any] | None
    ) -> list[tuple[str, str, tuple[float, float]]]:
        """Add a round to each fold. Returns each set's and metric's mean and standard deviation over the folds."""
        scores = []
        for fold in self.cvfolds:
            fold.run.boost(objective)
            scores.append(scores_by_metric(fold.run.evaluate(metric)))
        if any(each.keys() != scores[0].keys() for each in scores):
            raise ParameterError("The folds report different metrics, so they cannot be averaged.")
        return [(*series, _mean_and_deviation([each[series] for each in scores])) for series in scores[0]]


def _mean_and_deviation(values: list[float]) -> tuple[float, float]:
    mean = _mean(values)
    return mean, math.sqrt(_mean([(value - mean) * (value - mean) for value in values]))


def _mean(values: list[float]) -> float:
    return to_float(exact_sum(np.array(values))) / len(values)
