"""Columns of equally long lists of numbers, such as Spark's `features`. Each element becomes a column of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.decoding.values import InvalidCell, locating_errors
from distboost.data.schema import MAX_FEATURES
from distboost.data.sources.base import Projection, Scan
from distboost.data.sources.header import ColumnKind, Field, Header, TabularFragment, rows_per_read
from distboost.data.spec import DataSpec, option

_TENSORS = ("arrow.fixed_shape_tensor", "ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")  # stored as flat lists
_SPARK_VECTOR = ["type", "size", "indices", "values"]
element_name = "{}_{}".format


@dataclass(frozen=True)
class ListFragment:
    header: Header
    lists: TabularFragment

    @property
    def rows(self) -> int | None:
        return self.lists.rows

    def with_sizes(self, sizes: list[int]) -> "ListFragment":
        return self

    def between(self, start: int, stop: int) -> "ListFragment":
        return replace(self, lists=self.lists.between(start, stop))

    def read(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        wanted = set(self.header.stored(projection))
        needed = {name: elements for name, elements in self.header.elements.items() if not wanted.isdisjoint(elements)}
        step, done = rows_per_read(len(wanted) + sum(len(set(each) - wanted) for each in needed.values())), 0
        for batch in self.lists.read(replace(projection, numbers=(*projection.numbers, *needed))):
            for part in (batch.slice(row, step) for row in range(0, batch.num_rows, step)):
                columns = dict(zip(part.schema.names, part.columns, strict=True))
                for name, elements in needed.items():
                    with locating_errors(self, projection, done):
                        values = _byelement_name(part[name], name, len(elements))
                    columns |= {
                        each: pa.array(row) for each, row in zip(elements, values, strict=True) if each in wanted
                    }
                yield pa.record_batch(columns) if needed else part
                done += part.num_rows

    def locate(self, row: int, projection: Projection) -> str:
        return self.lists.locate(row, projection)


def list_of(name: str) -> str:
    """The list column that a feature of this name could be an element of, or else the name itself."""
    column, _, index = name.rpartition("_")
    return column if column and index.isdecimal() else name


def with_elements(fragments: Sequence[TabularFragment], spec: DataSpec, scan: Scan) -> Sequence[TabularFragment]:
    """A list that is never read may be of any length in each row, since lengths are checked only in reading."""
    headers = [fragment.header for fragment in fragments]
    nested = (name for header in headers for name, field in header.fields.items() if field.kind is ColumnKind.NESTED)
    elements = {}
    for name in dict.fromkeys(nested):
        fields = (header.fields[name] for header in headers if name in header.fields)
        if all(field.kind is ColumnKind.NULL or _element_type(field) for field in fields):
            names = tuple(element_name(name, index) for index in range(_length(name, fragments, spec, scan)))
            if names and all(header.fields.keys().isdisjoint(names) for header in headers):
                elements[name] = names
    return [_with_elements(fragment, elements) for fragment in fragments] if elements else fragments


def _with_elements(fragment: TabularFragment, elements: dict[str, tuple[str, ...]]) -> TabularFragment:
    fields, own = {}, {}
    for name, field in fragment.header.fields.items():
        fields[name] = field
        if name in elements and (data_type := _element_type(field)):
            own[name] = elements[name]
            fields |= dict.fromkeys(elements[name], Field.of(data_type, field.opt_in))
    return ListFragment(replace(fragment.header, fields=fields, elements=own), fragment) if own else fragment


def _element_type(field: Field) -> pa.DataType | None:
    """The type that holds its elements, if it is a list of numbers."""
    stored, types = getattr(field.type, "storage_type", field.type), pa.types
    if types.is_struct(stored) and [each.name for each in stored] == _SPARK_VECTOR:
        return pa.float64()
    is_list = types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored)
    if not is_list or field.extension not in (None, *_TENSORS):
        return None
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return _float_type(stored.value_type) if any(test(stored.value_type) for test in tests) else None


def _float_type(values: pa.DataType) -> pa.DataType:
    return pa.float32() if values in (pa.float16(), pa.float32()) else pa.float64()


def _length(name: str, fragments: Sequence[TabularFragment], spec: DataSpec, scan: Scan) -> int:
    """That of the first list that is not empty. If there is none, the model may know."""
    having = [each for each in fragments if name in each.header.fields and _element_type(each.header.fields[name])]
    for group in (having[:1], having[1:]):
        if length := next(filter(None, scan(partial(_first_length, name), group) if group else ()), 0):
            return length if length <= MAX_FEATURES else 0
    known = set((spec.reference and spec.reference.feature_names) or ())
    return len(list(takewhile(lambda index: element_name(name, index) in known, count())))


def _first_length(name: str, fragment: TabularFragment) -> int:
    rows = fragment.rows or 0
    first, rest = fragment.between(0, min(rows, 1)), fragment.between(min(rows, 1), rows)  # one row nearly always tells
    for batch in chain(first.read(Projection((name,))), rest.read(Projection((name,)))):
        lengths = _lengths(getattr(batch[name], "storage", batch[name]))
        if lengths.max(initial=0) > 0:
            return int(lengths[lengths > 0][0])
    return 0


def _lengths(array: pa.Array) -> np.ndarray:
    """-1 for a missing list."""
    if pa.types.is_struct(array.type):
        kind, size, _, values = array.flatten()
        return (
            pc.if_else(pc.equal(kind, 0), size, pc.list_value_length(values).cast(size.type)).fill_null(-1).to_numpy()
        )
    return pc.list_value_length(array).fill_null(-1).to_numpy()


def _byelement_name(array: pa.Array, name: str, width: int) -> np.ndarray:
    """[width, rows], with NaN for a missing list or element."""
    array = getattr(array, "storage", array)
    lengths = _lengths(array)
    present = lengths >= 0
    if (wrong := present & (lengths != width)).any():
        row = int(wrong.argmax())
        raise InvalidCell(
            name,
            row,
            f"has a list of length {lengths[row]:,}, but the first has {width:,}. Only lists of one length can be "
            f"features. Pad them, or leave the column out with {option('drop')}.",
        )
    if pa.types.is_struct(array.type):
        return _vectors_byelement_name(array, name, present, width)
    values = _numbers(array).reshape(-1, width)
    columns = np.full((width, len(array)), np.nan, values.dtype)
    columns[:, slice(None) if present.all() else present] = values.T
    return columns


def _vectors_byelement_name(array: pa.StructArray, name: str, present: np.ndarray, width: int) -> np.ndarray:
    """Spark stores each vector as dense or as sparse, whichever is smaller. So an absent element is a zero."""
    kind, _, indices, values = array.flatten()
    sparse = pc.equal(kind, 0).fill_null(False).to_numpy(zero_copy_only=False)
    sizes, index_counts = (np.maximum(_lengths(each), 0) for each in (values, indices))
    places = indices.filter(sparse).flatten().fill_null(-1).to_numpy()
    rows = np.repeat(np.flatnonzero(sparse), index_counts[sparse])
    damaged = sparse & (sizes != index_counts)
    damaged[rows[(places < 0) | (places >= width)]] = True
    if damaged.any():
        raise InvalidCell(
            name, int(damaged.argmax()), "has a sparse vector whose indices do not fit its size or values."
        )
    columns = np.zeros((width, len(array)))
    columns[places, rows] = _numbers(values.filter(sparse))
    columns[:, present & ~sparse] = _numbers(values.filter(present & ~sparse)).reshape(-1, width).T
    columns[:, ~present] = np.nan
    return columns


def _numbers(lists: pa.Array) -> np.ndarray:
    values = lists.flatten()
    values = values.cast(pa.string()) if pa.types.is_decimal(values.type) else values  # to round as other columns do
    return values.cast(_float_type(values.type), safe=False).to_numpy(zero_copy_only=False)
