"""From Arrow batches to float32 columns, once the schema is known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from distboost.data.batch import Batch, SparseRows, Targets, starts_of
from distboost.data.decoding.base import RowReader, SourceInfo
from distboost.data.decoding.categories import CategoryEncoder
from distboost.data.decoding.plain_columns import PlainColumns
from distboost.data.decoding.values import dictionary_codes, locating_errors, to_numbers
from distboost.data.sources.base import Projection
from distboost.data.sources.header import Field, Header, TabularFragment, batch_without_columns
from distboost.data.sources.table import MemoryFragment
from distboost.data.spec import FileOptions, quoted
from distboost.errors import DataError

# If more of the cells than this are present, dense rows are quicker.
_DENSE_SHARE = 0.25
_INDICES, _VALUES = "\0\0indices", "\0\0values"


@dataclass(frozen=True)
class TableDecoder:
    features: tuple[str, ...]
    roles: dict[str, tuple[str, ...]]
    encoders: dict[str, CategoryEncoder]
    carried: pa.Schema
    verbatim: bool
    skips_empty_rows: bool
    missing: np.float32 | None
    options: FileOptions
    by_dictionary_code: frozenset[str]  # the features whose values are their column's dictionary codes
    unmarked: frozenset[str]  # the features in which `missing` is the code of a category
    quantities: dict[str, str]  # "number", "date" or "duration", where it is known what a feature must hold

    @cached_property
    def projection(self) -> Projection:
        used = [*self.features, *(name for names in self.roles.values() for name in names)]
        as_numbers = tuple(name for name in used if name not in self.encoders)
        carried = tuple(self.carried.names)
        return Projection(
            as_numbers, tuple(self.encoders), carried, self.skips_empty_rows, rounds=True, verbatim=self.verbatim
        )

    @cached_property
    def _plain(self) -> PlainColumns:
        others = {*self.encoders, *self.by_dictionary_code, *self.unmarked}
        others.update(name for name, quantity in self.quantities.items() if quantity != "number")
        return PlainColumns({place: name for place, name in enumerate(self.features) if name not in others})

    def decode(self, raw: pa.RecordBatch, fragment: TabularFragment, first_row: int) -> Batch:
        with locating_errors(fragment, self.projection, first_row):
            targets = {role: self._columns(raw, fragment.header, names, None) for role, names in self.roles.items()}
            columns = self._columns(raw, fragment.header, self.features, self.missing)
        shaped = {role: array if role in ("label", "base_margin") else array[0] for role, array in targets.items()}
        return Batch(0, columns.T, Targets(raw.num_rows, **shaped), self._carried(raw, fragment.header))

    def empty(self, fragment: TabularFragment) -> Batch:
        return self.decode(batch_without_columns(0), fragment, 0)

    def _columns(
        self, raw: pa.RecordBatch, header: Header, names: tuple[str, ...], missing: np.float32 | None
    ) -> np.ndarray:
        columns = np.empty((len(names), raw.num_rows), np.float32)
        left = np.ones(len(names), bool)
        if names is self.features:
            left[self._plain.convert(raw, missing, columns)] = False
        with np.errstate(over="ignore"):
            for place in left.nonzero()[0].tolist():
                name, column = names[place], columns[place]
                array = header.column(raw, name)
                if name in self.encoders:
                    column[:] = self.encoders[name].encode(array, name)
                elif name in self.by_dictionary_code:
                    column[:] = dictionary_codes(array)
                else:
                    column[:] = to_numbers(array, name, self.options, self.quantities.get(name))
                    if missing is not None and name not in self.unmarked:
                        np.putmask(column, column == missing, np.nan)
        return columns

    def _carried(self, raw: pa.RecordBatch, header: Header) -> pa.RecordBatch | None:
        if not self.carried.names:
            return None
        columns = [_cast(header.carried_column(raw, field.name), field) for field in self.carried]
        return pa.record_batch(columns, schema=self.carried)


def _cast(array: pa.Array, field: pa.Field) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    try:
        return array.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"Column {quoted(field.name)} has types that cannot be kept as one: {error}") from None


@dataclass(frozen=True)
class SparseTableDecoder:
    """For a table whose features have been gathered into a list of indices and a list of values for each row."""

    others: TableDecoder  # of all but the features

    @cached_property
    def projection(self) -> Projection:
        return replace(self.others.projection, numbers=(*self.others.projection.numbers, _INDICES, _VALUES))

    def decode(self, raw: pa.RecordBatch, fragment: TabularFragment, first_row: int) -> Batch:
        starts = raw[_INDICES].offsets.to_numpy()
        rows = SparseRows(starts - starts[0], raw[_INDICES].flatten().to_numpy(), raw[_VALUES].flatten().to_numpy())
        return replace(self.others.decode(raw, fragment, first_row), values=rows)

    def empty(self, fragment: TabularFragment) -> Batch:
        return replace(self.others.empty(fragment), values=SparseRows.of(np.empty((0, 0), np.float32)))


def as_sparse_rows(info: SourceInfo, fragment: MemoryFragment, decoder: TableDecoder) -> SourceInfo:
    """Decode to sparse rows, if all the features are pandas' sparse columns and most of their values are missing."""
    table = fragment.table
    if not decoder.features or not all(pa.types.is_run_end_encoded(table[name].type) for name in decoder.features):
        return info
    if decoder.encoders.keys() & decoder.features or decoder.unmarked or info.schema.time_kinds:
        return info
    runs = [_present_runs(table[name].combine_chunks(), decoder.missing) for name in decoder.features]
    starts, sizes, values = (np.concatenate(arrays) for arrays in zip(*runs, strict=True))
    if sizes.sum() > _DENSE_SHARE * info.entries:
        return info
    rows = np.arange(sizes.sum()) + np.repeat(starts - starts_of(sizes)[:-1], sizes)
    features = np.repeat(np.arange(len(runs), dtype=np.int32), [int(run[1].sum()) for run in runs])
    order = np.argsort(rows, kind="stable")
    row_starts = starts_of(np.bincount(rows, minlength=fragment.rows))
    others = replace(decoder, features=())
    table = table.select(fragment.header.stored(others.projection))
    fields = dict(fragment.header.fields)
    for name, entries in ((_INDICES, features), (_VALUES, np.repeat(values, sizes))):
        lists = pa.LargeListArray.from_arrays(row_starts, entries[order])
        table, fields[name] = table.append_column(name, lists), Field.of(lists.type)
    gathered = MemoryFragment(replace(fragment.header, fields=fields), table)
    reader = RowReader([gathered], SparseTableDecoder(others))
    return replace(info, reader=reader, entries=len(rows), sparse=True, dense_zeros=not values[sizes > 0].all())


def _present_runs(column: pa.Array, missing: np.float32 | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first rows, the sizes and the values of the runs that are not missing."""
    ends = np.clip(column.run_ends.to_numpy().astype(np.int64) - column.offset, 0, len(column))
    sizes = np.diff(ends, prepend=0)
    with np.errstate(over="ignore"):
        values = column.values.to_numpy(zero_copy_only=False).astype(np.float32)
    present = (values == values) & (values != missing)
    return (ends - sizes)[present], sizes[present], values[present]
