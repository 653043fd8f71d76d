"""The names that scripts import from `xgboost.core`."""

from distboost.booster import Booster
from distboost.config import build_info
from distboost.data.iterator import DataIter
from distboost.data.matrix import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from distboost.errors import DistboostError

XGBoostError = DistboostError

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError", "build_info"]
