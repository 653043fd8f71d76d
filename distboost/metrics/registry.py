"""The metrics by name."""

from collections.abc import Collection

from distboost.errors import ParameterError, suggestion
from distboost.metrics import auc, classification, confusion, ranking, regression, survival
from distboost.metrics.base import Metric
from distboost.objectives.base import Objective
from distboost.objectives.registry import make_objective
from distboost.objectives.softmax import SoftProbabilities
from distboost.params import Params

_CLASSES: list[type[Metric]] = [
    regression.RootMeanSquaredError,
    regression.RootMeanSquaredLogError,
    regression.MeanAbsoluteError,
    regression.MeanAbsolutePercentageError,
    regression.MeanPseudoHuberError,
    regression.PoissonLikelihood,
    regression.GammaLikelihood,
    regression.GammaDeviance,
    regression.TweedieLikelihood,
    regression.QuantileLoss,
    regression.ExpectileLoss,
    classification.LogLoss,
    classification.Error,
    classification.Brier,
    classification.MulticlassLogLoss,
    classification.MulticlassError,
    confusion.Precision,
    confusion.Recall,
    confusion.F1,
    auc.RocAuc,
    auc.PrecisionRecallAuc,
    auc.MedianSignificance,
    ranking.Ndcg,
    ranking.MeanAveragePrecision,
    ranking.PrecisionAtK,
    survival.CoxLikelihood,
    survival.AftLikelihood,
    survival.IntervalAccuracy,
]
METRICS = {metric.stem: metric for metric in _CLASSES}


def check_metrics(params: Params) -> None:
    """Before any data is read. If the label is to decide the objective, only the names can be checked."""
    for name in params.eval_metric:
        if "objective" in params.given():
            make_metric(name, make_objective(params))
        else:
            _metric_class(name)


def make_metric(name: str, objective: Objective) -> Metric:
    if (metric := _metric_class(name)) is classification.Brier and isinstance(objective, SoftProbabilities):
        metric = classification.MulticlassBrier
    return metric(name, objective)


def _metric_class(name: str) -> type[Metric]:
    if is_confusion_matrix(name):
        raise ParameterError(
            f"{name} is a table, so it cannot be an eval_metric. Ask evaluate (distboost eval) for it."
        )
    if (stem := _stem(name)) not in METRICS:
        known = [*METRICS, confusion.ConfusionMatrix.stem]
        hint = suggestion(stem, known) or f" The metrics are {', '.join(METRICS)}."
        raise ParameterError(f"eval_metric {name!r} is unknown.{hint}")
    return METRICS[stem]


def is_confusion_matrix(name: str) -> bool:
    return _stem(name) == confusion.ConfusionMatrix.stem


def is_maximized(name: str, eval_metric: Collection[str] | None = None) -> bool:
    """Whether higher is better. A custom metric is judged by how its name begins, as in XGBoost.

    Pass the run's `eval_metric` where `name` may be a custom metric's. XGBoost has no `f1` or `recall` and minimises
    them, so programs often give those names to a negated score.
    """
    stem = _stem(name)
    is_custom = stem in ("f1", "recall") and eval_metric is not None and name not in eval_metric
    if stem in METRICS and not is_custom:
        return METRICS[stem].maximize
    return name.startswith(("auc", "map", "ndcg", "pre")) and not name.startswith("mape")


def _stem(name: str) -> str:
    return name.partition("@")[0].removesuffix("-")
