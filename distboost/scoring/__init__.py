"""Predicting and evaluating on data of any size, on any backend."""

from distboost.scoring.api import evaluate, predict_to_file

__all__ = ["evaluate", "predict_to_file"]
