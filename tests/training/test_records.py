"""What a model records beside its trees, and what continued training says."""

import numpy as np
import pyarrow as pa
import pytest

import distboost as db
from distboost.plotting import curves_by_metric
from distboost.training.records import read_later_history, read_trials, store_trials
from tests.samples import base

X, Y = base(400)
TRAIN, VALID = db.DMatrix(X[:200], Y[:200]), db.DMatrix(X[200:], Y[200:])


def train(rounds, **options):
    return db.train({"eta": 0.6}, TRAIN, rounds, [(TRAIN, "train"), (VALID, "valid")], verbose_eval=False, **options)


def test_the_curves_of_a_model_that_was_cut_back_go_on_past_its_last_round():
    whole = train(100, early_stopping_rounds=4)
    cut = db.Booster(model_file=train(100, callbacks=[db.callback.EarlyStopping(4, save_best=True)]).save_raw())
    assert len(cut.evaluation_log["valid"]["rmse"]) == cut.num_boosted_rounds() == whole.num_boosted_rounds() - 4
    np.testing.assert_equal(curves_by_metric(cut), curves_by_metric(whole))


def test_further_training_drops_the_records():
    cut = train(100, callbacks=[db.callback.EarlyStopping(4, save_best=True)])
    store_trials(cut.model, "rmse", {"score": [0.5, float("inf")]})
    assert read_trials(db.Booster(model_file=cut.save_raw("json")).model) == ("rmse", {"score": [0.5, float("inf")]})
    continued = train(2, xgb_model=cut).model
    assert (read_later_history(continued), read_trials(continued)) == ({}, None)
    assert read_later_history(cut.model)


@pytest.mark.parametrize(
    ("towns", "shops", "expected"),
    [(["b", "z", "a"], [7, 9, 7], {"town": ["a", "z"], "shop": ["9"]}), (["b", "c", "b"], [7, 7, 8], {})],
)
def test_continued_training_says_which_categories_are_new(towns, shops, expected, caplog):
    def matrix(towns, shops):
        return db.DMatrix(pa.table({"town": towns * 9, "shop": shops * 9}), [0, 1, 2] * 9, categorical="shop")

    first, summary = db.train({}, matrix(["b", "c", "d"], [7, 8, 8]), 1), {}
    db.train({}, matrix(towns, shops), 1, xgb_model=first.save_raw(), summary=summary)
    assert summary["new_categories"] == expected
    assert ("2 in 'town' ('a', 'z'); 1 in 'shop' ('9')" in caplog.text) == bool(expected) == bool(summary["warnings"])
