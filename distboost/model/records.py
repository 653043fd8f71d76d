"""A shortcut from a few records, such as a JSON request has, to the values that a model predicts from.

As in `frames.py`, only cases whose reading is beyond doubt are taken. The general path reads the others.
"""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distboost.data.dataset import warn_of_unseen
from distboost.data.decoding.base import NeedsInspection
from distboost.data.decoding.categories import CategoryEncoder
from distboost.data.decoding.cells import CELL_READERS, UNREADABLE
from distboost.data.decoding.lists import element_name, list_of
from distboost.data.decoding.records import MOST_CHECKED_KEYS, resembled
from distboost.data.decoding.roles import folded
from distboost.data.schema import Category, Schema
from distboost.data.sources.base import Keyed, is_dict_of_columns
from distboost.model.model import Model

_MOST_CELLS = 1 << 13  # beyond which whole columns are quicker
_CACHED_KEYS = 1024
_UNSEEN = -1.0


class RecordReader:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        names = schema.feature_names or ()
        self._readers = {name: (feature, _cell_reader(schema, feature)) for feature, name in enumerate(names)}
        self._lists = {key: size for key, size in Counter(map(list_of, names)).items() if key not in self._readers}
        self._resembled = lru_cache(_CACHED_KEYS)(partial(resembled, names=names))
        self._spellings = frozenset(map(folded, names))
        self._named = np.array(sorted(schema.categories), np.intp)

    @staticmethod
    def of(model: Model) -> "RecordReader":
        reader = _cached_readers.get(model)
        if reader is None or reader.schema is not model.schema:
            reader = _cached_readers[model] = RecordReader(model.schema)
        return reader

    def read(self, data: Keyed) -> np.ndarray:
        """float32[rows, features]."""
        schema = self.schema
        if not self._readers or schema.format_1 or schema.margin_names or schema.sparse:
            raise NeedsInspection
        try:
            rows = list(map(self._row, self._records(data)))
        except UNREADABLE:
            raise NeedsInspection from None
        with np.errstate(over="ignore"):
            values = np.array(rows, np.float32).reshape(len(rows), schema.feature_count)
        codes = values[:, self._named]
        if (unseen := codes == _UNSEEN).any():
            counts = zip(self._named.tolist(), unseen.sum(axis=0).tolist(), strict=True)
            warn_of_unseen({schema.name(feature): count for feature, count in counts if count})
            codes[unseen] = np.nan
        if schema.missing is not None:
            np.putmask(values, values == np.float32(schema.missing), np.nan)
        values[:, self._named] = codes
        return values

    def _records(self, data: Keyed) -> Sequence[Any]:
        most = max(_MOST_CELLS // self.schema.feature_count, 1)
        if not isinstance(data, Mapping):
            if len(data) > most:
                raise NeedsInspection
            return data
        if not is_dict_of_columns(data):
            return [data]
        if not all(type(column) is list and 0 < len(column) <= most for column in data.values()):
            raise NeedsInspection
        if not all(name in data or list_of(name) in data for name in self._readers):
            raise NeedsInspection
        return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]

    def _row(self, record: Any) -> list[float]:
        if type(record) is not dict:
            raise NeedsInspection
        row, readers, spare = [math.nan] * len(self._readers), self._readers, []
        for key, cell in record.items():
            if key in readers:
                feature, read = readers[key]
                row[feature] = read(cell)
            elif key in self._lists:
                self._read_list(key, cell, row)
            else:
                spare.append(key)
        if len(spare) == len(record):
            raise NeedsInspection
        if len(record) - len(spare) < len(row):
            for key in spare:
                if type(key) is not str or folded(key) in self._spellings:
                    raise NeedsInspection
                if len(spare) <= MOST_CHECKED_KEYS and (name := self._resembled(key)) and name not in record:
                    raise NeedsInspection
        return row

    def _read_list(self, key: str, cells: Any, row: list[float]) -> None:
        if cells is None:
            return
        if type(cells) is not list or len(cells) != self._lists[key]:
            raise NeedsInspection
        for index, cell in enumerate(cells):
            if (found := self._readers.get(element_name(key, index))) is None:
                raise NeedsInspection
            row[found[0]] = found[1](cell)


_cached_readers: weakref.WeakKeyDictionary[Model, RecordReader] = weakref.WeakKeyDictionary()


def _cell_reader(schema: Schema, feature: int) -> Callable[[Any], float]:
    if feature in schema.categories:
        return _Names(schema.categories[feature], schema.missing if feature in schema.value_coded else None)
    return CELL_READERS[schema.time_kinds.get(feature, "number")]


class _Names:
    """The code of a category, or `_UNSEEN`."""

    def __init__(self, names: tuple[Category, ...], marker: float | None) -> None:
        self._codes: dict[Any, float] = {name: code for code, name in enumerate(names)} | {None: math.nan}
        if marker is not None:
            self._codes[marker] = math.nan
        self._encoder = CategoryEncoder({str(name): code for code, name in enumerate(names)})
        self._are_numbers = bool(names) and isinstance(names[0], int)

    def __call__(self, cell: Any) -> float:
        if type(cell) in (str, int, bool, float, type(None)) and cell in self._codes:
            return self._codes[cell]
        if type(cell) is str:
            return _UNSEEN if math.isnan(code := self._encoder.code(cell)) else code
        if type(cell) is float and math.isnan(cell):
            return cell
        if type(cell) is int and self._are_numbers:
            return _UNSEEN
        raise NeedsInspection
