"""Each metric beside XGBoost's and scikit-learn's, and to the bit over 1, 3 and 7 shards."""

import math

import numpy as np
import pytest
import xgboost
from scipy.special import expit
from sklearn import metrics as sk

from distboost.errors import ParameterError
from distboost.metrics.base import evaluate_all
from distboost.metrics.registry import METRICS, is_maximized, make_metric
from tests.objectives import tasks
from tests.objectives.local_shards import LocalShards, metric_value, objective_for, targets_of
from tests.objectives.tasks import Task, matrix_of
from tests.oracle import XGBOOST_34

BINARY = Task("binary:logistic", tasks.binary)
CLASSES = Task("multi:softprob", tasks.classes, {"num_class": 4})
GRADES = Task("rank:ndcg", tasks.grades)
HITS = Task("rank:map", tasks.hits)
POSITIVE = Task("reg:gamma", tasks.positive)
OURS_ALONE = {"ams", "precision", "recall", "f1", "brier"}  # these have other references
AFT_NAMES = "aft-nloglik interval-regression-accuracy"

BESIDE_XGBOOST = [
    (task, name)
    for task, names in [
        (Task("reg:squarederror", tasks.two_columns), "rmse mae mape"),
        (Task("reg:pseudohubererror", tasks.real, {"huber_slope": 2.5}), "mphe"),
        (POSITIVE, "rmsle poisson-nloglik gamma-nloglik gamma-deviance tweedie-nloglik@1.3"),
        (Task("reg:quantileerror", tasks.real, {"quantile_alpha": [0.1, 0.6]}, True), "quantile"),
        (Task("reg:expectileerror", tasks.real, {"expectile_alpha": [0.1, 0.6]}, True), "expectile"),
        (BINARY, "logloss error error@0.7 auc aucpr"),
        (Task("reg:logistic", tasks.shares), "logloss error auc aucpr"),
        (Task("binary:logistic", tasks.two_flags, needs_34=True), "auc aucpr"),
        (CLASSES, "mlogloss merror auc aucpr"),
        (Task("multi:softmax", tasks.classes, {"num_class": 4}), "mlogloss auc"),
        (GRADES, "ndcg@5- ndcg@1000- auc"),
        (Task("rank:ndcg", tasks.grades, {"ndcg_exp_gain": False}), "ndcg@5-"),
        (HITS, "map@5 map@5- map@1000 pre@4 pre aucpr"),
        (Task("survival:cox", tasks.signed_times), "cox-nloglik"),
        (Task("survival:aft", tasks.bounds, {"aft_loss_distribution_scale": 0.8}), AFT_NAMES),
        (Task("survival:aft", tasks.bounds, {"aft_loss_distribution": "extreme"}), "aft-nloglik"),
    ]
    for name in names.split()
]


def xgboost_value(name, task, arrays, margins):
    matrix = matrix_of(xgboost, np.zeros((len(margins), 1)), {**arrays, "base_margin": margins})
    booster = xgboost.Booster({**task.all_params, "eval_metric": name, "nthread": 1}, [matrix])
    return float(booster.eval(matrix).rpartition(":")[2])


def arrays_of(targets):
    return {name: array.T for name, array in targets.arrays().items()}


@pytest.mark.parametrize(("task", "name"), BESIDE_XGBOOST, ids=str)
@pytest.mark.parametrize("tied", [False, True], ids=["distinct", "tied"])
def test_values_are_xgboosts(task, name, tied):
    objective, targets, margins = task.scored()
    margins = margins.round() if tied else margins
    value = metric_value(name, objective, targets, margins)
    if task.needs_34 and not XGBOOST_34:
        pytest.skip("XGBoost 3.2 does this another way")
    assert value == pytest.approx(xgboost_value(name, task, arrays_of(targets), margins), rel=2e-6)


@pytest.mark.parametrize("name", ["ams@0.25", "ams@0"])
def test_median_significance_is_xgboosts(name):
    objective, targets, margins = BINARY.scored()
    margins += targets.label.T
    expected = xgboost_value(name, BINARY, arrays_of(targets), margins)
    assert metric_value(name, objective, targets, margins) == pytest.approx(expected, rel=2e-6)


def test_every_metric_is_compared():
    assert {name.partition("@")[0] for _, name in BESIDE_XGBOOST} | OURS_ALONE == set(METRICS)


@pytest.mark.parametrize(
    ("task", "name", "reference"),
    [
        (POSITIVE, "rmse", sk.root_mean_squared_error),
        (POSITIVE, "rmsle", sk.root_mean_squared_log_error),
        (POSITIVE, "mae", sk.mean_absolute_error),
        (POSITIVE, "mape", sk.mean_absolute_percentage_error),
        (POSITIVE, "gamma-deviance", sk.mean_gamma_deviance),
        (Task("reg:quantileerror", tasks.real, {"quantile_alpha": 0.5}), "quantile", sk.mean_pinball_loss),
        (BINARY, "logloss", sk.log_loss),
        (BINARY, "auc", sk.roc_auc_score),
        (BINARY, "error", lambda y, p, **weights: sk.zero_one_loss(y, p > 0.5, **weights)),
        (CLASSES, "mlogloss", sk.log_loss),
        (CLASSES, "merror", lambda y, p, **weights: sk.zero_one_loss(y, p.argmax(axis=1), **weights)),
        (
            CLASSES,
            "auc",
            lambda y, p, **weights: sk.roc_auc_score(y, p, multi_class="ovr", average="weighted", **weights),
        ),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_values_are_scikit_learns_on_the_predictions(task, name, reference):
    # Enough rows for several blocks of scores and several batches of steps.
    objective, targets, margins = task.scored(rows=40_000 if task is CLASSES else 140_000)
    expected = reference(
        targets.label[0], objective.transform(margins).squeeze(), sample_weight=np.float64(targets.weight)
    )
    assert metric_value(name, objective, targets, margins) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_auc_is_exact_with_ties_zeros_and_wild_weights(seed):
    rng = np.random.default_rng(seed)
    rows = [2, 5, 50, 3000, 3000, 50_000][seed]
    label = np.append([0, 1], rng.integers(0, 2, rows - 2))
    # Sorted, so that no shard resembles the whole; a third of the scores are 0.0 or -0.0.
    score = np.sort(np.float32((rng.standard_normal(rows) + label).round(seed) * rng.integers(-1, 2, rows)))
    weight = np.float32(10 ** rng.uniform(-3, 3, rows) * np.append([1, 1], rng.random(rows - 2) < 0.9))
    for weights in (None, np.float64(weight)):
        value = metric_value("auc", objective_for("binary:logitraw"), targets_of(label, weight=weights), score)
        assert value == pytest.approx(sk.roc_auc_score(label, score, sample_weight=weights), abs=1e-12)


def test_tied_scores_are_not_sent_to_one_shard():
    class Counting(LocalShards):
        def exchange(self, send, receive, *args):
            self.sent = sum(len(scores.keys) for messages in self.map(send, *args) for (scores,) in messages)
            return super().exchange(send, receive, *args)

    data = Counting(targets_of(np.arange(90_000) % 2), np.zeros(90_000), 3)
    assert evaluate_all([make_metric("auc", objective_for("binary:logistic"))], data) == [0.5]
    assert data.sent == 0


@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_an_area_with_one_class_is_nan_and_says_so(name):
    with pytest.warns(UserWarning, match="both positive and negative"):
        assert math.isnan(metric_value(name, objective_for("binary:logistic"), targets_of([1, 1, 1]), [0, 1, 2]))


def test_multiclass_auc_leaves_out_an_absent_class():
    objective = objective_for("multi:softprob", num_class=3)
    assert metric_value("auc", objective, targets_of([0, 2, 0, 2]), np.eye(3)[[0, 2, 0, 2]]) == 1


@pytest.mark.parametrize(("task", "name"), [*BESIDE_XGBOOST, (BINARY, "ams@0.1")], ids=str)
@pytest.mark.filterwarnings("ignore:auc")
def test_no_rows_give_nan(task, name):
    objective, targets, margins = task.scored()
    no_rows = LocalShards(targets.take(np.arange(0)), margins[:0], 2)
    (value,) = evaluate_all([make_metric(name, objective)], no_rows)
    assert math.isnan(value)


def test_a_row_without_weight_is_ignored():
    assert metric_value("mape", objective_for("reg:squarederror"), targets_of([0, 2], weight=[0, 1]), [1, 1]) == 0.5


def test_raw_margins_become_probabilities_unless_a_threshold_is_stated():
    _, targets, margins = BINARY.scored()
    raw, logistic = objective_for("binary:logitraw"), objective_for("binary:logistic")
    for name, same in [("logloss", "logloss"), ("error", "error"), ("error@1", f"error@{expit(1)}")]:
        assert metric_value(name, raw, targets, margins) == metric_value(same, logistic, targets, margins)


def test_ndcg_is_uncut_by_default_and_weighs_every_query():
    rng = np.random.default_rng(0)
    label, score, weight = rng.integers(0, 4, (5, 60)), rng.standard_normal((5, 60)), np.array([1, 2, 3, 4, 10])
    label[-1] = 0
    targets = targets_of(label.ravel(), query=np.arange(5).repeat(60), weight=weight.repeat(60))
    expected = sk.ndcg_score(2**label - 1, score, sample_weight=weight)
    assert metric_value("ndcg-", objective_for("rank:ndcg"), targets, score.ravel()) == pytest.approx(expected)
    assert metric_value("ndcg", objective_for("rank:ndcg"), targets, score.ravel()) == pytest.approx(expected + 0.5)


def test_rows_without_query_ids_are_one_query():
    objective, targets, margins = BINARY.scored(weighted=False)
    expected = sk.average_precision_score(targets.label[0], margins)
    assert metric_value("map", objective, targets, margins) == pytest.approx(expected)


def test_ams_cuts_tied_rows_in_proportion():
    value = metric_value("ams@0.5", objective_for("binary:logistic"), targets_of([1] * 20 + [0] * 20), np.zeros(40))
    assert value == pytest.approx(math.sqrt(2 * (30 * math.log(1.5) - 10)))


def test_metrics_together_equal_metrics_apart():
    objective, targets, margins = CLASSES.scored()
    metrics = [make_metric(name, objective) for name in ("merror", "auc", "mlogloss", "aucpr")]
    data = LocalShards(targets, margins, 3)
    assert evaluate_all(metrics, data) == [evaluate_all([metric], data)[0] for metric in metrics]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("loglos", "logloss"),
        ("nonsense", "The metrics are rmse"),
        ("rmse@2", "nothing after"),
        ("auc-", "nothing after"),
        ("tweedie-nloglik", "variance power"),
        ("tweedie-nloglik@2", "variance power"),
        ("error@high", "threshold"),
        ("ndcg@0", "top rows"),
        ("ndcg@2.5", "whole number"),
        ("ams", "share of rows"),
        ("mlogloss", "does not fit binary:logistic"),
    ],
)
def test_a_bad_name_is_explained(name, message):
    with pytest.raises(ParameterError, match=message):
        make_metric(name, objective_for("binary:logistic"))


@pytest.mark.parametrize("name", ["ndcg", "cox-nloglik", "aft-nloglik"])
def test_a_metric_of_one_score_refuses_several(name):
    targets = targets_of([1, 0], lower_bound=[1, 1], upper_bound=[2, 2])
    with pytest.raises(ParameterError, match="needs one score a row"):
        metric_value(name, objective_for("reg:squarederror"), targets, np.zeros((2, 3)))


@pytest.mark.parametrize("name", ["mlogloss", "merror", "auc", "aucpr"])
def test_a_multiclass_metric_states_the_label_rule_that_it_checks(name):
    metric = make_metric(name, objective_for("multi:softprob", num_class=3))
    assert metric.bad_labels(targets_of([0, 0.5, 2, 3])).tolist() == [False, True, False, True]
    assert metric.label_rule.startswith("whole numbers from 0 to 2")


def test_names_and_directions():
    assert make_metric("error@0.5", objective_for("binary:logistic")).name == "error"
    higher = ["auc", "aucpr", "ndcg@5-", "map", "pre@3", "ams@0.1", "interval-regression-accuracy", "precision_of_mine"]
    lower = ["rmse", "mape", "mae", "error@0.3", "logloss", "aft-nloglik", "tweedie-nloglik@1.5", "my_loss"]
    assert all(map(is_maximized, higher)) and not any(map(is_maximized, lower))
