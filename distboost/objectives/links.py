"""How a margin becomes a prediction, and a `base_score` a margin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distboost.errors import ParameterError
from distboost.jit import formula
from distboost.numerics.elementary import exp, log, sigmoid

EPSILON = 1e-6


class Link(NamedTuple):
    forward: Callable[[float], float]  # a formula
    inverse: Callable[[float], float]


@formula
def identity(margin: float) -> float:
    return margin


@formula
def step(margin: float) -> float:
    return 1.0 if margin > 0.0 else 0.0


def _log_odds(base_score: float) -> float:
    if not 0.0 <= base_score <= 1.0:
        raise ParameterError(f"base_score is a probability for this objective, so it cannot be {base_score:g}.")
    # XGBoost's float32 steps decide what a file means, and near 1 they are far from the true log odds.
    probability, one = np.float32(min(max(base_score, EPSILON), 1 - EPSILON)), np.float32(1)
    return 0.0 - log(float(one / probability - one))


def _log_of_positive(base_score: float) -> float:
    if not base_score > 0.0:
        raise ParameterError(f"base_score must be above 0 for this objective, so it cannot be {base_score:g}.")
    return log(base_score)


IDENTITY = Link(identity, identity)
STEP = Link(step, identity)
LOGISTIC = Link(sigmoid, _log_odds)
EXPONENTIAL = Link(exp, _log_of_positive)
