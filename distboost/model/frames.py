"""A shortcut from a pandas frame to the values that a model predicts from.

The general path in `data/decoding/` converts each column to Arrow and inspects it, which takes far longer than
predicting a few rows. Here the columns are matched once for each layout of frame, and then copied from pandas' own
blocks. Only cases whose reading is beyond doubt are taken. Anything that could need an error, a warning or another
spelling of a name raises `NeedsInspection`, and the general path then reads the frame.
"""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from distboost.data.decoding.base import NeedsInspection
from distboost.data.decoding.positional import array_markers
from distboost.data.decoding.roles import UnifiedHeader, assign_roles
from distboost.data.decoding.values import InvalidCell, to_names, to_numbers
from distboost.data.schema import Schema
from distboost.data.sources.header import header_of, rows_per_read
from distboost.data.spec import DataSpec, FileOptions
from distboost.errors import DataError
from distboost.model.model import Model

_CACHED_PLANS = 8
_FEW_CELLS = 256  # up to here, looking each one up is quicker than finding the distinct ones
_UNKNOWN = -1.0


class _Step(NamedTuple):
    """`columns[features] = read(cells)`, for the cells at `places` in one of pandas' blocks."""

    block: int
    places: int | slice | np.ndarray | None  # None for a block that is one column
    features: int | slice | np.ndarray
    read: Callable[[Any], Any] | None = None


class _Plan(NamedTuple):
    steps: list[_Step]
    markers: np.ndarray | None  # float32[features, 1]: what means "missing" beside NaN
    refuses_zeros: bool


class _CachedPlans(NamedTuple):
    schema: Schema
    by_layout: dict[tuple[Any, ...], _Plan | None]


_cached_plans: weakref.WeakKeyDictionary[Model, _CachedPlans] = weakref.WeakKeyDictionary()


class FrameReader:
    def __init__(self, model: Model, frame: pd.DataFrame, *, by_name: bool, missing: float | None) -> None:
        try:
            # These names are private, but the public ones make a Series for each column, which is what takes the time.
            manager = frame._mgr
            self._blocks = [block.values for block in manager.blocks]
            places = manager.blknos, manager.blklocs
        except AttributeError:
            raise NeedsInspection from None
        if frame.columns.nlevels > 1 or not len(frame):
            raise NeedsInspection
        self._rows, self._features = len(frame), model.schema.feature_count
        names = tuple(map(str, _as_list(frame.columns.array)))
        # Category types are equal whatever the order of their levels, so those are looked at in each call.
        types = tuple(pd.Categorical if type(each) is pd.Categorical else each.dtype for each in self._blocks)
        layout = (names, types, *(array.tobytes() for array in places), by_name, repr(missing))
        cached = _cached_plans.get(model)
        plans = cached.by_layout if cached is not None and cached.schema is model.schema else {}
        if (plan := plans.get(layout)) is None and layout not in plans:
            reference = model.schema if by_name else replace(model.schema, feature_names=None)
            try:
                plan = _plan(reference, names, self._blocks, np.stack(places, axis=1), missing)
            except (NeedsInspection, DataError):
                plan = None
            # Replaced rather than changed, since other threads may be reading it.
            _cached_plans[model] = _CachedPlans(model.schema, dict([*plans.items(), (layout, plan)][-_CACHED_PLANS:]))
        if plan is None:
            raise NeedsInspection
        self._plan = plan
        self.batch_rows = rows_per_read(self._features)

    def between(self, start: int, stop: int) -> np.ndarray:
        """float32[rows, features], column-major."""
        columns, rows = np.empty((self._features, stop - start), np.float32), slice(start, stop)
        with np.errstate(over="ignore"):
            for block, places, features, read in self._plan.steps:
                cells = self._blocks[block]
                if places is not None:
                    cells = cells[places, rows]
                elif stop - start < self._rows:
                    cells = cells[rows]
                columns[features] = cells if read is None else read(cells)
        if self._plan.markers is not None:
            np.putmask(columns, columns == self._plan.markers, np.nan)
        if self._plan.refuses_zeros and not columns.all():
            raise NeedsInspection
        return columns.T


def _plan(model: Schema, names: tuple[str, ...], blocks: list[Any], places: np.ndarray, missing: float | None) -> _Plan:
    """`places` has each column's block, and its place in that block."""
    if model.format_1 or model.margin_names or not model.feature_count:
        raise NeedsInspection
    spec = DataSpec(reference=model, labelled=False, missing=model.missing if missing is None else missing)
    header = header_of(pa.schema([(name, pa.null()) for name in names]), "the table")
    place_of = dict(zip(names, places.tolist(), strict=True))
    markers = np.full(model.feature_count, np.nan if spec.marker is None else array_markers(model, spec.marker), "f4")
    steps = []
    copied: dict[int, list[tuple[int, int]]] = {}
    for feature, name in enumerate(assign_roles(UnifiedHeader([header]), spec).features):
        block, place = place_of[name]
        read = _reader(blocks[block], feature, model, spec.marker)
        if read is None:
            copied.setdefault(block, []).append((place, feature))
            continue
        steps.append(_Step(block, place if blocks[block].ndim == 2 else None, feature, read))
        if isinstance(read, _Names):
            markers[feature] = np.nan
    for block, pairs in copied.items():
        in_block, features = np.array(pairs).T
        steps.append(_Step(block, _as_index(in_block), _as_index(features)))
    return _Plan(steps, None if spec.marker is None else markers[:, None], model.sparse and missing is None)


def _as_index(positions: np.ndarray) -> slice | np.ndarray:
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions


def _reader(block: Any, feature: int, model: Schema, marker: np.float32 | None) -> Callable[[Any], Any] | None:
    """None for numbers that are copied as they are. The rules are a subset of those in `decoding/kinds.py`."""
    dtype, names = block.dtype, model.categories.get(feature)
    in_numpy = isinstance(block, np.ndarray) and dtype.isnative and dtype.itemsize <= 8
    if names and type(block) is pd.Categorical and (marker is None or marker == model.missing):
        return _Levels(names)
    if names and feature in model.value_coded:
        has_one_meaning = isinstance(names[0], int) and (model.feature_names or model.value_is_code(feature))
        if in_numpy and dtype.kind in "iu" and has_one_meaning and marker is None:
            return _Names(names)
    elif names and isinstance(names[0], str) and (isinstance(dtype, pd.StringDtype) or dtype == np.dtype(object)):
        return _Names(names)
    elif names != () and feature not in model.ambiguous_codes and not isinstance(dtype, pd.SparseDtype):
        # The general path takes uint64 to float32 by way of float64, which can round differently.
        if in_numpy and dtype.kind in "biuf" and dtype != np.uint64 and feature not in model.time_kinds:
            return None
        is_time = dtype.kind in "mM" and not model.is_categorical(feature)
        if is_time or (dtype.kind in "biuf" and (in_numpy or not isinstance(block, np.ndarray))):
            return partial(_numbers, model.time_kinds.get(feature, "number"))
    raise NeedsInspection


def _numbers(quantity: str, cells: Any) -> np.ndarray:
    try:
        return to_numbers(_as_arrow(cells), "", FileOptions(), quantity)
    except (InvalidCell, pa.ArrowException):
        raise NeedsInspection from None


class _Names:
    """Turns text or whole numbers into codes, if each is exactly the name of a category, or is missing."""

    def __init__(self, names: tuple[Any, ...]) -> None:
        self._are_numbers = isinstance(names[0], int)
        self._codes: dict[Any, float] = {name: code for code, name in enumerate(names)}
        self._codes |= dict.fromkeys([None, np.nan, pd.NA], np.nan)

    def __call__(self, cells: Any) -> Any:
        try:
            if len(cells) <= _FEW_CELLS or cells.dtype == object:
                return list(map(self._codes.__getitem__, _as_list(cells)))
            distinct, indices = to_names(_as_arrow(cells), "")
            names = [int(name) if name and self._are_numbers else name for name in distinct]
            return np.array([self._codes[name] for name in names], np.float32).take(indices)
        except (KeyError, TypeError, ValueError):
            raise NeedsInspection from None


class _Levels(_Names):
    """The same for a category column, whose unused levels may be anything."""

    _last: tuple[Any, np.ndarray, bool] | None = None  # levels, their codes, and whether the model has them all

    def __call__(self, cells: Any) -> Any:
        levels, last = cells.dtype.categories, self._last
        if last is None or last[0] is not levels:
            if len(levels) and levels.dtype.kind not in ("iu" if self._are_numbers else "O"):
                raise NeedsInspection
            codes = [self._codes.get(level, _UNKNOWN) for level in _as_list(levels.array)]
            if codes and max(codes) == _UNKNOWN:  # they may be of a type that cannot be read
                raise NeedsInspection
            last = self._last = levels, np.array([*codes, np.nan], np.float32), _UNKNOWN not in codes
        _, table, are_known = last
        found = table.take(cells.codes)
        if not are_known and (found == _UNKNOWN).any():
            raise NeedsInspection
        return found


def _as_arrow(cells: Any) -> pa.Array:
    array = pa.array(cells, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _as_list(cells: Any) -> list[Any]:
    if type(cells) is pd.arrays.ArrowStringArray:
        return cells.__arrow_array__().to_pylist()
    return np.asarray(cells).tolist()
