"""Which rows of a source make up a data set, and in what order.

Each kind of selection has `rows`, its size; `ascending`, whether its rows come in the source's order, each once;
`bounds`, a range of source rows that holds them all; `between`, a slice of it; and `within`, its rows in a range of
source rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distboost.data.batch import starts_of
from distboost.data.queries import QueryGroups
from distboost.data.spec import ColumnKey, option, quoted
from distboost.errors import DataError

_CHUNK = 1 << 16


@dataclass(frozen=True)
class RowRange:
    start: int
    stop: int
    ascending = True

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop

    def between(self, start: int, stop: int) -> "RowRange":
        return RowRange(self.start + start, self.start + stop)

    def within(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)


@dataclass(frozen=True)
class RowIndices:
    indices: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.indices)

    @cached_property
    def ascending(self) -> bool:
        return bool(np.all(self.indices[1:] > self.indices[:-1]))

    def bounds(self) -> tuple[int, int]:
        return (int(self.indices.min()), int(self.indices.max()) + 1) if self.rows else (0, 0)

    def between(self, start: int, stop: int) -> "RowIndices":
        return RowIndices(self.indices[start:stop])

    def within(self, start: int, stop: int) -> np.ndarray:
        if self.ascending:
            return self.indices[slice(*np.searchsorted(self.indices, [start, stop]))]
        return self.indices[(self.indices >= start) & (self.indices < stop)]


@dataclass(frozen=True)
class Holdout:
    """One side of a split by a fixed hash of the row number."""

    fraction: float
    held_out: bool

    def picks(self, rows: np.ndarray) -> np.ndarray:
        return (holdout_draws(rows) < self.fraction) == self.held_out


def holdout_draws(rows: np.ndarray) -> np.ndarray:
    """The rows with the lowest are held out."""
    from distboost.numerics.randomness import Purpose, stream, uniform

    return uniform(stream(Purpose.HOLDOUT), rows)  # type: ignore[arg-type, return-value]


@dataclass(frozen=True)
class HoldoutRows:
    """A holdout's side of a range of rows, worked out when needed so that no list of rows is kept."""

    start: int
    stop: int
    side: Holdout
    ascending = True

    @property
    def rows(self) -> int:
        return int(self._rows_before_chunks[-1])

    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop

    def between(self, start: int, stop: int) -> "HoldoutRows":
        return HoldoutRows(self._source_row(start), self._source_row(stop), self.side)

    def within(self, start: int, stop: int) -> np.ndarray:
        rows = np.arange(start, min(stop, self.stop))
        return rows[self.side.picks(rows)]

    @cached_property
    def _rows_before_chunks(self) -> np.ndarray:
        return starts_of([len(self.within(row, row + _CHUNK)) for row in range(self.start, self.stop, _CHUNK)])

    def _source_row(self, row: int) -> int:
        if row == self.rows:
            return self.stop
        chunk = int(np.searchsorted(self._rows_before_chunks, row, side="right")) - 1
        first = self.start + chunk * _CHUNK
        return int(self.within(first, first + _CHUNK)[row - self._rows_before_chunks[chunk]])


RowSelection = RowRange | RowIndices | HoldoutRows


def latest_rows(times: np.ndarray, fraction: float, queries: QueryGroups | None, column: ColumnKey) -> np.ndarray:
    """Marks the latest rows, as near to this share as is possible if equal times stay together.

    All rows of a query have the time of its latest, so that no row that is trained on is later than the split.
    """
    if queries is not None and len(times):
        grouped = times if queries.order is None else times[queries.order]
        times = queries.per_input_row(np.maximum.reduceat(grouped, queries.starts[:-1]))
    if not len(times) or times.min() == times.max():
        raise DataError(
            f"{option('by')} cannot split the rows, since none is later than another in column {quoted(column)}"
            f"{', if each query counts as its latest row' * (queries is not None)}."
        )
    wanted = fraction * len(times)
    place = min(int(len(times) - wanted), len(times) - 1)
    boundary = np.partition(times, place)[place]
    splits = [later for later in (times > boundary, times >= boundary) if later.any() and not later.all()]
    return min(splits, key=lambda later: abs(np.count_nonzero(later) - wanted))


def indices_of(selection: RowSelection) -> np.ndarray:
    return selection.within(*selection.bounds())
