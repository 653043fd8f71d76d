"""Cross-validation, with XGBoost's arguments and table."""

from distboost.cross_validation.api import cv
from distboost.cross_validation.results import CVResult

__all__ = ["CVResult", "cv"]
