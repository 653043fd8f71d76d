import shlex

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import csv

from distboost.cli import main
from tests.samples import mixed_table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with train.csv and test.csv. Their labels are `y`, and `answer`, which is text."""
    table = mixed_table(900)
    answers = pa.array(np.where(table["positive"].to_numpy() > 0, "yes", "no"))
    table = table.drop_columns("positive").append_column("answer", answers)
    csv.write_csv(table[:600], tmp_path / "train.csv")
    csv.write_csv(table[600:], tmp_path / "test.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run():
    def invoke(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def refused(run):
    """Runs a command that must fail with one line, and returns that line."""

    def invoke(line, status=1):
        result = run(line, status)
        assert result.stdout == ""
        (message,) = result.stderr.splitlines()
        assert message.startswith("Error: ")
        return message

    return invoke
