"""One column of any Arrow type as numbers, or as names."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.sources.base import Fragment, Projection
from distboost.data.sources.header import ColumnKind, Field, quantity
from distboost.data.sources.text_values import advice_for, first_unparsed, parse_values
from distboost.data.spec import ColumnError, FileOptions, option, quoted

_PLAIN = {pa.float32(), pa.float64(), pa.int64(), pa.int32()}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class InvalidCell(Exception):
    def __init__(self, column: str, row: int, problem: str) -> None:
        self.column, self.row, self.problem = column, row, problem


@contextmanager
def locating_errors(fragment: Fragment, projection: Projection, first_row: int) -> Iterator[None]:
    """Turn an `InvalidCell`, in the batch that starts at `first_row`, into an error that says where it is."""
    try:
        yield
    except InvalidCell as cell:
        place = fragment.locate(first_row + cell.row, projection)
        raise ColumnError(f"Column {quoted(cell.column)}, in {place}, {cell.problem}", cell.column) from None


def to_numbers(array: pa.Array, name: str, options: FileOptions, expected: str | None = None) -> np.ndarray:
    """A column in any numeric type, with NaN where it is missing. Dates and times become seconds since 1970.

    `expected` is what `quantity` must say of its values.
    """
    if array.type in _PLAIN and expected in (None, "number"):
        # `to_numpy` imports pandas, which takes a new worker 0.2 s.
        return array.to_numpy(zero_copy_only=False) if array.null_count else np.from_dlpack(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = _without_extension(array)
    if Field.of(array.type).kind is ColumnKind.TEXT:
        array = _parsed(_strings(array, name), name, options, expected or "number")
    if expected not in (None, quantity(array.type)):
        _refuse_values(array, name, expected)
    if pa.types.is_temporal(array.type):
        return _seconds(array)
    if pa.types.is_decimal(array.type):  # through text, so that it rounds as in a CSV file
        array = array.cast(pa.string())
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def dictionary_codes(array: pa.Array) -> np.ndarray:
    return getattr(array, "indices", array).cast(pa.float32()).to_numpy(zero_copy_only=False)


def to_names(array: pa.Array, name: str, *, durations_in_seconds: bool = False) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. None stands for the missing values, and is always the last name."""
    array = _without_extension(array)
    if not pa.types.is_dictionary(array.type):
        if array.null_count == len(array):
            return [None], np.zeros(len(array), np.int32)
        array = (array.cast(pa.float32()) if array.type == pa.float16() else array).dictionary_encode()
    distinct = _without_extension(array.dictionary)
    if durations_in_seconds and pa.types.is_duration(distinct.type):
        distinct = pa.array(_seconds(distinct))
    if pa.types.is_floating(distinct.type):
        distinct = pc.if_else(pc.is_nan(distinct), pa.scalar(None, distinct.type), pc.add(distinct, 0))  # -0.0 is 0.0
    return [*_strings(distinct, name).to_pylist(), None], dictionary_indices(array)


def dictionary_indices(array: pa.Array) -> np.ndarray:
    """Each row's place in the dictionary, or the dictionary's length where it is missing."""
    indices = array.indices
    if indices.null_count or indices.type == pa.uint64():
        indices = indices.cast(pa.int32()).fill_null(len(array.dictionary))
    return np.from_dlpack(indices)


def _without_extension(array: pa.Array) -> pa.Array:
    """A column of one of the `READABLE_EXTENSIONS` as booleans or as text."""
    if not isinstance(array.type, pa.BaseExtensionType):
        return array
    if array.type == pa.uuid():
        encoded = array.storage.dictionary_encode()
        names = [str(UUID(bytes=each)) for each in encoded.dictionary.to_pylist()]
        return pa.array(names, pa.string()).take(encoded.indices)
    return array.storage.cast(pa.bool_()) if array.type == pa.bool8() else array.storage


def _refuse_values(array: pa.Array, name: str, expected: str | None) -> None:
    row = pc.index(pc.is_null(array, nan_is_null=True), False).as_py()
    if row >= 0:
        raise InvalidCell(
            name,
            row,
            f"has a {quantity(array.type)}, but the feature is a {expected}, and no unit is known to convert between "
            "the two. Give the column the type that it has in the rest of the training data.",
        )


def _parsed(text: pa.Array, name: str, options: FileOptions, expected: str) -> pa.Array:
    parsed = parse_values(text, options)
    if parsed is None:
        row = first_unparsed(text, options)
        cell = text[row].as_py()
        raise InvalidCell(
            name,
            row,
            f"has {quoted(cell)} where a {expected} belongs. {advice_for(cell, options)} If the column holds names, "
            f"list it in {option('categorical')}; to leave it out, in {option('drop')}.",
        )
    return parsed


def _strings(array: pa.Array, name: str) -> pa.Array:
    try:
        text = array.cast(pa.string())
        text.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ColumnError(
            f"Column {quoted(name)} holds {array.type} values that are not UTF-8 text. "
            f"Leave it out with {option('drop')}.",
            name,
        ) from None
    return text


def _seconds(array: pa.Array) -> np.ndarray:
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_numpy(zero_copy_only=False)
    if array.type == pa.date32():
        return ticks * 86_400.0
    return ticks / _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
