"""XGBoost's parameters: each is declared once, and parsing, checking and the reference page follow from that."""

from distboost.params.params import Params
from distboost.params.spelling import GivenParams

__all__ = ["GivenParams", "Params"]
