"""The shortcut for pandas frames gives the results, warnings and errors of the general path, which a DMatrix takes."""

import functools
import itertools
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import distboost as db
from distboost.data.dataset import describe
from distboost.data.schema import Schema
from distboost.model.frames import FrameReader, NeedsInspection
from tests.model.reference import model_of, random_tree

WORDS, NUMBERS = ("b", "a", "3", "true", ""), (3, 0, 1, -4)
FEATURES = {
    "number": {},
    "date": {"time_kinds": {1: "date"}},
    "duration": {"time_kinds": {1: "duration"}},
    "codes": {"categories": {}},
    "no names": {"categories": {1: ()}},
    "words": {"categories": {1: ("b", "a", "", "c")}},
    "words and a number": {"categories": {1: WORDS}},
    "two spellings": {"categories": {1: ("3", "3.0", "1", "0")}},
    "own codes": {"categories": {1: (0, 1, 2, 3)}},
    "numbers": {"categories": {1: NUMBERS}},
    "values": {"categories": {1: (3, 0, 1)}, "value_coded": frozenset([1])},
    "negative values": {"categories": {1: NUMBERS}, "value_coded": frozenset([1])},
}
INTEGERS, TEXT = [3, 0, 1, 3], ["a", "b", None, "a"]
COLUMNS = {
    **{kind: pd.Series(INTEGERS, dtype=kind) for kind in ["f2", "f4", "f8", "i1", "u2", "i8", "u8", "?", "O", "Int8"]},
    "extremes": pd.Series([np.nan, np.inf, 1e300, -0.0]),
    "rounded twice": pd.Series([2**60 + 2**36 + 1] * 4),
    "rounded twice, unsigned": pd.Series([2**60 + 2**36 + 1] * 4, dtype="u8"),
    "nullable": pd.Series([1, None, 3, 0], dtype="Float64"),
    "nullable booleans": pd.Series([True, None, False, True], dtype="boolean"),
    "arrow": pd.Series([1, None, 3, 0], dtype="int32[pyarrow]"),
    "sparse": pd.Series(INTEGERS, dtype="Sparse[int]"),
    "complex": pd.Series(INTEGERS, dtype=complex),
    "dates": pd.Series(pd.to_datetime(["2024-01-01", None, "1969-01-01", "2024-01-01"])),
    "zoned dates": pd.Series(pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo")),
    "durations": pd.Series(pd.to_timedelta([1, None, 3, 0], "s")),
    "periods": pd.Series(pd.period_range("2024-01", periods=4, freq="M")),
    **{f"text {kind}": pd.Series(TEXT, dtype=kind) for kind in ["O", "str", "string[python]", "string[pyarrow]"]},
    "no text": pd.Series([np.nan, None, pd.NA, np.nan], dtype=object),
    "odd text": pd.Series(["", "3", " a", "TRUE"]),
    "new text": pd.Series(["a", "new", "b", "a"]),
    "mixed": pd.Series(["a", 3, 3.0, True]),
    "lists": pd.Series([[1], [2], [3], [4]]),
    "levels": pd.Series(pd.Categorical(TEXT, ["unused", "b", "a"])),
    "other order": pd.Series(pd.Categorical(TEXT, ["a", "unused", "b"])),
    "new level": pd.Series(["a", "new", "b", "a"], dtype="category"),
    "no levels": pd.Series([np.nan] * 4, dtype="category"),
    **{f"levels {kind}": pd.Series(INTEGERS).astype(kind).astype("category") for kind in ["i2", "f8", "?", "str"]},
}


@functools.cache
def booster_of(feature, **changes):
    fields = FEATURES[feature] | changes
    types = ("float", "c" if "categories" in fields else "float", "float")
    model = model_of([random_tree(np.random.default_rng(0), 3, 20, categorical=0.3, levels=4)], 3)
    model.schema = replace(Schema(3, ("x", "y", "z"), types), **fields)
    return db.Booster.from_model(model)


def outcome(predict, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = predict(data).tobytes()
        except db.DistboostError as error:
            result = repr(error)
    return result, [str(warning.message) for warning in caught]


def general_values(booster, frame, by_name, missing):
    reference = booster.model.schema if by_name else replace(booster.model.schema, feature_names=None)
    dataset = describe(db.DMatrix(frame, missing=missing), reference=reference, labelled=False)
    return np.concatenate([batch.values for batch in dataset.blocks(1)[0].decoded()])


def is_shortcut(booster, frame, by_name=True, missing=None):
    """If it is, the values must be those of the general path, with neither an error nor a warning."""
    try:
        reader = FrameReader(booster.model, frame, by_name=by_name, missing=missing)
        values = np.concatenate([reader.between(0, 1), reader.between(1, len(frame))])
    except NeedsInspection:
        return False
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(values, general_values(booster, frame, by_name, missing))
    return True


def frame_with(column, repeats=1):
    frame = pd.DataFrame({"x": [0.5, 1, np.nan, 3], "y": COLUMNS[column], "z": [1, 2, 3, 4]})
    return frame.iloc[np.tile(np.arange(4), repeats)]


@pytest.mark.parametrize("feature", FEATURES)
def test_every_kind_of_column_for_every_kind_of_feature(feature):
    options = [({}, True, None), ({}, False, 3), ({"missing": 1.0}, True, None), ({"sparse": True}, True, None)]
    for column, (changes, by_name, missing) in itertools.product(COLUMNS, options):
        if is_shortcut(booster_of(feature, **changes), frame_with(column), by_name, missing) and not changes:
            assert is_shortcut(booster_of(feature), frame_with(column, 80), by_name, missing), column


@pytest.mark.parametrize(
    ("feature", "columns"),
    [
        ("number", ["f4", "f8", "i8", "u8", "?", "extremes", "nullable", "nullable booleans", "arrow"]),
        ("date", ["dates", "zoned dates"]),
        ("duration", ["durations"]),
        ("codes", ["i8", "f4"]),
        ("words", ["text O", "text str", "text string[python]", "levels", "other order", "no levels", "i8"]),
        ("numbers", ["levels i2"]),
        ("values", ["i8", "levels i2"]),
    ],
)
def test_everyday_columns_take_the_shortcut(feature, columns):
    assert [column for column in columns if not is_shortcut(booster_of(feature), frame_with(column))] == []


LAYOUTS = {
    "reordered": lambda frame: frame[["z", "x", "y"]],
    "spare columns": lambda frame: frame.assign(more="text", last=1.0),
    "letter case": lambda frame: frame.rename(columns=str.upper),
    "a column short": lambda frame: frame[["x", "y"]],
    "repeated name": lambda frame: frame[["x", "y", "z", "z"]],
    "numbered": lambda frame: frame.set_axis(range(3), axis=1),
    "two levels": lambda frame: pd.concat({"top": frame}, axis=1),
    "saved index": lambda frame: frame.rename(columns={"z": "__index_level_0__"}),
    "one row": lambda frame: frame.iloc[[1]],
    "no rows": lambda frame: frame[:0],
    "backwards": lambda frame: frame[::-1],
}


@pytest.mark.parametrize("column", ["levels", "new level", "odd text", "dates"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_errors_and_warnings_are_those_of_a_matrix(layout, column):
    frame = LAYOUTS[layout](frame_with(column))
    for changes, by_name in itertools.product([{}, {"margin_names": ("start",)}, {"sparse": True}], [True, False]):
        predict = functools.partial(booster_of("words", **changes).predict, validate_features=by_name)
        assert outcome(predict, frame) == outcome(predict, db.DMatrix(frame))


def test_interleaved_columns_of_several_types_in_any_order():
    types = ["f8"] * 20 + ["i4", "f8", "?", "i4"] * 3 + ["i4"] * 17
    frame = pd.DataFrame({f"c{at}": np.arange(at, at + 3).astype(kind) for at, kind in enumerate(types)})
    booster = db.Booster.from_model(model_of([], len(types)))
    booster.feature_names = list(frame)
    assert is_shortcut(booster, frame) and is_shortcut(booster, frame[np.roll(list(frame), 3)].copy())


def test_a_change_to_the_frame_or_to_the_model_is_noticed():
    booster, frame = booster_of("words").copy(), frame_with("levels")
    assert is_shortcut(booster, frame)
    frame["y"] = frame["y"].cat.rename_categories({"a": "b", "b": "a"})
    frame["x"], frame["z"] = frame["z"], frame["x"]
    assert is_shortcut(booster, frame)
    booster.feature_names = ["z", "y", "x"]
    assert is_shortcut(booster, frame)


@pytest.mark.parametrize("last", ["a", "new"])
def test_a_large_frame_on_several_threads(last):
    booster = booster_of("words").copy()
    booster.set_param("nthread", 2)
    frame = frame_with("text str", 110_000).reset_index(drop=True)
    frame.loc[len(frame) - 1, "y"] = last
    assert outcome(booster.predict, frame) == outcome(booster.predict, db.DMatrix(frame))
