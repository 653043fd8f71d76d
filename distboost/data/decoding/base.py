"""What decoding gives for every source: a reader of decoded rows, and what is known about those rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from distboost.data.batch import Batch, starts_of
from distboost.data.queries import QueryRuns
from distboost.data.schema import Schema
from distboost.data.sources.base import Fragment, Projection
from distboost.errors import DataError, counted

_RULES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "label": ("The label is missing or infinite", lambda values: ~np.isfinite(values)),
    "weight": ("The weight is negative, missing or infinite", lambda values: ~np.isfinite(values) | (values < 0)),
    "base_margin": ("The base margin is missing or infinite", lambda values: ~np.isfinite(values)),
    "lower_bound": ("The label's lower bound is missing (write 0 if there is none)", np.isnan),
    "upper_bound": ("The label's upper bound is missing (write inf if there is none)", np.isnan),
}


class NeedsInspection(Exception):
    """Raised by a shortcut to prediction, for rows that only the general path can read."""


class Decoder(Protocol):
    @property
    def projection(self) -> Projection: ...

    def decode(self, raw: Any, fragment: Any, first_row: int) -> Batch:
        """Decode a batch that the fragment yielded. `first_row` is its place in the fragment, for messages."""

    def empty(self, fragment: Any) -> Batch:
        """A batch of no rows, with the usual arrays."""


class RowReader:
    """Reads and decodes consecutive fragments, whose rows have been counted. Rows keep their numbers in the source."""

    def __init__(self, fragments: Sequence[Fragment], decoder: Decoder, first_row: int = 0) -> None:
        self.fragments, self.decoder = fragments, decoder
        self._starts = first_row + starts_of([fragment.rows or 0 for fragment in fragments])

    @property
    def rows(self) -> int:
        return int(self._starts[-1] - self._starts[0])

    def between(self, start: int, stop: int) -> "RowReader":
        if start == stop:
            return RowReader([self.fragments[0].between(0, 0)], self.decoder, start)
        fragments = []
        for index in range(self._index(start), self._index(stop - 1) + 1):
            first, last = self._starts[index : index + 2].tolist()
            if first < last:
                fragments.append(self.fragments[index].between(max(start, first) - first, min(stop, last) - first))
        return RowReader(fragments, self.decoder, start)

    def batches(self) -> Iterator[Batch]:
        """At least one batch."""
        if not self.rows:
            yield replace(self.decoder.empty(self.fragments[0]), first_row=int(self._starts[0]))
            return
        for fragment, first in zip(self.fragments, self._starts.tolist(), strict=False):
            done = 0
            for raw in fragment.read(self.decoder.projection):
                batch = self.decoder.decode(raw, fragment, done)
                yield replace(batch, first_row=first + done)
                done += batch.targets.rows
            if done != fragment.rows:
                place = fragment.locate(done, self.decoder.projection)
                raise DataError(f"The data is damaged, or changed while it was being read: it ends before {place}.")

    def locate(self, row: int) -> str:
        index = self._index(row)
        return self.fragments[index].locate(row - int(self._starts[index]), self.decoder.projection)

    def _index(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, side="right")) - 1


class ColumnDescription(NamedTuple):
    """A column as it is shown to people."""

    name: str
    role: str  # "feature", "dropped", or a keyword of DMatrix such as "label"
    type: str


@dataclass
class SourceInfo:
    """What a source holds, when it is read with one `DataSpec`."""

    reader: RowReader
    schema: Schema
    entries: int  # stored cells
    sparse: bool = False
    has_gaps: bool = False  # whether it has absent entries, which could be zeros or missing values
    dense_zeros: bool = False  # for sparse rows without such entries: whether they store a zero
    targets: dict[str, int] = field(default_factory=dict)  # the column count of each role that the source fills
    queries: QueryRuns | None = None
    columns: list[ColumnDescription] | None = None  # None for sources that have only the schema's features
    unseen: dict[str, int] = field(default_factory=dict)


@dataclass
class InvalidRows:
    """Rows whose targets cannot be trained on. All are counted, so that one message gives the first and the total."""

    found: dict[str, tuple[int, int]] = field(default_factory=dict)  # for each problem, its first row and its count

    def note(self, problem: str, marked: np.ndarray, first_row: int) -> None:
        if marked.any():
            self._add(problem, first_row + int(marked.argmax()), int(np.count_nonzero(marked)))

    def check(self, role: str, values: np.ndarray, first_row: int) -> None:
        problem, is_bad = _RULES[role]
        self.note(problem, np.asarray(np.atleast_2d(is_bad(values)).any(axis=0)), first_row)

    def include(self, later: "InvalidRows", first_row: int) -> None:
        for problem, (row, count) in later.found.items():
            self._add(problem, first_row + row, count)

    def refuse(self, locate: Callable[[int], str]) -> None:
        for problem, (row, count) in self.found.items():
            raise DataError(f"{problem} in {locate(row)} ({counted(count, 'such row')} in all).")

    def _add(self, problem: str, row: int, count: int) -> None:
        first, earlier = self.found.get(problem, (row, 0))
        self.found[problem] = (first, earlier + count)
