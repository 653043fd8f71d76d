"""The passes that workers make over a fragment before training. Each reads only the columns that it needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

import numpy as np
import pyarrow as pa

from distboost.data.batch import BATCH_CELLS
from distboost.data.decoding.base import InvalidRows
from distboost.data.decoding.categories import CategoryEncoder, ValueCounts
from distboost.data.decoding.plain_columns import PlainColumns
from distboost.data.decoding.precision import LargeValues, suspect_features
from distboost.data.decoding.values import locating_errors, to_names, to_numbers
from distboost.data.queries import QueryRuns, runs_of_names
from distboost.data.sources.base import Projection
from distboost.data.sources.header import TabularFragment
from distboost.data.sources.table import MemoryFragment
from distboost.data.spec import FileOptions


@dataclass
class FragmentStatistics:
    """What a `StatisticsScan` found in one fragment."""

    sizes: list[int] = field(default_factory=list)  # of its batches
    counts: dict[str, ValueCounts] = field(default_factory=dict)
    invalid: InvalidRows = field(default_factory=InvalidRows)
    queries: list[QueryRuns] = field(default_factory=list)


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
        suspects: list[str] = []
        for indices, values in self._values(fragment, rounds=False, batches=1):
            suspects += [self.columns[index] for index in indices[suspect_features(values.T, self.missing)]]
        return sorted(suspects, key=dict(zip(self.columns, count())).__getitem__)

    def large_values(self, fragment: TabularFragment) -> LargeValues:
        found = LargeValues()
        for indices, values in self._values(fragment, rounds=True):
            found.add(indices[:, None], values, self.missing)
        return found

    def _values(
        self, fragment: TabularFragment, *, rounds: bool, batches: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some columns' indices, and their values in a batch as [columns, rows]."""
        projection = Projection(self.columns, skips_empty_rows=True, rounds=rounds)
        plain = PlainColumns(dict(enumerate(self.columns)))
        for first_row, batch in islice(_numbered(fragment, projection), batches):
            left = np.ones(len(self.columns), bool)
            for indices, values in plain.read(batch):
                left[indices] = False
                yield indices, values
            with locating_errors(fragment, projection, first_row):
                for index in np.flatnonzero(left).tolist():
                    name = self.columns[index]
                    values = to_numbers(fragment.header.column(batch, name), name, self.options)
                    yield np.array([index]), values.astype(np.float64, copy=False)[None]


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
