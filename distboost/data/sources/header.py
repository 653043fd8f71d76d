"""The columns of a table or a file: their names and types."""

import enum
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import pyarrow as pa

from distboost.data.batch import rows_per_batch
from distboost.data.sources.base import Fragment, Projection
from distboost.data.spec import listed, repeats
from distboost.errors import DataError

# Cells of text are cleaned as they are read. A carried column is in the batch by itself, under this prefix.
CARRIED = "\0"
# In a field's metadata: "int" or "i", for whole numbers or booleans that `save_binary` has stored as floats.
FEATURE_TYPE_KEY = b"distboost.feature_type"
_FEATURE_TYPES = {pa.bool_().id: "i"} | {pa.from_numpy_dtype(code).id: "int" for code in "bhiqBHIQ"}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


class ColumnKind(enum.Enum):
    NULL = "empty"
    NUMBER = "number"
    TIME = "date or time"
    TEXT = "text"
    UNTYPED = "untyped"  # cells of a CSV file or partition keys, whose kind only all the rows can tell
    NESTED = "nested"

    __hash__ = object.__hash__  # Enum's own is written in Python, and a wide table needs many thousands


# The stored values of other extension types need not mean what they seem to: a pandas Period is stored as a count.
READABLE_EXTENSIONS = {"arrow.bool8": ColumnKind.NUMBER, "arrow.json": ColumnKind.TEXT, "arrow.uuid": ColumnKind.TEXT}


class Origin(enum.Enum):
    """Where the columns are from. XGBoost reads numbers in arrays and tables as codes, and reads none of our files."""

    FILE = "file"
    TABLE = "table"
    ARRAY = "array"
    # These have no type for categories, so their numbers are names, as in a file.
    COLUMNS = "dict of columns"
    RECORDS = "list of records"


class Field(NamedTuple):
    kind: ColumnKind
    type: pa.DataType
    opt_in: bool = False  # a feature only if the user names it, as for a data frame's saved index
    in_path: bool = False  # a partition's key, which has no position
    declared: bool = False  # it has a dictionary whose order and unused levels are part of its type
    quantity: str = "number"  # "number", "date" or "duration"
    extension: str | None = None  # the name of an extension type that cannot be read
    was_dictionary: bool = False  # written as a category column, but read back as plain numbers or dates
    feature_type: str = "float"  # XGBoost's name for the type, if the column is read as numbers

    @staticmethod
    def of(data_type: pa.DataType, opt_in: bool = False) -> "Field":
        data_type = data_type.value_type if pa.types.is_run_end_encoded(data_type) else data_type
        values = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
        if isinstance(values, pa.BaseExtensionType) and values.extension_name not in READABLE_EXTENSIONS:
            return Field(ColumnKind.NESTED, data_type, opt_in, extension=values.extension_name)
        declared = pa.types.is_dictionary(data_type)
        found = Field(_kind(data_type), data_type, opt_in, declared=declared, quantity=quantity(data_type))
        is_bool8 = isinstance(data_type, pa.Bool8Type)
        return found._replace(feature_type="i" if is_bool8 else _FEATURE_TYPES.get(data_type.id, "float"))


@dataclass(frozen=True)
class Header:
    source: str  # for messages
    fields: dict[str, Field]
    named: bool = True  # if not, the fields are called "0", "1" and so on
    constants: dict[str, str | None] = field(default_factory=dict)  # the values of the fields that are in the path
    origin: Origin = Origin.FILE
    elements: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the fields that each list of numbers becomes

    def stored(self, projection: Projection) -> list[str]:
        """The projection's columns that have cells in the fragment."""
        columns = dict.fromkeys(projection.numbers + projection.names + projection.carried)
        return [name for name in columns if name in self.fields and name not in self.constants]

    def column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """A column of a batch that was read. A partition key is repeated, and a column that is not there is null."""
        index = batch.schema.get_field_index(name)
        return batch.column(index) if index >= 0 else _constant(self.constants.get(name), batch.num_rows)

    def carried_column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        return self.column(batch, CARRIED + name if CARRIED + name in batch.schema.names else name)


class TabularFragment(Fragment, Protocol):
    """A fragment with columns."""

    @property
    def header(self) -> Header: ...

    def between(self, start: int, stop: int) -> "TabularFragment": ...

    def read(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        """Batches of the projection's columns that the fragment stores. `Header.column` supplies the others."""

    def with_sizes(self, sizes: list[int]) -> "TabularFragment":
        """The same fragment, knowing the sizes of the batches that it yields. Only text files need to be told."""


def batch_without_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch({"": pa.nulls(rows)}).select([])


def rows_per_read(columns: int) -> int:
    """Every column of a batch costs a few calls, so wide tables get larger batches."""
    return max(rows_per_batch(columns), min(4096, rows_per_batch(columns // 8)))


def quantity(data_type: pa.DataType) -> str:
    """Whether values are a "number", a "date" or a "duration". A time of day is the duration since midnight."""
    if pa.types.is_duration(data_type) or pa.types.is_time(data_type):
        return "duration"
    return "date" if pa.types.is_temporal(data_type) else "number"


def _constant(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows), [value])


def _kind(data_type: pa.DataType) -> ColumnKind:
    types = pa.types
    if types.is_dictionary(data_type):
        return _kind(data_type.value_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return READABLE_EXTENSIONS[data_type.extension_name]
    if types.is_null(data_type):
        return ColumnKind.NULL
    if any(test(data_type) for test in (types.is_boolean, types.is_integer, types.is_floating, types.is_decimal)):
        return ColumnKind.NUMBER
    if types.is_temporal(data_type) and not types.is_interval(data_type):
        return ColumnKind.TIME
    return ColumnKind.TEXT if data_type in _TEXT_TYPES else ColumnKind.NESTED


# By the id of the type. Most columns of a wide table have one of these.
_NUMBER_FIELDS = {each.id: Field.of(each) for each in map(pa.from_numpy_dtype, "?bhiqBHIQfd")}


def header_of(schema: pa.Schema, source: str) -> Header:
    if repeated := repeats(schema.names):
        raise DataError(f"More than one column of {source} is named {listed(repeated)}.")
    index = _index_columns(schema, source)
    fields = {field.name: _field(field, opt_in=field.name in index) for field in schema}
    return Header(source, fields)


def _field(field: pa.Field, *, opt_in: bool) -> Field:
    if not (opt_in or field.metadata) and (found := _NUMBER_FIELDS.get(field.type.id)):
        return found
    found = Field.of(field.type, opt_in)
    # Arrow gives the storage type of an extension type that this process has not registered.
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    if extension and extension not in READABLE_EXTENSIONS:
        return Field(ColumnKind.NESTED, field.type, opt_in, extension=extension)
    # polars numbers the levels of a Categorical as they turn up in the process. Only an Enum declares them.
    if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
        return found._replace(declared=False)
    if (marked := (field.metadata or {}).get(FEATURE_TYPE_KEY)) in (b"int", b"i"):
        return found._replace(feature_type=marked.decode())
    return found


def _index_columns(schema: pa.Schema, source: str) -> set[str]:
    """The columns that hold a data frame's index. Reserved names count too, since some writers drop the metadata."""
    try:
        levels = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
        named = {level for level in levels if isinstance(level, str)}  # a RangeIndex is not a column
    except (ValueError, AttributeError, TypeError):
        raise DataError(f"The pandas metadata of {source}, which says what its index is, is damaged.") from None
    return named | {name for name in schema.names if name.startswith(("__index_level_", "__null_dask_index__"))}
