"""Where the lines and ticks of a learning curve go on the page. The page needs neither matplotlib nor scripts."""

import math
from typing import NamedTuple

import numpy as np

from distboost.plotting.charts import Curve

# The plotting area, in the units of the SVG.
LEFT, RIGHT, TOP, BOTTOM = 70, 460, 12, 250
MOST_POINTS = 2000


class Axis(NamedTuple):
    low: float
    high: float
    start: int
    end: int

    def place(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, least_step: float = 0) -> list[tuple[float, str]]:
        """About five round values, each as (place, text)."""
        rough = max((self.high - self.low) / 6, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = [step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(self.place(value), f"{value:.8g}") for value in values]


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: dict[str, list[str]]  # by evaluation set, the points as "x,y"


def chart_of(curves: dict[str, Curve]) -> Chart | None:
    """None if there is no finite value to draw."""
    points = {name: np.column_stack(curve)[np.isfinite(curve.values)] for name, curve in curves.items()}
    every = np.concatenate(list(points.values()))
    if not len(every):
        return None
    x, y = _axis(every[:, 0], LEFT, RIGHT), _axis(every[:, 1], BOTTOM, TOP)
    return Chart(
        x, y, {name: [f"{x.place(a)},{y.place(b)}" for a, b in _thinned(each)] for name, each in points.items()}
    )


def _axis(values: np.ndarray, start: int, end: int) -> Axis:
    low, high = float(values.min()), float(values.max())
    margin = max((high - low) * 0.04, abs(high) * 1e-6) if high > low else abs(high) * 0.1 or 1
    return Axis(low - margin, high + margin, start, end)


def _thinned(points: np.ndarray) -> list[list[float]]:
    return points[np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).round().astype(int)].tolist()
