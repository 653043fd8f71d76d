"""Distributed gradient boosting on Ray, with XGBoost's parameters and model files."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from distboost.errors import CheckpointError, ClusterError, DataError, DistboostError, ModelError, ParameterError
from distboost.version import __version__

# Loaded on first use, so that the command's help does not wait for numba, and the extras stay optional.
_MODULES = {
    "booster": ["Booster"],
    "config": ["build_info", "config_context", "get_config", "set_config"],
    "core": ["XGBoostError"],
    "cross_validation": ["cv"],
    "data.iterator": ["DataIter"],
    "data.matrix": ["DMatrix", "ExtMemQuantileDMatrix", "QuantileDMatrix"],
    "engine.custom": ["row_wise"],
    "plotting": ["plot_importance", "plot_learning_curves", "plot_tree", "to_graphviz"],
    "scoring": ["evaluate", "predict_to_file"],
    "sklearn": ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"],
    "training": ["train", "xgboost"],
    "tuning": ["tune"],
    "workers": ["Workers"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ("callback", "interpret", "objective")
_TRAINING_MODULES = ("training", "cross_validation", "tuning", "sklearn")

__all__ = [
    "Booster",
    "CheckpointError",
    "ClusterError",
    "DMatrix",
    "DataError",
    "DataIter",
    "DistboostError",
    "ExtMemQuantileDMatrix",
    "ModelError",
    "ParameterError",
    "QuantileDMatrix",
    "Workers",
    "__version__",
    "build_info",
    "config_context",
    "cv",
    "evaluate",
    "get_config",
    "predict_to_file",
    "row_wise",
    "set_config",
    "train",
    "tune",
    "xgboost",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES or name in _MODULES:
        return importlib.import_module(f"distboost.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'distboost' has no attribute {name!r}")
    if _MODULE_OF[name] in _TRAINING_MODULES and "distboost.training" not in sys.modules:
        from distboost.compiler.helper import start_helper_if_cold

        start_helper_if_cold()  # in a first run, a second core compiles while this one is still importing
    return getattr(importlib.import_module(f"distboost.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULE_OF, *_SUBMODULES})


if TYPE_CHECKING:
    from distboost.booster import Booster
    from distboost.config import build_info, config_context, get_config, set_config
    from distboost.cross_validation import cv
    from distboost.data.iterator import DataIter
    from distboost.data.matrix import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
    from distboost.engine.custom import row_wise
    from distboost.scoring import evaluate, predict_to_file
    from distboost.training import train, xgboost
    from distboost.tuning import tune
    from distboost.workers import Workers
