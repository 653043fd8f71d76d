"""`train`, and what it is made of: its arguments, the boosting loop, signals, messages and the summary."""

from distboost.training.api import train, xgboost

__all__ = ["train", "xgboost"]
