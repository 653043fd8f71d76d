"""`filters`, `drop_unlabeled`, `holdout(by=)` and patterns. What remains is read as a file of just those rows is."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from deltalake import write_deltalake

import distboost as db
from distboost import DataError, DMatrix, ParameterError
from distboost.data.dataset import describe
from tests.data.reading import assert_equal, assert_same_rows, read, write
from tests.samples import base, mixed_table

F = pc.field
ROWS = 600
MONTH = np.arange(ROWS) // 50 + 1
TABLE = (
    mixed_table(ROWS)
    .select(["x0", "town", "y"])
    .append_column("id", pa.array(np.arange(ROWS)))
    .append_column("day", pa.array([date(2024, 1, 1) + timedelta(row // 2) for row in range(ROWS)]))
    .append_column("stops", pa.array(np.arange(ROWS) // 100, mask=np.arange(ROWS) % 7 == 0))
    .append_column("season", pa.array(np.where(MONTH > 10, "late", np.where(MONTH > 3, "mid", "early"))))
    .append_column("month", pa.array(MONTH))
)
PARAMS = {"subsample": 0.7, "max_depth": 3}


def stored(kind, folder, table=TABLE):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=70)
    elif kind == "csv":
        pyarrow.csv.write_csv(table, path)
    elif kind == "arrow":
        pyarrow.feather.write_feather(table, path, chunksize=70)
    elif kind == "hive":
        pq.write_to_dataset(table, path, partition_cols=["month"], row_group_size=20, use_threads=False)
    elif kind == "delta":
        for start in range(0, len(table), 200):
            write_deltalake(path, table[start : start + 200], mode="append")
    else:
        return {"pandas": table.to_pandas(), "polars": polars.from_arrow(table)}[kind]
    return path


KINDS = ["parquet", "csv", "arrow", "hive", "delta", "pandas", "polars"]


def typed(matrix, kind, like):
    """CSV has no integers, and pandas none with gaps, so they must be told the types to give the same bytes."""
    if kind in ("csv", "pandas"):
        matrix.feature_types = like.feature_types
    return matrix


def ids(data, filters, **options):
    return DMatrix(data, "id", filters=filters, **options).get_label().astype(int).tolist()


def model(matrix, **options):
    return db.train(PARAMS, matrix, 3, **options).save_raw()


def random_filter(rng):
    choices = {
        "month": range(14),
        "stops": range(6),
        "x0": [-1.0, 0, 0.25],
        "town": [f"town {code}" for code in range(13)],
        "day": [date(2024, month, 1) for month in range(1, 13)],
    }

    def condition():
        column, operator = rng.choice(list(choices)), rng.choice(["==", "!=", "<", "<=", ">", ">=", "in", "not in"])
        values = [choices[column][index] for index in rng.integers(len(choices[column]), size=3)]
        return (
            str(column),
            "<" if (column, operator) == ("x0", "!=") else str(operator),
            values if "in" in operator else values[0],
        )

    return [[condition() for _ in range(rng.integers(1, 3))] for _ in range(rng.integers(1, 3))]


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_are_those_that_pyarrow_keeps(kind, tmp_path, small_chunks):
    data, rng = stored(kind, tmp_path, TABLE), np.random.default_rng(KINDS.index(kind))
    for number in range(2 if kind == "csv" else 6):
        filters = random_filter(rng)
        expression = pq.filters_to_expression(filters)
        expected = TABLE.filter(expression)["id"].to_pylist()
        assert ids(data, expression if number % 2 else filters) == expected, filters


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_that_of_just_those_rows(kind, tmp_path):
    filters = [("month", "<=", 10), ("town", "!=", "town 3"), ("id", ">", 4)]
    just = DMatrix(TABLE.filter(pq.filters_to_expression(filters)), "y", drop="id")
    matrix = typed(DMatrix(stored(kind, tmp_path), "y", filters=filters, drop="id"), kind, just)
    assert_same_rows(read(matrix), read(just))
    assert model(matrix) == model(just)
    assert model(matrix.holdout(0.3)[0]) == model(just.holdout(0.3)[0])


def test_any_workers_filter_alike(tmp_path, workers):
    gaps = TABLE.set_column(2, "y", pa.array(TABLE["y"].to_numpy(), mask=np.arange(ROWS) % 5 == 0))
    just = DMatrix(gaps.filter(F("y").is_valid() & (F("month") <= 8) & (F("stops") != 2)), "y")
    for kind in ("csv", "hive", "delta"):
        matrix = DMatrix(stored(kind, tmp_path, gaps), "y", filters="month<=10 and stops!=2", drop_unlabeled=True)
        assert model(typed(matrix, kind, just).holdout(0.25, by="month")[0], workers=workers) == model(just)


@pytest.mark.slow
def test_a_ray_dataset_is_filtered(ray_workers):
    import ray.data

    ray_workers.group()
    matrix = DMatrix(ray.data.from_arrow([TABLE[:100], TABLE[100:]]), "y", filters=F("stops") > 0)
    assert model(matrix, workers=ray_workers) == model(DMatrix(TABLE.filter(F("stops") > 0), "y"))


@pytest.mark.parametrize("kind", ["parquet", "csv", "hive"])
def test_text_is_read_as_the_columns_type(kind, tmp_path):
    data = stored(kind, tmp_path)
    cases = {
        "month<=9": F("month") <= 9,
        "month = 3 or month>=11.5": (F("month") == 3) | (F("month") == 12),
        "day >= 2024-10-20 AND stops is not null": (F("day") >= date(2024, 10, 20)) & F("stops").is_valid(),
        "day < 2024-01-02T12:00": F("id") < 4,
        "Town in ('town 1', town 2) and stops not in 1,2": F("town").isin(["town 1", "town 2"])
        & ~F("stops").isin([1, 2]),
        '"season"=="mid" and x0 is null': (F("season") == "mid") & F("x0").is_nan(),
    }
    for text, expression in cases.items():
        assert ids(data, text) == TABLE.filter(expression)["id"].to_pylist(), text
    assert ids(data, ["month==1 or month==12", ("id", "in", {0, 1, 100, 599})]) == [0, 1, 599]


def test_values_of_other_types():
    moments = [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (0, 6, 12)]
    table = pa.table(
        {
            "id": [0, 1, 2],
            "at": pa.array(moments, pa.timestamp("ns", "Asia/Tokyo")),
            "price": [Decimal("0.10"), Decimal("0.25"), None],
            "rate": pa.array([0.1, np.nan, 0.3], pa.float32()),
            "ok": [True, False, None],
            "key": [2**60, 2**60 + 1, 3],
            "text": ["9", "10", "11"],
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        }
    )
    for filters, expected in [
        ([("at", ">", datetime(2024, 1, 1, 6))], [2]),
        ([("at", "<=", pd.Timestamp("2024-01-01 15:00", tz="Asia/Tokyo"))], [0, 1]),
        ([("at", "==", np.datetime64("2024-01-01", "ns"))], [0]),
        ("price<=0.1", [0]),
        ("price in (0.1, 0.25, 7)", [0, 1]),
        ("rate<=0.1", [0]),
        ("rate!=0.1", [2]),
        ("ok==true", [0]),
        ([("ok", "in", [False, None])], [1, 2]),
        ([("ok", "not in", [])], [0, 1, 2]),
        (f"key=={2**60 + 1}", [1]),
        ([("id", "in", np.array([0.5, 2]))], [2]),
        ("text<=10", [0, 1]),
        ([("text", "<=", "10")], [1]),
        ([(-1, ">", "a")], [1]),
        (pc.utf8_upper(F("text")) == "9", [0]),
    ]:
        assert ids(table, filters) == expected, filters


def test_csv_cells_are_compared_as_they_are_read(tmp_path):
    path = write(
        tmp_path / "a.csv",
        f"id;day;price;ok;key\n0;02/11/2024;1.200,5;TRUE;{2**60}\n;;;;\n1;13/11/2024;7,5;false;{2**60 + 1}\n",
    )
    for filters in ("day<2024-11-03", F("day") < date(2024, 11, 3), "price>100", F("ok"), "ok==true", f"key=={2**60}"):
        assert ids(path, filters) == [0], filters


@pytest.mark.parametrize("filters", [[("month", "<=", 2), ("id", ">=", 0)], F("month") <= 2])
def test_partitions_that_are_ruled_out_are_not_opened(filters, tmp_path):
    path = stored("hive", tmp_path)
    for file in path.glob("month=1?/*"):
        write(file, "damaged")
    assert ids(path, filters) == list(range(100))


@pytest.mark.parametrize("filters", ["id<70 or id>=560", (F("id") < 70) | (F("day") >= date(2024, 10, 7))])
def test_row_groups_that_are_ruled_out_are_not_read(filters, tmp_path):
    path = stored("parquet", tmp_path)
    groups, content = pq.read_metadata(path), bytearray(path.read_bytes())
    start, stop = (groups.row_group(index).column(0).dictionary_page_offset for index in (1, 8))
    content[start:stop] = b"\xff" * (stop - start)
    write(path, bytes(content))
    assert read(DMatrix(path, "id", filters=filters))[2].label[0].tolist() == [*range(70), *range(560, 600)]


def test_statistics_do_not_hide_nan(tmp_path):
    pq.write_table(pa.table({"id": [0, 1], "x": [3, np.nan]}), tmp_path / "a.parquet")
    for filters in (F("x") != 3, ~(F("x") > 0), F("x").is_nan(), "x not in (3)", "x is null"):
        assert ids(tmp_path, filters) == [1], filters


def test_messages_locate_the_row_in_the_file(tmp_path, small_chunks):
    lines = ["x,part,y", *(f"{row},{row % 3},{row % 2}" for row in range(400))]
    lines[301], lines[302], lines[352] = "oops,0,", "inf,1,1", "5,2,"
    path = write(tmp_path / "a.csv", "\n".join(lines))
    for part, message in enumerate(["missing .* in line 302 ", "'x' in line 303 ", "missing .* in line 353 "]):
        with pytest.raises(DataError, match=message):
            read(DMatrix(path, "y", filters=[("part", "==", part)]))
    with pytest.raises(DataError, match=r"'x', in line 302 .*'oops', which filters"):
        read(DMatrix(path, "y", filters=["part==0", "x>3"]))
    table = TABLE.set_column(0, "x0", pa.array(np.where(np.arange(ROWS) == 555, np.inf, 1)))
    with pytest.raises(DataError, match=r"row 555 of .*rows\.parquet"):
        read(DMatrix(stored("parquet", tmp_path, table), "y", filters="month in (2, 12)"))


@pytest.mark.parametrize(
    "filters, error, message",
    [
        ("mnth<3", DataError, "Did you mean 'month'"),
        (F("mnth") < 3, DataError, "there is no column 'mnth'"),
        (F(0) < 3, DataError, "by name"),
        (F("town") < 3, DataError, "cannot apply"),
        ("month<May", DataError, "'month' holds numbers"),
        ([("day", ">", 20240101)], DataError, "'day' holds dates"),
        ("month>12", DataError, "No rows are left after filters.*month > 12"),
        ("month=<3", ParameterError, "cannot read"),
        ("month<3 && id>2", ParameterError, "cannot read"),
        ("month<3 and ", ParameterError, "cannot read"),
        ([], ParameterError, "takes a list of conditions"),
        (("month", "<", 3), ParameterError, "takes a list of conditions"),
        ([("month", "~", 3)], ParameterError, "the operators are"),
        ([("month", "in", 3)], ParameterError, "a list of values"),
        ([("month", "==", None)], ParameterError, "Only 'is'"),
    ],
)
def test_bad_filters_are_refused(filters, error, message):
    with pytest.raises(error, match=message):
        describe(DMatrix(TABLE, "y", filters=filters))


def test_sparse_rows_have_no_columns_to_filter_by(tmp_path):
    with pytest.raises(ParameterError, match=r"filters.*sparse"):
        DMatrix(scipy.sparse.eye(3), [0, 1, 0], filters=[(0, ">", 0)])
    with pytest.raises(ParameterError, match=r"drop_unlabeled.*LIBSVM"):
        DMatrix(write(tmp_path / "a.libsvm", "1 1:2\n"), drop_unlabeled=True).num_row()


@pytest.mark.parametrize("kind", ["pandas", "csv", "hive"])
def test_arrays_of_targets_are_cut_down_with_the_rows(kind, tmp_path):
    label = np.where(np.arange(ROWS) % 9 == 0, np.nan, TABLE["y"].to_numpy() > 0)
    kept, table = (MONTH < 11) & ~np.isnan(label), TABLE.drop_columns("y")
    options = {"filters": "month<11", "drop_unlabeled": True, "group": [50] * 12, "weight": np.arange(1.0, 13)}
    just = DMatrix(table.filter(kept), label[kept], qid=MONTH[kept], weight=MONTH[kept])
    assert_same_rows(read(typed(DMatrix(stored(kind, tmp_path, table), label, **options), kind, just)), read(just))
    with pytest.raises(DataError, match="label has 5 rows"):
        DMatrix(stored("csv", tmp_path), label[:5], filters="month<11")


def test_unlabelled_rows_are_dropped_and_counted_once(tmp_path, caplog):
    path = write(tmp_path / "a.csv", "x,town,y,answer\n1,a,0,no\n2,b,,\nbad,c,NA,N/A\n4,a,None,\n5,d,1,yes\n")
    for label, other in (("y", "answer"), ("answer", "y")):
        caplog.clear()
        matrix = DMatrix(path, label, drop=other, drop_unlabeled=True)
        schema, values, targets = read(matrix)
        assert (schema.categories, matrix.num_row()) == ({1: ("a", "d")}, 2)
        assert_equal(values, [[1, 0], [5, 1]])
        assert_equal(targets.label, [[0, 1]])
        assert caplog.messages == ["Dropped 3 rows without a label, which leaves 2."]
    booster = db.train({}, matrix, 1)
    assert len(booster.predict(matrix)) == len(booster.predict(DMatrix(path, drop_unlabeled=True))) == 2
    with pytest.raises(DataError, match=r"3 such rows in all\)\. To leave out .* drop_unlabeled"):
        read(DMatrix(path, "answer", drop="x"))
    with pytest.raises(DataError, match="needs a label"):
        read(DMatrix(path, drop_unlabeled=True))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_unlabelled_rows_of_arrays_are_dropped(form):
    x, y = base(100, 3)
    labels = np.where(y > 1, np.nan, y)
    assert model(DMatrix(form(x), labels, drop_unlabeled=True)) == model(DMatrix(form(x[y <= 1]), y[y <= 1]))


@pytest.mark.parametrize("kind", ["parquet", "csv", "hive", "pandas"])
@pytest.mark.parametrize("by, fraction, first", [("month", 0.2, 500), ("month", 0.22, 450), ("day", 0.2, 480)])
def test_the_latest_rows_are_held_out_and_ties_stay_together(kind, by, fraction, first, tmp_path):
    earlier = DMatrix(TABLE[:first], "id")
    train, valid = typed(DMatrix(stored(kind, tmp_path), "id"), kind, earlier).holdout(fraction, by=by)
    assert_same_rows(read(train), read(earlier))
    assert valid.get_label().tolist() == list(range(first, ROWS))


def test_a_holdout_by_time_keeps_queries_whole_however_the_targets_are_given():
    frame = pd.DataFrame({"t": [9, 1, 2, 3, 4, 5, 6, 7], "q": list("abbaccdd"), "y": np.arange(8.0)})
    for matrix in (DMatrix(frame, "y", qid="q"), DMatrix(frame[["t"]], frame["y"], qid=frame["q"])):
        for each in (matrix, matrix.slice(range(8), allow_groups=True)):
            train, valid = each.holdout(0.5, by="t")
            assert (train.get_label().tolist(), valid.get_label().tolist()) == ([1, 2, 4, 5], [0, 3, 6, 7])
            assert valid.get_group().tolist() == [2, 2]
            assert db.train({}, train, 1).predict(valid).shape == (4,)


def test_a_column_that_only_one_side_has_can_still_be_named(tmp_path):
    write(tmp_path / "1.csv", "t,old,y\n1,5,0\n2,6,1\n")
    write(tmp_path / "2.csv", "t,new,y\n3,7,0\n4,8,1\n")
    for drop in (None, "new", "n*"):
        train, valid = DMatrix(tmp_path, "y", drop=drop).holdout(0.5, by="t")
        assert train.feature_names == ["t", "old"]
        assert_equal(read(valid, read(train)[0])[1], [[3, np.nan], [4, np.nan]])


def test_what_cannot_be_held_out_by_time():
    table = pa.table(
        {
            "y": [0, 1, 2],
            "same": [1] * 3,
            "gap": [1, None, 2],
            "word": list("abc"),
            "month": ["2024-12", "2025-01", "2024-02"],
        }
    )
    assert DMatrix(table, "y").holdout(0.01, by="month")[1].get_label().tolist() == [1]
    for by, message in {
        "same": "none is later",
        "gap": "row 1, is missing",
        "word": "needs numbers or dates",
        "x": "names the column",
    }.items():
        with pytest.raises(DataError, match=message):
            DMatrix(table, "y").holdout(0.5, by=by)[0].num_row()


def test_patterns_pick_columns():
    table = pa.table({name: [1.0, 2] for name in ["x_b", "x_a", "id_1", "x_y", "z[1]", "z1"]})

    def names(**options):
        return DMatrix(table, "x_y", **options).feature_names

    assert names(features=["z?", "x_*"]) == ["z1", "x_b", "x_a"]
    assert names(drop=["id_*", "z[1]"]) == ["x_b", "x_a", "z1"]
    assert names(features="*", drop="[xz]*") == ["id_1"]
    assert DMatrix(table, "x_y", features="[xi]*", categorical="x*").feature_types == ["c", "c", "float"]
    with pytest.raises(DataError, match=r"the pattern 'w\*', but the table has only"):
        names(drop="w*")


def test_the_content_key_covers_the_filters_and_is_the_same_in_another_process(tmp_path):
    matrices = f"""
import pyarrow.compute as pc
from distboost import DMatrix
def make(path={str(stored("parquet", tmp_path))!r}, **options):
    return DMatrix(path, "y", **options)
matrices = [
    make(), make(drop_unlabeled=True), *make().holdout(0.2, by="day"), make().holdout(0.2, by="month")[0],
    make(filters=[("town", "in", set("abcdef"))]), make(filters="month<3"), make(filters="month<'3'"),
    *(make(filters=pc.field("id").isin([*range(50), odd, *range(50)])) for odd in (77, 78)),
    *(make({str(stored("delta", tmp_path))!r}, version=version) for version in (0, 1)),
]
keys = [matrix.content_key() for matrix in matrices]
"""
    exec(matrices, here := {})
    here["matrices"][1].num_row()
    assert here["matrices"][1].content_key() == here["keys"][1]
    assert len(set(here["keys"])) == len(here["keys"])
    other = subprocess.run(
        [sys.executable, "-c", f"{matrices}print(*keys)"], capture_output=True, text=True, check=True
    )
    assert other.stdout.split() == here["keys"]
