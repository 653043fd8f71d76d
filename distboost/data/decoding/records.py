"""Records and dicts of columns have no types of their own, so they take those of the model's features."""

import difflib
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.decoding.cells import CELL_READERS, UNREADABLE
from distboost.data.decoding.lists import element_name, list_of
from distboost.data.decoding.roles import by_name, folded
from distboost.data.decoding.values import InvalidCell, locating_errors, to_names
from distboost.data.schema import Schema
from distboost.data.sources.base import Keyed, Projection, is_dict_of_columns
from distboost.data.sources.header import ColumnKind, Field, Origin, header_of
from distboost.data.sources.table import MemoryFragment
from distboost.data.spec import listed, quoted
from distboost.errors import DataError

_SIMILARITY = 0.8
MOST_CHECKED_KEYS = 32  # each is compared with every name, so with more spare keys none is checked for misspelling
_TIME_TYPES = {"date": pa.timestamp("us"), "duration": pa.duration("us")}
_EXPECTED = {
    "number": "a number, such as 12.5",
    "date": "a date, such as '2024-01-31' or '2024-01-31T09:30:00Z'",
    "duration": "a duration, such as 'PT1H30M' or '01:30:00'",
}


def as_in_training(fragment: MemoryFragment, model: Schema) -> MemoryFragment:
    """With text parsed where the model has no names, and with the features that no record has as missing values."""
    header = fragment.header
    columns = dict(zip(header.fields, fragment.table.columns, strict=True))
    names = model.feature_names or _positional_names(fragment, model.feature_count)
    keys = by_name(columns, names)
    lists, empty = _list_columns(columns, [name for name in names if name not in keys], keys)
    with locating_errors(fragment, Projection(), 0):
        for feature, name in enumerate(names):
            if name in keys:
                columns[keys[name]] = _typed(columns[keys[name]], keys[name], model, feature)
        columns |= {key: _typed_elements(columns[key], key) for key in lists}
    absent = [name for name in names if name not in keys and list_of(name) not in lists]
    # If no key is known, the records are something else, such as an envelope around them.
    if header.origin is Origin.RECORDS and (keys or lists or empty or not fragment.rows):
        _check_spelling(columns, columns.keys() - keys.values() - lists - empty, keys, absent)
    else:
        absent = [name for name in absent if list_of(name) in empty]
    columns |= dict.fromkeys([*empty, *absent], pa.nulls(fragment.rows))
    if model.feature_names is None:
        columns = {key: columns[key] for key in (keys.get(name, name) for name in names) if key in columns} | columns
    table = pa.table(columns)
    return MemoryFragment(replace(header_of(table.schema, header.source), origin=header.origin), table)


def unambiguous(data: Keyed, model: Schema) -> Keyed:
    """A dict of lists is one record, if the model has a feature for each element of one of those very lists."""
    if isinstance(data, Mapping) and is_dict_of_columns(data):
        lists = {list_of(name) for name in model.feature_names or () if name not in data} & data.keys()
        if any(np.isscalar(next((cell for cell in data[key] if _is_present(cell)), None)) for key in lists):
            return [data]
    return data


def _is_present(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, float) and np.isnan(cell))


def resembled(key: str, names: Iterable[str]) -> str | None:
    """The name that a key may be a misspelling of."""
    spellings = {folded(name): name for name in names}
    return next(map(spellings.get, difflib.get_close_matches(folded(key), spellings, 1, _SIMILARITY)), None)


def _positional_names(fragment: MemoryFragment, count: int) -> tuple[str, ...]:
    """The keys of a model's features that have no names: f0, f1 and so on, or 0, 1. Otherwise they are in order."""
    fields = fragment.header.fields
    for prefix in ("f", ""):
        if any(re.fullmatch(f"{prefix}[0-9]+", key) for key in fields):
            names = tuple(f"{prefix}{feature}" for feature in range(count))
            if fragment.header.origin is Origin.RECORDS or fields.keys() >= set(names):
                return names
    if fragment.header.origin is Origin.COLUMNS or len(fields) == count == 1:
        return tuple(fields) if len(fields) == count else ()
    if len(fields) != 1 and fragment.rows:
        raise DataError(
            f"The model's features have no names, and the keys of records have no order, so {listed(list(fields))} "
            f"cannot be matched. Use the keys f0 to f{count - 1}, or pass each row as a list."
        )
    return () if fields else tuple(map(str, range(count)))


def _list_columns(
    columns: dict[str, pa.ChunkedArray], unmatched: list[str], keys: dict[str, str]
) -> tuple[set[str], set[str]]:
    """The columns whose elements are features: those that hold lists, and those that are all missing."""
    lists, empty = set(), set()
    for key in sorted(set(map(list_of, unmatched)) & (columns.keys() - keys.values())):
        if not _filled(columns[key]).any():
            empty.add(key)
        elif Field.of(columns[key].type).kind is ColumnKind.NESTED:
            lists.add(key)
        elif element_name(key, 0) in unmatched:
            raise DataError(f"Column {quoted(key)} has one value where the model takes a list.")
    return lists, empty


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    return ~pc.is_null(column, nan_is_null=True).to_numpy()


def _check_spelling(
    columns: dict[str, pa.ChunkedArray], spare: set[str], keys: dict[str, str], absent: list[str]
) -> None:
    """An absent key is a missing value, so a misspelt one would otherwise go unnoticed."""
    used = {folded(key): key for key in keys.values()}
    for key in sorted(spare):
        if (other := used.get(folded(key))) and (_filled(columns[key]) & ~_filled(columns[other])).any():
            raise DataError(f"A key is {quoted(other)} in some records but {quoted(key)} in others. Give it one name.")
        if absent and len(spare) <= MOST_CHECKED_KEYS and (name := resembled(key, absent)):
            warnings.warn(
                f"No record has {quoted(name)}, so it is treated as missing. Is {quoted(key)} a misspelling of it?",
                stacklevel=2,
            )


def _typed(column: pa.ChunkedArray, key: str, model: Schema, feature: int) -> pa.Array | pa.ChunkedArray:
    kind, quantity = Field.of(column.type).kind, model.time_kinds.get(feature, "number")
    if kind is ColumnKind.NESTED:
        raise DataError(
            f"Column {quoted(key)} has a list or a dict where the model takes one value. "
            "In a dict of columns, every value must be a list."
        )
    is_wrong = kind is ColumnKind.NUMBER and quantity != "number"  # parsing says so
    if feature in model.categories or model.format_1 or not (kind is ColumnKind.TEXT or is_wrong):
        return column
    try:
        return _parsed(column.combine_chunks(), key, quantity)
    except InvalidCell:
        if model.is_categorical(feature):  # decoding says that the model stores no names
            return column
        raise


def _typed_elements(column: pa.ChunkedArray, key: str) -> pa.Array | pa.ChunkedArray:
    if not pa.types.is_large_list(column.type) or Field.of(column.type.value_type).kind is not ColumnKind.TEXT:
        return column
    lists = column.combine_chunks()
    try:
        return pa.LargeListArray.from_arrays(lists.offsets, _parsed(lists.values, key, "number"), mask=lists.is_null())
    except InvalidCell as cell:
        raise InvalidCell(key, int(np.searchsorted(lists.offsets, cell.row, "right")) - 1, cell.problem) from None


def _parsed(text: pa.Array, key: str, quantity: str) -> pa.Array:
    distinct, indices = to_names(text, key)
    values, read = np.empty(len(distinct)), CELL_READERS[quantity]
    for index, cell in enumerate(distinct):
        try:
            values[index] = read(cell)
        except UNREADABLE:
            problem = f"has {quoted(cell)}, but the model takes {_EXPECTED[quantity]}."
            raise InvalidCell(key, int((indices == index).argmax()), problem) from None
    if quantity == "number":
        return pa.array(values[indices])
    ticks = pa.array(np.round(values[indices] * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    return ticks.cast(_TIME_TYPES[quantity])
