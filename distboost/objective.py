"""XGBoost's classes for custom objectives that are told the round. The built-in losses are in `objectives`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from distboost.data.sources.base import is_instance
from distboost.errors import ParameterError


class Objective(ABC):
    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        """The gradients and the hessians at the margins `y_pred`."""


class TreeObjective(Objective):
    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """XGBoost can choose splits by other gradients than those of the leaves. Here this must return None."""
        return None


def takes_iteration(objective: Any) -> bool:
    return isinstance(objective, Objective) or is_instance(objective, "xgboost.objective", "Objective")


def for_round(objective: Any, iteration: int) -> Callable[..., Any] | None:
    """Any custom objective as a function of the margins and the matrix."""
    if not takes_iteration(objective):
        return objective

    def gradients(margins: Any, matrix: Any) -> tuple[Any, Any]:
        pair = objective(iteration, margins, matrix)
        if hasattr(objective, "split_grad") and objective.split_grad(iteration, *pair) is not None:
            raise ParameterError("split_grad must return None: distboost finds splits and leaves from one gradient.")
        return pair

    return gradients
