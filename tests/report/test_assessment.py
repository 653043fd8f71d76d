"""The figures behind the report's charts, beside scikit-learn's, numpy's and XGBoost's."""

import os
import signal

import numpy as np
import pytest
import xgboost
from sklearn import calibration
from sklearn import metrics as sk

import distboost as db
from distboost.report import class_curves
from distboost.report.assessment import assess
from distboost.report.data_section import data_section
from distboost.report.page import render
from distboost.report.residuals import LEVELS
from distboost.report.shap_summary import mean_sizes
from tests.samples import base

X, Y = base(3000)
WEIGHT = np.float64(np.float32(np.abs(X[:, 5]) * (X[:, 6] < 1.5)))
TASKS = {
    "binary": ({"objective": "binary:logistic"}, Y > 1),
    "shares": ({"objective": "reg:logistic"}, np.where(np.arange(3000) < 100, 0.3, Y > 1)),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, np.digitize(Y, [-1, 1])),
    "regression": ({}, Y),
}


def trained(task, weight=WEIGHT, rows=slice(None)):
    params, label = TASKS[task]
    data = db.DMatrix(X[rows], label[rows], weight=weight)
    return db.train(params | {"max_depth": 3}, data, 8), data


def page_of(model, data, workers):
    return render(model.model, "sound", "model", data_section("rows", assess(model.model, data, workers)))


@pytest.mark.parametrize(("task", "weight"), [*((task, WEIGHT) for task in TASKS), ("shares", None)])
def test_the_page_is_the_same_on_any_workers(task, weight, threads_workers, process_workers):
    model, data = trained(task, weight)
    assert page_of(model, data, threads_workers) == page_of(model, data, process_workers)


@pytest.mark.slow
def test_a_lost_worker_changes_nothing(threads_workers, monkeypatch):
    model, data = trained("binary")
    expected, edges = page_of(model, data, threads_workers), class_curves.bin_edges
    with db.Workers("processes", count=2, threads=1) as workers:
        victims = workers.group().pids()[:1]

        def kill_and_go_on(*args):
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)
            return edges(*args)

        monkeypatch.setattr(class_curves, "bin_edges", kill_and_go_on)
        assert page_of(model, data, workers) == expected
        assert not victims


@pytest.mark.parametrize("task", ["binary", "classes"])
def test_the_curves_pass_through_scikit_learns_points(task, threads_workers):
    model, data = trained(task)
    found, scores = assess(model.model, data, threads_workers), model.predict(X, strict_shape=True)
    assert list(found.curves) == list(range(scores.shape[1]))
    for output, curves in found.curves.items():
        label, score = TASKS[task][1] == (output if task == "classes" else 1), scores[:, output]
        false, true, thresholds = sk.roc_curve(label, score, sample_weight=WEIGHT, drop_intermediate=False)
        points = curves.points
        above = (-thresholds).searchsorted(-points.values) - 1  # scikit-learn's include the threshold itself
        np.testing.assert_allclose(points.false_positive_rate, false[above], atol=1e-12)
        np.testing.assert_allclose(points.counts.recall(), true[above], atol=1e-12)
        assert curves.auc == pytest.approx(sk.auc(false, true))
        assert sk.auc(points.false_positive_rate, points.counts.recall()) == pytest.approx(curves.auc, abs=1e-3)
        for threshold, precision in zip(curves.choices.values, curves.choices.counts.precision(), strict=True):
            expected = sk.precision_score(label, score > threshold, sample_weight=WEIGHT, zero_division=0)
            assert precision == pytest.approx(expected)


def test_calibration_is_scikit_learns(threads_workers):
    model, data = trained("binary", None, slice(2991))  # so that each decile is one of the scores
    actual, predicted = calibration.calibration_curve(Y[:2991] > 1, model.predict(data), n_bins=10, strategy="quantile")
    found = assess(model.model, data, threads_workers).curves[0].calibration
    np.testing.assert_allclose(found, [predicted, actual], rtol=1e-6)


def test_residuals_are_numpys(threads_workers):
    def quantiles(values, levels, rows=slice(None)):
        return np.quantile(values[rows], levels, weights=WEIGHT[rows], method="inverted_cdf")

    model, data = trained("regression")
    found, predicted = assess(model.model, data, threads_workers).residuals[0], model.predict(X)
    errors, bins = Y - predicted, quantiles(predicted, np.arange(1, 10) / 10).searchsorted(predicted)
    np.testing.assert_array_equal(found.quantiles, quantiles(errors, LEVELS))
    np.testing.assert_array_equal(found.by_prediction, [quantiles(errors, LEVELS, bins == each) for each in range(10)])
    np.testing.assert_allclose(found.shares, np.histogram(errors, found.edges, weights=WEIGHT)[0] / WEIGHT.sum())


def test_the_shap_summary_is_of_xgboosts_values(threads_workers):
    model, data = trained("classes", WEIGHT[:500], slice(500))
    theirs = xgboost.Booster(model_file=model.save_raw()).predict(xgboost.DMatrix(X[:500]), pred_contribs=True)
    expected = np.average(np.abs(theirs[..., :-1]), axis=0, weights=WEIGHT[:500])
    found = assess(model.model, data, threads_workers)
    np.testing.assert_allclose(mean_sizes(found.sample), expected[:, expected.any(axis=0)], atol=1e-6)
    features = data_section("rows", found).shap[2].features
    assert [each.name for each in features[:3]] == [f"f{index}" for index in np.argsort(-expected[2])[:3]]
    # x0 raises the highest class, so its high values lie to the right of its low ones.
    places = {shade: np.mean([float(point.split(",")[0]) for point in points]) for shade, points in features[0].dots}
    assert places[0] < places[2] < places[4]


def test_only_a_sample_reaches_the_driver(threads_workers):
    model, data = trained("regression", None)
    sample = assess(model.model, data, threads_workers).sample
    assert len(sample.values) == len(set(sample.labels[:, 0]) & set(Y)) == 2000
