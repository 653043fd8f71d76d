"""CSV and TSV files, read a chunk at a time by `csv_parser` or else by pyarrow.

A column is called plain if it can be read without a `ValueFormat`, as 2709.4 and ISO dates can. The formats of the
others are found over all the files, in a pass that most files do not need.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distboost.data.sources.base import Projection, Scan
from distboost.data.sources.chunk_cache import keeps_chunks
from distboost.data.sources.csv_dialect import Quoting, find_delimiter, sniff
from distboost.data.sources.csv_parser import Cells, scan_quotes
from distboost.data.sources.header import CARRIED, ColumnKind, Header, batch_without_columns
from distboost.data.sources.listing import File
from distboost.data.sources.text import QuoteError, TextRange, chunk_offsets, end_of_lines, not_utf8, read_head
from distboost.data.sources.text_values import MISSING_NUMBERS, ValueFormat, clean_cells, parse_values
from distboost.data.spec import DataSpec, FileOptions, option, quoted
from distboost.errors import DataError

_NAMES = pa.dictionary(pa.int32(), pa.string())
_SMALL_BYTES = 1 << 19  # not worth compiling or loading the quick parser for
_EXACT_INTEGERS = 2**24
# Separators of thousands that pyarrow cannot read, as patterns, by the last of their bytes in UTF-8.
_DIGIT_SEPARATORS = {b"'": "'", b"\xa0": r"\xc2\xa0", b"\x99": r"\xe2\x80\x99", b"\xaf": r"\xe2\x80\xaf"}
_STARTS_NUMBER = np.isin(np.arange(256), list(b"0123456789+-(\xe2"))

_DECIMAL_MARKS = {ValueFormat.POINT, ValueFormat.COMMA}
_ALTERNATIVES = ((ValueFormat.POINT, ValueFormat.COMMA), (ValueFormat.DAY_FIRST, ValueFormat.MONTH_FIRST))


class _Parsing(NamedTuple):
    """Which columns of a chunk are parsed, and as what."""

    floats: tuple[str, ...]
    texts: tuple[str, ...]
    skips_empty_rows: bool

    def covers(self, other: "_Parsing") -> bool:
        same_rows = self.skips_empty_rows == other.skips_empty_rows
        return same_rows and set(other.floats) <= set(self.floats) and set(other.texts) <= set(self.texts)


class _ParsedChunk(NamedTuple):
    rows: int
    # Some columns' names, and their values as [columns, rows], with NaN where they are missing.
    floats: list[tuple[Sequence[str], np.ndarray]]
    texts: dict[str, pa.Array]  # as written. Dictionaries, but for floats that pyarrow could not convert

    def rounded(self) -> "_ParsedChunk":
        """The same in half the bytes: as float32, but for the columns whose precision may have to be checked."""
        [(names, values)] = self.floats
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        large = (np.abs(narrow) >= _EXACT_INTEGERS).any(axis=1)
        if not large.any():
            return self._replace(floats=[(names, narrow)])
        groups = ((~large, narrow), (large, values))
        return self._replace(floats=[(list(compress(names, chosen)), block[chosen]) for chosen, block in groups])

    def columns(self, wanted: Collection[str], rows: slice) -> dict[str, pa.Array]:
        columns = {name: text[rows] for name, text in self.texts.items() if name in wanted}
        for names, values in self.floats:
            if not any(name in wanted for name in names):
                continue
            for name, column, has_gaps in zip(names, values[:, rows], np.isnan(values).any(axis=1), strict=True):
                if name in wanted:
                    columns[name] = pa.array(column, from_pandas=True) if has_gaps else _without_nulls(column)
        return columns


def _without_nulls(values: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, it keeps the GIL, which takes longer to get back than this does."""
    data_type = pa.float32() if values.itemsize == 4 else pa.float64()
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)], 0)


@dataclass(frozen=True)
class CsvFragment(TextRange):
    header: Header
    delimiter: str
    quoting: Quoting
    floats: frozenset[str]
    unresolved: frozenset[str]  # the columns that may need a `ValueFormat`
    options: FileOptions
    # The format of each column that pyarrow cannot convert by itself, the same for all files with this delimiter.
    formats: dict[str, ValueFormat] = field(default_factory=dict)
    decimal: str | None = None  # the decimal mark for pyarrow, if the options give none
    expected: Projection = field(default_factory=Projection)  # all that will be read. It is parsed together, and kept

    def read(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        parsing, whole = self._parsing(projection), self._parsing(self.expected)
        wanted = {*parsing.floats, *parsing.texts}
        if keeps_chunks() and whole.covers(parsing) and (projection.rounds or not parsing.floats):
            options = whole, self._columns, self.delimiter, self.quoting, self.options, self.decimal
            chunks = self.parsed_chunks(lambda *chunk: self._parse(whole, *chunk).rounded(), options)
        else:
            chunks = self.parsed_chunks(partial(self._parse, parsing), None)
        for index, chunk in enumerate(chunks):
            rows = self.rows_in(index, chunk.rows)
            yield self._batch(chunk.columns(wanted, rows), rows.stop - rows.start, projection)

    def locate(self, row: int, projection: Projection) -> str:
        skips = projection.skips_empty_rows
        return self.locate_row(row, lambda chunk: [line for line, _ in self._row_lines(chunk, skips)])

    @property
    def _columns(self) -> list[str]:
        return [name for name in self.header.fields if name not in self.header.constants]

    @property
    def _decimal(self) -> str:
        return self.options.decimal or self.decimal or "."

    def _parsing(self, projection: Projection) -> _Parsing:
        stored, floats = self.header.stored(projection), self.floats - {*projection.names, *projection.carried}
        texts = tuple(name for name in stored if name not in floats)
        return _Parsing(tuple(name for name in stored if name in floats), texts, projection.skips_empty_rows)

    def _parse(self, parsing: _Parsing, offset: int, chunk: bytes) -> _ParsedChunk:
        if (parsed := self._parse_quickly(parsing, chunk) or self._parse_with_pyarrow(parsing, chunk)) is None:
            raise self._diagnosis(offset, chunk, parsing.skips_empty_rows)
        return parsed

    def _parse_quickly(self, parsing: _Parsing, chunk: bytes) -> _ParsedChunk | None:
        digits_may_be_missing = re.search(r"\d", "".join(self.options.missing_text or ()))
        if self.file.size < _SMALL_BYTES or digits_may_be_missing or (self.quoting.escape and b"\\" in chunk):
            return None
        place = {name: index for index, name in enumerate(self._columns)}
        cells = Cells.find(chunk, len(place), self.delimiter, self._blanks(parsing.skips_empty_rows), self._convert)
        if cells is None or (values := cells.numbers([place[name] for name in parsing.floats], self._decimal)) is None:
            return None
        if (texts := cells.texts([place[name] for name in parsing.texts])) is None:
            return None
        return _ParsedChunk(cells.rows, [(parsing.floats, values)], dict(zip(parsing.texts, texts, strict=True)))

    def _convert(self, lines: np.ndarray, data_type: pa.DataType) -> pa.Array | None:
        table = self._read_csv(lines.data, ["", "cell"], self._conversion({"cell": data_type}))
        return None if table is None else table["cell"].combine_chunks()

    def _parse_with_pyarrow(self, parsing: _Parsing, chunk: bytes) -> _ParsedChunk | None:
        data = self._without_empty_rows(chunk, parsing.skips_empty_rows)
        texts = dict.fromkeys(parsing.texts, _NAMES)
        # Floats stay text if some cell is not a number in a format that pyarrow knows.
        for floats, as_text in ((parsing.floats, ()), ((), parsing.floats)):
            types = texts | dict.fromkeys(floats, pa.float64()) | dict.fromkeys(as_text, pa.string())
            conversion = self._conversion(types or {self._columns[0]: pa.binary()})  # to count the rows
            if (table := self._read_csv(data, self._columns, conversion)) is not None:
                values = np.array([table[name].to_numpy() for name in floats]).reshape(len(floats), table.num_rows)
                text = {name: table[name].combine_chunks() for name in (*texts, *as_text)}
                return _ParsedChunk(table.num_rows, [(floats, values)], text)
        return None

    def _blanks(self, skips_empty_rows: bool) -> bytes:
        """A line of only these is not a row."""
        blanks = set(" \t") | {self.delimiter} if skips_empty_rows else set(" \t") - {self.delimiter}
        return "".join(sorted(blanks)).encode()

    def _without_empty_rows(self, chunk: bytes, skips_empty_rows: bool) -> bytes:
        """Make empty rows into blank lines, which pyarrow skips. The result starts with an extra blank line."""
        newline = b"\n" if b"\n" in chunk or b"\r" not in chunk else b"\r"
        pattern = newline + b"[" + re.escape(self._blanks(skips_empty_rows)) + rb"]++(?=[\r\n]|\Z)"
        return re.sub(pattern, newline, newline + self.quoting.for_reader(chunk))

    def _conversion(self, types: dict[str, pa.DataType]) -> pyarrow.csv.ConvertOptions:
        return pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[*MISSING_NUMBERS, *(self.options.missing_text or ())],
            decimal_point=self._decimal,
        )

    def _read_csv(
        self,
        data: bytes | memoryview,
        columns: list[str],
        conversion: pyarrow.csv.ConvertOptions,
        on_invalid: Callable[[Any], str] | None = None,
    ) -> pa.Table | None:
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=columns)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            escape_char=self.quoting.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid,
        )
        try:
            return pyarrow.csv.read_csv(pa.BufferReader(data), reading, parsing, conversion)
        except pa.ArrowInvalid:
            return None

    def _batch(self, raw: dict[str, pa.Array], rows: int, projection: Projection) -> pa.RecordBatch:
        columns = {name: self._numbers(name, raw[name]) for name in projection.numbers if name in raw}
        columns |= {name: self._cleaned(raw[name]) for name in projection.names if name in raw}
        for name in projection.carried:
            if name in raw:
                cells = raw[name] if projection.verbatim else self._cleaned(raw[name])
                columns[CARRIED + name] = cells.cast(pa.string())
        return pa.record_batch(columns) if columns else batch_without_columns(rows)

    def _numbers(self, name: str, array: pa.Array) -> pa.Array:
        """Each distinct cell is converted once. Text that cannot be stays text, and decoding finds the bad cell."""
        if pa.types.is_floating(array.type):
            return array
        text = clean_cells(array.dictionary if array.type == _NAMES else array, self.options)
        parsed = self.formats[name].parse(text) if name in self.formats else parse_values(text, self.options)
        values = text if parsed is None else parsed
        return values.take(array.indices) if array.type == _NAMES else values

    def _cleaned(self, array: pa.Array) -> pa.Array:
        return pa.DictionaryArray.from_arrays(array.indices, clean_cells(array.dictionary, self.options), safe=False)

    def _row_lines(self, chunk: bytes, skips_empty_rows: bool) -> list[tuple[int, int]]:
        """For each row, the line on which it starts, from 0, and its number of cells. For messages."""
        data = self._without_empty_rows(chunk, skips_empty_rows).decode(errors="replace").encode()
        rows = []

        def note(row: pyarrow.csv.InvalidRow) -> str:
            rows.append(row)
            return "skip"

        # No row has as many cells as this, so pyarrow reports them all as invalid.
        lines = data.splitlines()
        too_many = len(self._columns) + 1 + max(line.count(self.delimiter.encode()) for line in lines)
        first_column = pyarrow.csv.ConvertOptions(column_types={"0": pa.binary()}, include_columns=["0"])
        self._read_csv(data, list(map(str, range(too_many))), first_column, note)
        found, line = [], 1
        for row in rows:
            own = row.text.encode().splitlines()
            line = lines.index(own[0], line)  # past any blank lines, which pyarrow does not count
            found.append((line - 1, row.actual_columns))
            line += len(own)
        return found

    def _diagnosis(self, offset: int, chunk: bytes, skips_empty_rows: bool) -> DataError:
        try:
            chunk.decode()
        except UnicodeDecodeError as error:
            return not_utf8(self.line_at(offset + error.start))
        width = len(self._columns)
        for line, cells in self._row_lines(chunk, skips_empty_rows):
            if cells != width:
                return DataError(
                    f"There are {cells} cells in {self.line_at(offset, line)}, but {width} in its first row. "
                    f"Quote cells that hold a {self.delimiter!r}, remove lines that are not data, or give the "
                    f"{option('delimiter')}."
                )
        return DataError(f"The rows from {self.line_at(offset)} on cannot be read as CSV.")


def open_csv(file: File, spec: DataSpec) -> list[CsvFragment]:
    """Each `Quoting` is tried in turn, until all of the file's quotes pair up."""
    start, head = read_head(file, spec.files.encoding, spec.files.skip_rows)
    *strict, last = Quoting
    for quoting in strict:
        with suppress(QuoteError):
            return _fragments(file, spec, start, head, quoting)
    return _fragments(file, spec, start, head, last)


def _fragments(file: File, spec: DataSpec, start: int, head: bytes, quoting: Quoting) -> list[CsvFragment]:
    options, has_marks = spec.files, False
    delimiter = find_delimiter(head, file.name, options)

    def end_of_rows(data: bytes) -> int:
        nonlocal has_marks
        worthwhile = file.size >= _SMALL_BYTES and not quoting.escape and b'"' in data
        regular = scan_quotes(data, end_of_lines(data), delimiter) if worthwhile else None
        end, in_quotes = regular or (quoting.end_of_rows(delimiter, data), True)
        has_marks = has_marks or _has_mark_in_number(data, delimiter, options.decimal, in_quotes=in_quotes)
        return end

    offsets = chunk_offsets(file, options.encoding, start, end_of_rows)
    dialect = sniff(head, file.name, spec, delimiter, quoting)
    if dialect is None:
        return []
    body = start + dialect.header_bytes
    offsets = (body, *(later for later in offsets if later > body))
    header = file.with_partitions(dialect.header)
    unresolved = dialect.unresolved | dialect.floats if has_marks else dialect.unresolved
    text = CsvFragment(file, options.encoding, offsets, header, delimiter, quoting, dialect.floats, unresolved, options)
    return text.spans()


def _has_mark_in_number(data: bytes, delimiter: str, decimal: str | None, *, in_quotes: bool) -> bool:
    """Whether a number has a separator in it. A column can have any number of rows before its first 1,000.

    `in_quotes` says whether a quoted cell may hold the delimiter.
    """
    patterns = {byte: rf"\d{mark}\d{{3}}" for byte, mark in _DIGIT_SEPARATORS.items()}
    if decimal == ",":
        patterns[b"."] = r"\d\.\d{3}"
    elif delimiter != ",":
        patterns[b","] = r"\d,\d"
    elif in_quotes:
        patterns[b'"'] = r'"[^\s\d",]{0,3}[\d.]+,\d'
    # Checking the byte after each separator is many times quicker than the search, and rules out most files.
    text = np.frombuffer(data, np.uint8)
    return any(
        byte in data
        and _STARTS_NUMBER[text[np.flatnonzero(text[:-1] == ord(byte)) + 1]].any()
        and pc.match_substring_regex(pa.scalar(bytes(data)), pattern).as_py()
        for byte, pattern in patterns.items()
    )


@dataclass
class _FormatEvidence:
    """Which formats fit some cells of a column. The result does not depend on how the cells are divided."""

    fitting: set[ValueFormat]
    plain: bool = True  # they can be read without a format
    ambiguous: bool = False  # the formats that fit give different values

    def examine(self, text: pa.Array, options: FileOptions) -> None:
        first = text.drop_null()[:1]  # one cell rules out most formats
        if not len(first):
            return
        parsed = {form: form.parse(text) for form in self.fitting if form.parse(first) is not None}
        values = {form: array.to_numpy(zero_copy_only=False) for form, array in parsed.items() if array is not None}
        pairs = [(values[one], values[other]) for one, other in _ALTERNATIVES if one in values and other in values]
        self.fitting = set(values)
        self.plain = self.plain and bool(values) and parse_values(text, options) is not None
        self.ambiguous |= any(not np.array_equal(one, other, equal_nan=True) for one, other in pairs)

    def include(self, other: "_FormatEvidence") -> None:
        self.fitting &= other.fitting
        self.plain &= other.plain
        self.ambiguous |= other.ambiguous


def resolve_formats(fragments: Sequence[Any], expected: Projection, scan: Scan) -> list[Any]:
    """The same fragments, with those of CSV files told all that will be read, and the formats of its numbers.

    Files with different delimiters have different writers, so the format of one says nothing of the other's.
    """
    resolved = list(fragments)
    by_delimiter: dict[str, list[int]] = {}
    for index, fragment in enumerate(fragments):
        if isinstance(fragment, CsvFragment):
            by_delimiter.setdefault(fragment.delimiter, []).append(index)
    for indices in by_delimiter.values():
        alike = [replace(fragments[index], expected=expected) for index in indices]
        for index, text in zip(indices, _resolve_alike(alike, expected.numbers, scan), strict=True):
            resolved[index] = text
    return resolved


def _resolve_alike(texts: list[CsvFragment], numeric: Collection[str], scan: Scan) -> list[CsvFragment]:
    columns = tuple(sorted({name for fragment in texts for name in fragment.unresolved}.intersection(numeric)))
    if not columns:
        return texts
    evidence, *others = scan(partial(_examine, columns), texts)
    for found in others:
        for name in columns:
            evidence[name].include(found[name])
    formats = _resolved(evidence, texts)
    marks = {form for each in evidence.values() if len(each.fitting) == 1 for form in each.fitting}
    # pyarrow takes one decimal mark for all columns.
    decimal = "," if marks & _DECIMAL_MARKS == {ValueFormat.COMMA} else None
    return [_with_formats(text, formats, decimal) for text in texts]


def _examine(columns: tuple[str, ...], fragment: CsvFragment) -> dict[str, _FormatEvidence]:
    evidence = {name: _FormatEvidence(set(ValueFormat.allowed(fragment.options))) for name in columns}
    for batch in fragment.read(Projection(names=columns, skips_empty_rows=True)):
        for name, text in zip(batch.schema.names, batch.columns, strict=True):
            evidence[name].examine(text.dictionary, fragment.options)
    return evidence


def _resolved(evidence: dict[str, _FormatEvidence], fragments: list[CsvFragment]) -> dict[str, ValueFormat]:
    """The columns that need a format. Any other is plain, or is refused when its first bad cell is read."""
    certain = [each for each in evidence.values() if len(each.fitting) == 1 and each.fitting <= _DECIMAL_MARKS]
    marks = {form for each in certain for form in each.fitting}
    # A column of only 2,709 or 2.709 follows the others, if they agree and at least one of them is not plain.
    shared = marks if any(not each.plain for each in certain) else set()
    # Semicolons are the delimiter of countries with decimal commas.
    suspects_commas = ValueFormat.COMMA in marks or (fragments[0].delimiter == ";" and not marks)
    formats = {}
    for name, each in evidence.items():
        undecided = each.ambiguous and len(each.fitting) > 1
        left = each.fitting & shared if undecided else each.fitting
        if len(left) == 1 if undecided else left and not each.plain:
            formats[name] = next(form for form in ValueFormat if form in left)
        elif undecided and each.plain and each.fitting == _DECIMAL_MARKS and suspects_commas:
            raise DataError(
                f"In column {quoted(name)} of {fragments[0].header.source}, every point has three digits after it, "
                f"so it could separate thousands. Give {option('decimal')} ',' if it does, or '.' if it is the "
                "decimal point."
            )
    return formats


def _with_formats(fragment: CsvFragment, formats: dict[str, ValueFormat], decimal: str | None) -> CsvFragment:
    fields = dict(fragment.header.fields)
    for name, form in formats.items():
        if name in fields and fields[name].kind is not ColumnKind.NULL and not fields[name].in_path:
            kind, quantity = (ColumnKind.TIME, "date") if form.is_date else (ColumnKind.NUMBER, "number")
            fields[name] = fields[name]._replace(kind=kind, quantity=quantity)
    commas = frozenset(name for name, form in formats.items() if form is ValueFormat.COMMA)
    floats = commas if decimal else fragment.floats - formats.keys()
    header = replace(fragment.header, fields=fields)
    return replace(fragment, header=header, floats=floats, formats=formats, decimal=decimal)
