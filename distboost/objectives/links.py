"""Link functions, which turn a margin into a prediction, and a `base_score` into a margin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distboost.errors import ParameterError
from distboost.jit import formula, interleaved, kernel, kernel_factory
from distboost.numerics.elementary import exp, log, sigmoid

EPSILON = 1e-6


class LinkFunction(NamedTuple):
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
    # Computed in float32 as XGBoost does, so that a file means the same to both. Near 1, float64 would differ a lot.
    probability, one = np.float32(min(max(base_score, EPSILON), 1 - EPSILON)), np.float32(1)
    return 0.0 - log(float(one / probability - one))


def _log_of_positive(base_score: float) -> float:
    if not base_score > 0.0:
        raise ParameterError(f"base_score must be above 0 for this objective, so it cannot be {base_score:g}.")
    return log(base_score)


IDENTITY = LinkFunction(identity, identity)
STEP = LinkFunction(step, identity)
LOGISTIC = LinkFunction(sigmoid, _log_odds)
EXPONENTIAL = LinkFunction(exp, _log_of_positive)


@kernel_factory
def link_kernel(link: Callable[[float], float]) -> Callable[..., None]:
    """The kernel that applies a link function to the margins from row `first` on."""

    def apply(margins: np.ndarray, first: int, scores: np.ndarray) -> None:
        for output in range(len(scores)):
            margin, score = margins[output, first:], scores[output]
            for row in range(len(score)):
                score[row] = link(margin[row])

    return kernel(interleaved(apply))
