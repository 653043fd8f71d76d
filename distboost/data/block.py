"""One shard's rows: a range of a source, the rows selected from it, and the targets that were given as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distboost.data.batch import BATCH_CELLS, Batch, SparseRows, Targets, is_column_major
from distboost.data.decoding.arrays import ArrayDecoder
from distboost.data.decoding.base import RowReader
from distboost.data.selection import RowSelection, indices_of
from distboost.data.spec import ColumnError, option, quoted
from distboost.errors import DataError

if TYPE_CHECKING:
    from distboost.device.arrays import DeviceMatrix

# Rows that have to change their order are gathered this many cells at a time, with a pass over the source for each.
_REORDERED_CELLS = 1 << 26


class DeviceRows(NamedTuple):
    """A block whose features are an array on a GPU, not yet decoded or checked."""

    first_row: int
    values: "DeviceMatrix"
    markers: np.ndarray  # float32[features]: the value that means missing, or NaN
    targets: Targets
    refuses_zeros: bool
    refuses_infinity: bool

    def refuses(self, *, infinity: bool, zero: bool) -> bool:
        return (infinity and self.refuses_infinity) or (zero and self.refuses_zeros)


@dataclass(frozen=True)
class DatasetBlock:
    first_row: int
    source: RowReader
    selection: RowSelection
    targets: Targets
    query_starts: np.ndarray | None  # in the data set's row numbers, from this block's first query on
    first_query: int
    cells_per_row: int
    feature_names: tuple[str, ...] | None
    refuses_zeros: bool
    refuses_infinity: bool

    @property
    def rows(self) -> int:
        return self.targets.rows

    def batches(self) -> Iterator[Batch]:
        return map(_row_major, self.decoded())

    def decoded(self) -> Iterator[Batch]:
        batches = map(self._selected, self.source.batches()) if self.selection.ascending else self._reordered()
        done, previous = 0, None
        for selected in batches:
            if self.rows and not selected.targets.rows:
                continue
            batch = self._with_targets(selected, done)
            if self.refuses_infinity and np.isinf(_cells(batch)).any():
                raise self._infinite(batch, batches)
            if self.refuses_zeros and not _cells(batch).all():
                raise self._zero(batch)
            self._check_query_weights(batch, previous)
            done, previous = done + batch.targets.rows, batch.targets
            yield batch

    def on_device(self) -> DeviceRows | None:
        """None unless its rows are consecutive ones of an array on a GPU, of a type that the kernels read."""
        values, decoder = getattr(self.source.fragments[0], "device_values", None), self.source.decoder
        is_run = self.selection.rows == self.source.rows and self.selection.ascending
        if values is None or not is_run or not isinstance(decoder, ArrayDecoder) or values.dtype == np.float16:
            return None
        batch = self._with_targets(Batch(0, np.empty((self.rows, 0), np.float32), Targets(self.rows)), 0)
        self._check_query_weights(batch, None)
        markers = np.full(values.shape[1], np.nan if decoder.missing is None else decoder.missing, np.float32)
        return DeviceRows(self.first_row, values, markers, batch.targets, self.refuses_zeros, self.refuses_infinity)

    def _with_targets(self, batch: Batch, start: int) -> Batch:
        """Number the batch that is at `start` in this block, and add its queries and the targets given as arrays."""
        rows, first_row = batch.targets.rows, self.first_row + start
        arrays = batch.targets.arrays() | self.targets.between(start, start + rows).arrays()
        if self.query_starts is not None:
            numbers = np.arange(first_row, first_row + rows)
            arrays["query"] = np.searchsorted(self.query_starts, numbers, side="right") + (self.first_query - 1)
        return replace(batch, first_row=first_row, targets=Targets(rows, **arrays))

    def _selected(self, batch: Batch) -> Batch:
        if self.selection.rows == self.source.rows:
            return batch
        start = batch.first_row
        return batch.take(self.selection.within(start, start + batch.targets.rows) - start)

    def _reordered(self) -> Iterator[Batch]:
        indices = indices_of(self.selection)
        window, step = (max(1, cells // self.cells_per_row) for cells in (_REORDERED_CELLS, BATCH_CELLS))
        for first in range(0, len(indices), window):
            distinct, places = np.unique(indices[first : first + window], return_inverse=True)
            gathered = Batch.concatenate(list(self._gather(distinct)))
            for start in range(0, len(places), step):
                yield gathered.take(places[start : start + step])

    def _gather(self, rows: np.ndarray) -> Iterator[Batch]:
        for batch in self.source.between(int(rows[0]), int(rows[-1]) + 1).batches():
            low, high = np.searchsorted(rows, [batch.first_row, batch.first_row + batch.targets.rows])
            yield _row_major(batch.take(rows[low:high] - batch.first_row))  # whole rows are quicker to reorder

    def _infinite(self, batch: Batch, rest: Iterator[Batch]) -> DataError:
        marked = np.isinf(_cells(batch))
        count = np.count_nonzero(marked) + sum(np.count_nonzero(np.isinf(_cells(later))) for later in rest)
        return ColumnError(
            f"A value is infinite, or too large for float32: {self._locate_cell(batch, marked)} "
            f"({count:,} in the {self.rows:,} rows read). Replace such values, or take them as missing with "
            f"{option('missing')}.",
            self.feature_names[_cell(batch, marked)[1]] if self.feature_names else None,
        )

    def _zero(self, batch: Batch) -> DataError:
        return DataError(
            "The model was trained on rows whose zeros were absent, and so missing, but these rows hold zeros: "
            f"{self._locate_cell(batch, _cells(batch) == 0)}. Give missing=0 (--missing 0) to read them as in "
            "training, or missing=nan if they are true zeros."
        )

    def _check_query_weights(self, batch: Batch, previous: Targets | None) -> None:
        targets = batch.targets
        if targets.query is None or targets.weight is None:
            return
        if previous is not None:
            targets = Targets.concatenate([previous.between(previous.rows - 1, previous.rows), targets])
        assert targets.weight is not None and targets.query is not None
        changes = (np.diff(targets.weight) != 0) & (np.diff(targets.query) == 0)
        if changes.any():
            row = batch.first_row + int(changes.argmax()) + (previous is None)
            raise DataError(f"A query has one weight, but the weight changes within one in {self._locate(row)}.")

    def _locate_cell(self, batch: Batch, marked: np.ndarray) -> str:
        row, feature = _cell(batch, marked)
        name = quoted(self.feature_names[feature]) if self.feature_names else feature
        return f"feature {name} in {self._locate(batch.first_row + row)}"

    def _locate(self, row: int) -> str:
        place = row - self.first_row
        return self.source.locate(self.selection.between(place, place + 1).bounds()[0])


def _cell(batch: Batch, marked: np.ndarray) -> tuple[int, int]:
    """The row and the feature of the first marked cell."""
    cell = int(marked.argmax())
    if isinstance(batch.values, SparseRows):
        return int(np.searchsorted(batch.values.starts, cell, side="right")) - 1, int(batch.values.features[cell])
    return divmod(cell, batch.values.shape[1])


def _cells(batch: Batch) -> np.ndarray:
    return batch.values.values if isinstance(batch.values, SparseRows) else batch.values


def _row_major(batch: Batch) -> Batch:
    if isinstance(batch.values, SparseRows) or not is_column_major(batch.values):
        return batch
    from distboost.numerics.simd import transpose  # imports numba

    rows = np.empty(batch.values.shape, np.float32)
    transpose(batch.values.T, rows)
    return replace(batch, values=rows)
