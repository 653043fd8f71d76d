"""Classes of unequal size: weighting them, and holding out a share of each."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import column_or_1d

from distboost.data.batch import starts_of
from distboost.data.selection import holdout_draws
from distboost.errors import DataError, ParameterError
from distboost.params.value_types import NOT_NEGATIVE, parse_value
from distboost.sklearn.inputs import FitData, plain_array

ClassWeight = Literal["balanced"] | Mapping[Any, float]


def class_weights(given: ClassWeight, y: np.ndarray, sample_weight: Any) -> dict[Any, float]:
    """By class. Balanced classes have equal sums of weights, and together they weigh as much as before."""
    if y.ndim > 1:
        raise ParameterError("class_weight needs one class a row, and y has several columns. Use sample_weight.")
    classes, places = np.unique(y, return_inverse=True)
    if isinstance(given, str) and given == "balanced":
        totals = np.bincount(places, _row_weights(sample_weight, len(y)))
        present = totals > 0
        shares = totals.sum() / np.count_nonzero(present) / totals[present]
        return dict(zip(classes[present].tolist(), shares.tolist(), strict=True))
    if not isinstance(given, Mapping):
        raise ParameterError(f"class_weight must be 'balanced' or a dict from classes to weights, not {given!r}.")
    # As in scikit-learn, a dict that covers y may name further classes, since a fold can lack one.
    known = set(classes.tolist())
    if (unknown := [each for each in given if each not in known]) and not known <= given.keys():
        raise ParameterError(f"class_weight names {unknown[0]!r}, but the classes are {classes.tolist()}.")
    return {each: parse_value(f"class_weight[{each!r}]", NOT_NEGATIVE, weight) for each, weight in given.items()}


def with_class_weights(rows: FitData, weights: Mapping[Any, float]) -> FitData:
    classes, places = np.unique(column_or_1d(plain_array(rows.y, "y")), return_inverse=True)
    factors = np.array([weights.get(each, 1.0) for each in classes.tolist()])[places]
    weight = factors * _row_weights(rows.meta_info["weight"], len(factors))
    if not weight.any():
        raise DataError("With class_weight, every row of a set has the weight zero.")
    return rows._replace(meta_info=rows.meta_info | {"weight": weight})


def stratified_holdout(codes: np.ndarray, fraction: float) -> np.ndarray:
    """Marks this share of each class. Every class keeps a row to train on."""
    sizes = np.bincount(codes)
    taken = np.minimum(np.round(sizes * fraction), sizes - 1)
    order = np.lexsort((holdout_draws(np.arange(len(codes))), codes))
    held_out = np.empty(len(codes), np.bool_)
    held_out[order] = np.arange(len(codes)) < np.repeat(starts_of(sizes)[:-1] + taken, sizes)
    return held_out


def _row_weights(given: Any, rows: int) -> np.ndarray:
    weight = np.ones(rows) if given is None else np.asarray(plain_array(given, "weight"), np.float64)
    if weight.shape not in ((rows,), (rows, 1), ()):
        raise DataError(f"sample_weight has the shape {weight.shape}, but y has {rows:,} rows.")
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise DataError("Sample weights must be finite and not negative.")
    return np.broadcast_to(weight.ravel(), rows)
