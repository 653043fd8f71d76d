"""The trials of a tuned model, as a chart and a table."""

import math
from typing import NamedTuple

import numpy as np

from distboost.metrics.registry import is_maximized
from distboost.report.charts import Chart, Series, make_chart
from distboost.report.tables import Table
from distboost.training.records import Trials

SHOWN_TRIALS = 30
_COLORS = {"best": 1, "averaged": 3, "finished": 0}
# Any other trial has only a cheap score, which cannot be compared with theirs.
_STANDING = {"best": 0, "averaged": 1, "finished": 1}


class TrialsSection(NamedTuple):
    total: int
    chart: Chart | None
    table: Table


def trials_section(trials: Trials) -> TrialsSection:
    metric, columns = trials
    numbers, status, scores = (np.array(columns[name]) for name in ("trial", "status", "score"))
    series = [
        Series(name, numbers[status == name], scores[status == name], _COLORS.get(name, 2), "dots")
        for name in sorted(set(columns["status"]), key=lambda name: (-_STANDING.get(name, 2), name))
    ]
    losses = np.nan_to_num(-scores if is_maximized(metric) else scores, nan=math.inf)
    order = sorted(range(len(scores)), key=lambda row: (_STANDING.get(status[row], 2), losses[row]))
    rows = [[_cell(name, values[row]) for name, values in columns.items()] for row in order[:SHOWN_TRIALS]]
    headings = [metric if name == "score" else name for name in columns]
    note = f"{'Higher' if is_maximized(metric) else 'Lower'} is better."
    chart = make_chart("Score of each trial", series, "trial", metric, x_step=1, note=note)
    return TrialsSection(len(scores), chart, Table(headings, rows, 2))


def _cell(column: str, value: object) -> object:
    """A setting is written as it would be typed, and not padded with zeros as a measurement is."""
    return f"{value:g}" if isinstance(value, float) and column != "score" else value
