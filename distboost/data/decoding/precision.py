"""Features whose values are so large, and so close together, that float32 thresholds cannot tell them apart."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from distboost.data.spec import ColumnError, DataSpec, option
from distboost.errors import counted

EXACT_INTEGERS = np.float32(2**24)
_LARGEST = np.float64(np.finfo(np.float32).max)
_FLAT_STEPS = 8
_COARSE_STEPS = 256


def is_large(values: np.ndarray) -> np.ndarray:
    """Which values are so large that float32 skips whole numbers. Those beyond its range are refused elsewhere."""
    magnitude = np.abs(values)
    return (magnitude >= EXACT_INTEGERS) & (magnitude <= _LARGEST)


def suspect_features(sample: np.ndarray, missing: float | None) -> np.ndarray:
    """The features of which float32 might merge too many values, judging by a sample of rows."""
    sample = sample if missing is None else np.where(sample == missing, 0, sample)
    magnitude = _magnitude(sample, 0)
    suspect = magnitude == 0
    for feature in np.flatnonzero(magnitude >= EXACT_INTEGERS):
        if len(large := sample[is_large(sample[:, feature]), feature]):
            suspect[feature] = len(np.unique(large[~_is_date_number(large)].astype(np.float32))) <= _COARSE_STEPS
    return np.flatnonzero(suspect)


def _magnitude(values: np.ndarray, axis: int | None) -> np.ndarray:
    """The largest one that is not NaN, as float64. numpy vectorises each pair of functions only for its own kind."""
    high, low = (np.fmax, np.fmin) if values.dtype.kind == "f" else (np.maximum, np.minimum)
    return np.maximum(
        np.float64(high.reduce(values, axis, initial=0)), -np.float64(low.reduce(values, axis, initial=0))
    )


@dataclass
class LargeValues:
    """For each feature with large values, the least and the greatest value that round to each float32.

    All of a feature's small values count as one float32. A feature that has enough different ones is fine: it moves to
    `resolved`, and its values are dropped.
    """

    features: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    resolved: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @staticmethod
    def merged(parts: "list[LargeValues]") -> "LargeValues":
        found = LargeValues()
        for part in parts:
            found.include(part)
        return found

    def add(self, features: np.ndarray | int, values: np.ndarray, missing: float | None) -> None:
        """`features` broadcasts to the shape of `values`."""
        if _magnitude(values, None) < EXACT_INTEGERS:
            return
        features = np.broadcast_to(features, values.shape)
        if len(concerned := np.setdiff1d(features[is_large(values)], self.resolved)):
            kept = np.isin(features, concerned) & np.isfinite(values) & (values != missing)
            self.include(LargeValues(features[kept], values[kept].astype(np.float64)))

    def include(self, other: "LargeValues") -> None:
        features, values = np.append(self.features, other.features), np.append(self.values, other.values)
        order = np.lexsort((values, features))
        features, values = features[order], values[order]
        first = _starts_cell(features, values)
        counted_features, cells = np.unique(features[first & ~_is_date_number(values)], return_counts=True)
        self.resolved = np.union1d(np.append(self.resolved, other.resolved), counted_features[cells > _COARSE_STEPS])
        kept = (first | np.roll(first, -1)) & ~np.isin(features, self.resolved)
        self.features, self.values = features[kept], values[kept]

    def check(self, name_of: Callable[[int], str], spec: DataSpec) -> None:
        merged = ~_starts_cell(self.features, self.values) & is_large(self.values)
        merged &= np.diff(self.values, prepend=0) >= 1
        for feature in np.unique(self.features[merged]).tolist():
            own = slice(*np.searchsorted(self.features, [feature, feature + 1]))
            _check_feature(name_of(feature), self.values[own], int(merged[own].sum()), may_refuse=not spec.extend)


def _check_feature(name: str, values: np.ndarray, merged_cells: int, *, may_refuse: bool) -> None:
    """A model that is trained already is only warned of, since changing the feature would not suit its trees."""
    large, small = values[is_large(values)], values[~is_large(values)]
    low, high = large[0], large[-1]
    cells = len(np.unique(large.astype(np.float32)))
    steps = (high - low) / np.spacing(np.float32(max(-low, high)))
    if _is_date_number(large).all():
        remedy = "If they are dates written as YYYYMMDD, convert the column to dates"
    elif steps < _COARSE_STEPS or 2 * merged_cells >= cells:
        remedy = f"Subtract an offset such as {low:.15g} from it"
    else:
        return
    message = (
        f"Feature {name!r}{', apart from its small values,' * bool(len(small))} runs only from {low:.15g} to "
        f"{high:.15g}. Thresholds are float32, which merges these into "
        f"{counted(cells, 'value')}. {remedy}, or leave it out with {option('drop')}."
    )
    # With only one small value, such as a zero for "unknown", the feature is still practically constant.
    if may_refuse and steps < _FLAT_STEPS and len(np.unique(small)) <= 1:
        raise ColumnError(message, name)
    warnings.warn(message, stacklevel=2)


def _starts_cell(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    cells = np.where(is_large(values), values, 0).astype(np.float32)
    return (np.diff(features, prepend=-1) != 0) | (np.diff(cells, prepend=np.nan) != 0)


def _is_date_number(values: np.ndarray) -> np.ndarray:
    year, rest = np.divmod(values, 10_000)
    month, day = np.divmod(rest, 100)
    return (year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & np.isin(day, np.arange(1, 32))
