"""A spreadsheet's row of totals is refused, and a real label is not taken for one."""

import numpy as np
import pytest
from pyarrow import csv, parquet

from distboost import DataError, DMatrix
from distboost.data.dataset import describe
from distboost.data.decoding.totals import LabelSum


def sheet(path, labels, total=None):
    rows = [f"shop {row % 5},{row},{label:.2f}\n" for row, label in enumerate(labels)]
    path.write_text("shop,x,y\n" + "".join(rows) + ("" if total is None else f"Total,,{total:.2f}\n"))
    return path


@pytest.mark.parametrize("labels", [np.arange(3000) % 2, np.arange(3000) / 7, -np.arange(3000) / 7])
def test_a_total_is_refused_with_its_line_and_can_be_filtered_out(tmp_path, labels, small_chunks):
    path = sheet(tmp_path / "a.csv", labels, labels.sum())
    with pytest.raises(DataError, match=r"line 3002 of .*a\.csv is the sum of those above it"):
        describe(DMatrix(path, "y"))
    assert describe(DMatrix(path, "y", filters="shop!=Total")).rows == 3000
    assert describe(DMatrix(path, "y"), labelled=False).rows == 3001


def test_each_file_has_a_total_of_its_own(tmp_path):
    labels = np.arange(20)
    for name in "abc":
        sheet(tmp_path / f"{name}.csv", labels, labels.sum() if name == "b" else None)
    with pytest.raises(DataError, match=r"line 22 of .*b\.csv is the sum"):
        describe(DMatrix(tmp_path, "y"))


def test_a_total_survives_conversion_to_parquet(tmp_path):
    table = csv.read_csv(sheet(tmp_path / "a.csv", np.arange(20), 190))
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=5)
    with pytest.raises(DataError, match="row of totals"):
        describe(DMatrix(tmp_path / "a.parquet", "y"))


@pytest.mark.parametrize(
    "labels", [[0] * 50 + [1, 1, 1, 3], [1, *2 ** np.arange(12)], [-1, 1] * 20 + [1, 1], [1] * 20 + [500], [0] * 20]
)
def test_real_labels_that_resemble_a_total_are_read(tmp_path, labels):
    assert describe(DMatrix(sheet(tmp_path / "a.csv", labels), "y")).rows == len(labels)


def test_sums_of_parts_join_to_that_of_the_whole():
    labels = np.random.default_rng(0).integers(-3, 9, 40).astype(np.float32)
    for cut in range(1, 40):
        assert LabelSum.of(labels[:cut]).followed_by(LabelSum.of(labels[cut:])) == LabelSum.of(labels)
