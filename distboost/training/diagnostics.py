"""Saying when a model is suspect. Each check returns one line, or None."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distboost.callback.base import Scores
from distboost.callback.stopping import EarlyStopping
from distboost.engine.run import Run
from distboost.metrics.registry import is_maximized
from distboost.model.model import Model

_NEARLY_ALL = 0.95
_LEAST_FEATURES = 3  # of two, one may well be useless
_LEAST_SPLITS = 30  # the first few splits usually go to the strongest feature


def stopping_on_training_rows(run: Run, callbacks: Sequence[Any], names: Sequence[str]) -> str | None:
    """`names` are those of the evaluation sets. A second matrix of the same rows has the same fingerprint."""
    for callback in callbacks:
        if isinstance(callback, EarlyStopping):
            name = callback.monitored_set(names)
            if run.fingerprint[name] == run.fingerprint[""]:
                return (
                    f"Early stopping watches {name!r}, which is the training rows, so it cannot notice overfitting. "
                    "Make held-out rows the last evaluation set."
                )
    return None


def no_better_than_constant(run: Run, scores: Scores) -> str | None:
    """`scores` are the model's. The last set's last built-in metric decides."""
    if not scores or not (found := run.evaluate_constant()):
        return None
    name, metric, constant = found
    if metric.startswith("recall"):  # a constant that calls every row positive has all of it
        return None
    score = scores[name][metric]
    if not (score <= constant if is_maximized(metric) else score >= constant):
        return None
    return (
        f"The model is no better than a constant: {name}-{metric} is {score:.6g}, and a constant gets {constant:.6g}. "
        "It may overfit, or these rows may differ from the training rows."
    )


def dominant_feature(model: Model) -> str | None:
    trees = [tree for tree in model.trees if tree.has_statistics]
    if model.schema.feature_count < _LEAST_FEATURES or sum(len(tree.left) // 2 for tree in trees) < _LEAST_SPLITS:
        return None
    left, feature, gain = (
        np.concatenate([getattr(tree, name) for tree in trees]) for name in ("left", "feature", "gain")
    )
    gains = np.bincount(feature[left >= 0], gain[left >= 0])
    if not gains.sum() > 0 or (share := gains.max() / gains.sum()) < _NEARLY_ALL:
        return None
    name = model.feature_name(int(gains.argmax()))
    return f"The feature {name!r} has {share:.1%} of the model's gain. Check that it does not give away the label."
