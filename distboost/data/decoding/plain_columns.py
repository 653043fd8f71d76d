"""Reading a wide batch's columns of plain numbers many at a time, since Python takes microseconds for each."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

_LEAST_COLUMNS = 64
_GROUP_CELLS = 1 << 17  # they stay in the second-level cache
_TYPES = {pa.type_for_alias(name).id for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8")}


class PlainColumns:
    def __init__(self, names: dict[int, str]) -> None:
        """The columns to look for, under any numbers."""
        self._names = names
        # The last batch's schema, and for each type in it the columns' numbers and their positions.
        self._last: tuple[pa.Schema, list[np.ndarray]] | None = None

    def read(self, batch: pa.RecordBatch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some columns' numbers, and their values as [columns, rows] of their own type. Others are left out."""
        if len(self._names) < _LEAST_COLUMNS or not 0 < batch.num_rows <= _GROUP_CELLS // 4:
            return
        step = _GROUP_CELLS // batch.num_rows
        for numbers, positions in self._by_type(batch.schema):
            for start in range(0, len(numbers), step):
                columns = batch.select(positions[start : start + step].tolist())
                try:
                    tensor = columns.to_tensor(
                        null_to_nan=pa.types.is_floating(columns.schema.field(0).type), row_major=False
                    )
                except pa.ArrowTypeError:  # integers with nulls
                    continue
                yield numbers[start : start + step], tensor.to_numpy().T

    def _by_type(self, schema: pa.Schema) -> list[np.ndarray]:
        if (last := self._last) is None or not last[0].equals(schema):
            positions, types = dict(zip(schema.names, range(len(schema)), strict=True)), schema.types
            found: dict[int, list[tuple[int, int]]] = {}
            for number, name in self._names.items():
                if name in positions and (kind := types[positions[name]].id) in _TYPES:
                    found.setdefault(kind, []).append((number, positions[name]))
            self._last = last = schema, [np.array(pairs).T for pairs in found.values()]
        return last[1]
