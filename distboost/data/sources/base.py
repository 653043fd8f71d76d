"""The interface of every input. A source is opened as fragments, which workers can read independently."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from distboost.data.spec import DataSpec

# Runs a function on each item, on the workers, and returns the results in order.
Scan = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
Keyed = Mapping[Any, Any] | Sequence[Mapping[Any, Any]]


def scan_here(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


@dataclass(frozen=True)
class Projection:
    """The columns to read from a table, by their use. Arrays and sparse rows are always read whole."""

    numbers: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # read as the names of categories, classes or queries
    carried: tuple[str, ...] = ()  # passed on without being decoded
    # A spreadsheet saves its empty rows as bare delimiters. They are skipped if they would have had a label.
    skips_empty_rows: bool = False
    rounds: bool = False  # whether numbers may come as float32, in a batch where none of their column's reach 2**24
    verbatim: bool = True  # if not, carried cells of a text file are cleaned, as names are


class Fragment(Protocol):
    """Consecutive rows of a source, not yet decoded. Its pickle holds no other rows."""

    @property
    def rows(self) -> int | None:
        """None for text whose rows have not been counted yet."""

    def between(self, start: int, stop: int) -> "Fragment": ...

    def read(self, projection: Projection) -> Iterator[Any]:
        """The rows in order, a few megabytes at a time."""

    def locate(self, row: int, projection: Projection) -> str:
        """Where a person finds the row, such as "line 7 of a.csv"."""


class Source(Protocol):
    @property
    def rows(self) -> int | None:
        """None if they can only be counted by reading."""

    def content_id(self) -> str:
        """A string that changes when the content does."""

    def open(self, spec: DataSpec, scan: Scan) -> Sequence[Fragment]:
        """At least one fragment. All of them hold the same form of rows."""


def is_on_ray(_item: object) -> bool:
    """Whether this worker is connected to Ray. It is defined here so that asking does not import Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_keyed(data: Any) -> bool:
    """Whether it is a dict of columns, a record, or a list of records, which may be empty."""
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], Mapping)
    return isinstance(data, Mapping) and not hasattr(data, "tocsr")  # one of scipy's sparse formats is a dict


def is_dict_of_columns(data: Keyed) -> bool:
    return isinstance(data, Mapping) and bool(data) and all(map(_is_sequence, data.values()))


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing the module. If nobody has imported it, the data cannot be one of its objects."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))
