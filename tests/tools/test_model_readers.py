"""shap, ONNX and Treelite, which read a model through `to_xgboost`."""

import numpy as np
import onnxmltools
import onnxruntime
import pytest
import shap
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType

import distboost as db


def as_codes(model, x):
    frame = model.prepare(x)
    codes = {name: frame[name].cat.codes.where(frame[name].notna()) for name in frame.select_dtypes("category")}
    return frame.assign(**codes).to_numpy(np.float32)


def scores(estimator, x):
    return estimator.predict_proba(x) if isinstance(estimator, db.XGBClassifier) else estimator.predict(x)[:, None]


def through_onnx(model, rows):
    types = [("rows", FloatTensorType([None, rows.shape[1]]))]
    exported = onnxmltools.convert_xgboost(model.to_xgboost(names=False), initial_types=types)
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"rows": rows})[-1]


def test_the_data_has_all_that_a_tool_could_trip_over(booster, birds):
    assert set(booster.feature_types) == {"c", "float", "int", "i"}
    assert {"atype", "date", "month", "several"} <= set(booster.get_score())
    assert booster.prepare(birds.x_test)["atype"].isna().any()
    assert birds.x_test.isna().any().sum() > 4


def test_shap_explains_a_booster(booster, birds):
    explanation = shap.TreeExplainer(booster.to_xgboost())(booster.prepare(birds.x_test))
    contributions = booster.predict(birds.x_test, pred_contribs=True)
    assert explanation.feature_names == list(birds.x)
    np.testing.assert_allclose(explanation.values, contributions[:, :-1], atol=1e-5)
    np.testing.assert_allclose(explanation.base_values, contributions[:, -1], atol=1e-5)


def test_shap_explains_an_estimator(estimator, birds):
    explanation = shap.TreeExplainer(estimator.to_xgboost())(estimator.get_booster().prepare(birds.x_test))
    values, _ = db.interpret.shap_values(estimator, birds.x_test)
    np.testing.assert_allclose(explanation.values, np.moveaxis(values, -1, 1), atol=1e-5)


def test_onnx_predicts_as_a_booster_does_with_sets_of_few_categories(birds):
    data = db.DMatrix(birds.x, birds.y, drop=["atype", "state"], categorical="ac_mass")
    booster = db.train({"objective": "binary:logistic", "max_depth": 4}, data, 20)
    assert {"ac_mass", "phase_of_flt", "several"} <= set(booster.get_score())
    found = through_onnx(booster, as_codes(booster, birds.x_test))
    np.testing.assert_allclose(found[:, 1], booster.predict(birds.x_test), atol=1e-5)


def test_onnx_predicts_as_an_estimator_does(estimator, birds):
    found = through_onnx(estimator, as_codes(estimator.get_booster(), birds.x_test))
    np.testing.assert_allclose(found, scores(estimator, birds.x_test), atol=1e-5)


def test_treelite_predicts_as_a_booster_does(booster, birds):
    forest = treelite.frontend.from_xgboost(booster.to_xgboost(names=False))
    found = treelite.gtil.predict(forest, as_codes(booster, birds.x_test))
    np.testing.assert_allclose(found.squeeze(), booster.predict(birds.x_test), atol=1e-5)


def test_treelite_predicts_as_an_estimator_does(estimator, birds):
    booster = estimator.get_booster()
    forest = treelite.frontend.from_xgboost(booster.to_xgboost(names=False))
    found = treelite.gtil.predict(forest, as_codes(booster, birds.x_test))
    np.testing.assert_allclose(found.squeeze(), booster.predict(birds.x_test), atol=1e-5)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_treelite_reads_the_file_of_a_model_without_categories(birds, reports, name, tmp_path):
    x = birds.x.select_dtypes(["number", "bool", "datetime"])
    model = db.train({"objective": "multi:softprob"}, db.DMatrix(x, reports["effect"].fillna("None")[: len(x)]), 3)
    model.save_model(tmp_path / name)
    found = treelite.gtil.predict(treelite.frontend.load_xgboost_model(tmp_path / name), as_codes(model, x))
    np.testing.assert_allclose(found.squeeze(), model.predict(x), atol=1e-5)
