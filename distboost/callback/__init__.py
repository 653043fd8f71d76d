"""Callbacks, on XGBoost's protocol."""

from distboost.callback.base import TrainingCallback
from distboost.callback.mlflow import MLflowLogger
from distboost.callback.standard import EvaluationMonitor, LearningRateScheduler, TrainingCheckPoint
from distboost.callback.stopping import EarlyStopping

__all__ = [
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "MLflowLogger",
    "TrainingCallback",
    "TrainingCheckPoint",
]
