"""Queries stay whole, and a holdout is the same on any layout."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from distboost import DataError, DMatrix, ParameterError
from distboost.data import block
from distboost.data.dataset import describe
from tests.data.reading import assert_equal, assert_same_rows, read

ROW = np.arange(1000)
TABLE = pa.table({"row": ROW, "q": ROW // 20, "w": 1 + ROW // 20, "y": ROW % 3})
SHUFFLE = np.random.default_rng(0).permutation(1000)


def split(table, folder, edges, suffix):
    for index, rows in enumerate(np.split(np.arange(len(table)), edges)):
        (pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(
            table.take(rows), folder / f"{index}.{suffix}"
        )
    return folder


def assert_whole_queries(dataset, size=20):
    for part in dataset.blocks(7):
        assert part.first_row % size == 0 == part.rows % size


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_query_may_cross_the_edge_of_a_file(tmp_path, suffix):
    matrix = DMatrix(split(TABLE, tmp_path, [508], suffix), "y", qid="q", weight="w")
    assert_whole_queries(describe(matrix))
    schema, _, _ = found = read(matrix, blocks=7)
    assert_same_rows(found, read(DMatrix(TABLE, "y", group=[20] * 50, weight=ROW[1:51]), schema))
    assert_equal(matrix.get_weight(), ROW[1:51])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_shuffled_queries_are_regrouped_by_id(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(block, "_REORDERED_CELLS", 150)  # several passes
    matrix = DMatrix(split(TABLE.take(SHUFFLE), tmp_path, [100, 400, 900], suffix), "y", qid="q", weight="w")
    dataset = describe(matrix)
    assert_whole_queries(dataset)
    schema, values, targets = read(matrix)
    order = SHUFFLE[np.argsort(SHUFFLE // 20, kind="stable")]
    assert_equal(values[:, 0], order)
    assert_equal(targets.label, [order % 3])
    assert targets.query.tolist() == (ROW // 20).tolist()
    # Users get their own order back, and custom objectives get that of training.
    assert_equal(read(matrix, schema, labelled=False)[1][:, 0], SHUFFLE)
    assert_equal(matrix.get_label(), SHUFFLE % 3)
    assert_equal(matrix.as_trained().get_label(), order % 3)
    assert_equal(matrix.as_trained().get_weight(), ROW[1:51])


def test_ids_in_an_array_may_be_text_and_in_any_order():
    x = np.arange(5)
    assert_equal(read(DMatrix(x, qid=["b", "b", "a", "c", "c"]))[1][:, 0], x)
    _, values, targets = read(DMatrix(x, 10 * x, qid=["b", "a", "b", "a", "b"], weight=[7, 9]))
    assert_equal(values[:, 0], [1, 3, 0, 2, 4])
    assert_equal(targets.label, [[10, 30, 0, 20, 40]])
    assert_equal(targets.weight, [7, 7, 9, 9, 9])


def test_faults_of_queries():
    with pytest.raises(DataError, match="weight changes within one in row 21"):
        read(DMatrix(TABLE, qid="q", weight=np.minimum(ROW, 21) // 21))
    with pytest.raises(DataError, match="query id is missing in row 1"):
        read(DMatrix(pa.table({"x": [1, 2], "q": [1, None]}), qid="q"))
    with pytest.raises(DataError, match="allow_groups"):
        DMatrix(TABLE, qid="q").slice([0])


def test_a_holdout_is_the_same_on_any_layout(tmp_path):
    rows = np.arange(150_000)
    table = pa.table({"row": rows, "y": rows % 2})
    matrices = [
        DMatrix(rows, rows % 2),
        DMatrix(table, "y"),
        DMatrix(split(table, tmp_path, [7, 70_000], "parquet"), "y"),
    ]
    sides = [[read(side, blocks=2 + index) for side in each.holdout(0.2)] for index, each in enumerate(matrices)]
    train, valid = (side[1][:, 0] for side in sides[0])
    assert abs(len(valid) - 30_000) < 500
    assert_equal(np.sort(np.r_[train, valid]), rows)
    assert valid[:5].tolist() == [1, 8, 10, 21, 26]  # a later version must hold out the same rows
    for pair in sides:
        for (_, values, targets), expected in zip(pair, (train, valid), strict=True):
            assert_equal(values[:, 0], expected)
            assert_equal(targets.label[0], expected % 2)
    assert_equal(read(matrices[2].holdout(0.2)[1].slice([2, 0]))[1][:, 0], valid[[2, 0]])
    with pytest.raises(ParameterError, match="between 0 and 1"):
        matrices[0].holdout(1)


def test_a_holdout_takes_whole_queries(tmp_path):
    from_files = DMatrix(split(TABLE, tmp_path, [508], "csv"), "y", qid="q", features="row").holdout(0.3)
    from_arrays = DMatrix(ROW, ROW % 3, group=[20] * 50).holdout(0.3)
    assert sum(side.num_row() for side in from_files) == 1000
    for one, other in zip(from_files, from_arrays, strict=True):
        assert set(one.get_group()) == {20}
        schema, values, _ = read(one)
        assert_equal(values, read(other)[1])
        assert_equal(read(one, schema, labelled=False)[1], values)
