"""Tables in memory: Arrow's, pandas', polars' and any other that offers an Arrow stream."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.sources.base import Projection, Scan, is_instance
from distboost.data.sources.header import Header, Origin, batch_without_columns, header_of, rows_per_read
from distboost.data.sources.memory import hash_of
from distboost.data.spec import DataSpec
from distboost.errors import DataError

_TRANSPOSED_CELLS = 1 << 15


@dataclass(frozen=True)
class MemoryFragment:
    header: Header
    table: pa.Table
    first_row: int = 0

    @staticmethod
    def of_array(values: np.ndarray) -> "MemoryFragment":
        columns = np.asarray(values.T, values.dtype.newbyteorder("="))
        table = pa.table({str(index): column for index, column in enumerate(columns)})
        return MemoryFragment(replace(header_of(table.schema, "the table"), named=False, origin=Origin.ARRAY), table)

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def with_sizes(self, sizes: list[int]) -> "MemoryFragment":
        return self

    def between(self, start: int, stop: int) -> "MemoryFragment":
        return replace(self, table=self.table.slice(start, stop - start), first_row=self.first_row + start)

    def read(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        return table_batches(self.table, self.header.stored(projection))

    def locate(self, row: int, projection: Projection) -> str:
        return f"row {self.first_row + row}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would take along all of the table that it was cut from.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _unpickled, (self.header, sink.getvalue(), self.first_row)


@dataclass(frozen=True)
class TableSource:
    table: pa.Table
    mapped: bool = False
    threads: int = 0  # that hash it, as `nthread` gives them
    origin: Origin = Origin.TABLE

    @staticmethod
    def of(data: Any, origin: Origin = Origin.TABLE) -> "TableSource":
        table = to_arrow(data)
        buffers = (buffer for column in table.columns for chunk in column.chunks for buffer in chunk.buffers())
        mapped = all(map(_is_mapped, filter(None, buffers)))
        if any(table[i].num_chunks > 1 for i, kind in enumerate(table.schema.types) if pa.types.is_dictionary(kind)):
            table = _with_columns(table, _with_one_dictionary)
        return TableSource(table, mapped=mapped, origin=origin)

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def copy(self) -> "TableSource":
        return TableSource(_with_columns(self.table, _copied), threads=self.threads, origin=self.origin)

    def content_id(self) -> str:
        return hash_of(*self._contents, self.threads)

    @cached_property
    def _contents(self) -> tuple[bytes, list[pa.Buffer], list[int]]:
        """All but the values as bytes, the buffers, and their sizes. Listing those of a wide table takes a while."""
        arrays = [chunk for column in self.table.columns for chunk in column.chunks]
        arrays += [array.dictionary for array in arrays if isinstance(array, pa.DictionaryArray)]
        buffers = [buffer for array in arrays for buffer in array.buffers() if buffer]
        places = repr([(array.offset, len(array)) for array in arrays]).encode()
        return self.table.schema.serialize().to_pybytes() + places, buffers, [buffer.size for buffer in buffers]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_contents"}

    def open(self, spec: DataSpec, scan: Scan) -> list[MemoryFragment]:
        header = header_of(self.table.schema, f"the {self.origin.value}")
        return [MemoryFragment(replace(header, origin=self.origin), self.table)]


def table_batches(table: pa.Table, columns: list[str]) -> Iterator[pa.RecordBatch]:
    step = rows_per_read(len(columns))
    if not columns:
        return (batch_without_columns(min(step, table.num_rows - start)) for start in range(0, table.num_rows, step))
    selected = table.select(columns)
    if not any(pa.types.is_run_end_encoded(data_type) for data_type in selected.schema.types):
        return iter(selected.to_batches(step))
    return (pa.record_batch(list(map(_expanded, batch.columns)), columns) for batch in selected.to_batches(step))


def to_arrow(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    try:
        if is_instance(data, "pandas", "DataFrame", "Series"):
            frame = data.to_frame() if data.ndim == 1 else data
            names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
            return pa.table(_columns_of(frame), names=names)
        return pa.table(data.collect() if is_instance(data, "polars", "LazyFrame") else data)
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"The {type(data).__name__} cannot be read as a table: {error}") from None


def _columns_of(frame: Any) -> list[pa.Array]:
    # The name is private, but the public ways make a Series for each column, which takes ten times as long.
    arrays = list(getattr(frame, "_iter_column_arrays", lambda: (series.values for _, series in frame.items()))())
    types = {array.dtype for array in arrays}
    if len(types) == 1 and _is_plain(*types) and not arrays[0].flags.c_contiguous:
        return list(map(pa.array, _transposed(frame.to_numpy())))  # it wraps an array of rows
    return [  # NaN needs no turning into null, so plain numbers are not copied
        pa.array(array) if _is_plain(array.dtype) else from_pandas(frame.iloc[:, place])
        for place, array in enumerate(arrays)
    ]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _transposed(values: np.ndarray) -> np.ndarray:
    """A few rows at a time, which stay in the cache. A column at a time would read all the memory for each."""
    columns, step = np.empty(values.shape[::-1], values.dtype), max(_TRANSPOSED_CELLS // values.shape[1], 64)
    for start in range(0, len(values), step):
        columns[:, start : start + step] = values[start : start + step].T
    return columns


def from_pandas(series: Any) -> pa.Array:
    if _is_plain(series.dtype):
        return pa.array(series.to_numpy())
    if hasattr(series, "sparse"):
        if series.dtype.subtype.kind in "biuf" and isinstance(series.dtype.fill_value, numbers.Number | np.bool_):
            return _run_end_encoded(series.array)
        return from_pandas(series.sparse.to_dense())
    if series.dtype.name.startswith("period"):
        series = series.dt.to_timestamp()
    if series.dtype == "category" and series.cat.categories.dtype.name.startswith(("interval", "period")):
        series = series.cat.rename_categories(str)
    if series.dtype.name.startswith("interval"):
        series = series.astype(object)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        return _from_mixed_objects(series)
    # After a first date, Arrow drops the others' times of day.
    if series.dtype == object and pa.types.is_date(array.type) and set(map(type, series.dropna())) != {date}:
        return pa.array(series.map(as_datetime, na_action="ignore"), from_pandas=True)
    return array


def as_datetime(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time())


def _run_end_encoded(column: Any) -> pa.Array:
    """A pandas `SparseArray`, with a run for each stored entry and for each gap, so that it stays small."""
    rows = column.sp_index.to_int_index().indices.astype(np.int64)
    ends = np.append(np.stack([rows, rows + 1], axis=1), len(column))
    values = np.full(len(ends), column.fill_value, np.result_type(column.sp_values, column.fill_value))
    values[1::2] = column.sp_values
    filled = np.diff(ends, prepend=0) > 0
    return pa.RunEndEncodedArray.from_arrays(ends[filled], values[filled])


def _from_mixed_objects(series: Any) -> pa.Array:
    if series.dtype == "category":
        levels = _from_mixed_objects(series.cat.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(series.cat.codes, mask=series.isna().to_numpy()), levels)
    objects = series.astype(object)
    if all(isinstance(value, numbers.Real | Decimal | np.bool_) for value in objects.dropna()):
        return pa.array(objects.map(float, na_action="ignore"), pa.float64(), from_pandas=True)
    return pa.array(objects.map(as_text, na_action="ignore"), pa.string(), from_pandas=True)


def as_text(value: Any) -> str:
    """In a column of mixed objects, 1, 1.0 and "1" get the same name."""
    if isinstance(value, np.timedelta64):
        value = value.astype("m8[us]").item()
    if isinstance(value, timedelta):
        return f"{'-' * (value.days < 0)}PT{abs(value).total_seconds():f}S"
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def _is_mapped(buffer: pa.Buffer) -> bool:
    """Whether it is a read-only part of a larger buffer, as those of a mapped file are, and numpy's are not."""
    return not buffer.is_mutable and buffer.parent is not None


def _with_columns(table: pa.Table, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    return pa.Table.from_arrays(list(map(change, table.columns)), schema=table.schema) if table.num_columns else table


def _with_one_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give all chunks the same dictionary, so that a code means the same in each."""
    if not pa.types.is_dictionary(column.type) or all(
        c.dictionary == column.chunk(0).dictionary for c in column.chunks
    ):
        return column
    return column.unify_dictionaries()


def _copied(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Copy what the caller could change. Only values of a fixed width can share memory with a numpy array."""
    stored = getattr(column.type, "storage_type", column.type)
    if pa.types.is_primitive(stored.field(0).type if stored.num_fields == 1 else stored):  # perhaps in lists
        return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)
    if pa.types.is_dictionary(column.type):
        copies = [(pa.concat_arrays([chunk.indices]), chunk.dictionary) for chunk in column.chunks]
        chunks = [pa.DictionaryArray.from_arrays(*fragments, ordered=column.type.ordered) for fragments in copies]
        return pa.chunked_array(chunks, column.type)
    return column


def _expanded(array: pa.Array) -> pa.Array:
    return pc.run_end_decode(array) if pa.types.is_run_end_encoded(array.type) else array


def _unpickled(header: Header, stream: pa.Buffer, first_row: int) -> MemoryFragment:
    return MemoryFragment(header, pa.ipc.open_stream(stream).read_all(), first_row)
