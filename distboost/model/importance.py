"""How much a model uses each feature, and where it splits it."""

from typing import Any

import numpy as np

from distboost.errors import ModelError, ParameterError
from distboost.model.joined_trees import JoinedTrees
from distboost.model.model import Model

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def importances(model: Model, importance_type: str) -> dict[str, Any]:
    """By feature name, leaving out the features that no tree uses. A linear model gives its coefficients."""
    if importance_type not in IMPORTANCE_TYPES:
        raise ParameterError(f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)}, not {importance_type!r}.")
    if model.is_linear:
        if importance_type != "weight":
            raise ModelError(f"A gblinear model has no {importance_type}: its only importance_type is 'weight'.")
        weights = model.coefficients()[:-1]
        scores = (weights[:, 0] if model.outputs == 1 else weights).tolist()
        return {model.feature_name(feature): score for feature, score in enumerate(scores)}
    features, slots, counts = np.unique(_at_splits(model, "feature"), return_inverse=True, return_counts=True)
    if importance_type == "weight":
        totals: np.ndarray = counts.astype(np.float64)
    else:
        model.check_statistics(f"importance_type={importance_type!r}")
        totals = np.bincount(slots, _at_splits(model, importance_type.removeprefix("total_")))
        totals = totals if importance_type.startswith("total_") else totals / counts
    return dict(zip(map(model.feature_name, features.tolist()), totals.tolist(), strict=True))


def split_value_histogram(model: Model, name: str, bins: int | None) -> np.ndarray:
    """Rows of (upper edge, count) for the thresholds on one feature, without the empty bins."""
    if model.is_linear:
        raise ModelError("A gblinear model has no splits.")
    names = [model.feature_name(feature) for feature in range(model.schema.feature_count)]
    if name not in names:
        raise ParameterError(f"The model has no feature named {name!r}.")
    if model.schema.is_categorical(names.index(name)):
        raise ParameterError(f"{name!r} is categorical, so its splits have no thresholds.")
    thresholds = _at_splits(model, "threshold")[_at_splits(model, "feature") == names.index(name)]
    thresholds = thresholds[np.isfinite(thresholds)].astype(np.float64)
    distinct = len(np.unique(thresholds))
    counts, edges = np.histogram(thresholds, max(distinct if bins is None else min(distinct, bins), 1))
    return np.column_stack([edges[1:], counts])[counts > 0]


def _at_splits(model: Model, field: str) -> np.ndarray:
    if not model.trees:
        return np.zeros(0, np.int32)
    trees = JoinedTrees.of(model.trees)
    return getattr(trees, field)[trees.left >= 0]
