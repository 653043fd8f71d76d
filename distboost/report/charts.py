"""Charts as coordinates, which `parts.html` draws as inline SVG."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

# The plotting area, in the units of the SVG.
LEFT, RIGHT, TOP, BOTTOM = 78, 460, 12, 250
MAX_POINTS = 2000

Style = Literal["line", "thin", "marked", "dots", "cloud", "area"]  # `page.html` has a class for each


class Axis(NamedTuple):
    low: float
    high: float
    start: int
    end: int
    label: str = ""
    min_step: float = 0

    @staticmethod
    def around(values: np.ndarray, start: int, end: int, label: str = "", min_step: float = 0) -> "Axis":
        low, high = float(values.min()), float(values.max())
        margin = max((high - low) * 0.04, abs(high) * 1e-6) if high > low else abs(high) * 0.1 or 1
        return Axis(low - margin, high + margin, start, end, label, min_step)

    def position(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """About five round values, each as (position, text)."""
        rough = max((self.high - self.low) / 7, self.min_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = [step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        unit, letter = (1e6, "M") if 1e5 < step < 1e9 else (1e3, "k") if 1e3 < step <= 1e5 else (1, "")
        return [(self.position(value), f"{value / unit:.8g}{letter}" if value else "0") for value in values]


class Series(NamedTuple):
    name: str  # without one, it is not in the legend
    x: np.ndarray
    y: np.ndarray
    color: int = 0
    style: Style = "line"


class Guide(NamedTuple):
    """A dashed line: at this x, at this y or, with neither, where the two are equal."""

    name: str
    x: float | None = None
    y: float | None = None


class Drawn(NamedTuple):
    name: str
    points: list[str]  # as "x,y"
    color: int | None
    style: str


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: list[Drawn]
    note: str


def make_chart(
    title: str,
    series: Sequence[Series],
    x_label: str,
    y_label: str = "",
    *,
    guide: Guide | None = None,
    x_step: float = 0,
    y_range: Sequence[float] = (),
    note: str = "",
) -> Chart | None:
    """None if there is no finite point to draw. The y axis includes `y_range`, and x's ticks are `x_step` apart."""
    points = [pairs[np.isfinite(pairs).all(axis=1)] for pairs in (np.column_stack([s.x, s.y]) for s in series)]
    every = np.concatenate([np.empty((0, 2)), *points])
    if not len(every):
        return None
    xs, ys = every[:, 0], np.append(every[:, 1], y_range)
    if guide and guide.x is not None:
        xs = np.append(xs, guide.x)
    elif guide and guide.y is not None:
        ys = np.append(ys, guide.y)
    elif guide:
        xs = ys = np.append(xs, ys)
    x, y = Axis.around(xs, LEFT, RIGHT, x_label, x_step), Axis.around(ys, BOTTOM, TOP, y_label)

    def placed(pairs: Sequence[Sequence[float]]) -> list[str]:
        return [f"{x.position(a)},{y.position(b)}" for a, b in pairs]

    lines = [Drawn(s.name, placed(_downsample(own)), s.color, s.style) for s, own in zip(series, points, strict=True)]
    if guide:
        ends = (x.low, y.low), (x.high, y.high)
        fixed = [(a if guide.x is None else guide.x, b if guide.y is None else guide.y) for a, b in ends]
        lines.append(Drawn(guide.name, placed(fixed), None, "guide"))
    return Chart(title, x, y, [line for line in lines if line.points], note)


def _downsample(points: np.ndarray) -> list[list[float]]:
    return points[np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)).round().astype(int)].tolist()
