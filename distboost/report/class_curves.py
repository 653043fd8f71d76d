"""How well a classifier finds one class: its ROC, precision-recall and calibration curves, over all rows."""

from typing import NamedTuple

import numpy as np

from distboost.data.distributed_rows import ScoredRows
from distboost.distributed.shard import ShardedRows
from distboost.metrics.base import evaluate_all, has_partial_labels
from distboost.metrics.confusion import ClassCounts
from distboost.metrics.group_sums import group_sums, group_totals
from distboost.metrics.registry import make_metric
from distboost.objectives.base import labels_of
from distboost.objectives.registry import make_objective
from distboost.params import Params
from distboost.report.distribution import Distribution, GroupedValues, bin_edges

# The curves have a point at these quantiles of each side's probabilities, so no step is longer than half a percent.
_LEVELS = np.linspace(0, 1, 201)
_FLAGGED_SHARES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7])


class Thresholds(NamedTuple):
    """What comes of calling the rows above each threshold positive. The thresholds descend."""

    values: np.ndarray
    flagged: np.ndarray  # the share of all the weight
    false_positive_rate: np.ndarray
    counts: ClassCounts


class ClassCurves(NamedTuple):
    share: float  # of the weight, that the class has
    auc: float
    aucpr: float
    points: Thresholds
    choices: Thresholds  # a few round ones
    calibration: np.ndarray  # float64[2, bins]: the mean probability, and the share of the class


def class_curves(rows: ShardedRows) -> ClassCurves | None:
    """`rows` are from `one_output`. None unless there are rows both of the class and of others."""
    scores = Distribution(rows, 2, _scores_by_label)
    if not scores.totals.all():
        return None
    at = scores.group_quantiles(_LEVELS).ravel()
    # Just below a value too, so that its tied rows make one straight step.
    points = _thresholds(scores, np.concatenate([at, np.nextafter(at, np.float32(-1))]))
    rounded = [float(f"{value:.3g}") for value in scores.quantiles(1 - _FLAGGED_SHARES)]
    identity = make_objective(Params.parse({"objective": "reg:squarederror"}))
    auc, aucpr = evaluate_all([make_metric(name, identity) for name in ("auc", "aucpr")], rows)
    weight, *sums = group_totals(rows.map(_calibration_sums, bin_edges(scores, rows.rows)))
    return ClassCurves(
        *(scores.totals[1] / scores.totals.sum(), auc, aucpr, points),
        choices=_thresholds(scores, np.array([*rounded, 0.5], np.float32)),
        calibration=np.array(sums)[:, weight > 0] / weight[weight > 0],
    )


def _thresholds(scores: Distribution, values: np.ndarray) -> Thresholds:
    values = np.unique(values)[::-1]
    (negatives, positives), (false, true) = scores.totals, scores.weight_above(values).astype(np.float64)
    counts = ClassCounts(true, true + false, np.full(len(values), float(positives)))
    return Thresholds(values, counts.predicted / (negatives + positives), false / negatives, counts)


def _scores_by_label(part: ScoredRows) -> GroupedValues:
    label, weight, score = labels_of(part.targets, "The report")[0], part.targets.weight, part.margins[0]
    # Whether or not this shard has any partly positive rows, it must weigh its rows in the same unit as the others.
    weight = np.ones(len(label), np.float32) if weight is None else weight
    if not has_partial_labels(part):
        return GroupedValues(label.astype(np.int64), score, weight)
    shares = np.stack([1 - label.astype(np.float64), label]) * weight
    return GroupedValues(np.repeat([0, 1], len(label)), np.tile(score, 2), shares.ravel())


def _calibration_sums(part: ScoredRows, edges: np.ndarray) -> np.ndarray:
    """For each bin: the weight, the expected positives and the actual ones."""
    label, weight, score = labels_of(part.targets, "The report")[0], part.targets.weight, part.margins[0]
    bins, factor = edges.searchsorted(score), 1.0 if weight is None else weight.astype(np.float64)
    return np.stack([group_sums(bins, terms, len(edges) + 1) for terms in (weight, score * factor, label * factor)])
