"""Which trees DART drops in a model's next round."""

import math
from dataclasses import replace

import numpy as np

from distboost.model.model import Model
from distboost.numerics.randomness import Purpose, stream, uniform


def weights_of(model: Model) -> np.ndarray:
    return np.ones(len(model.trees), np.float32) if model.tree_weights is None else model.tree_weights


def dropped_trees(model: Model) -> np.ndarray:
    """Their positions, ascending."""
    params, count = model.params, len(model.trees)
    key = stream(Purpose.DROPOUT, params.seed, model.rounds)
    draws = np.asarray(uniform(key, np.arange(count + 2)))  # type: ignore[arg-type]
    if not count or draws[0] < params.skip_drop:
        return np.zeros(0, np.int64)
    odds = np.abs(weights_of(model), dtype=np.float64)
    if params.sample_type == "uniform" or not odds.any():
        odds = np.ones(count)
    dropped = np.flatnonzero(draws[2:] * math.fsum(odds.tolist()) < params.rate_drop * count * odds)
    if len(dropped) or not params.one_drop:
        return dropped
    ends = np.cumsum(odds)
    return np.searchsorted(ends[:-1], draws[1:2] * ends[-1], side="right")


def without_dropped(model: Model) -> Model:
    """The model from whose margins the next round takes its gradients."""
    weights = weights_of(model).copy()
    weights[dropped_trees(model)] = 0
    return replace(model, tree_weights=weights)
