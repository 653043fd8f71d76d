"""Arrays and frames as people really have them: reused, masked, sparse, or with values that float32 cannot hold."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

import distboost as db
from distboost import DataError, DMatrix, QuantileDMatrix
from distboost.data.dataset import describe
from distboost.data.sources.table import TableSource
from tests.data.reading import assert_equal, assert_same_rows, read, write
from tests.samples import base

VIEWS = {
    "array": lambda x: x,
    "transposed": lambda x: x.T,
    "sparse": lambda x: scipy.sparse.csr_array((x.ravel(), np.tile(np.arange(4), 4), np.arange(0, 17, 4))),
    "pandas": lambda x: pd.DataFrame(x.T, copy=False),
    "arrow": lambda x: pa.table({"a": x[0], "b": x[1].view(np.int64)}),
    "polars": lambda x: pl.DataFrame({"a": x[0]}),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_buffer_that_changes_later_never_gets_in(view):
    x = np.arange(1.0, 17).reshape(4, 4)
    expected, kept, checked = read(DMatrix(view(x.copy()))), DMatrix(view(x)), QuantileDMatrix(view(x))
    assert_same_rows(read(checked), expected)
    x += 1
    assert_same_rows(read(kept), expected)
    with pytest.raises(DataError, match="changed since its matrix was made"):
        read(checked)


def test_a_memory_map_is_not_copied_and_must_not_change(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (50, 2))
    matrix = DMatrix(x[:40])
    assert np.shares_memory(next(describe(matrix).blocks(1)[0].batches()).values, x)
    x[3] = 1
    with pytest.raises(DataError, match="changed since its matrix was made"):
        read(matrix)


def test_a_mapped_arrow_file_is_not_copied(tmp_path):
    pd.DataFrame({"a": np.arange(9999.0)}).to_feather(tmp_path / "a.arrow", compression="uncompressed")
    table, before = pa.ipc.open_file(pa.memory_map(str(tmp_path / "a.arrow"))).read_all(), pa.total_allocated_bytes()
    matrix = DMatrix(table)
    assert pa.total_allocated_bytes() - before < table.nbytes / 10
    assert matrix.num_nonmissing() == 9999


@pytest.mark.parametrize(
    "keyword, values",
    [
        ("label", [1, 0, 1]),
        ("label", ["a", "b", "a"]),
        ("weight", [1, 2, 3]),
        ("base_margin", [1, 2, 3]),
        ("qid", [1, 1, 2]),
    ],
)
def test_a_masked_target_is_missing(keyword, values):
    with pytest.raises(DataError, match=r"missing.* in row 1 "):
        describe(DMatrix(np.eye(3), **{keyword: np.ma.array(values, mask=[0, 1, 0])}))
    describe(DMatrix(np.eye(3), **{keyword: np.ma.array(values, mask=False)}))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_label_that_is_also_a_feature_is_named(table):
    frame = table({"x": [1.0, 2], "price": [3.0, 4]})
    for label in (frame["price"], frame[["price"]]):
        with pytest.warns(UserWarning, match="label is named 'price', and so is a feature"):
            describe(DMatrix(frame, label))
    with warnings.catch_warnings(action="error"):
        describe(DMatrix(frame, frame["price"], drop=["price"]))


def test_labels_may_be_python_objects():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": pd.Series([1, 0.0, True], dtype=object)})
    for matrix in (DMatrix(frame, "y"), DMatrix(frame[["x"]], frame["y"])):
        schema, _, targets = read(matrix)
        assert schema.class_names is None
        assert_equal(targets.label, [[1, 0, 1]])


def test_a_period_is_the_date_of_its_start():
    schema, values, _ = read(DMatrix(pd.DataFrame({"month": pd.PeriodIndex(["1970-02", None], freq="M")})))
    assert schema.time_kinds == {0: "date"}
    assert_equal(values[:, 0], [31 * 86_400, np.nan])


SECONDS = 1_700_000_000 + np.arange(3000.0) % 60
DATE_NUMBERS = np.array([float(f"{day:%Y%m%d}") for day in pd.date_range("2015-01-01", periods=3000)])


def as_libsvm(x, folder):
    return write(folder / "a.libsvm", "".join(f"0 0:{a:.0f} 1:{b}\n" for a, b in x))


def as_csv(x, folder):
    pd.DataFrame(x, columns=["f0", "f1"]).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


FORMS = [lambda x, _: x, lambda x, _: scipy.sparse.csr_array(x), lambda x, _: pd.DataFrame(x), as_libsvm, as_csv]


@pytest.mark.parametrize("form", FORMS)
def test_values_that_float32_merges_are_noticed_in_every_form(form, tmp_path):
    def describe_column(column):
        describe(DMatrix(form(np.c_[column, np.ones(len(column))], tmp_path)))

    for flat in (SECONDS, np.r_[0, SECONDS], np.r_[SECONDS, -1], np.r_[np.zeros(70_000), SECONDS[:60]]):
        with pytest.raises(DataError, match="runs only from 1700000000 to 1700000059"):
            describe_column(flat)
    for coarse, remedy in [
        (np.r_[SECONDS, 2e9], "offset"),
        (np.r_[1, 2, SECONDS], "offset"),
        (DATE_NUMBERS, "YYYYMMDD"),
    ]:
        with pytest.warns(UserWarning, match=remedy):
            describe_column(coarse)
    with warnings.catch_warnings(action="error"):
        for fine in (1.7e9 + np.arange(3000) * 99, np.r_[0, 1, 999_999_999], np.r_[0, 1.7e9 + np.arange(99) * 1e5]):
            describe_column(fine)


@pytest.mark.parametrize("fill, missing", [(0, None), (0, 0), (np.nan, None), (2.5, None)])
def test_pandas_sparse_columns_give_the_model_of_their_dense_form(fill, missing, process_workers):
    x, y = base(400, 6)
    x[np.random.default_rng(0).random(x.shape) < 0.85] = fill
    x[:3, 0] = 0, np.nan, 1
    dense = pd.DataFrame(x.astype(float)).assign(y=y)
    sparse = dense.astype(dict.fromkeys(range(6), pd.SparseDtype(float, fill)))
    assert describe(DMatrix(sparse, "y", missing=missing)).sparse == (fill != fill or missing == 0)
    expected = db.train({}, DMatrix(dense, "y", missing=missing), 3)
    assert (
        db.train({}, DMatrix(sparse, "y", missing=missing), 3, workers=process_workers).save_raw()
        == expected.save_raw()
    )
    assert_equal(expected.predict(sparse.iloc[:, ::-1]), expected.predict(dense))


@pytest.mark.parametrize("dtype", [float, bool])
def test_pandas_sparse_columns_take_memory_for_their_entries(dtype):
    frame = pd.get_dummies(np.arange(20_000) % 500, sparse=True, dtype=dtype)
    DMatrix(frame[:1])
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    matrix = DMatrix(frame)
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert peak < frame.size / 4
    assert_equal(read(matrix.slice([501]))[1][0], np.arange(500) == 1)


def test_infinity_is_scored_as_in_xgboost_but_not_trained_on():
    x, y = base(300, 3)
    model = db.train({}, DMatrix(x, y, missing=np.nan), 5)
    rows = np.array([[np.inf, -np.inf, 1], [-np.inf, 1e300, np.inf]])
    with np.errstate(over="ignore"):
        expected = xgboost.Booster(model_file=model.save_raw()).inplace_predict(rows)
        for data in (rows, pd.DataFrame(rows), DMatrix(rows), scipy.sparse.csr_array(rows)):
            np.testing.assert_allclose(model.predict(data), expected, rtol=1e-5)
    with pytest.raises(DataError, match="infinite"):
        db.train({}, DMatrix(rows, [0, 1]), 1)


def test_too_few_sparse_columns_are_refused_outside_a_matrix():
    x = scipy.sparse.random(100, 30, 0.2, "csr", random_state=0)
    model = db.train({}, DMatrix(x, np.arange(100)), 2)
    for predict in (model.predict, model.inplace_predict):
        with pytest.raises(DataError, match="20 features, but the model has 30"):
            predict(x[:, :20])
    theirs = xgboost.Booster(model_file=model.save_raw()).predict(xgboost.DMatrix(x[:, :20]))
    np.testing.assert_allclose(model.predict(DMatrix(x[:, :20])), theirs, rtol=1e-5)


def test_a_base_margin_of_several_outputs_keeps_its_shape():
    margins = np.arange(6, dtype=np.float32).reshape(3, 2)
    for given in (margins, margins[:, 0]):
        assert_equal(
            DMatrix(np.eye(3), base_margin=given).get_base_margin(),
            xgboost.DMatrix(np.eye(3), base_margin=given).get_base_margin(),
        )


@pytest.mark.parametrize(("shape", "dtype"), [((9001, 7), np.float32), ((130, 600), np.int16), ((5, 2), np.uint64)])
def test_a_frame_around_an_array_of_rows_reads_as_a_frame_of_columns(shape, dtype):
    x = np.random.default_rng(0).uniform(0, 100, shape).astype(dtype)
    assert_same_rows(
        read(DMatrix(pd.DataFrame(x, copy=False))), read(DMatrix(pd.DataFrame(dict(enumerate(x.T.copy())))))
    )


def test_chunks_of_a_frame_may_have_different_dictionaries():
    chunks = pa.chunked_array([pa.array(names).dictionary_encode() for names in (["a", "b"], ["c", "a"])])
    frame = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(chunks)})
    first, second = TableSource.of(frame).table["x"].chunks
    assert first.dictionary == second.dictionary
    assert first.to_pylist() + second.to_pylist() == ["a", "b", "c", "a"]


def test_plain_columns_of_a_frame_are_read_without_a_series_for_each(monkeypatch):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, np.nan], "c": pd.Categorical(["x", "y"])})
    with monkeypatch.context() as patch:
        patch.delattr(pd.DataFrame, "items")
        quick = TableSource.of(frame).table
    monkeypatch.delattr(pd.DataFrame, "_iter_column_arrays")
    assert str(TableSource.of(frame).table) == str(quick)
