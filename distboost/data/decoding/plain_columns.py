"""Reading a wide batch's columns of plain numbers all at once, since Python takes microseconds for each."""

import numpy as np
import pyarrow as pa

_LEAST_COLUMNS = 64


class PlainColumns:
    def __init__(self, names: dict[int, str]) -> None:
        """The columns to look for, under any numbers."""
        self._names = names
        self._last: tuple[pa.Schema, np.ndarray] | None = None  # a batch's schema, and what `_find` found in it

    def convert(self, batch: pa.RecordBatch, missing: float | np.float32 | None, target: np.ndarray) -> np.ndarray:
        """Write some of the columns to the rows of `target` that have their numbers, and return those."""
        if len(columns := self._find(batch)):
            from distboost.data.decoding.arrow_numbers import convert_columns

            convert_columns(batch, columns, _marker(missing), target)
        return columns[:, 2]

    def magnitudes(self, batch: pa.RecordBatch, missing: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Some of the columns' numbers, and for each the largest magnitude as float32."""
        if not len(columns := self._find(batch)):
            return columns[:, 2], np.empty(0, np.float32)
        from distboost.data.decoding.arrow_numbers import largest_magnitudes

        return columns[:, 2], largest_magnitudes(batch, columns, _marker(missing))

    def _find(self, batch: pa.RecordBatch) -> np.ndarray:
        """Each plain column's position, the id of its type, and its number."""
        if len(self._names) < _LEAST_COLUMNS or not batch.num_rows:
            return np.empty((0, 3), np.int64)
        from distboost.data.decoding.arrow_numbers import TYPE_IDS  # imports numba

        schema = batch.schema
        if (last := self._last) is None or not last[0].equals(schema):
            positions, types = dict(zip(schema.names, range(len(schema)), strict=True)), schema.types
            stored = ((positions[name], number) for number, name in self._names.items() if name in positions)
            found = [(place, kind, number) for place, number in stored if (kind := types[place].id) in TYPE_IDS]
            self._last = last = schema, np.array(found, np.int64).reshape(-1, 3)
        return last[1]


def _marker(missing: float | np.float32 | None) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(np.nan if missing is None else missing)
