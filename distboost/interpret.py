"""`shap_values`, as in `xgboost.interpret`."""

from typing import Any

import numpy as np

from distboost.booster import Booster
from distboost.data.matrix import DMatrix
from distboost.errors import ParameterError


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's contribution, and the bias, for a Booster or a fitted estimator.

    As in XGBoost, they add up to the margin whatever `output_margin` says, and there is no `X_background` yet.
    """
    if X_background is not None:
        raise ParameterError("X_background is not supported. Give it to shap.TreeExplainer(model.to_xgboost(), ...).")
    if missing is not None:
        if isinstance(X, DMatrix):
            raise ParameterError("X is a DMatrix already, so missing must be given to that.")
        X = DMatrix.borrowing(X, missing=missing)
    if isinstance(model, Booster):
        rounds = iteration_range or (0, 0)
        found = model.predict(X, pred_contribs=True, validate_features=validate_features, iteration_range=rounds)
    elif hasattr(model, "_contributions"):
        found = model._contributions(X, iteration_range, validate_features)
    else:
        raise ParameterError(f"model must be a Booster or an estimator of distboost, not {type(model)}.")
    return found[..., :-1], found[..., -1]
