"""The rows that trials are trained and scored on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit

import distboost as db
from distboost.data.dataset import describe
from distboost.tuning import validation

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"day": RNG.integers(0, 40, 800), "shop": RNG.integers(0, 30, 800), "x": RNG.random(800)})
FRAME["y"] = FRAME["x"] > 0.9


def plan(classes=None, qid=None, **options):
    matrix = db.DMatrix(FRAME, label="y", qid=qid)
    names = ("evaluation_set", "folds", "nfold", "valid_fraction", "valid_by", "group_by")
    with db.Workers() as workers:
        dataset = describe(matrix)
        found = validation.ValidationOptions(**dict.fromkeys(names) | options).plan(matrix, dataset, classes, workers)
    in_order = FRAME if qid is None else FRAME.iloc[dataset.queries.order]
    return [[in_order[mask] for mask in fold] for fold in found.folds], found.description


def test_small_data_gets_stratified_folds_that_test_each_row_once():
    folds, description = plan(FRAME["y"].to_numpy())
    assert description == "4 stratified folds of the rows"
    assert sorted(pd.concat([test for _, test in folds]).index) == list(range(800))
    assert np.ptp([test["y"].sum() for _, test in folds]) <= 1
    assert all(len(train) == 600 and train.index.intersection(test.index).empty for train, test in folds)


@pytest.mark.parametrize("options", [{}, {"valid_fraction": 0.3}, {"nfold": 7}])
@pytest.mark.parametrize("together", [{"group_by": "shop"}, {"qid": "shop"}])
def test_groups_and_queries_stay_together(together, options):
    folds, _ = plan(**together, **options)
    assert len(folds) == options.get("nfold", 1 if options else 4)
    assert all(len(test) and not set(train["shop"]) & set(test["shop"]) for train, test in folds)


@pytest.mark.parametrize("options, count", [({}, 4), ({"valid_fraction": 0.1}, 1), ({"nfold": 100}, 20)])
def test_time_only_goes_forward(options, count):
    folds, _ = plan(valid_by="day", **options)
    assert abs(len(folds) - count) <= count // 10 and folds[-1][1]["day"].max() == 39
    for train, test in folds:
        assert set(train.index) == set(FRAME.index[FRAME["day"] < test["day"].min()])


@pytest.mark.parametrize("qid", [None, "shop"])
def test_large_data_gets_a_holdout_and_a_sample(qid, monkeypatch):
    monkeypatch.setattr(validation, "MOST_FOLDED_ROWS", 500)
    monkeypatch.setattr(validation, "MOST_SAMPLED_ROWS", 300)
    ((train, test),), description = plan(qid=qid)
    assert description.startswith("a random 20% of the ") and description.endswith("samples of up to 300 rows")
    assert 150 < len(train) < 450 and 50 < len(test) < 300 and train.index.intersection(test.index).empty
    if qid:
        assert len(train) == FRAME["shop"].isin(train["shop"]).sum()


def test_given_folds_are_used_as_they_are():
    splitter = ShuffleSplit(2, train_size=0.5, test_size=0.1, random_state=0)
    folds, _ = plan(folds=splitter)
    expected = [[sorted(rows) for rows in split] for split in splitter.split(FRAME)]
    assert [[list(side.index) for side in fold] for fold in folds] == expected
