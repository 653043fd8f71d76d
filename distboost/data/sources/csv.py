"""CSV and TSV files, read a chunk at a time by pyarrow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.csv

from distboost.data.request import FileOptions, Request, option
from distboost.data.sources.columnar import with_partitions
from distboost.data.sources.csv_dialect import read_records, sniff
from distboost.data.sources.lines import Text, not_utf8, read_head, split_text
from distboost.data.sources.listing import File
from distboost.data.sources.quoting import end_of_rows
from distboost.data.tabular import spelling
from distboost.data.tabular.part import Cells, Header, Wanted
from distboost.errors import DataError

_NAMES = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class CsvPart:
    header: Header
    text: Text
    delimiter: str
    floats: frozenset[str]
    options: FileOptions

    @property
    def rows(self) -> int | None:
        return self.text.rows

    def read(self, wanted: Wanted) -> Iterator[Cells]:
        as_text = dict.fromkeys(wanted.stored_in(self.header), pa.string())
        as_text |= {name: _NAMES for name in wanted.names if name in as_text}
        verbatim = {*wanted.names, *wanted.carried}
        as_floats = as_text | {name: pa.float64() for name in as_text if name in self.floats and name not in verbatim}
        for index, (offset, chunk) in enumerate(self.text.chunks()):
            data = self._without_empty_rows(chunk, wanted)
            table = self._parse(data, as_floats)
            if table is None:  # some number is spelt in a way that only `spelling` knows, or is none
                table = self._parse(data, as_text)
            if table is None:
                raise self._diagnosis(offset, chunk, wanted)
            rows = self.text.rows_in(index, table.num_rows)
            raw = {name: table[name][rows].combine_chunks() for name in as_text}
            tidied = {name: self._tidy(raw[name]) for name in wanted.numbers + wanted.names if name in raw}
            yield Cells(rows.stop - rows.start, tidied, raw)

    def measured(self, sizes: list[int]) -> "CsvPart":
        return replace(self, text=self.text.measured(sizes))

    def between(self, start: int, stop: int) -> "CsvPart":
        return replace(self, text=self.text.between(start, stop))

    def locate(self, row: int, wanted: Wanted) -> str:
        return self.text.locate(row, lambda chunk: [line for line, _ in self._records(chunk, wanted)])

    @property
    def _columns(self) -> list[str]:
        return [name for name in self.header.fields if name not in self.header.constants]

    def _without_empty_rows(self, chunk: bytes, wanted: Wanted) -> bytes:
        """Lines of nothing but spaces become blank, which the reader skips. The result starts with a blank line."""
        blanks = set(" \t") | {self.delimiter} if wanted.skips_empty_rows else set(" \t") - {self.delimiter}
        newline = b"\n" if b"\n" in chunk or b"\r" not in chunk else b"\r"
        pattern = newline + b"[" + re.escape("".join(sorted(blanks)).encode()) + rb"]++(?=[\r\n]|\Z)"
        return re.sub(pattern, newline, newline + chunk)

    def _parse(self, data: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        types = types or {self._columns[0]: pa.binary()}  # to count the rows
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._columns),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[*spelling.MISSING_NUMBERS, *(self.options.missing_text or ())],
                    decimal_point=self.options.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _tidy(self, array: pa.Array) -> pa.Array:
        if array.type == _NAMES:
            return pa.DictionaryArray.from_arrays(array.indices, spelling.tidy(array.dictionary, self.options))
        return spelling.tidy(array, self.options) if array.type == pa.string() else array

    def _records(self, chunk: bytes, wanted: Wanted) -> Iterator[tuple[int, list[str]]]:
        text = self._without_empty_rows(chunk, wanted)[1:].decode(errors="replace")
        return ((line, row) for line, _, row in read_records(text, self.delimiter) if row)

    def _diagnosis(self, offset: int, chunk: bytes, wanted: Wanted) -> DataError:
        try:
            chunk.decode()
        except UnicodeDecodeError as error:
            return not_utf8(self.text.line_at(offset + error.start))
        width = len(self._columns)
        for line, row in self._records(chunk, wanted):
            if len(row) != width:
                return DataError(
                    f"There are {len(row)} cells in {self.text.line_at(offset, line)}, but {width} in its first row. "
                    f"Quote cells that hold a {self.delimiter!r}, remove lines that are not data, or give the "
                    f"{option('delimiter')}."
                )
        return DataError(f"The rows from {self.text.line_at(offset)} on cannot be read as CSV.")


def open_parts(file: File, request: Request) -> list[CsvPart]:
    options = request.files
    start, head = read_head(file, options.encoding, options.skip_rows)
    dialect = sniff(head, file.name, request)
    if dialect is None:
        return []
    text = split_text(file, options.encoding, start + dialect.header_bytes, partial(end_of_rows, dialect.delimiter))
    header = with_partitions(dialect.header, file)
    return [CsvPart(header, span, dialect.delimiter, dialect.floats, options) for span in text.spans()]
