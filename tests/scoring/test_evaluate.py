"""`evaluate`, beside training's own metrics and XGBoost's."""

import os
import signal

import numpy as np
import pytest
import xgboost

import distboost as db
from distboost.engine import evaluation
from tests.samples import base, mixed_table

X, Y = base(900)


def test_it_equals_what_training_reported_on_every_backend(workers):
    table = mixed_table(900).drop_columns("y").sort_by("x0")
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}
    train, valid = db.DMatrix(table[::2], label="positive"), db.DMatrix(table[1::2], label="positive")
    model = db.train(params, train, 5, evals=[(valid, "valid")], verbose_eval=False)
    reported = {metric: values[-1] for metric, values in model.evaluation_log["valid"].items()}
    assert db.evaluate(model, table[1::2], workers=workers) == reported


@pytest.mark.parametrize(
    ("params", "label", "extras", "metrics"),
    [
        ({}, Y, {"weight": np.abs(X[:, 5]), "base_margin": X[:, 0]}, ["rmse", "mae"]),
        ({"objective": "multi:softmax", "num_class": 3}, np.digitize(Y, [-1, 1]), {}, ["mlogloss", "merror"]),
        ({"objective": "rank:ndcg"}, np.digitize(Y, [-1, 1]), {"group": [30] * 30}, ["ndcg@5"]),
        ({"objective": "survival:aft"}, None, {"label_lower_bound": np.exp(Y), "label_upper_bound": np.exp(Y) * 2}, []),
    ],
)
def test_xgboosts_models_get_xgboosts_scores(params, label, extras, metrics, process_workers):
    data, log = xgboost.DMatrix(X, label, **extras), {}
    params = params | ({"eval_metric": metrics} if metrics else {})
    model = xgboost.train(params, data, 4, evals=[(data, "all")], evals_result=log, verbose_eval=False)
    scores = db.evaluate(model.save_raw(), db.DMatrix(X, label, **extras), metrics, workers=process_workers)
    assert scores == pytest.approx({metric: values[-1] for metric, values in log["all"].items()}, rel=1e-5)


def test_a_lost_worker_changes_nothing(monkeypatch):
    data = db.DMatrix(X, Y > 0)
    model = db.train({"objective": "binary:logistic"}, data, 3)
    expected, check = db.evaluate(model, data, "auc"), evaluation.check_labels
    with db.Workers("processes", count=2, threads=1) as workers:
        victims = workers.group().pids()[:1]

        def kill_and_check(*args):
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)
            check(*args)

        monkeypatch.setattr(evaluation, "check_labels", kill_and_check)
        assert db.evaluate(model, data, "auc", workers=workers) == expected
        assert not victims


@pytest.mark.parametrize(
    ("data", "metrics", "message"),
    [
        (db.DMatrix(X), None, "label"),
        (db.DMatrix(X[:0], Y[:0]), None, "no rows"),
        (db.DMatrix(X, np.where(np.arange(900) == 700, 2, 0)), None, r"1 row breaks.*70[01]"),
        (db.DMatrix(X, X[:, :2] > 0), None, "2 label columns"),
        (db.DMatrix(X, Y > 0), "aucc", "'auc'"),
    ],
)
def test_what_cannot_be_scored_is_refused(data, metrics, message):
    model = db.train({"objective": "binary:logistic"}, db.DMatrix(X, Y > 0), 1)
    with pytest.raises(db.DistboostError, match=message):
        db.evaluate(model, data, metrics)


def test_a_ranking_model_needs_queries():
    model = db.train({"objective": "rank:ndcg"}, db.DMatrix(X, Y > 0, group=[30] * 30), 1)
    with pytest.raises(db.DataError, match="--qid"):
        db.evaluate(model, db.DMatrix(X, Y > 0))
