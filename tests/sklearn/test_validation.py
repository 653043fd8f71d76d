"""`validation_fraction` and `class_weight`."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import distboost as db
from distboost.sklearn.imbalance import stratified_holdout
from tests.samples import few_valued, mixed_table

X, Y = few_valued(600)
NOISY = Y + 3 * np.random.default_rng(0).standard_normal(600)
SPECIES = np.array(["ash", "beech", "cedar"])[np.digitize(NOISY, np.quantile(NOISY, [0.05, 0.7]))]
WEIGHT = 1 + X[:, 0]


def trees(estimator):
    return estimator.get_booster().get_dump(with_stats=True)


def test_a_regressor_stops_on_the_rows_of_holdout():
    estimator = db.XGBRegressor(validation_fraction=0.2, early_stopping_rounds=3)
    estimator.fit(X, NOISY, sample_weight=WEIGHT, verbose=False)
    train, valid = db.DMatrix(X, NOISY, weight=WEIGHT).holdout(0.2)
    model = db.train({}, train, 100, [(valid, "valid")], early_stopping_rounds=3, verbose_eval=False)
    assert trees(estimator) == model.get_dump(with_stats=True) and estimator.best_iteration == model.best_iteration < 50


def test_a_classifier_holds_out_the_share_of_each_class():
    held = stratified_holdout(np.unique(SPECIES, return_inverse=True)[1], 0.1)
    assert np.unique(SPECIES[held], return_counts=True)[1].tolist() == [3, 39, 18]
    frame = (
        mixed_table(600).drop_columns(["y", "positive"]).to_pandas().astype({"town": "category", "size": "category"})
    )
    split = db.XGBClassifier(n_estimators=3, validation_fraction=0.1)
    split.fit(frame, SPECIES, eval_set=[(frame, SPECIES)], verbose=False)
    given = [(frame[rows], SPECIES[rows]) for rows in (~held, held)]
    by_hand = db.XGBClassifier(n_estimators=3).fit(*given[0], eval_set=given, verbose=False)
    assert (trees(split), split.evals_result()) == (trees(by_hand), by_hand.evals_result())


def test_a_class_of_one_row_is_trained_on():
    assert stratified_holdout(np.array([0, 0, 1, 2, 2]), 0.9).sum() == 2


def test_a_ranker_holds_out_whole_queries_and_several_labels_work():
    qid, grades = np.arange(600) // 10, np.digitize(Y, [-1, 1])
    ranker = db.XGBRanker(n_estimators=3, validation_fraction=0.3).fit(X, grades, qid=qid, verbose=False)
    train, _ = db.DMatrix(X, grades, qid=qid).holdout(0.3)
    assert trees(ranker) == db.train({"objective": "rank:ndcg"}, train, 3).get_dump(with_stats=True)
    labels = db.XGBClassifier(n_estimators=2, validation_fraction=0.3).fit(X, X[:, :2] > 5, verbose=False)
    assert len(labels.evals_result()["validation_0"]["logloss"]) == 2


def test_it_works_inside_a_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), db.XGBClassifier(early_stopping_rounds=2, validation_fraction=0.2))
    search = GridSearchCV(pipeline, {"xgbclassifier__class_weight": [None, "balanced"]}, cv=2, error_score="raise")
    best = search.fit(X, SPECIES, xgbclassifier__verbose=False).best_estimator_[-1]
    assert best.get_booster().num_boosted_rounds() == best.best_iteration + 3


@pytest.mark.parametrize("kind", [db.XGBClassifier, db.XGBRFClassifier])
@pytest.mark.parametrize("class_weight", ["balanced", {"ash": 7, "cedar": 0.5}])
def test_class_weights_are_scikit_learns(kind, class_weight):
    weight, plain = compute_sample_weight(class_weight, SPECIES), kind(n_estimators=3)
    evals = {"eval_set": [(X[:99], SPECIES[:99])], "verbose": False}
    weighted = clone(plain).set_params(class_weight=class_weight).fit(X, SPECIES, **evals)
    plain.fit(X, SPECIES, sample_weight=weight, sample_weight_eval_set=[weight[:99]], **evals)
    assert (trees(weighted), weighted.evals_result()) == (trees(plain), plain.evals_result())


def test_balanced_classes_count_the_sample_weights():
    estimator = db.XGBClassifier(n_estimators=1, class_weight="balanced").fit(X, Y > 2, sample_weight=WEIGHT)
    assert estimator.intercept_[0] == pytest.approx(0.5)
    assert estimator.get_booster().trees_to_dataframe()["Cover"][0] == pytest.approx(WEIGHT.sum() / 4)


@pytest.mark.parametrize(
    "options, y, message",
    [
        ({"early_stopping_rounds": 2}, SPECIES, "set validation_fraction"),
        ({"validation_fraction": 1}, SPECIES, "between 0 and 1"),
        ({"validation_fraction": 1e-4}, SPECIES, "too few"),
        ({"class_weight": "even"}, SPECIES, "'balanced' or a dict"),
        ({"class_weight": {"oak": 2}}, SPECIES, "names 'oak'"),
        ({"class_weight": {"ash": -1}}, SPECIES, "at least 0"),
        ({"class_weight": {False: 0, True: 0}}, Y > 0, "weight zero"),
        ({"class_weight": "balanced"}, X[:, :2] > 5, "several columns"),
    ],
)
def test_bad_arguments_are_named(options, y, message):
    with pytest.raises(db.DistboostError, match=message):
        db.XGBClassifier(**options).fit(X, y)
