"""XGBoost's own matrices, callbacks and models in distboost, and ours as XGBoost's."""

import pickle
import subprocess
import sys
import warnings
from collections import OrderedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xgboost

import distboost as db
from tests.oracle import needs_xgboost_34, trees_of
from tests.samples import base, mixed_table

pytestmark = needs_xgboost_34

X, Y = base(300, 4)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "real": np.where(X[:, 3] > 1, np.nan, X[:, 0]),
        "whole": (3 * X[:, 1]).astype(np.int16),
        "nullable": pd.array(np.where(X[:, 0] > 1, None, np.arange(300) % 5), "UInt8"),
        "flag": X[:, 2] > 0,
        "text": pd.Categorical.from_codes(RNG.integers(-1, 3, 300), ["mid", "low", "high", "unused"]),
        "number": pd.Categorical(RNG.choice([30, 10, 20], 300).astype(np.int32)),
    }
)
NUMBERS = FRAME.select_dtypes(exclude="category")


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, pd.DataFrame.convert_dtypes])
def test_integers_and_booleans_keep_their_types(convert):
    table = convert(NUMBERS)
    model = db.train({}, db.DMatrix(table, Y), 1)
    assert model.feature_types == xgboost.DMatrix(table).feature_types == ["float", "int", "int", "i"]
    assert model.to_xgboost().feature_types == model.feature_types


def test_the_types_survive_every_way_of_storing_the_rows(tmp_path):
    table = pa.table(NUMBERS).append_column("y", [Y]).sort_by("flag")
    wanted = db.train({}, db.DMatrix(table, "y"), 2)
    pq.write_table(table, tmp_path / "rows.parquet")
    pq.write_to_dataset(table, tmp_path / "parts", ["flag"])
    db.DMatrix(table, "y").save_binary(tmp_path / "saved")
    for name in ("rows.parquet", "parts", "saved"):
        data = db.DMatrix(tmp_path / name, None if name == "saved" else "y")
        assert db.train({}, data, 2).save_raw() == wanted.save_raw(), name
    pq.write_to_dataset(table, tmp_path / "by number", ["whole"])
    assert db.DMatrix(tmp_path / "by number", "y").feature_types == ["float", "int", "i", "int"]
    assert db.DMatrix(tmp_path / "saved", drop="real").feature_types == ["int", "int", "i"]

    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    untyped = db.train({}, db.DMatrix(tmp_path / "rows.csv", "y"), 2)
    assert (untyped.feature_types, trees_of(untyped)) == (["float", "float", "float", "i"], trees_of(wanted))
    typed = db.DMatrix(tmp_path / "rows.csv", "y", feature_types=wanted.feature_types)
    assert db.train({}, typed, 2).save_raw() == wanted.save_raw()


def test_a_checkpoint_that_called_all_numbers_floats_resumes_to_the_same_model(tmp_path):
    data, saving = db.DMatrix(NUMBERS, Y), {"save_name": tmp_path / "%d.ubj", "save_period": 1}
    db.train({}, db.DMatrix(NUMBERS, Y, feature_types=["float"] * 4), 1, **saving)
    assert db.train({}, data, 2, resume=True, **saving).save_raw() == db.train({}, data, 2).save_raw()


def test_integers_become_floats_when_training_goes_on_with_fractions():
    first = db.train({}, db.DMatrix(NUMBERS, Y), 1)
    continued = db.train({}, db.DMatrix(NUMBERS.assign(whole=X[:, 1]), Y), 1, xgb_model=first)
    assert continued.feature_types == ["float", "float", "int", "i"]


MATRICES = {
    "frame": ({}, FRAME, {"label": Y, "weight": np.exp(X[:, 0])}),
    "marked array": ({}, X.round(), {"label": Y, "missing": 2, "feature_weights": [1, 2, 3, 4]}),
    "codes": ({}, abs(X.round()), {"label": Y, "feature_types": list("qcqq"), "feature_names": list("abcd")}),
    "sparse": ({}, scipy.sparse.csr_matrix(X * (X > 1)), {"label": Y}),
    "targets": ({}, X, {"label": X[:, :2], "base_margin": X[:, 2:]}),
    "queries": ({"objective": "rank:ndcg"}, X, {"label": Y > 0, "group": [100, 200], "weight": [1, 2]}),
    "bounds": ({"objective": "survival:aft"}, X, {"label_lower_bound": abs(Y), "label_upper_bound": abs(Y) + 1}),
}


@pytest.mark.parametrize("case", MATRICES)
def test_xgboosts_matrix_trains_and_scores_as_ours(case):
    params, data, info = MATRICES[case]
    params = params | {"colsample_bynode": 0.7}
    theirs, ours = xgboost.DMatrix(data, **info), db.DMatrix(data, **info)
    found, wanted = (db.train(params, each, 2, [(each, "train")], verbose_eval=False) for each in (theirs, ours))
    assert (trees_of(found), found.evaluation_log) == (trees_of(wanted), wanted.evaluation_log)
    assert (found.feature_names, found.feature_types) == (wanted.feature_names, wanted.feature_types)
    assert found.model.schema.categories == wanted.model.schema.categories
    assert np.array_equal(wanted.predict(theirs), wanted.predict(ours))
    assert found.to_xgboost().predict(theirs) == pytest.approx(wanted.predict(ours), abs=1e-5)


def test_tune_takes_xgboosts_matrix():
    found, wanted = (db.tune({"eta": 0.5}, library.DMatrix(FRAME, Y), trials=2) for library in (xgboost, db))
    assert trees_of(found.model) == trees_of(wanted.model)


def test_cv_takes_xgboosts_matrix():
    assert db.cv({}, xgboost.DMatrix(FRAME, Y), 2).equals(db.cv({}, db.DMatrix(FRAME, Y), 2))


def test_a_matrix_that_cannot_be_taken_is_named():
    with pytest.raises(db.DataError, match=r"xgboost\.QuantileDMatrix keeps only bins"):
        db.train({}, xgboost.QuantileDMatrix(X, Y))
    with pytest.raises(db.ParameterError, match=r"a distboost\.DMatrix, not an xgboost\.DMatrix"):
        db.Booster().update(xgboost.DMatrix(X, Y))


def test_xgboosts_callbacks_get_what_they_look_for(tmp_path):
    class Check(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert isinstance(model, xgboost.Booster)
            assert isinstance(evals_log, OrderedDict)
            assert (result, model.num_boosted_rounds()) == (evals_log, epoch + 1)

    def trained(callback, *more):
        evals = [(db.DMatrix(X[200:], Y[200:]), "valid")]
        chain = [*more, callback.LearningRateScheduler([0.5] * 50), callback.EarlyStopping(rounds=2, save_best=True)]
        return db.train({}, db.DMatrix(X[:200], Y[:200]), 50, evals, callbacks=chain, evals_result=result)

    result = {}
    model = trained(
        xgboost.callback, Check(), xgboost.callback.TrainingCheckPoint(tmp_path, as_pickle=True, interval=1)
    )
    assert (type(model), trees_of(model)) == (db.Booster, trees_of(trained(db.callback)))
    saved = pickle.loads((tmp_path / "model_1.pkl").read_bytes())
    assert (type(saved), trees_of(saved)) == (db.Booster, trees_of(model)[:2])


def test_a_converted_model_comes_back_without_a_warning(tmp_path):
    table = mixed_table(300).drop_columns("y")
    model = db.train({"objective": "binary:logistic"}, db.DMatrix(table, "positive", positive_label=0), 3)
    model.best_iteration = 1
    converted = model.to_xgboost()
    converted.save_model(tmp_path / "model.json")
    model.save_model(tmp_path / "own.json")
    for source in (converted, tmp_path / "model.json", xgboost.Booster(model_file=tmp_path / "own.json")):
        with warnings.catch_warnings(action="error"):
            back = db.Booster(model_file=source)
        assert (back.class_names, back.best_iteration) == (model.class_names, 1)
        assert np.array_equal(back.predict(table), model.predict(table))


def test_without_names_xgboost_takes_an_array_of_codes():
    frame = FRAME.assign(flight=RNG.choice([7, 400, 90], 300))
    model = db.train({}, db.DMatrix(frame, Y + frame["flight"].to_numpy() % 4, categorical="flight"), 3)
    codes = frame.assign(text=frame["text"].cat.codes.replace(-1, np.nan), number=frame["number"].cat.codes)
    converted = model.to_xgboost(names=False)
    assert (converted.feature_names, converted.get_categories().empty()) == (None, True)
    found = converted.inplace_predict(codes.to_numpy(np.float32, na_value=np.nan))
    assert found == pytest.approx(model.predict(frame), abs=1e-5)


class Subclass(db.XGBRegressor):
    pass


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    ("estimator", "name", "y"),
    [
        (db.XGBClassifier(scale_pos_weight="auto"), "XGBClassifier", np.where(Y > 1, "yes", "no")),
        (db.XGBClassifier(validation_fraction=0.3, early_stopping_rounds=2), "XGBClassifier", np.digitize(Y, [0, 1])),
        (db.XGBRFClassifier(n_estimators=3, class_weight="balanced"), "XGBRFClassifier", Y > 0),
        (Subclass(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8], missing=2), "XGBRegressor", Y),
        (db.XGBRanker(), "XGBRanker", Y > 0),
    ],
)
def test_an_estimator_becomes_xgboosts(estimator, name, y):
    estimator.set_params(max_depth=3, n_estimators=estimator.n_estimators or 20)
    estimator.fit(FRAME, y, verbose=False, **({"group": [100, 200]} if name == "XGBRanker" else {}))
    converted, prepared = estimator.to_xgboost(), estimator.get_booster().prepare(FRAME)
    assert (type(converted), converted.max_depth) == (getattr(xgboost, name), 3)
    assert converted.evals_result_ == estimator.evals_result()
    converted.set_params(n_jobs=1)  # which gives XGBoost's library all the parameters
    method = "predict_proba" if "Classifier" in name else "predict"
    np.testing.assert_allclose(getattr(converted, method)(prepared), getattr(estimator, method)(FRAME), atol=1e-5)


def test_xgboosts_estimator_can_be_continued():
    first = xgboost.XGBRegressor(n_estimators=2).fit(FRAME, Y)
    assert db.XGBRegressor(n_estimators=1).fit(FRAME, Y, xgb_model=first).get_booster().num_boosted_rounds() == 3


def test_xgboost_stays_optional():
    script = """
import sys, numpy as np, pytest, distboost as db
x = np.arange(20.0).reshape(10, 2)
model = db.train({}, db.DMatrix(x, x[:, 0]), 1, callbacks=[db.callback.TrainingCallback()])
assert not {"xgboost", "mlflow"} & set(sys.modules)
sys.modules["xgboost"] = None
pytest.raises(ImportError, model.to_xgboost).match("pip install xgboost")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
