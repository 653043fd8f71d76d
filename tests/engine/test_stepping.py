"""Training by hand with update, boost and eval."""

import pickle

import numpy as np
import pytest

import distboost as db
from distboost.engine import stepping
from tests.model.peers import assert_close, peer
from tests.samples import base

PARAMS = {"max_depth": 3, "subsample": 0.8, "nthread": 1}


@pytest.fixture
def sets():
    return db.DMatrix(*base(300)), db.DMatrix(*base(100, seed=1))


def rmse(booster, matrix):
    return np.sqrt(np.mean((booster.predict(matrix) - matrix.get_label()) ** 2))


def values_in(line):
    return {name: float(value) for name, value in (field.split(":") for field in line.split("\t")[1:])}


def test_updates_give_the_model_of_train_and_load_the_rows_once(sets, monkeypatch):
    train, valid = sets
    runs, make_run = [], stepping.Run
    monkeypatch.setattr(stepping, "Run", lambda *args, **kwargs: runs.append(1) or make_run(*args, **kwargs))
    ours = db.Booster(PARAMS, [train])
    for index in range(6):
        ours.update(train, index)
        assert values_in(ours.eval(valid, "valid")) == pytest.approx({"valid-rmse": rmse(ours, valid)})
        assert values_in(ours.eval(train)) == pytest.approx({"eval-rmse": rmse(ours, train)})
    assert len(runs) == 3  # one for each new matrix
    assert ours.save_raw() == db.train(PARAMS, train, 6).save_raw()
    assert pickle.loads(pickle.dumps(ours)).save_raw() == ours.save_raw()


def test_updates_follow_new_labels_and_parameters(sets):
    train, _ = sets
    ours = db.Booster(PARAMS)
    ours.update(train, 0)
    for params, label in [({"max_depth": 1}, None), ({"max_bin": 8}, None), ({}, -train.get_label())]:
        if label is not None:
            train.set_label(label)
        expected = db.train(params, train, 1, xgb_model=ours)
        ours.set_param(params)
        ours.update(train)
        assert ours.save_raw() == expected.save_raw()


@pytest.mark.parametrize("params", [PARAMS, PARAMS | {"booster": "dart", "one_drop": True}])
def test_a_loop_with_its_own_gradients(sets, params):
    train, _ = sets

    def squared_error(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    ours = db.Booster(params, [train])
    for index in range(3):
        ours.boost(train, index, *squared_error(ours.predict(train, output_margin=True, training=True), train))
    assert_close(ours.predict(train), db.train(params, train, 3, obj=squared_error).predict(train))


def test_a_loaded_model_evaluates_as_in_xgboost_and_stays_as_it_was():
    theirs, x, y, matrix = peer("categories")
    ours = peer("categories").ours()

    def largest(margins, matrix):
        return "largest", float(margins.max())

    line = ours.eval_set([(db.DMatrix(x, y), "all")], 7, largest)
    assert line.startswith("[7]\t")
    assert values_in(line) == pytest.approx(values_in(theirs.eval_set([(matrix, "all")], 7, largest)), rel=1e-5)
    assert ours.save_raw() == peer("categories").ours().save_raw()


@pytest.mark.parametrize("name", ["categories", "pruned", "sparse", "vector leaves"])
def test_xgboosts_models_continue(name):
    _, x, y, _ = peer(name)
    ours, matrix = peer(name).ours(), db.DMatrix(x, y)
    before, error = ours.predict(x), rmse(ours, matrix)
    ours.update(matrix, 5)
    np.testing.assert_array_equal(ours[:5].predict(x), before)
    assert values_in(ours.eval(matrix))["eval-rmse"] == pytest.approx(rmse(ours, matrix))
    assert rmse(ours, matrix) < error


def test_a_booster_without_a_model_says_so(sets):
    with pytest.raises(db.ModelError, match="no model yet"):
        db.Booster(PARAMS).predict(sets[0])
    with pytest.raises(db.ParameterError, match="must be a DMatrix, not a ndarray"):
        db.Booster(PARAMS).update(np.zeros((3, 3)))
