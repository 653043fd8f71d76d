"""`train`: its arguments, the boosting loop, progress messages, the event log and the summary."""

import importlib
from typing import Any

from distboost.training.api import train, xgboost

__all__ = ["train", "xgboost"]


def __getattr__(name: str) -> Any:
    """Scripts written for XGBoost import `cv` from here. It is built on this package, so it is loaded on demand."""
    if name != "cv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("distboost.cross_validation").cv
