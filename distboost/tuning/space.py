"""The settings that are searched. Each parameter has a short ladder of values, so that all machines try the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from distboost.data.schema import Schema
from distboost.numerics.randomness import Purpose, stream, uniform_draws
from distboost.params import Params
from distboost.params.declarations import DECLARATIONS


class Setting(NamedTuple):
    """The penalties are multiples of the `Scales`."""

    max_depth: int
    min_child_weight: float
    reg_lambda: float
    subsample: float
    colsample_bynode: float
    max_cat_threshold: int
    max_cat_to_onehot: int
    colsample_bytree: float = 1
    gamma: float = 0
    reg_alpha: float = 0


class Scales(NamedTuple):
    """They make a setting mean the same for any objective, labels and weights."""

    hessian: float  # of an average row
    gain: float = 0.0  # of a split that fits only noise


_ALWAYS = 65_535  # more than any feature has categories
_LADDERS: dict[str, tuple[float, ...]] = {
    "max_depth": (1, 2, 3, 4, 5, 6, 7, 8, 10, 12),
    "min_child_weight": (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
    "reg_lambda": (0.3, 1, 3, 10, 30, 100, 300, 1000, 3000),
    "subsample": (0.4, 0.5, 0.65, 0.8, 0.9, 1),
    "colsample_bynode": (0.1, 0.2, 0.35, 0.5, 0.7, 1),
    "max_cat_threshold": (2, 4, 8, 16, 32, 64, 256, 1024),
    "max_cat_to_onehot": (4, 16, 64, 256, _ALWAYS),
    "colsample_bytree": (0.35, 0.5, 0.75, 1),
    "gamma": (0, 0.25, 0.5, 1, 2),
    "reg_alpha": (0, 0.3, 1, 3, 10),
}
# Between them, these came closest to the best of many random settings on the benchmarks' development tables.
PORTFOLIO = (
    Setting(5, 8, 300, 1, 0.35, 4, 4),
    Setting(4, 8, 30, 0.65, 1, 256, 4),
    Setting(6, 1, 10, 1, 0.35, 64, 4),
    Setting(4, 16, 30, 0.8, 0.2, 8, 4),
    Setting(4, 4, 100, 0.8, 0.5, 8, _ALWAYS),
    Setting(8, 4, 100, 0.8, 0.5, 16, 16),
)
_STEPS = (-2, -1, -1, 1, 1, 2)
_CHANGES = 3  # on average, between a setting and its neighbour
_MOST_DRAWS = 2000  # after so many, all neighbours have been seen


@dataclass(frozen=True)
class Space:
    fixed: Params  # what the user set, and the objective
    schema: Schema

    @property
    def free(self) -> list[str]:
        """The fields of a `Setting` that have an effect."""
        given, sizes = self.fixed.given(), self._category_counts()
        names = [name for name in Setting._fields if DECLARATIONS[name].scope.holds(self.fixed) and name not in given]
        if self.fixed.tree_method == "exact":  # which cannot sample by node
            names = [name for name in names if name != "colsample_bynode"]
        if self._limits_leaves and "max_depth" in given:
            names.append("max_depth")
        return [name for name in names if sizes or not name.startswith("max_cat")]

    def params(self, setting: Setting, scales: Scales, eta: float) -> dict[str, Any]:
        """Those that are searched. Settings that grow the same trees give equal ones, as far as that is plain."""
        units = {"min_child_weight": scales.hessian, "reg_lambda": scales.hessian, "gamma": scales.gain}
        units["reg_alpha"] = math.sqrt(scales.gain * scales.hessian)
        values = {name: getattr(setting, name) for name in self.free}
        values |= {name: rounded(values[name] * unit) for name, unit in units.items() if name in values}
        sizes, given = self._category_counts(), self.fixed.given()
        if "max_cat_to_onehot" in values:
            values["max_cat_to_onehot"] = max([4, *(size + 1 for size in sizes if size < setting.max_cat_to_onehot)])
        if "max_cat_threshold" in values:
            parted = [size for size in sizes if size >= values.get("max_cat_to_onehot", self.fixed.max_cat_to_onehot)]
            values["max_cat_threshold"] = min(setting.max_cat_threshold, max(parted, default=1))
        if self._limits_leaves:
            values |= {"max_leaves": 2**setting.max_depth, "max_depth": given.get("max_depth", 0)}
        return {"eta": given.get("eta", eta)} | values

    def neighbours(self, setting: Setting, key: int) -> Iterator[Setting]:
        """Random steps along a few of the ladders. They may repeat."""
        free, draws = self.free, _draws(self.fixed.seed, key)
        for _ in range(_MOST_DRAWS if free else 0):
            changes: dict[str, Any] = {}
            for name in (name for name in free if next(draws) * len(free) < _CHANGES):
                ladder = _LADDERS[name]
                place = ladder.index(getattr(setting, name)) + _STEPS[int(next(draws) * len(_STEPS))]
                changes[name] = ladder[min(max(place, 0), len(ladder) - 1)]
            yield setting._replace(**changes)

    @property
    def _limits_leaves(self) -> bool:
        return self.fixed.grow_policy == "lossguide" and "max_leaves" not in self.fixed.given()

    def _category_counts(self) -> list[int]:
        """Codes in an array have no names, and may be any number."""
        schema = self.schema
        features = filter(schema.is_categorical, range(schema.feature_count))
        return [len(schema.categories.get(feature, ())) or _ALWAYS - 1 for feature in features]


def rounded(value: float) -> float:
    """To two digits, which read well and hide the last bits of any machine's arithmetic."""
    return float(f"{value:.2g}")


def _draws(seed: int, key: int) -> Iterator[float]:
    for block in count():
        yield from uniform_draws(stream(Purpose.TUNING, seed, key, block), 256).tolist()
