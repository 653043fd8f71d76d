"""Each row's top reasons, beside XGBoost's SHAP values."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from pyarrow import csv, parquet
from scipy import sparse

import distboost as db
from distboost.scoring import reasons
from tests.samples import base, mixed_table

X, Y = base(300, 5)


@pytest.fixture
def written(tmp_path):
    def write(model, data, **options):
        db.predict_to_file(model, data, tmp_path / "out.parquet", **options)
        return parquet.read_table(tmp_path / "out.parquet").to_pandas()

    return write


def check_reasons(frame, contributions, count, prefix="reason"):
    top = np.argsort(-np.abs(contributions), axis=1, kind="stable")
    for rank in range(count):
        name, feature = f"{prefix}_{rank + 1}", top[:, rank]
        assert frame[name].tolist() == [f"f{each}" for each in feature]
        np.testing.assert_array_equal(np.float32(frame[f"{name}_value"].astype(float)), X[np.arange(300), feature])
        np.testing.assert_allclose(frame[f"{name}_contribution"], contributions[np.arange(300), feature], atol=1e-5)


def xgboost_contributions(model, **options):
    theirs = xgboost.Booster(model_file=model.save_raw())
    return theirs.predict(xgboost.DMatrix(X), pred_contribs=True, **options)[..., :-1]


def test_they_are_the_largest_contributions_on_any_workers(written, process_workers):
    model = db.train({"objective": "binary:logistic"}, db.DMatrix(X, Y > 0), 6)
    frame = written(model, X, reasons=2, iteration_range=(0, 4))
    np.testing.assert_array_equal(frame.prediction, model[:4].predict(X))
    assert len(frame.columns) == 7
    check_reasons(frame, xgboost_contributions(model, iteration_range=(0, 4)), 2)
    assert written(model, X, reasons=2, iteration_range=(0, 4), workers=process_workers).equals(frame)


@pytest.mark.parametrize(
    ("objective", "kind", "column"),
    [
        ("softprob", "value", "predicted_class"),
        ("softmax", "value", "prediction"),
        ("softprob", "margin", "predicted_class"),
    ],
)
def test_of_several_classes_they_explain_the_predicted_one(written, objective, kind, column, monkeypatch):
    monkeypatch.setattr(reasons, "_CELLS", 1000)
    model = db.train({"objective": f"multi:{objective}", "num_class": 3}, db.DMatrix(X, np.digitize(Y, [-1, 1])), 3)
    frame, classes = written(model, X, reasons=3, kind=kind), model.predict(X, output_margin=True).argmax(axis=1)
    np.testing.assert_array_equal(frame[column], classes)
    check_reasons(frame, xgboost_contributions(model)[np.arange(300), classes], 3)


def test_each_output_has_its_own(written):
    model = db.train({}, db.DMatrix(X, np.stack([Y, X[:, 4]], axis=1)), 3)
    frame = written(model, X, reasons=1)
    for output in (0, 1):
        check_reasons(frame, xgboost_contributions(model)[:, output], 1, f"reason_{output}")


def test_a_feature_without_a_contribution_is_no_reason(written):
    rows = sparse.csr_array(X)
    frame = written(db.train({"max_depth": 1}, db.DMatrix(rows, Y), 1), rows, reasons=9)
    assert len(frame.columns) == 1 + 3 * 5
    assert set(frame.reason_1) == {"f0"}
    assert frame.iloc[:, 4:].isna().all(axis=None)


def test_values_read_as_they_were_given_and_stay_text_in_a_spreadsheet(tmp_path):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(row % 2 * 100) for row in range(40)]
    plan = ["=1+1", "=1+1", "basic", "basic"] * 10
    amount = ([-2.5] * 4 + [None] * 4) * 5
    label = [100 * (row % 2) + 10 * (row // 2 % 2) + row // 4 % 2 for row in range(40)]
    table = pa.table({"day": days, "@plan": plan, "amount": amount, "y": label})
    model = db.train({"lambda": 0}, db.DMatrix(table, label="y"), 5)
    db.predict_to_file(model, table, tmp_path / "out.csv", reasons=3)
    as_text = csv.ConvertOptions(column_types={f"reason_{rank}_value": pa.string() for rank in (1, 2, 3)})
    found = csv.read_csv(tmp_path / "out.csv", convert_options=as_text).to_pydict()
    assert [set(found[f"reason_{rank}"]) for rank in (1, 2, 3)] == [{"day"}, {"'@plan"}, {"amount"}]
    assert found["reason_1_value"] == list(map(str, days))
    assert found["reason_2_value"][1:3] == ["'=1+1", "basic"]
    assert found["reason_3_value"][3:5] == ["-2.5", ""]


def test_no_rows_give_the_same_columns(written):
    table = mixed_table(200)
    model = db.train({}, db.DMatrix(table, label="y"), 2)
    assert list(written(model, table[:0], reasons=2)) == list(written(model, table, reasons=2))


@pytest.mark.parametrize(
    ("options", "message"), [({"reasons": -1}, "reasons"), ({"reasons": 1, "kind": "leaf"}, "leaf")]
)
def test_unfit_requests_are_refused(written, options, message):
    with pytest.raises(db.ParameterError, match=message):
        written(db.train({}, db.DMatrix(X, Y), 1), X, **options)
