"""What `tune` returns, for each kind of task and budget."""

import logging
import time
import tomllib

import numpy as np
import pytest
import xgboost

import distboost as db
from distboost.training.records import drop_records, read_trials
from distboost.tuning import api, fitting
from tests.objectives.tasks import TASKS
from tests.samples import base, few_valued, mixed_table

X, Y = base(900, 5)
QUICK = {"eta": 0.5}


def table(rows=900, seed=0):
    return db.DMatrix(mixed_table(rows, seed), label="positive", drop="y")


def assert_is_trained_again(result, data):
    """But for its record of the trials."""
    drop_records(result.model.model)
    assert result.model.save_raw() == db.train(result.params, data, result.rounds).save_raw()


def test_the_model_is_that_of_its_parameters_and_xgboost_loads_it(tmp_path):
    data = db.DMatrix(X, Y)
    result = db.tune({}, data, average=False)
    assert read_trials(result.model.model).columns == result.trials.to_dict("list")
    assert_is_trained_again(result, data)
    theirs = xgboost.Booster(model_file=bytearray(result.model.save_raw()))
    np.testing.assert_allclose(theirs.inplace_predict(X), result.model.inplace_predict(X), atol=1e-4)
    assert result.trials["status"].tolist().count("best") == 1 and result.metric == "rmse"
    result.save_config(tmp_path / "best.toml")
    assert tomllib.loads((tmp_path / "best.toml").read_text()) == {"rounds": result.rounds, "params": result.params}


def test_it_beats_the_defaults_and_its_estimate_holds_on_new_rows():
    data, test = table(3000), table(20_000, 1)
    result = db.tune({}, data, trials=14)
    loss, untuned = (
        db.evaluate(model, test)["logloss"]
        for model in (result.model, db.train({"objective": "binary:logistic"}, data, 100))
    )
    assert (result.params["objective"], len(result.trials)) == ("binary:logistic", 14)
    assert loss < 0.95 * untuned and result.score == pytest.approx(loss, rel=0.15)


def test_choosing_among_many_trials_does_not_flatter_noise(caplog):
    scores, chosen = [], []
    for seed in range(6):
        data = db.DMatrix(X[:200], np.random.default_rng(seed).random(200) < 0.5)
        result = db.tune({"eval_metric": "auc", "seed": seed} | QUICK, data, trials=30)
        scores.append(result.score)
        chosen.append(result.trials.set_index("status")["score"]["best"])
    assert np.mean(chosen) > 0.54 and np.mean(scores) < np.mean(chosen) - 0.02


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_every_objective(task):
    x, signal = few_valued(400, 3)
    result = db.tune(task.all_params | QUICK | {"max_depth": 2}, task.matrix(db, x, signal.clip(-3, 3)), trials=3)
    assert np.isfinite(result.score) and result.model.num_boosted_rounds() == result.rounds > 0
    assert result.model.model.params.objective == task.all_params["objective"]


def test_what_is_set_stays_fixed():
    given = {"learning_rate": 0.4, "max_depth": 3, "lambda": 7, "monotone_constraints": {"f0": 1}, "seed": 5}
    result = db.tune(given, db.DMatrix(X, Y, feature_names=[f"f{i}" for i in range(5)]), trials=20)
    params = result.model.model.params
    assert (params.eta, params.max_depth, params.reg_lambda, params.seed) == (0.4, 3, 7, 5)
    assert params.monotone_signs(None, 5) == [1, 0, 0, 0, 0]
    assert not {"max_depth", "reg_lambda", "max_cat_threshold"} & set(result.trials)
    assert all(result.trials[name].nunique() > 1 for name in ("min_child_weight", "subsample", "gamma", "reg_alpha"))


@pytest.mark.parametrize("params", [{"tree_method": "exact"}, {"tree_method": "approx"}, {"booster": "dart"}])
def test_other_methods(params):
    data = db.DMatrix(X[:200], Y[:200])
    assert_is_trained_again(db.tune(params | QUICK, data, trials=8), data)


def test_a_given_learning_rate_is_not_changed_by_averaging():
    data = db.DMatrix(X[:200], Y[:200])
    assert_is_trained_again(db.tune(QUICK, data, trials=9), data)


@pytest.mark.parametrize("evaluated", [False, True])
def test_the_model_is_the_mean_of_the_best_trials_models(evaluated, monkeypatch):
    parts, train = [], api.train
    monkeypatch.setattr(api, "train", lambda *args, **options: parts.append(train(*args, **options)) or parts[-1])
    noisy = np.digitize(Y + 2 * np.random.default_rng(0).standard_normal(len(Y)), [-1, 1])
    data, valid = db.DMatrix(X[:600], noisy[:600]), db.DMatrix(X[600:], noisy[600:])
    result = db.tune({"objective": "multi:softprob", "num_class": 3}, data, [(valid, "valid")] * evaluated, trials=16)
    assert len(parts) == 3 == result.trials["status"].isin(["best", "averaged"]).sum() and "3 trials" in result.method
    mean = np.mean([part.predict(X, output_margin=True) for part in parts], axis=0)
    theirs = xgboost.Booster(model_file=bytearray(result.model.save_raw()))
    for model in (result.model, theirs):
        np.testing.assert_allclose(model.inplace_predict(X, predict_type="margin"), mean, atol=1e-5)
        assert model.num_boosted_rounds() == result.rounds == sum(part.num_boosted_rounds() for part in parts)
    loss = db.evaluate(result.model, valid)["mlogloss"]
    alone = db.evaluate(db.train(result.params, data, result.rounds), valid)["mlogloss"]
    assert alone == pytest.approx(loss, rel=0.03) and (result.score == loss) == evaluated


def test_an_average_keeps_constraints_and_its_first_rounds_are_a_model():
    y = np.sin(3 * X[:, 0]) + X[:, 0] + np.random.default_rng(0).standard_normal(len(X))
    result = db.tune({"monotone_constraints": [1]}, db.DMatrix(X, y), trials=9)
    rows = np.tile(X[:1], (200, 1))
    rows[:, 0] = np.linspace(-3, 3, 200)
    assert "averages" in result.method and (np.diff(result.model.predict(rows)) >= 0).all()
    half, whole = (result.model.predict(X, iteration_range=(0, end)) for end in (result.rounds // 2, 0))
    assert np.std(half) > 0.7 * np.std(whole)


def test_both_ways_of_growing_and_the_handling_of_categories_are_searched():
    trials = db.tune(QUICK, table(), trials=30).trials
    assert all(trials[name].nunique() > 1 for name in ("grow_policy", "cat_l2", "cat_smooth", "min_data_per_group"))
    by_leaf = trials["grow_policy"] == "lossguide"
    assert ((trials["max_depth"] == 0) == by_leaf).all() and ((trials["max_leaves"] > 0) == by_leaf).all()
    assert "max_leaves" not in db.tune({"grow_policy": "depthwise"} | QUICK, table()).trials


def test_leaves_are_searched_for_leaf_wise_trees():
    result = db.tune({"grow_policy": "lossguide"} | QUICK, table())
    assert result.trials["max_leaves"].nunique() > 2 and set(result.trials["max_depth"]) == {0}


def test_with_nothing_left_to_search_it_chooses_the_rounds():
    names = "max_depth min_child_weight reg_lambda subsample colsample_bynode colsample_bytree gamma reg_alpha"
    result = db.tune(dict.fromkeys(names.split(), 1) | QUICK, db.DMatrix(X, Y), max_time=600)
    assert len(result.trials) == 1 and result.rounds > 1


def test_the_scales_of_labels_and_weights_do_not_matter():
    plain, scaled = (db.tune(QUICK, db.DMatrix(X, Y * k, weight=np.full(900, 1 / k)), trials=6) for k in (1, 1000))
    assert scaled.score == pytest.approx(1000 * plain.score, rel=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("seconds", [0.001, 1.0])
def test_time_runs_out(seconds, threads, monkeypatch):
    """On a clock that only rounds move, so that a busy machine changes nothing."""
    clock, boost = [0.0], fitting.Run.boost
    monkeypatch.setattr(fitting.Run, "boost", lambda *args: (clock.append(clock[-1] + 1e-4), boost(*args)))
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: len(clock) * 1e-4)
    result = db.tune({"nthread": threads}, db.DMatrix(X, Y), max_time=seconds)
    assert result.rounds >= 1 and time.monotonic() <= seconds + 0.001
    if seconds == 1:
        assert time.monotonic() > 0.7 and len(result.trials) > 8
    else:
        assert "time allowed only one fold" in result.method


def test_a_given_set_scores_the_trials_and_stops_the_final_fit():
    valid = table(500, 1)
    result = db.tune({"eval_metric": ["logloss", "auc"]}, table(), [(valid, "later")])
    assert result.score == db.evaluate(result.model, valid, "auc")["auc"] and result.metric == "auc"
    assert "evaluation set 'later'" in result.method and "optimistic" in result.method
    assert result.model.get_dump() == db.train(result.params, table(), result.rounds).get_dump()


def test_a_model_of_noise_is_called_suspect(caplog):
    db.tune({"eta": 1, "reg_lambda": 0}, db.DMatrix(X, np.random.default_rng(9).standard_normal(900)), trials=1)
    assert [line.split(":")[0] for line in caplog.messages] == ["The model is no better than a constant"]


def test_notices_are_not_repeated_for_each_fit(caplog):
    caplog.set_level(logging.INFO, "distboost")
    db.tune(QUICK, db.DMatrix(X, np.where(Y > 0, "yes", "no")))
    assert caplog.messages.count("The positive class is 'yes'.") == 1


@pytest.mark.parametrize(
    "params, options, message",
    [
        ({"booster": "gblinear"}, {}, "no gblinear"),
        ({"disable_default_eval_metric": True}, {}, "needs a metric"),
        ({}, {"trials": 0}, "trials must be"),
        ({}, {"max_time": -1}, "max_time must be"),
        ({}, {"nfold": 3, "valid_fraction": 0.1}, "give only one"),
        ({}, {"folds": [], "group_by": "town"}, "give only one"),
        ({}, {"evals": [(table(), "same")]}, "which is the training rows"),
        ({}, {"valid_by": "absent"}, "absent"),
        ({}, {"group_by": "size"}, "too few groups of 'size'"),
        ({"eval_metric": "auc"}, {"folds": [(range(1, 900), [0])], "trials": 1}, "A fold may lack a class"),
        ({}, {"resume": True}, "need save_name"),
    ],
)
def test_bad_arguments_are_named(params, options, message):
    with pytest.raises(db.DistboostError, match=message):
        db.tune(params, table(), **options)
