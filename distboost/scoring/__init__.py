"""Predicting and evaluating on data of any size, on any backend."""

from distboost.scoring.evaluation import evaluate
from distboost.scoring.prediction import predict_to_file

__all__ = ["evaluate", "predict_to_file"]
