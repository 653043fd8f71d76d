"""A dict of columns, a list of records or one record, as an Arrow table. Cells are any Python objects."""

import numbers
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from distboost.data.sources.base import Keyed, is_dict_of_columns, is_instance
from distboost.data.sources.header import Origin
from distboost.data.sources.table import TableSource, as_datetime, as_text, from_pandas
from distboost.data.spec import quoted
from distboost.errors import DataError, counted

_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NUMBERS = (numbers.Real, Decimal, np.bool_)
_LISTS = (list, tuple, np.ndarray)


def keyed_source(data: Keyed) -> TableSource:
    try:
        if isinstance(data, Mapping) and is_dict_of_columns(data):
            return TableSource.of(_of_columns(data), Origin.COLUMNS)
        return TableSource.of(_of_records([data] if isinstance(data, Mapping) else data), Origin.RECORDS)
    except UnicodeEncodeError as error:  # JSON can hold half of a surrogate pair
        raise DataError(f"The text {quoted(error.object)} is not valid Unicode.") from None


def _of_columns(columns: Mapping[Any, Any]) -> pa.Table:
    first, rows = next((name, len(column)) for name, column in columns.items())
    for name, column in columns.items():
        if len(column) != rows:
            raise DataError(
                f"Column {quoted(name)} has {counted(len(column), 'row')}, but {quoted(first)} has {rows:,}. "
                "If the dict is one record, put it in a list."
            )
    return pa.table(list(map(_column, columns.values())), names=list(map(str, columns)))


def _of_records(records: Sequence[Any]) -> pa.Table:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        row = next(row for row, record in enumerate(records) if not isinstance(record, Mapping))
        raise DataError(f"Row {row} is {quoted(records[row])}, but the first is a record. Make every row a dict.")
    keys = dict.fromkeys(chain.from_iterable(records))
    if records and not keys:
        raise DataError("The records have no keys.")
    return pa.table([_of_cells([record.get(key) for record in records]) for key in keys], names=list(map(str, keys)))


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "polars", "Series"):
        return values.to_arrow()
    if is_instance(values, "pandas", "Series", "Index", "Categorical") and values.dtype != object:
        import pandas as pd

        return from_pandas(pd.Series(values))
    if not hasattr(values, "__array__"):
        return _of_cells(list(values))
    array = np.asanyarray(values)
    if array.ndim > 1:  # Ray Data's form of lists and tensors
        width = int(np.prod(array.shape[1:]))
        return pa.LargeListArray.from_arrays(np.arange(len(array) + 1) * width, _column(array.reshape(-1)))
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("s", "ms", "us", "ns"):
        array = array.astype(f"{array.dtype.kind}8[s]")
    if array.dtype.kind in "biufmM":
        return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False))
    return _of_cells(array.tolist())


def _of_cells(cells: list[Any]) -> pa.Array:
    """Arrow is given only cells of one type. It would read a number among dates as a date, and drop times of day."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or not kinds <= {str, int, bool, float}:
        cells = [None if _is_missing(cell) else cell for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, (*_LISTS, Mapping)) for kind in kinds):
        return _of_lists(cells)
    try:
        if kinds == {int} and max(filter(None, cells), default=0) >= 2**63:
            return pa.array(cells, pa.uint64())
        if len(kinds) <= 1:
            return pa.array(cells, from_pandas=True)
        if all(issubclass(kind, _NUMBERS) for kind in kinds) and np.timedelta64 not in kinds:
            return pa.array([cell if cell is None else _plain_number(cell) for cell in cells])
        if all(issubclass(kind, date) for kind in kinds):
            return pa.array([cell and as_datetime(cell) for cell in cells])
    except _REFUSALS:
        pass
    return pa.array([cell if cell is None else as_text(cell) for cell in cells], pa.large_string())


def _of_lists(cells: list[Any]) -> pa.Array:
    lists = [_as_list(cell) for cell in cells if cell is not None]
    in_numpy = all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in lists)
    elements = _column(np.concatenate(lists) if in_numpy else list(chain.from_iterable(lists)))
    absent = np.array([cell is None for cell in cells])
    sizes = np.zeros(len(cells) + 1, np.int64)
    sizes[1:][~absent] = list(map(len, lists))
    return pa.LargeListArray.from_arrays(sizes.cumsum(), elements, mask=pa.array(absent))


def _as_list(cell: Any) -> Any:
    """Anything else becomes a list of one text, which only matters if the column is used."""
    if isinstance(cell, np.ndarray):
        return cell.ravel()
    return cell if isinstance(cell, _LISTS) else [as_text(cell)]


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating | Decimal | datetime | np.datetime64 | np.timedelta64):
        return bool(cell != cell)
    return type(cell).__name__ == "NAType"


def _plain_number(cell: Any) -> int | float:
    return int(cell) if isinstance(cell, numbers.Integral) else float(cell)
