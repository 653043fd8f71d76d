"""Cross-validation, with XGBoost's arguments and table."""

from distboost.cross_validation.api import cv

__all__ = ["cv"]
