"""Regression."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from distboost.sklearn.base import XGBModel


class XGBRegressor(RegressorMixin, XGBModel):
    """Gradient boosting for one or several numeric targets."""

    def __init__(self, *, objective: Any = XGBModel._default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
