"""The ways of reading many names or many columns at once, against reading them one by one."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from distboost import DataError, DMatrix
from distboost.data import category_names
from distboost.data.decoding.categories import CategoryEncoder, SpellingVariants, ValueCounts

NAMES = ["a", "b ", "b", "3", "3.0", "03", "-9", "True", "true", "1", "é", "2020-01-01", "e5", ""]


def test_the_shortcut_for_canonical_names_changes_nothing(monkeypatch):
    parts = ["", "a", "E", "0", "7", "9" * 40, ".", " ", "-", "\n", "é", "true", "FALSE", ":"]
    names = list(map("".join, itertools.product(parts, repeat=3)))
    found = [(category_names.canonical(name), category_names.canonical_value(name)) for name in names]
    assert sum(map(bool, map(category_names.is_surely_canonical, names))) > 200
    monkeypatch.setattr(category_names, "is_surely_canonical", lambda _: None)
    assert found == [(category_names.canonical(name), category_names.canonical_value(name)) for name in names]


@pytest.mark.parametrize("missing", [None, np.float32(-9)])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_columns_are_encoded_and_counted_as_their_names_are(kind, missing):
    encoder, rng = CategoryEncoder({"b": 0, "3": 1, "-9": 2, "true": 3}, missing=missing), np.random.default_rng(0)
    for rows in (5, 3000):
        cells = rng.choice([*NAMES, None], rows).tolist()
        column, seen = pa.array(cells, pa.string()).cast(kind), ValueCounts()
        for start in (0, 2):  # the second has the same dictionary
            np.testing.assert_array_equal(encoder.encode(column[start:], "x"), list(map(encoder.code, cells[start:])))
        seen.count(*encoder.names(column, "x"), encoder)
        expected = Counter(name for name in cells if not encoder.is_missing(name) and np.isnan(encoder.code(name)))
        assert (list(seen.counts.items()), seen.rows) == (list(expected.items()), expected.total())


def test_a_name_that_a_dictionary_repeats_is_one_level():
    column, seen = pa.DictionaryArray.from_arrays([0, 2, 2, 3], ["a", "b", "a", None]), ValueCounts(declared=True)
    seen.count(*CategoryEncoder({}).names(column, "x"), CategoryEncoder({}))
    assert (seen.levels, seen.counts, seen.rows) == (["a", "b"], {"a": 3}, 3)


@pytest.mark.parametrize(
    ("sources", "differ", "variants"),
    [
        ([["a", "3.0", "4"]], False, []),
        ([["a", "3", "b", "3.0"]], True, ["3", "3.0"]),
        ([["b ", "03"], ["3.0", "a"]], False, ["03", "3.0"]),
        ([["1"], ["True"]], False, ["1", "True"]),
    ],
)
def test_spellings_of_one_value_are_found(sources, differ, variants):
    found = SpellingVariants()
    for source, names in enumerate(sources):
        for name in names:
            found.add(str(source), ValueCounts(Counter([name])))
    assert (found.differ, found.variants()) == (differ, variants)


def wide_table():
    rng, types = np.random.default_rng(0), ["i1", "i8", "u4", "u8", "f4", "f8", "bool"]
    values = rng.integers(0, 9, (150, 3000))
    nulls = (values == 1) & (np.arange(150) > 100)[:, None]
    return {f"c{i}": pa.array(values[i].astype(types[i % 7]), mask=nulls[i]) for i in range(150)}


@pytest.mark.parametrize("missing", [None, 3])
def test_a_wide_table_has_the_values_of_its_columns(missing):
    columns = wide_table()
    expected = np.column_stack([column.cast(pa.float32()).to_numpy(False) for column in columns.values()])
    expected[expected == (missing or -1)] = np.nan
    found = DMatrix(pa.table(columns), missing=missing).get_data().tocoo()
    np.testing.assert_array_equal(found.coords, np.nonzero(expected == expected))
    np.testing.assert_array_equal(found.data, expected[expected == expected])


def test_a_column_that_float32_flattens_is_found_in_a_wide_table():
    columns = wide_table() | {"c71": pa.array(10**12 + np.arange(3000))}
    with pytest.raises(DataError, match="'c71' runs only from"):
        DMatrix(pa.table(columns), np.zeros(3000)).get_quantile_cut()
