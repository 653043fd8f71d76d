"""Predicting from a dict of columns and from records, by the shortcut and by the general path that a DMatrix takes."""

import itertools
import json
import math
import warnings
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ray.data.block import BlockAccessor
from scipy import sparse

import distboost as db
from distboost.data.decoding.base import NeedsInspection
from distboost.model.records import RecordReader
from tests.model.test_frames import FEATURES, booster_of, general_values

NOON = datetime(2024, 1, 31, 12)
SECONDS = (NOON - datetime(1970, 1, 1)).total_seconds()
ABSENT = [None, math.nan, pd.NA, pd.NaT, np.float32("nan")]
# For each kind of feature: cells, and the value or code that each stands for.
MEANINGS = {
    "number": [
        *[(cell, 3) for cell in (3, 3.0, "3", " 3.0 ", "+3e0", np.int8(3), np.float32(3), Decimal(3))],
        *[(True, 1), ("FALSE", 0), ("\u22121.5", -1.5), (2**63, 2**63), (10**30, 1e30), (10**400, math.inf)],
        *[(cell, math.nan) for cell in (*ABSENT, "", "NaN", "null", "NA")],
    ],
    "date": [
        *[(cell, SECONDS) for cell in (NOON, pd.Timestamp(NOON), np.datetime64(NOON), "2024-01-31T12:00:00.000Z")],
        *[(cell, SECONDS) for cell in ("2024-01-31 12:00", "2024-01-31T07:00:00-05:00", "2024-01-31T12:00:00.0000001")],
        (NOON.replace(hour=13, tzinfo=timezone(timedelta(hours=1))), SECONDS),
        *[(cell, SECONDS - 43_200) for cell in (date(2024, 1, 31), "2024-01-31", np.datetime64("2024-01-31"))],
        *[(cell, math.nan) for cell in (*ABSENT, "", "NaT")],
    ],
    "duration": [
        *[(cell, 5400) for cell in (timedelta(minutes=90), pd.Timedelta("90min"), np.timedelta64(90, "m"))],
        *[(cell, 5400) for cell in ("PT1H30M", "P0DT1H30M0S", "01:30:00", "01:30", time(1, 30))],
        *[("P1W1D", 8 * 86_400), ("-PT0.5S", -0.5), (timedelta(seconds=-0.5), -0.5), ("P-1DT23H0M0S", -3600)],
        *[(cell, math.nan) for cell in (*ABSENT, "")],
    ],
    "words and a number": [
        *[("a", 1), (" a", 1), (np.str_("a"), 1), ("", 4), ("3", 2), (3, 2), (3.0, 2), ("TRUE", 3), (True, 3)],
        *[(cell, math.nan) for cell in (*ABSENT, "new", 8)],
    ],
    "numbers": [(3, 0), ("3", 0), (3.0, 0), ("003", 0), (-4, 3), (True, 2), (2, math.nan), (0.5, math.nan)],
    "values": [(3, 0), ("3.0", 0), (0, 1), (False, 1), ("true", 2), (9, math.nan), (None, math.nan)],
    "codes": [(3, 3), ("3", 3), (None, math.nan)],
}


def values_and_warnings(read, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return read(data), [str(warning.message) for warning in caught]


def values_of(booster, data):
    """The general path's. The shortcut must give the same values and warnings, unless it declines."""
    expected, messages = values_and_warnings(lambda rows: general_values(booster, rows, True, None), data)
    try:
        values, also = values_and_warnings(RecordReader.of(booster.model).read, data)
    except NeedsInspection:
        return expected
    np.testing.assert_array_equal(values, expected)
    assert also == messages
    return expected


@pytest.mark.parametrize("feature", MEANINGS)
def test_a_cell_means_the_same_whatever_is_beside_it(feature):
    alone = [[pair] for pair in MEANINGS[feature]]
    for pairs in [*alone, *itertools.combinations(MEANINGS[feature], 2), MEANINGS[feature]]:
        values = values_of(booster_of(feature), [{"x": 1, "y": cell} for cell, _ in pairs])
        np.testing.assert_array_equal(values[:, 1], np.float32([value for _, value in pairs]), str(pairs))


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("changes", [{}, {"missing": 3.0}, {"missing": -1.0}])
def test_the_shortcut_takes_nothing_that_the_general_path_refuses(feature, changes):
    booster = booster_of(feature, **changes)
    for cell in [3, -1, 1.0, True, "3", "a", "new", "2024-01-31", NOON, "PT1S", [3], {"a": 3}, None, "1_0"]:
        record = {"x": 3, "y": cell, "z": -1}
        try:
            values_of(booster, record)
        except db.DataError:
            with pytest.raises(NeedsInspection):
                RecordReader.of(booster.model).read(record)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)

    def column(values, kind=None):
        return pa.array([None if rng.random() < 0.1 else values[i] for i in rng.integers(0, len(values), 400)], kind)

    return pa.table(
        {
            "count": column([1, 5, 9, -999]),
            "price": column([Decimal("0.10"), Decimal("7.25")]),
            "member": column([True, False]),
            "town": column(["Oslo", "Bern", "Zürich"]),
            "quarter": pa.array(rng.integers(1, 5, 400)).dictionary_encode(),
            "flight": column([7, 1545, 90]),
            "day": column([date(2024, month, 1) for month in range(1, 13)]),
            "moment": column([NOON + timedelta(hours=hours) for hours in range(9)], pa.timestamp("ms", "Asia/Tokyo")),
            "wait": column([timedelta(minutes=minutes) for minutes in (-5, 1, 90, 3000)]),
            "opens": column([time(8), time(9, 30)]),
            "vector": column([[0.5, 1.0], [2.0, None], [3.0, -1.0]]),
            "tensor": pa.FixedSizeListArray.from_arrays(rng.random(800), 2),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    matrix = db.DMatrix(table, np.random.default_rng(1).random(400), categorical="flight", missing=-999)
    booster = db.train({}, matrix, 20)
    assert len(booster.get_score()) == booster.num_features()
    return booster


def as_json(table):
    return json.loads(table.to_pandas().to_json(orient="records", date_format="iso", double_precision=15))


FORMS = {
    "lists": pa.Table.to_pydict,
    "records": pa.Table.to_pylist,
    "a batch of Ray Data": lambda table: BlockAccessor.for_block(table).to_batch_format("numpy"),
    "Arrow columns": lambda table: dict(zip(table.column_names, table.columns, strict=True)),
    "pandas columns": lambda table: dict(table.to_pandas().items()),
    "polars columns": lambda table: pl.from_arrow(table).to_dict(),
    "pandas records": lambda table: table.to_pandas().to_dict("records"),
    "JSON": as_json,
    "JSON without nulls": lambda table: [{k: v for k, v in row.items() if v is not None} for row in as_json(table)],
    "JSON columns": lambda table: {name: [row[name] for row in as_json(table)] for name in table.column_names},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_is_read_alike(table, model, form):
    expected = model.predict(table)
    for rows in (400, 7):
        data = FORMS[form](table[:rows])
        np.testing.assert_array_equal(model.predict(data), expected[:rows])
        np.testing.assert_array_equal(values_of(model, data), general_values(model, table[:rows], True, None))
    for row in range(12):
        assert model.inplace_predict(FORMS[form](table.slice(row, 1))) == expected[row]


def test_a_request_takes_the_shortcut(table, model):
    reader = RecordReader.of(model.model)
    for record, expected in zip(FORMS["JSON without nulls"](table[:50]), model.predict(table), strict=False):
        assert model.predict(record) == expected
        assert reader.read(record | {"id": "a17", "client": {"version": [1, 2]}}).shape == (1, 14)
    with pytest.warns(UserWarning, match="never saw .*: 1 in 'town', 1 in 'flight'"):
        assert np.isnan(reader.read({"town": "Rome", "flight": "8"})).all()


def test_all_kinds_of_prediction_take_records(table, model):
    records = table[:5].to_pylist()
    for options in ({"pred_contribs": True}, {"pred_leaf": True}, {"iteration_range": (0, 3), "strict_shape": True}):
        np.testing.assert_array_equal(model.predict(records, **options), model.predict(table[:5], **options))
    for options in ({"base_margin": np.arange(5)}, {"missing": 5}):
        expected = model.inplace_predict(table[:5], **options)
        np.testing.assert_array_equal(model.inplace_predict(records, **options), expected)


@pytest.mark.parametrize("estimator", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_the_estimators_take_them(table, estimator):
    queries = {"qid": np.arange(400) // 20} if estimator == "XGBRanker" else {}
    fitted = getattr(db, estimator)(n_estimators=5, missing=-999).fit(table, np.arange(400) % 3, **queries)
    predict = getattr(fitted, "predict_proba", fitted.predict)
    for form in ("JSON without nulls", "a batch of Ray Data"):
        np.testing.assert_array_equal(predict(FORMS[form](table)), predict(table))
    assert fitted.predict(as_json(table)[0]) == fitted.predict(table[:1])
    assert len(fitted.predict([])) == 0


def test_no_rows_give_no_predictions(table, model):
    for nothing in ([], table[:0].to_pydict(), FORMS["a batch of Ray Data"](table[:0])):
        assert model.predict(nothing).shape == model.predict(db.DMatrix(nothing)).shape == (0,)


def test_a_frame_keeps_times_of_day_among_dates():
    frame = pd.DataFrame({"x": 0, "y": [NOON.date(), None, NOON], "z": 0})
    values = general_values(booster_of("date"), frame, True, None)
    np.testing.assert_array_equal(values[:, 1], np.float32([SECONDS - 43_200, np.nan, SECONDS]))


def test_lists(model):
    expected = model.predict({"vector_0": 2, "vector_1": 3})
    for record in ({"vector": [2, 3]}, {"vector": ["2", 3.0], "tensor": None}, {"vector": np.array([2, 3])}):
        assert model.predict(record) == model.predict(db.DMatrix([record])) == expected


def test_keys_match_in_any_letter_case_and_a_misspelt_one_is_noticed(model):
    assert model.predict({"count": 1, " Town": "Bern"}) == model.predict({"count": 1, "town": "Bern"})
    many = dict.fromkeys(map(str, range(99)), 0) | {"count": 1}
    assert model.predict(many | {"TOWN": "Bern"}) == model.predict({"count": 1, "town": "Bern"})
    assert model.predict({"town": "Bern"}, validate_features=False) == model.predict({"town": "Bern"})
    with pytest.warns(UserWarning, match="No record has 'flight'.* Is 'fligth' a misspelling"):
        assert model.predict({"count": 1, "fligth": 7}) == model.predict({"count": 1})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"count": 1}, {"count": "1,5"}], "'count', in row 1, has '1,5', but the model takes a number"),
        ({"day": 1706659200000}, "'day', in row 0, has '1706659200000', but the model takes a date, such as"),
        ([{"day": NOON}, {"day": 5}], "in row 1, has '5', but the model takes a date"),
        ({"day": "01/02/2024"}, "takes a date, such as '2024-01-31'"),
        ({"day": "20240131"}, "takes a date"),
        ({"day": "2024-02-30"}, "takes a date"),
        ({"wait": 90}, "takes a duration"),
        ({"wait": "P1M"}, "takes a duration"),
        ({"count": NOON}, "has a date, but the feature is a number"),
        ({"count": [1, 2], "town": "Oslo"}, "'count' has a list or a dict where the model takes one value"),
        ([{"town": "Oslo"}, {"town": ["Oslo"]}], "'town' has a list or a dict"),
        ({"vector": [1, 2, 3]}, "has lists of length 3"),
        ({"vector": [1]}, "needs 'vector_1'"),
        ([{"vector": [1, 2]}, {"vector": [1, "x"]}], "'vector', in row 1, has 'x'"),
        ([{"vector": [1, 2]}, {"vector": 1}], "'vector', in row 1, has a list of length 1"),
        ({"count": 1, "vector": 1}, "'vector' has one value where the model takes a list"),
        ({"instances": [{"count": 1}]}, "The model needs 'count', .* has only 'instances'"),
        ({"instance": {"count": 1}}, "The model needs 'count', .* has only 'instance'"),
        ({"count": [1, 2]}, "The model needs 'price'"),
        ({"count": [1, 2], "town": ["Oslo"]}, "'town' has 1 row, but 'count' has 2"),
        ([{"count": 1}, 7], "Row 1 is 7, but the first is a record"),
        ([{"count": 1}, {"Count": 1}], "'count' in some records but 'Count' in others"),
        ({}, "no keys"),
        ({"Town": "Bern \ud83d"}, "not valid Unicode"),
    ],
)
def test_unclear_data_is_refused(model, data, message):
    with pytest.raises(db.DataError, match=message):
        model.predict(data)


def test_a_model_without_names():
    x = np.random.default_rng(0).random((100, 2))
    model = db.train({}, db.DMatrix(x, x[:, 0] - x[:, 1]), 5)
    expected = model.predict(np.array([[0.2, 0.9]]))
    for data in (
        {"f1": 0.9, "f0": "0.2"},
        [{1: 0.9, 0: 0.2}],
        {"f1": [0.9], "f0": [0.2]},
        {"a": [0.2], "b": ["0.9"]},
        {"data": np.array([[0.2, 0.9]])},
        [{"data": [0.2, 0.9]}],
    ):
        assert model.predict(data) == expected, data
    assert model.predict({"f1": 0.9}) == model.predict(np.array([[np.nan, 0.9]]))
    assert model.predict([]).shape == (0,)
    assert model.predict(sparse.dok_matrix([[0.2, 0.9]])) == expected
    with pytest.raises(db.DataError, match=r"keys of records have no order.* Use the keys f0 to f1"):
        model.predict({"a": 0.2, "b": 0.9})


@pytest.mark.parametrize("form", ["lists", "records"])
def test_training_and_evaluating(table, form):
    table = table.drop_columns(["quarter"]).append_column("y", pa.array(np.arange(400) % 3))
    data = FORMS[form](table)
    model = db.train({}, db.DMatrix(data, label="y"), 3)
    assert model.save_raw() == db.train({}, db.DMatrix(table, label="y"), 3).save_raw()
    assert db.evaluate(model, data) == db.evaluate(model, table)
