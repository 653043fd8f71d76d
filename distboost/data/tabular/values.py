"""One column of any Arrow type as numbers, or as names."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.limits import MAX_CATEGORIES
from distboost.data.request import FileOptions, option, quoted
from distboost.data.tabular import spelling
from distboost.data.tabular.part import Cells, Field, Kind, Part, Wanted
from distboost.errors import DataError

_PLAIN = {pa.float32(), pa.float64(), pa.int64(), pa.int32()}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class BadCell(Exception):
    def __init__(self, column: str, row: int, complaint: str) -> None:
        self.column, self.row, self.complaint = column, row, complaint


@contextmanager
def locating(part: Part, wanted: Wanted, first_row: int) -> Iterator[None]:
    """Turn a bad cell of the batch that starts at this row into a message that says where it is."""
    try:
        yield
    except BadCell as cell:
        place = part.locate(first_row + cell.row, wanted)
        raise DataError(f"Column {quoted(cell.column)}, in {place}, {cell.complaint}") from None


def numbers(cells: Cells, name: str, options: FileOptions) -> np.ndarray:
    """A column in any numeric type, with NaN where it is missing. Dates and times become seconds since 1970."""
    array = cells.columns[name]
    if array.type in _PLAIN:
        return array.to_numpy(zero_copy_only=False)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if Field.of(array.type).kind is Kind.TEXT:
        array = _parsed(_strings(array, name), name, options)
    if pa.types.is_temporal(array.type):
        return _seconds(array)
    if pa.types.is_decimal(array.type):  # by way of its digits, which rounds as reading them from a CSV file does
        array = array.cast(pa.string())
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def names(cells: Cells, name: str) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. None stands for the missing values, and is always the last name."""
    array = cells.columns[name]
    if array.null_count == len(array):
        return [None], np.zeros(len(array), np.int32)
    if not pa.types.is_dictionary(array.type):
        array = (array.cast(pa.float32()) if array.type == pa.float16() else array).dictionary_encode()
    distinct = array.dictionary
    if pa.types.is_floating(distinct.type):
        distinct = pc.if_else(pc.is_nan(distinct), pa.scalar(None, distinct.type), pc.add(distinct, 0))  # -0.0 is 0.0
    indices = array.indices.cast(pa.int32()).fill_null(len(distinct)).to_numpy()
    return [*_strings(distinct, name).to_pylist(), None], indices


def plain_name(name: str) -> str:
    """One spelling for what CSV writers spell in several ways: "3.0" is "3", and "TRUE" is "true"."""
    whole, point, fraction = name.partition(".")
    if point and whole.lstrip("-").isdecimal() and not fraction.strip("0"):
        return whole
    return name.lower() if name.lower() in ("true", "false") else name


@dataclass(frozen=True)
class Coder:
    """Turns names into their codes, and unknown ones into NaN."""

    codes: dict[str, int]

    @staticmethod
    def of(categories: "tuple[str | int, ...]") -> "Coder":
        return Coder({str(name): code for code, name in enumerate(categories)})

    def code(self, name: str | None) -> float:
        if name is None:
            return np.nan
        return self.codes[name] if name in self.codes else self.codes.get(plain_name(name), np.nan)

    def encode(self, cells: Cells, column: str) -> np.ndarray:
        distinct, indices = names(cells, column)
        return np.array([self.code(name) for name in distinct], np.float32).take(indices)


@dataclass
class Tally:
    """The names in a column that are not known already. Past the limit they are only counted."""

    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0

    @property
    def overflowed(self) -> bool:
        return len(self.counts) > MAX_CATEGORIES

    def count(self, distinct: list[str | None], indices: np.ndarray, known: Coder) -> None:
        sizes = np.bincount(indices, minlength=len(distinct)).tolist()
        found: Counter[str] = Counter()
        for name, size in zip(distinct, sizes, strict=True):
            if size and name is not None and not (known.codes and known.code(name) >= 0):
                found[name] += size
        self.include(Tally(found, found.total()))

    def include(self, other: "Tally") -> None:
        self.rows += other.rows
        if not self.overflowed:
            self.counts.update(other.counts)


def _parsed(text: pa.Array, name: str, options: FileOptions) -> pa.Array:
    parsed = spelling.parse(text, options)
    if parsed is None:
        row = spelling.first_unparsed(text, options)
        cell = text[row].as_py()
        raise BadCell(
            name,
            row,
            f"has {quoted(cell)} where a number belongs. {spelling.remedy(cell, options)} If the column holds names, "
            f"list it in {option('categorical')}; to leave it out, in {option('drop')}.",
        )
    return parsed


def _strings(array: pa.Array, name: str) -> pa.Array:
    try:
        text = array.cast(pa.string())
        text.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DataError(
            f"Column {quoted(name)} holds {array.type} values that are not UTF-8 text. "
            f"Leave it out with {option('drop')}."
        ) from None
    return text


def _seconds(array: pa.Array) -> np.ndarray:
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_numpy(zero_copy_only=False)
    if array.type == pa.date32():
        return ticks * 86_400.0
    return ticks / _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
