"""Out-of-fold predictions and the folds' models, beside models that are trained and asked one by one."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import distboost as db
from tests.cross_validation.test_cv import CLASSES, POSITIVE, X, Y

FOLDS = list(KFold(3, shuffle=True, random_state=0).split(X))
NOISY = Y + 3 * np.random.default_rng(0).standard_normal(len(Y))
TASKS = {
    "regression": ({}, {"label": Y, "base_margin": X[:, 0] / 9, "weight": 1 + POSITIVE}),
    "probabilities": ({"objective": "binary:logistic"}, {"label": POSITIVE}),
    "several classes": ({"objective": "multi:softprob", "num_class": 3}, {"label": CLASSES}),
    "class numbers": ({"objective": "multi:softmax", "num_class": 3}, {"label": CLASSES}),
}


def by_each_model(models, data, folds, **options):
    parts = [model.predict(data.slice(test, True), **options) for model, (_, test) in zip(models, folds, strict=True)]
    expected = np.full((data.num_row(), *parts[0].shape[1:]), np.nan, np.float32)
    for part, (_, test) in zip(parts, folds, strict=True):
        expected[test] = part
    return expected


@pytest.mark.parametrize("name", TASKS)
def test_they_are_those_of_training_on_each_fold(name):
    params, targets = TASKS[name]
    data = db.DMatrix(X, **targets)
    table, predictions, models = db.cv(params, data, 4, folds=FOLDS, prediction=True, save_models=True)
    alone = [db.train(params, data.slice(train), 4) for train, _ in FOLDS]
    assert table.equals(db.cv(params, data, 4, folds=FOLDS))
    assert [model.get_dump() for model in models] == [model.get_dump() for model in alone]
    np.testing.assert_array_equal(predictions, by_each_model(alone, data, FOLDS))


@pytest.mark.parametrize("params", [{}, {"booster": "dart", "rate_drop": 0.3}, {"booster": "gblinear", "eta": 1.9}])
def test_after_early_stopping_they_are_those_of_the_best_round(params, workers):
    data, options = db.DMatrix(X, NOISY), {"folds": FOLDS, "prediction": True, "save_models": True}
    stopped = db.cv(params, data, 300, early_stopping_rounds=2, workers=workers, **options)
    rounds = len(stopped.table)
    assert rounds < 298 and [model.num_boosted_rounds() for model in stopped.models] == [rounds] * 3
    np.testing.assert_array_equal(stopped.predictions, db.cv(params, data, rounds, **options).predictions)
    np.testing.assert_allclose(stopped.predictions, by_each_model(stopped.models, data, FOLDS), atol=1e-5)
    errors = [np.sqrt(np.mean((stopped.predictions[test] - NOISY[test]) ** 2)) for _, test in FOLDS]
    assert np.mean(errors) == pytest.approx(stopped.table["test-rmse-mean"].iloc[-1], rel=1e-5)


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), ShuffleSplit(1, random_state=0)], ids=["forward", "unsorted"])
def test_rows_that_no_fold_tests_get_nan(splitter):
    data, folds = db.DMatrix(X, Y), list(splitter.split(X))
    result = db.cv({}, data, 3, folds=folds, prediction=True, save_models=True)
    assert np.isnan(result.predictions).any()
    np.testing.assert_array_equal(result.predictions, by_each_model(result.models, data, folds))


def test_repeated_folds_average_their_margins():
    data, folds = db.DMatrix(X, POSITIVE), list(RepeatedKFold(n_splits=2, n_repeats=2, random_state=0).split(X))
    result = db.cv({"objective": "binary:logistic"}, data, 3, folds=folds, prediction=True, save_models=True)
    margins = [by_each_model(result.models[i : i + 2], data, folds[i : i + 2], output_margin=True) for i in (0, 2)]
    np.testing.assert_allclose(result.predictions, 1 / (1 + np.exp(-np.mean(margins, axis=0))), rtol=1e-5)


@pytest.mark.parametrize("step", [1, -1])
def test_scattered_queries_come_back_in_the_order_of_the_data(step):
    qid = np.arange(len(X)) % 45
    folds = [(np.flatnonzero(qid % 3 != fold), np.flatnonzero(qid % 3 == fold)[::step]) for fold in range(3)]
    data = db.DMatrix(X, CLASSES, qid=qid)
    result = db.cv({"objective": "rank:ndcg"}, data, 3, folds=folds, prediction=True, save_models=True)
    np.testing.assert_array_equal(result.predictions, by_each_model(result.models, db.DMatrix(X), folds))


def test_only_what_is_asked_for_is_returned():
    data = db.DMatrix(X, Y)
    assert db.cv({}, data, 1, prediction=True).models is db.cv({}, data, 1, save_models=True).predictions is None


def test_folds_that_cannot_be_put_together_are_refused():
    data, objectives = db.DMatrix(X, POSITIVE), iter(["reg:squarederror", "reg:logistic", "reg:logistic"])
    with pytest.raises(db.ParameterError, match="keep the test rows"):
        db.cv({}, data, fpreproc=lambda train, test, params: (train, test.slice([0, 1]), params), prediction=True)
    with pytest.raises(db.ParameterError, match="same objective"):
        db.cv({}, data, fpreproc=lambda *sets: (*sets[:2], {"objective": next(objectives)}), prediction=True)
