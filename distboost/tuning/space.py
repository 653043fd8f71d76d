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
    max_leaves: int  # 0 grows level by level. Otherwise the tree grows leaf by leaf, to any depth
    min_child_weight: float
    reg_lambda: float
    subsample: float
    colsample_bynode: float
    max_cat_threshold: int
    max_cat_to_onehot: int
    cat_l2: float = 0
    cat_smooth: float = 0
    min_data_per_group: int = 0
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
    "max_leaves": (0, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512),
    "min_child_weight": (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
    "reg_lambda": (0.3, 1, 3, 10, 30, 100, 300, 1000, 3000),
    "subsample": (0.4, 0.5, 0.65, 0.8, 0.9, 1),
    "colsample_bynode": (0.1, 0.2, 0.35, 0.5, 0.7, 1),
    "max_cat_threshold": (2, 4, 8, 16, 32, 64, 256, 1024),
    "max_cat_to_onehot": (4, 16, 64, 256, _ALWAYS),
    "cat_l2": (0, 30, 100, 300, 1000, 3000),
    "cat_smooth": (0, 10, 100, 1000),
    "min_data_per_group": (0, 10, 30, 100, 300),
    "colsample_bytree": (0.35, 0.5, 0.75, 1),
    "gamma": (0, 0.25, 0.5, 1, 2),
    "reg_alpha": (0, 0.3, 1, 3, 10),
}
# Between them, these came closest to the best of many random settings on real tables, but not the held-out ones.
PORTFOLIO = (
    Setting(6, 32, 4, 30, 0.9, 0.5, 4, 4, cat_l2=100, cat_smooth=100),
    Setting(4, 6, 4, 30, 1, 0.7, 32, 4, cat_l2=100, cat_smooth=100, min_data_per_group=30, colsample_bytree=0.75),
    Setting(4, 0, 8, 30, 0.65, 1, 256, 4),
    Setting(6, 32, 2, 1, 1, 0.7, 32, 64, cat_l2=1000, min_data_per_group=100),
    Setting(6, 0, 1, 10, 1, 0.35, 64, 4),
    Setting(8, 96, 2, 30, 0.8, 0.5, 2, 4, cat_l2=100, min_data_per_group=100, colsample_bytree=0.75),
    Setting(4, 0, 16, 30, 0.8, 0.2, 8, 4),
    Setting(3, 0, 4, 100, 0.9, 0.5, 4, 64, cat_l2=100, min_data_per_group=30),
)
_OF_CATEGORY_RUNS = {"cat_l2", "cat_smooth", "min_data_per_group"}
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
        if given.get("grow_policy") == "depthwise" or ("max_depth" in given and "grow_policy" not in given):
            names = [name for name in names if name != "max_leaves"]
        return [name for name in names if sizes or not (name.startswith("max_cat") or name in _OF_CATEGORY_RUNS)]

    def params(self, setting: Setting, scales: Scales, eta: float) -> dict[str, Any]:
        """Those that are searched. Settings that grow the same trees give equal ones, as far as that is plain."""
        units = dict.fromkeys(("min_child_weight", "reg_lambda", "cat_l2", "cat_smooth"), scales.hessian)
        units |= {"gamma": scales.gain, "reg_alpha": math.sqrt(scales.gain * scales.hessian)}
        values = {name: getattr(setting, name) for name in self.free}
        values |= {name: rounded(values[name] * unit) for name, unit in units.items() if name in values}
        sizes, given = self._category_counts(), self.fixed.given()
        if "max_cat_to_onehot" in values:
            values["max_cat_to_onehot"] = max([4, *(size + 1 for size in sizes if size < setting.max_cat_to_onehot)])
        parted = [size for size in sizes if size >= values.get("max_cat_to_onehot", self.fixed.max_cat_to_onehot)]
        if "max_cat_threshold" in values:
            values["max_cat_threshold"] = min(setting.max_cat_threshold, max(parted, default=1))
        if not parted:
            values |= {name: 0 * values[name] for name in values if name in _OF_CATEGORY_RUNS}
        if "max_leaves" in values:
            by_leaf = setting.max_leaves or self.fixed.grow_policy == "lossguide"
            values["max_leaves"] = setting.max_leaves or (2**setting.max_depth if by_leaf else 0)
            values |= {"max_depth": 0} if by_leaf and "max_depth" in values else {}
            values |= {} if "grow_policy" in given else {"grow_policy": "lossguide" if by_leaf else "depthwise"}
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
            # A step along the limit that is not in use changes the policy, and keeps about the size.
            if "max_leaves" in changes and not setting.max_leaves:
                changes["max_leaves"] = 2 ** min(max(setting.max_depth - 1, 2), 9)
            elif "max_depth" in changes and setting.max_leaves and "max_leaves" in free:
                changes |= {"max_leaves": 0, "max_depth": min(setting.max_leaves.bit_length(), 8)}
            yield setting._replace(**changes)

    def _category_counts(self) -> list[int]:
        """Codes in an array have no names, and may be any number."""
        schema = self.schema
        features = filter(schema.is_categorical, range(schema.feature_count))
        return [len(schema.categories.get(feature, ())) or _ALWAYS - 1 for feature in features]


def distance(first: Setting, second: Setting) -> int:
    """The steps from one to the other."""
    ladders = (_LADDERS[name] for name in Setting._fields)
    return sum(abs(ladder.index(a) - ladder.index(b)) for ladder, a, b in zip(ladders, first, second, strict=True))


def rounded(value: float) -> float:
    """To two digits, which read well and hide the last bits of any machine's arithmetic."""
    return float(f"{value:.2g}")


def _draws(seed: int, key: int) -> Iterator[float]:
    for block in count():
        yield from uniform_draws(stream(Purpose.TUNING, seed, key, block), 256).tolist()
