"""Precision, recall, F1, the Brier score and the confusion matrix: beside scikit-learn's, and as an `eval_metric`."""

import math

import numpy as np
import pytest
import xgboost
from scipy.special import expit
from sklearn import metrics as sk

import distboost as db
from distboost.metrics.base import evaluate_all
from distboost.metrics.confusion import ConfusionMatrix
from distboost.metrics.group_sums import group_sums, group_totals
from distboost.metrics.registry import make_metric
from tests.objectives.local_shards import LocalShards, metric_value, objective_for, on_any_sharding, targets_of
from tests.samples import base

SCORERS = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}
LOGISTIC = objective_for("binary:logistic")
each_weighting = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])


def sample(classes, weighted, rows=3000):
    """Labels, margins for each class that tell something about them, and weights of many sizes, some of them zero."""
    rng = np.random.default_rng(classes)
    label = rng.integers(0, classes, rows)
    margins = (rng.standard_normal((rows, classes)) + np.eye(classes)[label]).round(1)  # with ties
    weight = np.float64(np.float32(10 ** rng.uniform(-4, 4, rows) * (rng.random(rows) < 0.9)))
    return label, margins, weight if weighted else None


def matrix_of(name, objective, targets, margins):
    metrics = [ConfusionMatrix(name, objective)]
    return on_any_sharding(targets, margins, lambda data: evaluate_all(metrics, data)[0])


@each_weighting
@pytest.mark.parametrize("suffix", ["", "@0.3", "@2"])
def test_two_classes(suffix, weighted):
    label, margins, weight = sample(2, weighted, rows=140_000)  # more than are scored at a time
    margin, targets = margins[:, 1] - margins[:, 0], targets_of(label, weight=weight)
    probability = LOGISTIC.transform(margin[:, None])[:, 0]
    predicted = probability > np.float32(suffix[1:] or 0.5)
    for stem, scorer in SCORERS.items():
        expected = scorer(label, predicted, sample_weight=weight, zero_division=0)
        assert metric_value(stem + suffix, LOGISTIC, targets, margin) == pytest.approx(expected, rel=1e-11)
    (matrix,) = matrix_of("confusion" + suffix, LOGISTIC, targets, margin)
    np.testing.assert_allclose(matrix, sk.confusion_matrix(label, predicted, sample_weight=weight), rtol=1e-11)
    expected = sk.brier_score_loss(label, np.float64(probability), sample_weight=weight)
    assert metric_value("brier", LOGISTIC, targets, margin) == pytest.approx(expected, rel=1e-11)


@each_weighting
@pytest.mark.parametrize("classes", [2, 5])
def test_several_classes(classes, weighted):
    label, margins, weight = sample(classes, weighted, rows=30_000)
    objective, targets = objective_for("multi:softmax", num_class=classes), targets_of(label, weight=weight)
    predicted = margins.argmax(axis=1)
    for stem, scorer in SCORERS.items():
        for suffix, average in (("", "macro"), ("@weighted", "weighted")):
            expected = scorer(label, predicted, sample_weight=weight, average=average)
            assert metric_value(stem + suffix, objective, targets, margins) == pytest.approx(expected, rel=1e-11)
    (matrix,) = matrix_of("confusion", objective, targets, margins)
    np.testing.assert_allclose(matrix, sk.confusion_matrix(label, predicted, sample_weight=weight), rtol=1e-11)
    expected = sk.brier_score_loss(label, objective.scores(margins.T).T, sample_weight=weight)
    assert metric_value("brier", objective, targets, margins) == pytest.approx(expected, rel=1e-6)


def test_the_mean_is_over_the_classes_that_are_labelled_or_predicted():
    label, predicted = [0, 0, 1, 1, 2], [0, 3, 1, 0, 0]
    objective, margins = objective_for("multi:softprob", num_class=6), np.eye(6)[predicted]
    for stem, scorer in SCORERS.items():
        expected = scorer(label, predicted, average="macro", zero_division=0)
        assert metric_value(stem, objective, targets_of(label), margins) == pytest.approx(expected)


def test_several_label_columns_are_averaged():
    label, margins, weight = sample(3, True)
    flags, targets = np.eye(3)[label], targets_of(np.eye(3)[label], weight=weight)
    for stem, scorer in SCORERS.items():
        expected = scorer(flags, margins > 0, sample_weight=weight, average="macro")
        assert metric_value(stem, LOGISTIC, targets, margins) == pytest.approx(expected)
    expected = sk.multilabel_confusion_matrix(flags, margins > 0, sample_weight=weight)
    np.testing.assert_allclose(matrix_of("confusion", LOGISTIC, targets, margins), expected)


def test_a_partly_positive_row_counts_for_both_classes():
    targets = targets_of([0.25, 1, 0, 0.5], weight=[4, 1, 1, 2])
    np.testing.assert_array_equal(matrix_of("confusion", LOGISTIC, targets, [1, 1, -1, -1]), [[[2, 3], [1, 2]]])
    assert metric_value("precision", LOGISTIC, targets, [1, 1, -1, -1]) == 2 / 5


def test_raw_margins_become_probabilities_unless_a_threshold_is_stated():
    label, margins, _ = sample(2, False)
    raw, targets, margin = objective_for("binary:logitraw"), targets_of(label), margins[:, 1]
    for name, same in [("f1", "f1"), ("brier", "brier"), ("f1@0.95", f"f1@{expit(0.95)}")]:
        assert metric_value(name, raw, targets, margin) == metric_value(same, LOGISTIC, targets, margin)


@pytest.mark.parametrize("name", [*SCORERS, "brier"])
def test_no_rows_give_nan(name):
    no_rows = LocalShards(targets_of(np.zeros(0)), np.zeros(0), 2)
    assert math.isnan(evaluate_all([make_metric(name, LOGISTIC)], no_rows)[0])


def test_group_sums_are_those_of_exact_arithmetic_in_any_order():
    rng = np.random.default_rng(0)
    groups, terms = rng.integers(0, 4, 5000), 10 ** rng.uniform(-30, 30, 5000)
    whole = group_totals([group_sums(groups, terms, 5)])
    np.testing.assert_allclose(whole, [math.fsum(terms[groups == group]) for group in range(5)], rtol=1e-15)
    parts = np.array_split(rng.permutation(5000), 7)
    np.testing.assert_array_equal(group_totals([group_sums(groups[rows], terms[rows], 5) for rows in parts]), whole)


@pytest.mark.parametrize(
    ("name", "classes", "message"),
    [("f1@0.3", 3, "no threshold"), ("f1@weighted", 0, "the threshold"), ("confusion", 0, "is a table")],
)
def test_what_does_not_fit_is_refused(name, classes, message):
    with pytest.raises(db.ParameterError, match=message):
        make_metric(name, objective_for("multi:softprob", num_class=classes) if classes else LOGISTIC)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("name", "best"), [("precision", max), ("recall", max), ("f1", max), ("brier", min)])
def test_early_stopping_seeks_the_better_value_and_xgboost_loads_the_model(name, best, classes):
    x, y = base(600)
    label = np.digitize(y, [-0.5, 0.5] if classes == 3 else [0.5])
    params = {"objective": "multi:softprob", "num_class": 3} if classes == 3 else {"objective": "binary:logistic"}
    train, valid = db.DMatrix(x[:400], label[:400]), db.DMatrix(x[400:], label[400:])
    params |= {"eval_metric": name, "max_depth": 2}
    model = db.train(params, train, 30, [(valid, "valid")], early_stopping_rounds=5, verbose_eval=False)
    values = model.evaluation_log["valid"][name]
    assert model.best_score == best(values) and min(values) < max(values)
    assert db.evaluate(model, valid) == {name: values[-1]}
    theirs = xgboost.Booster(model_file=model.save_raw())
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(x)), model.predict(x), atol=1e-6)


@pytest.mark.parametrize("run", ["train", "cv"])
def test_a_custom_metric_of_the_same_name_is_minimised_as_in_xgboost(run):
    def negated_f1(probability, data):
        return "f1", -sk.f1_score(data.get_label(), probability > 0.5)

    x, y = base(400)
    params = {"objective": "binary:logistic", "max_depth": 2}
    data, options = db.DMatrix(x, y > 0), {"custom_metric": negated_f1, "early_stopping_rounds": 3}
    if run == "train":
        model = db.train(params, data, 10, [(data, "train")], verbose_eval=False, **options)
        values = model.evaluation_log["train"]["f1"][: model.best_iteration + 1]
    else:
        values = db.cv(params, data, 10, as_pandas=False, **options)["test-f1-mean"]
    assert values[-1] == min(values) < values[0]


def test_metrics_of_several_classes_need_no_objective_with_a_text_label():
    x, y = base(200)
    data = db.DMatrix(x, np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])])
    model = db.train({"eval_metric": ["mlogloss", "f1@weighted"]}, data, 1, [(data, "train")], verbose_eval=False)
    assert list(model.evaluation_log["train"]) == ["mlogloss", "f1@weighted"]
