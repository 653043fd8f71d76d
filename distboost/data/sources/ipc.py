"""Arrow's own files (Feather version 2), in the file layout and the stream layout."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from distboost.data.sources.columnar import ColumnarPart, columnar_parts
from distboost.data.sources.listing import File
from distboost.data.tabular.part import rows_per_read

_FILE_SIGNATURE = b"ARROW1"


def open_parts(file: File) -> list[ColumnarPart]:
    with file.filesystem.open_input_file(file.path) as stream:
        schema = _open(stream).schema
        # The sizes of the batches are not in the footer, so one column is read to learn them.
        reader = _open(stream, [0] if schema.names else [])
        sizes = [batch.num_rows for batch in _batches(reader, None)]
        return columnar_parts(file, schema, sizes, _read_groups, seekable=isinstance(reader, pa.RecordBatchFileReader))


def _read_groups(file: File, groups: range, columns: list[str]) -> Iterator[pa.RecordBatch]:
    step = rows_per_read(len(columns))
    with file.filesystem.open_input_file(file.path) as stream:
        schema = _open(stream).schema
        for batch in _batches(_open(stream, sorted(map(schema.get_field_index, columns)) or [0]), groups):
            batch.validate(full=True)  # the reader trusts offsets and indices
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _open(stream: pa.NativeFile, fields: list[int] | None = None) -> pa.RecordBatchFileReader | pa.RecordBatchReader:
    is_file = stream.read_at(len(_FILE_SIGNATURE), 0) == _FILE_SIGNATURE
    stream.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)


def _batches(reader: pa.RecordBatchFileReader | pa.RecordBatchReader, groups: range | None) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches) if groups is None else groups)
    return iter(reader) if groups is None else islice(reader, groups.start, groups.stop)
