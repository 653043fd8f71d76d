"""Decoded rows: the one form in which every source hands over its data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from distboost.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

# Enough cells to make the cost of a call negligible, and few enough to stay in the processor's cache between steps.
BATCH_CELLS = 1 << 19

CHANGED = "The data changed while it was being read ({}). Keep it unchanged until training has loaded it."


def rows_per_batch(columns: int) -> int:
    return max(16, min(BATCH_CELLS // max(columns, 1), 1 << 16))


class SparseRows(NamedTuple):
    """Compressed rows. Within a row the features ascend and do not repeat. Missing values are absent, never NaN."""

    starts: np.ndarray  # int64[rows + 1], from 0
    features: np.ndarray  # int32[entries]
    values: np.ndarray  # float32[entries]

    @staticmethod
    def of(values: "np.ndarray | SparseRows") -> "SparseRows":
        """The present cells of dense rows. Sparse ones pass as they are."""
        if isinstance(values, SparseRows):
            return values
        present = values == values
        return SparseRows(starts_of(present.sum(axis=1)), present.nonzero()[1].astype(np.int32), values[present])

    def take(self, rows: np.ndarray) -> "SparseRows":
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = starts_of(lengths)
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return SparseRows(starts, self.features[entries], self.values[entries])

    def keep(self, entries: np.ndarray) -> "SparseRows":
        """The same rows with only the entries that the mask marks."""
        if entries.all():
            return self
        return SparseRows(starts_of(entries)[self.starts], self.features[entries], self.values[entries])

    def without_missing(self, marker: np.float32 | None) -> "SparseRows":
        present = self.values == self.values
        return self.keep(present if marker is None else present & (self.values != marker))

    @staticmethod
    def concatenate(parts: "list[SparseRows]") -> "SparseRows":
        starts = starts_of(np.concatenate([np.diff(part.starts) for part in parts]))
        _, features, values = zip(*parts, strict=True)
        return SparseRows(starts, np.concatenate(features), np.concatenate(values))


_Rows = TypeVar("_Rows", bound=np.ndarray | SparseRows)


def read_only(values: _Rows) -> _Rows:
    """A view for kernels. Users' arrays may be read-only, and numba compiles anew for each of the two kinds."""
    if isinstance(values, SparseRows):
        return cast(_Rows, SparseRows(*map(read_only, values)))
    view = values.view()
    view.setflags(write=False)
    return cast(_Rows, view)


def strided_cells(values: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """A contiguous matrix's cells as they lie in memory, and the steps from row to row and from feature to feature."""
    if is_column_major(values):
        return values.T.reshape(-1), (1, len(values))
    return values.reshape(-1), (values.shape[1], 1)


def is_column_major(values: np.ndarray) -> bool:
    """For dense values, which are always contiguous in one of the two orders."""
    return not values.flags.c_contiguous


def is_on_gpu(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")


def on_host(values: Any) -> Any:
    """A copy of an array that is in a GPU's memory. Anything else passes as it is."""
    if not is_on_gpu(values):
        return values
    from distboost.device.arrays import download

    return download(values)


def unmasked(values: Any) -> np.ndarray:
    """As an array, with NaN where a masked array has a mask."""
    array = np.asarray(on_host(values))
    if not (hasattr(values, "filled") and np.ma.is_masked(values)):
        return array
    return np.where(values.mask, np.nan, array if array.dtype.kind in "biuf" else array.astype(object))


def starts_of(sizes: "np.ndarray | list[int]") -> np.ndarray:
    """Where runs of these sizes start when laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:], dtype=np.int64)
    return starts


@dataclass(frozen=True)
class Targets:
    """Everything about some rows except their features. Arrays are C-contiguous, with rows on the last axis."""

    rows: int
    label: np.ndarray | None = None  # float32[label columns, rows]
    weight: np.ndarray | None = None  # float32[rows]; a query's weight is repeated for each of its rows
    base_margin: np.ndarray | None = None  # float32[outputs, rows]
    lower_bound: np.ndarray | None = None  # float32[rows]
    upper_bound: np.ndarray | None = None  # float32[rows]
    query: np.ndarray | None = None  # int64[rows]: equal within a query, different between neighbouring queries

    @staticmethod
    def concatenate(parts: "list[Targets]") -> "Targets":
        arrays = {name: np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in parts[0].arrays()}
        return Targets(sum(part.rows for part in parts), **arrays)

    def take(self, rows: np.ndarray) -> "Targets":
        return Targets(len(rows), **{name: array.take(rows, axis=-1) for name, array in self.arrays().items()})

    def between(self, start: int, stop: int) -> "Targets":
        arrays = {name: np.ascontiguousarray(array[..., start:stop]) for name, array in self.arrays().items()}
        return Targets(stop - start, **arrays)

    def start_margins(self, intercepts: np.ndarray) -> np.ndarray:
        """The margins before any tree, in a shape that broadcasts to [outputs, rows]."""
        return intercepts[:, None] if self.base_margin is None else self.base_margin

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. They may be a read-only view of the user's array."""

    first_row: int
    # Dense values are float32[rows, features], with NaN for missing values and codes for categories. They are infinite
    # only in rows that will not be binned. They are row-major, except that `Block.decoded` leaves a table column-major.
    values: np.ndarray | SparseRows
    targets: Targets
    carried: "pa.RecordBatch | None" = None  # the columns that were asked for with `carry`

    def dense(self, feature_count: int) -> np.ndarray:
        if not isinstance(self.values, SparseRows):
            return self.values
        starts, features, values = self.values
        rows = np.full((self.targets.rows, feature_count), np.nan, np.float32)
        rows[np.repeat(np.arange(len(rows)), np.diff(starts)), features] = values
        return rows

    def take(self, rows: np.ndarray) -> "Batch":
        values = self.values
        if isinstance(values, SparseRows):
            values = values.take(rows)
        else:
            values = values.T.take(rows, axis=1).T if is_column_major(values) else values.take(rows, axis=0)
        carried = None if self.carried is None else self.carried.take(rows)
        return Batch(self.first_row, values, self.targets.take(rows), carried)

    @staticmethod
    def concatenate(parts: "list[Batch]") -> "Batch":
        first = parts[0]
        values: list[Any] = [part.values for part in parts]
        joined = SparseRows.concatenate(values) if isinstance(first.values, SparseRows) else np.concatenate(values)
        carried = None
        if first.carried is not None:
            import pyarrow as pa

            carried = pa.concat_batches([part.carried for part in parts])
        return Batch(first.first_row, joined, Targets.concatenate([part.targets for part in parts]), carried)


class Block(Protocol):
    """Consecutive rows with whole queries, which can be pickled, and which any worker can read any number of times."""

    @property
    def first_row(self) -> int: ...

    @property
    def rows(self) -> int: ...

    def batches(self) -> Iterator[Batch]:
        """The rows in order, a few megabytes at a time. A block with no rows yields one empty batch."""

    def decoded(self) -> Iterator[Batch]:
        """Like `batches`, but a table's values stay column-major, as they were decoded. Binning reads these."""


def checked_batches(block: Block, feature_count: int, *, row_major: bool = True) -> Iterator[Batch]:
    """The batches as read-only arrays whose shapes are checked, since kernels check no bounds."""
    rows = 0
    for batch in block.batches() if row_major else block.decoded():
        values = batch.values
        rows += batch.targets.rows
        if rows > block.rows:
            break
        if isinstance(values, SparseRows):
            fits = values.features.max(initial=-1) < feature_count
        else:
            fits = values.shape == (batch.targets.rows, feature_count)
        if not fits:
            raise DataError(CHANGED.format(f"it no longer has {feature_count:,} features"))
        yield replace(batch, values=read_only(values))
    if rows != block.rows:
        raise DataError(CHANGED.format("its number of rows is different"))
