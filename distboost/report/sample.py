"""The sample of rows that the report draws as dots, with their SHAP values. No other rows reach the driver."""

from typing import NamedTuple

import numpy as np

from distboost.engine.evaluation import ScoredData, ScoredShard
from distboost.model.model import Model
from distboost.model.prediction import PredictionOptions, predict_batch
from distboost.scoring.reasons import explain_in_parts

_MOST_ROWS, _FEWEST_ROWS = 2000, 100
_CELLS = 1 << 24  # of SHAP values: a model of many features or classes gets fewer rows


class Sample(NamedTuple):
    """Rows of weight zero are left out. Only the features that the model uses are kept."""

    weights: np.ndarray  # [rows]
    labels: np.ndarray  # [rows, label columns]
    predictions: np.ndarray  # [rows, outputs]
    values: np.ndarray  # [rows, features]
    contributions: np.ndarray  # [rows, outputs, features]


def explained_features(model: Model) -> np.ndarray:
    """Those that can have a SHAP value. A model without covers has none."""
    if model.is_linear:
        return np.flatnonzero(model.coefficients()[:-1].any(axis=1))
    if not (model.trees and all(tree.has_statistics for tree in model.trees)):
        return np.empty(0, np.int64)
    return np.unique(np.concatenate([tree.feature[tree.left >= 0] for tree in model.trees]))


def sample_size(model: Model) -> int:
    return min(max(_CELLS // (model.outputs * max(len(explained_features(model)), 1)), _FEWEST_ROWS), _MOST_ROWS)


def gather_sample(data: ScoredData) -> Sample:
    parts = data.attempt(lambda rows: data.cluster.map(data.shards, _explain, data.model))
    whole = Sample(*map(np.concatenate, zip(*parts, strict=True)))
    return Sample(*(array[whole.weights > 0] for array in whole))


def _explain(shard: ScoredShard, model: Model) -> Sample:
    batch, features = shard.sample, explained_features(model)
    rows, label, weight = batch.targets.rows, batch.targets.label, batch.targets.weight
    values, contributions = np.empty((rows, 0)), np.empty((rows, model.outputs, 0))
    if len(features):
        parts = [[array[..., features] for array in part] for part in explain_in_parts(model, batch)]
        values, contributions = map(np.concatenate, zip(*parts, strict=True))
    return Sample(
        np.ones(rows) if weight is None else weight.astype(np.float64),
        np.empty((rows, 0)) if label is None else label.T,
        predict_batch(model, batch, PredictionOptions(strict_shape=True)),
        values,
        contributions,
    )
