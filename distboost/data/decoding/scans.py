"""The passes that workers make over a fragment before training. Each reads only the columns that it needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress, islice

import numpy as np
import pyarrow as pa

from distboost.data.batch import BATCH_CELLS
from distboost.data.decoding.base import InvalidRows
from distboost.data.decoding.categories import CategoryEncoder, ValueCounts
from distboost.data.decoding.plain_columns import PlainColumns
from distboost.data.decoding.precision import EXACT_INTEGERS, LargeValues, suspect_features
from distboost.data.decoding.totals import LabelSum
from distboost.data.decoding.values import locating_errors, to_names, to_numbers
from distboost.data.queries import QueryRuns, runs_of_names
from distboost.data.sources.base import Projection
from distboost.data.sources.header import Origin, TabularFragment
from distboost.data.sources.table import MemoryFragment
from distboost.data.spec import FileOptions


@dataclass
class FragmentStatistics:
    """What a `StatisticsScan` found in one fragment."""

    sizes: list[int] = field(default_factory=list)  # of its batches
    counts: dict[str, ValueCounts] = field(default_factory=dict)
    invalid: InvalidRows = field(default_factory=InvalidRows)
    queries: list[QueryRuns] = field(default_factory=list)
    label_sum: LabelSum = field(default_factory=LabelSum)  # of a file's first label column


@dataclass(frozen=True)
class StatisticsScan:
    """Counts a fragment's rows and names, checks its targets and finds its queries."""

    known: dict[str, CategoryEncoder]  # the columns to count names in, each with the names that are known already
    roles: dict[str, tuple[str, ...]]
    skips_empty_rows: bool
    options: FileOptions
    declared: frozenset[str] = frozenset()  # the columns whose dictionaries to keep

    def __call__(self, fragment: TabularFragment) -> FragmentStatistics:
        as_names = (*self.known, *self.roles.get("query", ()))
        targets = [(role, name) for role, columns in self.roles.items() if role != "query" for name in columns]
        as_numbers = tuple(name for _, name in targets if name not in self.known)
        projection = Projection(as_numbers, as_names, skips_empty_rows=self.skips_empty_rows, rounds=True)
        found = FragmentStatistics(counts={name: ValueCounts(declared=name in self.declared) for name in self.known})
        for first_row, batch in _numbered(fragment, projection, large=True):
            found.sizes.append(batch.num_rows)
            column = partial(fragment.header.column, batch)
            with locating_errors(fragment, projection, first_row):
                for name, known in self.known.items():
                    found.counts[name].count(*known.names(column(name), name), known)
                for role, columns in self.roles.items():
                    if role == "query":
                        found.queries.append(self._runs(column(columns[0]), columns[0], found.invalid, first_row))
                    else:
                        values = np.stack([self._target(column(name), name) for name in columns])
                        found.invalid.check(role, values, first_row)
                        if role == "label" and batch.num_rows and fragment.header.origin is Origin.FILE:
                            found.label_sum = found.label_sum.followed_by(LabelSum.of(values[0]))
        return found

    def _target(self, array: pa.Array, name: str) -> np.ndarray:
        if name in self.known:
            return np.where(_missing(*to_names(array, name)), np.nan, 0)
        with np.errstate(over="ignore"):
            return to_numbers(array, name, self.options).astype(np.float32)

    def _runs(self, array: pa.Array, name: str, invalid: InvalidRows, first_row: int) -> QueryRuns:
        distinct, indices = to_names(array, name)
        invalid.note("The query id is missing", _missing(distinct, indices), first_row)
        return runs_of_names([name or "" for name in distinct], indices)


@dataclass(frozen=True)
class NumberScan:
    """Reads columns as numbers, at their full precision. It refuses cells that are not numbers."""

    columns: tuple[str, ...]
    missing: float | None
    options: FileOptions

    def suspects(self, fragment: TabularFragment) -> list[str]:
        """The columns that may be too precise for float32, judging by the first batch."""
        suspect = np.zeros(len(self.columns), bool)
        for batch, read in islice(self._batches(fragment, rounds=False), 1):
            indices, magnitudes = self._plain.magnitudes(batch, self.missing)
            suspect[indices] = magnitudes == 0
            for index in self._others(indices, magnitudes):
                suspect[index] = len(suspect_features(read(index)[:, None], self.missing)) > 0
        return list(compress(self.columns, suspect))

    def large_values(self, fragment: TabularFragment) -> LargeValues:
        found = LargeValues()
        for batch, read in self._batches(fragment, rounds=True):
            for index in self._others(*self._plain.magnitudes(batch, None)):
                found.add(index, read(index), self.missing)
        return found

    @cached_property
    def _plain(self) -> PlainColumns:
        return PlainColumns(dict(enumerate(self.columns)))

    def _others(self, indices: np.ndarray, magnitudes: np.ndarray) -> list[int]:
        """All the columns but those that are known to have only small values."""
        return np.delete(np.arange(len(self.columns)), indices[magnitudes < EXACT_INTEGERS]).tolist()

    def _batches(
        self, fragment: TabularFragment, *, rounds: bool
    ) -> Iterator[tuple[pa.RecordBatch, Callable[[int], np.ndarray]]]:
        """Each batch, and a function that reads one of its columns as float64."""
        projection = Projection(self.columns, skips_empty_rows=True, rounds=rounds)

        def read(first_row: int, batch: pa.RecordBatch, index: int) -> np.ndarray:
            name = self.columns[index]
            with locating_errors(fragment, projection, first_row):
                return to_numbers(fragment.header.column(batch, name), name, self.options).astype(float, copy=False)

        return ((batch, partial(read, first_row, batch)) for first_row, batch in _numbered(fragment, projection))


def filled_columns(columns: tuple[str, ...], fragment: TabularFragment) -> set[str]:
    """Those of the columns in which the fragment has a value."""
    arrays = (
        (name, fragment.header.column(batch, name))
        for batch in fragment.read(Projection(names=columns))
        for name in columns
    )
    return {name for name, array in arrays if not _missing(*to_names(array, name)).all()}


def _missing(distinct: list[str | None], indices: np.ndarray) -> np.ndarray:
    return np.array([name is None for name in distinct]).take(indices)


def _numbered(
    fragment: TabularFragment, projection: Projection, *, large: bool = False
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch costs time for each of its names, and `large` ones of a table in memory take no more room."""
    first_row, batches = 0, fragment.read(projection)
    if large and isinstance(fragment, MemoryFragment):
        table = fragment.table.select(fragment.header.stored(projection))
        if table.num_columns and not any(map(pa.types.is_run_end_encoded, table.schema.types)):
            batches = iter(table.to_batches(BATCH_CELLS // max(len(projection.numbers), 1) + 1))
    for batch in batches:
        yield first_row, batch
        first_row += batch.num_rows
