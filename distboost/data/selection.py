"""Which rows of a source make up a data set, and in what order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from distboost.data.batch import starts_of

_CHUNK = 1 << 16


class Selection(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def ascending(self) -> bool:
        """Whether the rows come in the source's order, each once."""

    def bounds(self) -> tuple[int, int]:
        """A range of source rows that holds all those selected."""

    def between(self, start: int, stop: int) -> "Selection":
        """A part of the selected rows."""

    def within(self, start: int, stop: int) -> np.ndarray:
        """The selected ones among these source rows, in the selection's order."""


def indices_of(selection: Selection) -> np.ndarray:
    return selection.within(*selection.bounds())


@dataclass(frozen=True)
class Span:
    start: int
    stop: int
    ascending = True

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop

    def between(self, start: int, stop: int) -> "Span":
        return Span(self.start + start, self.start + stop)

    def within(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)


@dataclass(frozen=True)
class Listed:
    indices: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.indices)

    @cached_property
    def ascending(self) -> bool:
        return bool(np.all(self.indices[1:] > self.indices[:-1]))

    def bounds(self) -> tuple[int, int]:
        return (int(self.indices.min()), int(self.indices.max()) + 1) if self.rows else (0, 0)

    def between(self, start: int, stop: int) -> "Listed":
        return Listed(self.indices[start:stop])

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
        from distboost.numerics.randomness import Purpose, stream, uniform

        return (uniform(stream(Purpose.HOLDOUT), rows) < self.fraction) == self.held_out  # type: ignore[arg-type, return-value]


@dataclass(frozen=True)
class Hashed:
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

    def between(self, start: int, stop: int) -> "Hashed":
        return Hashed(self._source_row(start), self._source_row(stop), self.side)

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
