"""Probabilities and classes from margins, whatever the objective itself would return."""

import numpy as np

from distboost.model.model import Model
from distboost.objectives.registry import make_objective

_WITH_PROBABILITIES = {"multi:softmax": "multi:softprob", "binary:logitraw": "binary:logistic"}


def is_classifier(model: Model) -> bool:
    return model.params.objective.startswith(("binary:", "multi:", "reg:logistic")) or bool(model.schema.class_names)


def is_multiclass(model: Model) -> bool:
    return model.params.objective.startswith("multi:")


def has_own_probabilities(model: Model) -> bool:
    return model.params.objective not in _WITH_PROBABILITIES


def probabilities(model: Model, margins: np.ndarray) -> np.ndarray:
    """[rows, outputs], from margins of that shape, for a model without probabilities of its own."""
    params = model.params.updated({"objective": _WITH_PROBABILITIES[model.params.objective]}, warn=False)
    return make_objective(params).transform(margins.astype(np.float64))


def likeliest(model: Model, chances: np.ndarray) -> np.ndarray:
    """The class codes: one column, or one for each label of a multi-label model."""
    return chances.argmax(axis=1, keepdims=True) if is_multiclass(model) else (chances > 0.5).astype(np.int64)
