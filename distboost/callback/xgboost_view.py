"""A Booster as callbacks written for XGBoost expect it. This is imported only when a run has such a callback."""

from typing import Any

import xgboost

from distboost.booster import Booster


class BoosterView(Booster, xgboost.Booster):  # type: ignore[misc]
    """Some callbacks, such as Optuna's, tell `train` from `cv` by whether the model is an `xgboost.Booster`.

    This one is by its type alone. Every public method is that of `Booster`.
    """

    @staticmethod
    def of(booster: Booster) -> "BoosterView":
        return _sharing_state(BoosterView, booster)

    def unwrapped(self) -> Booster:
        return _sharing_state(Booster, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Booster, (), self.__getstate__()  # so that the pickle loads without XGBoost


def _sharing_state(kind: Any, booster: Booster) -> Any:
    other = kind.__new__(kind)
    other.__dict__ = booster.__dict__
    return other
