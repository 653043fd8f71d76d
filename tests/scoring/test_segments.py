"""`evaluate` by segment, and its confusion matrix."""

import datetime
import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet
from sklearn import metrics as sk

import distboost as db
from distboost.engine import evaluation
from tests.samples import base, mixed_table

METRICS = ["auc", "f1", "brier", "confusion"]


@pytest.fixture(scope="module")
def table():
    """Sorted by a segment, so that most shards lack most of them."""
    table = mixed_table(1500).sort_by("town")
    weight = np.random.default_rng(0).uniform(0, 3, 1500).astype(np.float32)
    return table.drop_columns("y").append_column("weight", pa.array(weight))


@pytest.fixture(scope="module")
def model(table):
    return db.train({"objective": "binary:logistic"}, db.DMatrix(table, label="positive", drop="weight"), 3)


def test_each_segment_has_scikit_learns_figures_on_any_workers(model, table, tmp_path, process_workers):
    parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=400)
    data = db.DMatrix(tmp_path / "rows.parquet", label="positive", weight="weight")
    found = db.evaluate(model, data, METRICS, by="town")
    assert db.evaluate(model, data, METRICS, by="town", workers=process_workers) == found
    assert found == db.evaluate(model, data, METRICS) | {"rows": 1500, "segments": found["segments"]}
    frame = table.to_pandas().assign(score=model.predict(data)).astype({"weight": float, "score": float})
    for segment, (town, rows) in zip(found["segments"], frame.groupby("town", dropna=False), strict=True):
        assert (segment["segment"], segment["rows"]) == ({"town": town if town == town else None}, len(rows))
        label, weights = rows.positive, {"sample_weight": rows.weight}
        assert segment["auc"] == pytest.approx(sk.roc_auc_score(label, rows.score, **weights))
        assert segment["f1"] == pytest.approx(sk.f1_score(label, rows.score > 0.5, **weights))
        assert segment["brier"] == pytest.approx(sk.brier_score_loss(label, rows.score, **weights))
        cells = [list(row.values()) for row in segment["confusion"].values()]
        np.testing.assert_allclose(cells, sk.confusion_matrix(label, rows.score > 0.5, **weights))


def test_several_columns_make_a_segment_of_each_combination_in_order(model, table):
    table = table.append_column("shop", pa.array(np.arange(1500) % 3 * 5))
    segments = db.evaluate(model, table, "error", by=["shop", "size"])["segments"]
    expected = [(shop, size) for shop in ("0", "5", "10") for size in ("large", "medium", "small")]
    assert [tuple(each["segment"].values()) for each in segments] == expected
    rows = table.filter((pc.field("shop") == 10) & (pc.field("size") == "small"))
    assert (segments[-1]["rows"], segments[-1]["error"]) == (len(rows), db.evaluate(model, rows, "error")["error"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([datetime.datetime(2024, 2, 1), None, datetime.datetime(2024, 1, 1)], ["2024-01-01", "2024-02-01", None]),
        ([2.0, float("nan"), -0.5], ["-0.5", "2", None]),
        (["b", "", None], ["b", None]),
    ],
)
def test_values_of_any_type_are_named_as_text(model, table, values, expected):
    segments = db.evaluate(model, table.append_column("key", pa.array(values * 500)), by="key")["segments"]
    assert [each["segment"]["key"] for each in segments] == expected


def test_what_is_no_column_of_single_values_is_refused(model, table):
    with pytest.raises(db.ParameterError, match="ndarray of values"):
        db.evaluate(model, table, by=np.arange(1500) % 2)
    with pytest.raises(db.DataError, match="single values"):
        db.evaluate(model, table.append_column("key", pa.array([[1]] * 1500)), by="key")


@pytest.mark.parametrize(("objective", "metric"), [("rank:ndcg", "ndcg@3"), ("survival:cox", "cox-nloglik")])
def test_metrics_that_compare_rows_do_so_within_a_segment(objective, metric, process_workers):
    x, y = base(600)
    query = np.arange(600) // 10
    table = pa.table({"a": x[:, 0], "b": x[:, 1], "y": np.digitize(y, [-1, 1]) + 1, "q": query, "part": query % 2})
    columns = {"label": "y", "features": ["a", "b"]} | ({"qid": "q"} if objective == "rank:ndcg" else {})
    model = db.train({"objective": objective}, db.DMatrix(table, **columns), 2)
    found = db.evaluate(model, db.DMatrix(table, **columns), metric, by="part", workers=process_workers)
    apart = [db.evaluate(model, db.DMatrix(table, filters=[("part", "=", part)], **columns), metric) for part in (0, 1)]
    assert [{metric: each[metric]} for each in found["segments"]] == apart


def test_the_matrix_names_the_classes_and_counts_whole_rows(table):
    data = db.DMatrix(table, label="size")
    model = db.train({}, data, 2)
    predicted = np.array(model.class_names)[model.predict(data).argmax(axis=1)]
    matrix = db.evaluate(model, data, "confusion")["confusion"]
    assert list(matrix) == list(matrix["small"]) == model.class_names
    assert [list(row.values()) for row in matrix.values()] == sk.confusion_matrix(table["size"], predicted).tolist()
    assert type(matrix["small"]["large"]) is int


def test_each_label_column_has_a_matrix(table):
    data = db.DMatrix(table.append_column("other", table["positive"]), label=["positive", "other"])
    found = db.evaluate(db.train({"objective": "binary:logistic"}, data, 1), data, "confusion")
    assert list(found) == ["confusion:positive", "confusion:other"]
    assert sum(found["confusion:other"]["1"].values()) == pc.sum(table["positive"]).as_py()


@pytest.mark.slow
def test_a_worker_that_is_lost_between_segments_changes_nothing(model, table, monkeypatch):
    expected, measure, calls = db.evaluate(model, table, METRICS, by="size"), evaluation.evaluate_all, []
    with db.Workers("processes", count=2, threads=1) as workers:
        victim = workers.group().pids()[0]

        def kill_and_measure(*args):
            calls.append(args)
            if len(calls) == 3:
                os.kill(victim, signal.SIGKILL)
            return measure(*args)

        monkeypatch.setattr(evaluation, "evaluate_all", kill_and_measure)
        assert db.evaluate(model, table, METRICS, by="size", workers=workers) == expected
    assert len(calls) > 4


@pytest.mark.parametrize(("by", "message"), [("twon", r"--by.*'twon'.*'town'"), ("weight", "more than 1,000 segments")])
def test_unfit_columns_are_refused(model, table, by, message, process_workers):
    for workers in (None, process_workers):
        with pytest.raises(db.DataError, match=message):
            db.evaluate(model, table, by=by, workers=workers)


@pytest.mark.parametrize("filters", [None, "y>=0"])
def test_a_csv_cell_is_read_as_for_a_feature(tmp_path, filters):
    cells = ["Köln", " Köln ", "Ko\u0308ln", ' "Köln"', "007", "NA", ""]
    path = tmp_path / "rows.csv"
    path.write_text("x,city,y\n" + "".join(f"{row},{cell},{row}\n" for row, cell in enumerate(cells)), "utf-8")
    rows = db.DMatrix(path, label="y", drop="city", filters=filters)
    segments = db.evaluate(db.train({}, rows, 1), rows, by="city")["segments"]
    assert [(each["segment"]["city"], each["rows"]) for each in segments] == [("007", 1), ("Köln", 4), (None, 2)]
