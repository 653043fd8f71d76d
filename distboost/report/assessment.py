"""All that the report measures on labelled data. The figures are the same on any workers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from distboost.data.distributed_rows import ScoredRows
from distboost.data.matrix import DMatrix
from distboost.data.spec import ColumnKey
from distboost.distributed.shard import ShardedRows
from distboost.engine.evaluation import ScoredData, Scores, Segment, make_metrics, own_metrics, scored_data
from distboost.metrics.classification import with_probabilities
from distboost.metrics.confusion import MAX_MATRIX_CLASSES
from distboost.metrics.group_sums import group_sums, group_totals
from distboost.model.model import Model
from distboost.objectives.base import labels_of
from distboost.objectives.binary import Logistic
from distboost.objectives.registry import make_objective
from distboost.objectives.softmax import SoftProbabilities
from distboost.report.class_curves import ClassCurves, class_curves
from distboost.report.distribution import one_output
from distboost.report.residuals import Residuals, residuals
from distboost.report.sample import Sample, gather_sample, sample_size
from distboost.scoring.scorer import is_classifier, is_multiclass
from distboost.workers import Workers

Result = TypeVar("Result")

SHOWN_OUTPUTS = 10


class Assessment(NamedTuple):
    model: Model
    rows: int
    weighted: bool
    unseen: dict[str, int]
    scores: Scores
    constant_scores: Scores  # of the base score alone, for the metrics where that means something
    confusion: np.ndarray  # [label columns, actual, predicted], or empty
    segments: list[Segment]
    outputs: list[int]  # those that are shown: the commonest classes, or else the first outputs
    curves: dict[int, ClassCurves]  # by output
    residuals: dict[int, Residuals]
    sample: Sample


def assess(
    model: Model, matrix: DMatrix, workers: Workers, metrics: Sequence[str] = (), by: Sequence[ColumnKey] = ()
) -> Assessment:
    """`metrics` replace the default ones: the model's own, and the usual ones for its task."""
    usual = _usual_metrics(model)
    measured = make_metrics(model, metrics or [*(name for name in own_metrics(model) if name not in usual), *usual])
    single = [metric for metric in measured if metric.stem != "confusion"]
    matrices = [metric for metric in measured if metric not in single]
    if not matrices and is_classifier(model) and model.params.num_class <= MAX_MATRIX_CLASSES:
        matrices = make_metrics(model, ["confusion"])
    with scored_data(model, matrix, workers, by=by, sample_size=sample_size(model)) as data:
        dataset, scores = data.dataset, data.measure([*single, *matrices[-1:]])
        confusion = scores.pop(matrices[-1].name) if matrices else np.empty((0, 0, 0))
        comparable = [metric for metric in single if not (metric.ranks_rows or dataset.margin_columns)]
        outputs = _shown_outputs(data)
        return Assessment(
            *(model, dataset.rows, dataset.weighted, dataset.unseen, scores, data.measure_constant(comparable)),
            confusion=confusion,
            segments=data.measure_segments(single) if by else [],
            outputs=outputs,
            curves=_by_output(data, outputs, class_curves) if _has_probabilities(model) else {},
            residuals=_by_output(data, outputs, residuals) if _is_regression(model) else {},
            sample=gather_sample(data),
        )


def _has_probabilities(model: Model) -> bool:
    return isinstance(make_objective(model.params), Logistic | SoftProbabilities)


def _is_regression(model: Model) -> bool:
    return not is_classifier(model) and not model.params.objective.startswith(("rank:", "survival:"))


def _usual_metrics(model: Model) -> list[str]:
    if is_multiclass(model):
        return ["mlogloss", "brier", "auc", "aucpr", "merror", "precision", "recall", "f1"]
    if is_classifier(model):
        of_probabilities = ["logloss", "brier", "auc", "aucpr"] if _has_probabilities(model) else []
        return [*of_probabilities, "error", "precision", "recall", "f1"]
    return ["rmse", "mae"] if _is_regression(model) else []


def _shown_outputs(data: ScoredData) -> list[int]:
    outputs = data.model.outputs
    if outputs <= SHOWN_OUTPUTS or not is_multiclass(data.model):
        return list(range(min(outputs, SHOWN_OUTPUTS)))
    weights = group_totals(data.attempt(ShardedRows.map, _class_weights, outputs))
    return sorted(np.argsort(-weights, kind="stable")[:SHOWN_OUTPUTS].tolist())


def _class_weights(part: ScoredRows, classes: int) -> np.ndarray:
    return group_sums(labels_of(part.targets, "The report")[0], part.targets.weight, classes)


def _by_output(
    data: ScoredData, outputs: list[int], measure: Callable[[ShardedRows], Result | None]
) -> dict[int, Result]:
    objective = with_probabilities(make_objective(data.model.params))

    def measure_one(rows: ShardedRows, output: int) -> Result | None:
        return measure(one_output(rows, objective, output))

    found = {output: data.attempt(measure_one, output) for output in outputs}
    return {output: result for output, result in found.items() if result is not None}
