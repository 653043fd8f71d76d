"""`tune`: choosing the parameters and the rounds, and training the model with them."""

from distboost.tuning.api import tune
from distboost.tuning.result import TuneResult

__all__ = ["TuneResult", "tune"]
