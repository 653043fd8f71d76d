"""The estimators, beside `train`, XGBoost's estimators and scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import distboost as db
from tests.samples import base, few_valued, mixed_table

X, Y = few_valued(600)
SPECIES = np.array(["ash", "beech", "cedar"])[np.digitize(Y, [-1, 1])]
SMALL = {"n_estimators": 4, "max_depth": 2}


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker", "XGBRFRegressor", "XGBRFClassifier"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arguments_and_defaults_are_xgboosts(name):
    ours, theirs = getattr(db, name)().get_params(), getattr(xgboost, name)().get_params()
    assert ours.keys() - theirs.keys() - {"class_weight"} == {"workers", "validation_fraction"}
    assert ("class_weight" in ours) == name.endswith("Classifier")
    differing = {key for key in theirs if repr(ours[key]) != repr(theirs[key])}
    assert differing <= {"enable_categorical"}  # XGBoost 3.2 has it off


@pytest.mark.parametrize("classes", [2, 3])
def test_classifier_agrees_with_xgboost(classes):
    y = np.digitize(Y, [0, 1.5][: classes - 1])
    ours, theirs = db.XGBClassifier(**SMALL).fit(X, y), xgboost.XGBClassifier(**SMALL).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))


def test_get_xgb_params_trains_the_same_model():
    model = db.XGBRegressor(**SMALL, subsample=0.5, random_state=3, objective="reg:pseudohubererror", huber_slope=2)
    booster = db.train(model.get_xgb_params(), db.DMatrix(X, Y), model.get_num_boosting_rounds())
    np.testing.assert_array_equal(clone(model).fit(X, Y).predict(X), booster.predict(X))
    assert booster.model.params.huber_slope == 2


def test_a_whole_weight_counts_as_repeated_rows():
    weights = np.arange(len(Y)) % 3 + 1
    weighted = db.XGBRegressor(**SMALL).fit(X, Y, sample_weight=weights)
    repeated = db.XGBRegressor(**SMALL).fit(X.repeat(weights, axis=0), Y.repeat(weights))
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-5)


@pytest.mark.parametrize("labels", [SPECIES, np.where(Y > 0, 10, 2), np.where(Y > 0, 1, -1), Y > 0])
def test_classes_survive_files_pickles_and_continuation(labels, tmp_path):
    model = db.XGBClassifier(n_estimators=6).fit(X, labels)
    assert model.score(X, labels) > 0.85
    model.save_model(tmp_path / "model.json")
    loaded = db.XGBClassifier()
    loaded.load_model(tmp_path / "model.json")
    half = db.XGBClassifier(n_estimators=3).fit(X, labels)
    continued = db.XGBClassifier(n_estimators=3).fit(X, labels, xgb_model=half)
    for other in (loaded, pickle.loads(pickle.dumps(model)), continued):
        assert other.predict(X).tolist() == model.predict(X).tolist()
        np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert half.get_booster().num_boosted_rounds() == 3


def test_continuation_keeps_classes_that_the_new_rows_lack():
    first = db.XGBClassifier(**SMALL).fit(X, SPECIES)
    rows = SPECIES != "ash"
    second = db.XGBClassifier(**SMALL).fit(X[rows], SPECIES[rows], xgb_model=first)
    assert second.get_booster().class_names == second.classes_.tolist() == ["ash", "beech", "cedar"]
    with pytest.raises(db.DataError, match="'oak'"):
        db.XGBClassifier(**SMALL).fit(X, np.where(rows, SPECIES, "oak"), xgb_model=first)


def test_a_classifier_loads_a_model_with_a_chosen_positive_class():
    labels = np.where(Y > 0, "bad", "good")
    model = db.XGBClassifier()
    model.load_model(db.train({}, db.DMatrix(X, labels, positive_label="bad"), 8).save_raw())
    assert model.classes_.tolist() == ["bad", "good"]
    assert model.score(X, labels) > 0.85
    with pytest.raises(db.ModelError, match="saved by a regressor"):
        model.load_model(db.XGBRegressor(**SMALL).fit(X, Y).get_booster().save_raw())


@pytest.mark.parametrize(
    ("objective", "twin"), [("multi:softmax", "multi:softprob"), ("binary:logitraw", "binary:logistic")]
)
def test_probabilities_from_objectives_that_return_none(objective, twin):
    y = SPECIES if objective.startswith("multi") else Y > 0
    start = {"binary:logitraw": 0, "binary:logistic": 0.5}
    one, other = (db.XGBClassifier(**SMALL, objective=name, base_score=start.get(name)) for name in (objective, twin))
    np.testing.assert_allclose(one.fit(X, y).predict_proba(X), other.fit(X, y).predict_proba(X), atol=1e-6)


def test_early_stopping_predicts_with_the_best_round():
    x, y = base(400)
    model = db.XGBRegressor(learning_rate=0.8, early_stopping_rounds=3, eval_metric=["rmse", mean_absolute_error])
    training = x[:300], y[:300]
    model.fit(*training, eval_set=[training, (x[300:], y[300:])], verbose=False)
    curve = model.evals_result()["validation_1"]["mean_absolute_error"]
    assert model.best_iteration == np.argmin(curve) == len(curve) - 4
    assert mean_absolute_error(y[300:], model.predict(x[300:])) == pytest.approx(model.best_score, abs=1e-5)


@pytest.mark.parametrize("params", [{"booster": "dart", "rate_drop": 0.3}, {"booster": "gblinear"}])
def test_boosters_that_change_earlier_rounds_go_back_to_the_best(params):
    x, y = base(200)
    model = db.XGBRegressor(learning_rate=0.9, early_stopping_rounds=3, **params)
    model.fit(x[:60], y[:60], eval_set=[(x[60:], y[60:])], verbose=False)
    assert np.sqrt(np.mean((model.predict(x[60:]) - y[60:]) ** 2)) == pytest.approx(model.best_score, rel=1e-6)


def test_the_training_rows_are_evaluated_with_the_weights_given_for_that():
    weights = np.arange(len(Y)) % 3 + 1.0
    model = db.XGBRegressor(**SMALL)
    model.fit(X, Y, sample_weight=weights, eval_set=[(X, Y)] * 2, sample_weight_eval_set=[weights, None], verbose=False)
    errors = (model.predict(X) - Y) ** 2
    scores = [metrics["rmse"][-1] ** 2 for metrics in model.evals_result().values()]
    assert scores == pytest.approx([np.average(errors, weights=weights), errors.mean()], rel=1e-5)


def test_a_custom_objective_gets_labels_predictions_and_weights():
    def squared_error(y_true, y_pred, sample_weight):
        return (y_pred - y_true) * sample_weight, sample_weight

    weights = np.arange(len(Y)) % 3 + 1.0
    custom, built_in = (
        db.XGBRegressor(**SMALL, objective=objective, base_score=0.5).fit(X, Y, sample_weight=weights)
        for objective in (squared_error, "reg:squarederror")
    )
    np.testing.assert_allclose(custom.predict(X), built_in.predict(X), atol=1e-5)
    with pytest.raises(db.ParameterError, match="takes no sample_weight"):
        db.XGBRegressor(objective=lambda y, p: (p - y, y * 0 + 1)).fit(X, Y, sample_weight=weights)


def test_frames_keep_their_names_and_categories():
    frame = mixed_table(500).to_pandas()
    x = frame.drop(columns=["y", "positive"])
    model = db.XGBRegressor(n_estimators=20).fit(x, frame["y"])
    assert model.feature_names_in_.tolist() == x.columns.tolist()
    assert model.feature_importances_[x.columns.get_loc("town")] > 0.05
    np.testing.assert_array_equal(model.predict(x[x.columns[::-1]]), model.predict(x))


def test_a_linear_model_has_coefficients():
    x, _ = base(500, 3)
    model = db.XGBRegressor(booster="gblinear", n_estimators=30, base_score=0).fit(x, x @ [1, -2, 0.5] + 3)
    np.testing.assert_allclose([*model.coef_, *model.intercept_], [1, -2, 0.5, 3], atol=1e-3)
    assert not hasattr(db.XGBRegressor(**SMALL).fit(X, Y), "coef_")


def test_a_forest_is_one_round_of_differing_trees():
    forest = db.XGBRFRegressor(n_estimators=7).fit(X, Y)
    booster = forest.get_booster()
    assert (booster.num_boosted_rounds(), len(set(booster.get_dump()))) == (1, 7)
    assert forest.score(X, Y) > 0.5


def test_ranker_takes_queries_in_all_three_forms():
    relevance, query = np.digitize(Y, [-1, 1, 2]), np.arange(len(Y)) // 20
    frame = pd.DataFrame(X).add_prefix("x").assign(qid=query)
    by_size = db.XGBRanker(**SMALL).fit(X, relevance, group=[20] * 30)
    by_id = db.XGBRanker(**SMALL, eval_metric=ndcg_score)
    by_id.fit(X, relevance, qid=query, eval_set=[(X, relevance)], eval_qid=[query], verbose=False)
    by_column = db.XGBRanker(**SMALL).fit(frame, relevance)
    scores = by_size.predict(X)
    assert scores.tolist() == by_id.predict(X).tolist() == by_column.predict(frame).tolist()
    expected = ndcg_score(relevance.reshape(30, 20), scores.reshape(30, 20))
    assert by_id.evals_result()["validation_0"]["ndcg_score"][-1] == pytest.approx(expected, abs=1e-6)
    assert cross_val_score(by_column, frame, relevance, groups=query, cv=GroupKFold(2)).min() > 0.7
    with pytest.raises(db.ParameterError, match="needs queries"):
        db.XGBRanker().fit(X, relevance)


def test_a_search_shares_one_set_of_workers(process_workers):
    pipeline = make_pipeline(StandardScaler(), db.XGBClassifier(n_estimators=3, workers=process_workers))
    pids = process_workers.group().pids()
    search = GridSearchCV(pipeline, {"xgbclassifier__max_depth": [1, 4]}, cv=2).fit(X, SPECIES)
    assert search.best_params_ == {"xgbclassifier__max_depth": 4}
    assert search.best_estimator_[-1].workers is process_workers
    assert process_workers.group().pids() == pids


def test_a_search_on_several_processes_gives_the_same_scores():
    model = db.XGBRegressor(n_estimators=3, workers=db.Workers(threads=1))
    grid = {"max_depth": [1, 3], "eta": [0.1, 0.5]}
    serial, parallel = (GridSearchCV(model, grid, cv=2, n_jobs=jobs).fit(X, Y).cv_results_ for jobs in (1, 2))
    assert serial["mean_test_score"].tolist() == parallel["mean_test_score"].tolist()
    assert len(set(serial["mean_test_score"])) == 4


def test_repr_shows_only_what_was_changed():
    assert repr(db.XGBRFClassifier(max_depth=3, huber_slope=2)) == "XGBRFClassifier(max_depth=3, huber_slope=2)"
