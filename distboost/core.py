"""The names that scripts import from `xgboost.core`."""

from distboost.booster import Booster
from distboost.data.matrix import DataIter, DMatrix, QuantileDMatrix
from distboost.errors import DistboostError

XGBoostError = DistboostError

__all__ = ["Booster", "DMatrix", "DataIter", "QuantileDMatrix", "XGBoostError"]
