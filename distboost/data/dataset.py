"""A data set whose schema and size are known, and whose rows can be divided among workers as blocks."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distboost.data.batch import Block, Targets
from distboost.data.block import DatasetBlock, DeviceRows
from distboost.data.decoding.base import ColumnDescription, InvalidRows, SourceInfo
from distboost.data.decoding.dispatch import inspect_source
from distboost.data.labels import class_name, code_labels
from distboost.data.queries import QueryGroups, QueryRuns
from distboost.data.schema import Schema, check_shape
from distboost.data.selection import Holdout, HoldoutRows, RowIndices, RowRange, RowSelection, indices_of
from distboost.data.sources.base import Scan, Source, scan_here
from distboost.data.spec import ROLE_KEYWORDS, ColumnKey, DataSpec, listed, option
from distboost.errors import DataError

if TYPE_CHECKING:
    from distboost.data.matrix import DMatrix

_MAX_COUNTED_CLASSES = 1000
_CELLS_PER_COUNTING_TASK = 1 << 26


class SavedSchema(NamedTuple):
    """The fields of a saved matrix's schema that its stored rows no longer show."""

    label_names: tuple[str, ...] | None
    margin_names: tuple[str, ...] | None
    query_names: tuple[str, ...] | None
    sparse: bool


@dataclass(frozen=True)
class MatrixInputs:
    """All that a DMatrix holds. Arrays have one entry for each selected row, on their last axis."""

    source: Source
    spec: DataSpec
    arrays: dict[str, np.ndarray]
    queries: QueryRuns | None = None
    selected: np.ndarray | Holdout | None = None
    label_names: tuple[str, ...] = ()  # of the Series or the frame that a label array was given as
    saved: SavedSchema | None = None

    def with_spec(self, **changes: Any) -> "MatrixInputs":
        return replace(self, spec=replace(self.spec, **changes))


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    queries: QueryGroups | None
    _info: SourceInfo
    _selection: RowSelection
    _targets: Targets
    _missing_given: bool
    _refuses_zeros: bool
    _refuses_infinity: bool
    input_queries: QueryGroups | None = None  # known even if the rows are not grouped by them

    @property
    def rows(self) -> int:
        return self._targets.rows

    @property
    def sparse(self) -> bool:
        """Whether the batches hold SparseRows."""
        return self._info.sparse

    @property
    def tabular(self) -> bool:
        """Whether the rows are read as a table, column by column."""
        return self._info.columns is not None

    @property
    def stores_dense_zeros(self) -> bool:
        """Whether the batches are sparse, but come from a table that holds zeros. Binning finds those of dense ones."""
        return self._info.dense_zeros

    @property
    def entries(self) -> int:
        """The stored cells. An estimate for a part of a sparse source."""
        return self._info.entries * self.rows // max(self._info.reader.rows, 1)

    @property
    def source_entries(self) -> int:
        """With those of the source's rows that are not selected."""
        return self._info.entries

    @property
    def label_columns(self) -> int:
        return self._width("label")

    @property
    def margin_columns(self) -> int:
        return self._width("base_margin")

    @property
    def weighted(self) -> bool:
        return self._width("weight") > 0

    @property
    def has_queries(self) -> bool:
        return self.queries is not None

    @property
    def unseen(self) -> dict[str, int]:
        """By feature, the cells whose category the reference lacks."""
        return self._info.unseen

    @property
    def columns(self) -> list[ColumnDescription]:
        """Each column's role and type, for people to read."""
        if self._info.columns is not None:
            return self._info.columns
        features = self.schema.feature_count
        targets = [ColumnDescription(word, word, "number") for role, word in ROLE_KEYWORDS.items() if self._width(role)]
        return [
            *targets,
            ColumnDescription(f"0 to {features - 1}", "feature", "sparse number" if self.sparse else "number"),
        ]

    def blocks(self, count: int) -> list[Block]:
        """Exactly `count` blocks, in order, as equal as whole queries allow. Some may be empty."""
        edges = np.array([self.rows * index // count for index in range(count + 1)])
        if self.queries is not None:
            edges = self.queries.starts[np.searchsorted(self.queries.starts, edges)]
        return [self.block(start, stop) for start, stop in pairwise(edges.tolist())]

    def on_device(self) -> DeviceRows | None:
        """All the rows, if a GPU can read them in place."""
        return (
            self.block(0, self.rows).on_device() if hasattr(self._info.reader.fragments[0], "device_values") else None
        )

    def locate(self, row: int) -> str:
        """Where a person finds the row, such as "line 7 of a.csv"."""
        return self._info.reader.locate(self._selection.between(row, row + 1).bounds()[0])

    def check_absent_entries(self, trained: Schema) -> None:
        """Refuse sparse rows whose absent entries may be the zeros that a model knows as values."""
        absent = self._info.reader.rows * self.schema.feature_count - self._info.entries
        if trained.dense_zeros and self._info.has_gaps and absent > 0 and not self._missing_given:
            raise DataError(
                "The model was trained on dense rows in which zeros were values, but these rows are sparse, and "
                "their absent entries would be read as missing. If those are zeros, pass dense rows (toarray()) or "
                "train with missing=0. If they are missing values, give missing=nan (--missing nan)."
            )

    def source_rows(self) -> np.ndarray:
        return indices_of(self._selection)

    def read_targets(self) -> Targets:
        return Targets.concatenate([batch.targets for batch in self.block(0, self.rows).decoded()])

    def class_counts(self, scan: Scan | None = None) -> dict[str, int] | None:
        """The rows of each class, or None if the label holds no classes. It reads, and so checks, every row."""
        blocks = self.blocks(1 + self.entries // _CELLS_PER_COUNTING_TASK)
        parts = (scan or scan_here)(_count_classes, blocks)
        if any(part is None for part in parts):
            return None
        names = self.schema.class_names
        counts: list[tuple[float, int]] = sorted(sum(parts, Counter()).items())
        return {names[int(value)] if names else class_name(value): count for value, count in counts}

    def _width(self, role: str) -> int:
        array = getattr(self._targets, role, None)
        return self._info.targets.get(role, 0) if array is None else len(np.atleast_2d(array))

    def block(self, start: int, stop: int) -> DatasetBlock:
        """A range of the rows, which must not divide a query."""
        selection = self._selection.between(start, stop)
        query_starts, first_query = None, 0
        if self.queries is not None:
            first_query, last_query = np.searchsorted(self.queries.starts, [start, stop]).tolist()
            query_starts = self.queries.starts[first_query:last_query]
        return DatasetBlock(
            first_row=start,
            source=self._info.reader.between(*selection.bounds()),
            selection=selection,
            targets=self._targets.between(start, stop),
            query_starts=query_starts,
            first_query=first_query,
            cells_per_row=1 + self.entries // max(self.rows, 1),
            feature_names=self.schema.feature_names,
            refuses_zeros=self._refuses_zeros,
            refuses_infinity=self._refuses_infinity,
        )


def describe(
    matrix: "DMatrix",
    scan: Scan | None = None,
    reference: Schema | None = None,
    *,
    extend: bool = False,
    labelled: bool = True,
    binned: bool = True,
    carry: Sequence[ColumnKey] = (),
    verbatim: bool = True,
    resumed: tuple[str, ...] = (),
) -> Dataset:
    """Work out the schema, size and queries of a matrix, and check its targets. Files are read through `scan`.

    With `reference`, columns are matched and coded as in it, and `extend` appends new categories to it. For prediction,
    `labelled=False` keeps the input order and reads no target but the base margin. `carry` fills `Batch.carried`.
    `binned=False` says that labelled rows are only scored, so that infinite features are accepted, as in prediction.
    `verbatim=False` cleans the carried cells of a text file, for columns whose values group the rows.
    """
    inputs = matrix.inputs.with_spec(
        reference=reference,
        extend=extend,
        labelled=labelled,
        binned=binned,
        carry=tuple(carry),
        verbatim=verbatim,
        resumed=resumed,
    )
    dataset = describe_inputs(inputs, scan or scan_here)
    if not dataset.schema.feature_count:
        raise DataError("The data has no features.")
    if labelled and not dataset.rows and inputs.spec.filters:
        used = " and ".join(map(option, inputs.spec.filter_options()))
        raise DataError(f"No rows are left after {used}{f': {inputs.spec.where}' if inputs.spec.where else ''}.")
    if reference is not None:
        dataset.check_absent_entries(reference)
    if reference is None and (leaked := [n for n in inputs.label_names if n in (dataset.schema.feature_names or ())]):
        warnings.warn(
            f"The label is named {listed(leaked)}, and so is a feature, which would give the answer away. Leave the "
            f"column out with {option('drop')}, or give its name as the label.",
            stacklevel=2,
        )
    if dataset.unseen:
        warn_of_unseen(dataset.unseen)
    return dataset


def warn_of_unseen(unseen: dict[str, int]) -> None:
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in unseen.items())
    warnings.warn(f"Categories that training never saw are treated as missing: {counts}.", stacklevel=3)


def describe_inputs(inputs: MatrixInputs, scan: Scan = scan_here, *, regroup: bool = True) -> Dataset:
    """With `regroup=False` the rows stay in input order, and the blocks can be used only to read their targets."""
    arrays = {role: array for role, array in inputs.arrays.items() if inputs.spec.wants(role)}
    runs = inputs.queries if inputs.spec.labelled else None
    given = frozenset(arrays) | ({"query"} if runs is not None else set())
    spec = replace(inputs.spec, arrays=given, holds_out=isinstance(inputs.selected, Holdout))
    missing_given = spec.missing is not None
    if spec.reference is not None and not missing_given:
        spec = replace(spec, missing=spec.reference.missing)
    info = inspect_source(inputs.source, spec, scan)
    source_rows, schema = info.reader.rows, info.schema
    if spec.training:
        schema = replace(schema, missing=None if spec.marker is None else float(spec.marker))
    if inputs.saved and spec.reference is None:
        schema = replace(schema, **inputs.saved._asdict())
    check_shape(source_rows, schema.feature_count)
    selection, source_runs = _select(inputs.selected, source_rows, info.queries)
    runs = source_runs if runs is None and spec.labelled else runs
    if runs is not None and runs.sizes.sum() != selection.rows:
        raise DataError(f"The queries hold {runs.sizes.sum():,} rows, but the data has {selection.rows:,}.")
    queries = None if runs is None else QueryGroups.of(runs)

    if "label" in arrays:
        arrays["label"], classes = code_labels(arrays["label"], spec)
        schema = replace(schema, class_names=classes)
    elif spec.positive_label is not None and spec.labelled and schema.class_names is None:
        raise DataError(f"{option('positive_label')} needs a label in a column or an array.")
    arrays = {role: per_row(role, array, selection.rows, queries) for role, array in arrays.items()}
    targets = Targets(selection.rows, **arrays)
    zeros_were_missing = spec.reference is not None and spec.reference.sparse
    refuses_zeros = zeros_were_missing and not info.has_gaps and not missing_given
    binned = spec.binned and (spec.labelled or spec.reference is None)
    dataset = Dataset(schema, None, info, selection, targets, missing_given, refuses_zeros, binned, queries)
    invalid = InvalidRows()
    for role, values in targets.arrays().items():
        invalid.check(role, values, 0)
    invalid.refuse(dataset.locate)
    if queries is None or not regroup:
        return dataset
    if queries.order is not None:
        selection, targets = RowIndices(indices_of(selection)[queries.order]), targets.take(queries.order)
    return replace(dataset, queries=queries, _selection=selection, _targets=targets)


def _select(
    selected: np.ndarray | Holdout | None, rows: int, runs: QueryRuns | None
) -> tuple[RowSelection, QueryRuns | None]:
    """The selected rows, and their query ids."""
    if selected is None:
        return RowRange(0, rows), runs
    if isinstance(selected, Holdout):
        if runs is None:
            return HoldoutRows(0, rows, selected), None
        selected = holdout_rows(selected, rows, QueryGroups.of(runs))
    if len(selected) and selected.max() >= rows:
        raise DataError(f"Row {selected.max()} was asked for, but the data has {rows:,} rows.")
    return RowIndices(selected), None if runs is None else QueryRuns.of(runs.per_row()[selected])


def holdout_rows(side: Holdout, rows: int, queries: QueryGroups | None) -> np.ndarray:
    """The input rows on one side of a holdout. A query goes to the side that its first row would go to."""
    if queries is None:
        return np.flatnonzero(side.picks(np.arange(rows)))
    return np.flatnonzero(queries.per_input_row(side.picks(queries.starts[:-1])))


def per_row(role: str, array: np.ndarray, rows: int, queries: QueryGroups | None) -> np.ndarray:
    """An array of targets with one entry for each row on its last axis."""
    if array.shape[-1] == rows:
        return array
    if role == "weight" and queries is not None and len(array) == len(queries.sizes):
        return queries.per_input_row(array)
    if array.shape[:-1] == (1,) and role == "base_margin" and rows and array.size and array.size % rows == 0:
        return array.reshape(rows, -1).T
    in_queries = f" in {len(queries.sizes):,} queries" if queries is not None else ""
    raise DataError(f"{ROLE_KEYWORDS[role]} has {array.shape[-1]:,} rows, but the data has {rows:,}{in_queries}.")


def _count_classes(block: Block) -> Counter[float] | None:
    counts: Counter[float] = Counter()
    holds_classes = True
    for batch in block.decoded():
        label = batch.targets.label
        label = label if label is None else label[:, ~np.isnan(label).any(axis=0)]  # a dry run goes on despite them
        holds_classes &= label is not None and len(label) == 1 and bool(np.all(label == np.floor(label)))
        if holds_classes and label is not None:
            values, sizes = np.unique(label, return_counts=True)
            counts.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
            holds_classes = len(counts) <= _MAX_COUNTED_CLASSES
    return counts if holds_classes else None
