"""The file of `DMatrix.save_binary`: an Arrow file of the decoded rows and their targets, with notes on reading it.

Its columns have the types from which the same schema follows again. So it trains the same model as its matrix, and
is matched with another model's features and categories as its matrix would be.
"""

import json
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.batch import Batch
from distboost.data.category_names import number_of
from distboost.data.dataset import Dataset, MatrixInputs, SavedSchema
from distboost.data.queries import QueryRuns
from distboost.data.schema import Schema
from distboost.data.sources.columnar import open_ipc
from distboost.data.sources.header import FEATURE_TYPE_KEY, header_of
from distboost.data.sources.listing import File
from distboost.data.sources.stored import RESERVED, SavedSource, as_lists
from distboost.data.spec import ROLE_KEYWORDS, DataSpec
from distboost.errors import DataError, ParameterError
from distboost.storage import files

VERSION = 1
_ARROW, _XGBOOST = b"ARROW1", b"\x01\xab\xff\xff"
_TARGET = (RESERVED + "{}").format
_NOTES = b"distboost.matrix"


class _Notes(NamedTuple):
    version: int
    width: int | None  # of an array or a sparse matrix
    feature_names: list[str] | None
    feature_types: list[str] | None
    categorical: list[str]
    missing: float | None
    class_names: list[str] | None
    positive_label: str | None
    feature_weights: list[float] | None
    schema: list[Any]  # a `SavedSchema`


def save_matrix(
    path: files.AnyPath, spec: DataSpec, features: Dataset, targets: Dataset, weights: np.ndarray | None
) -> None:
    """`features` and `targets` are the matrix's rows in input order, and `weights` are those of its features."""
    if (kind := _file(path).format) not in (None, "arrow"):
        raise ParameterError(f"save_binary writes an Arrow file, but {files.redacted(path)} is named as a {kind} file.")
    schema, labels = features.schema, targets.schema
    names = list(schema.feature_names or map(str, range(schema.feature_count)))
    notes = _Notes(
        version=VERSION,
        width=None if features.tabular else schema.feature_count,
        feature_names=schema.feature_names and names,  # type: ignore[arg-type]
        feature_types=spec.feature_types and list(spec.feature_types),  # type: ignore[arg-type]
        categorical=[names[feature] for feature in schema.categories],
        missing=spec.missing,
        class_names=labels.class_names and list(labels.class_names),  # type: ignore[arg-type]
        positive_label=spec.positive_label,
        feature_weights=None if weights is None else weights.tolist(),
        schema=[labels.label_names, labels.margin_names, labels.query_names, schema.sparse],
    )
    by_role = {role: np.atleast_2d(array) for role, array in targets.read_targets().arrays().items()}
    if queries := targets.input_queries:
        by_role["query"] = queries.per_input_row(np.arange(len(queries.sizes)))[None]
    levels = {feature: _levels(schema, feature) for feature in schema.categories}
    types = zip(names, schema.feature_types or (), strict=False)
    marks = {name: {FEATURE_TYPE_KEY: kind} for name, kind in types if kind in ("int", "i") and features.tabular}

    def stored(batch: Batch) -> pa.RecordBatch:
        rows = slice(batch.first_row, batch.first_row + batch.targets.rows)
        if features.tabular:
            values = batch.dense(schema.feature_count).T
            columns = {name: _column(values[index], index, schema, levels) for index, name in enumerate(names)}
        else:
            columns = as_lists(batch.values)
        for role, array in by_role.items():
            columns[_TARGET(role)] = pa.FixedSizeListArray.from_arrays(array[:, rows].T.ravel(), len(array))
        fields = [pa.field(name, column.type, metadata=marks.get(name)) for name, column in columns.items()]
        return pa.record_batch(columns, pa.schema(fields, {_NOTES: json.dumps(notes._asdict())}))

    batches = map(stored, features.block(0, features.rows).decoded())
    first = next(batches)
    with files.atomic_output(path) as stream, pa.ipc.new_file(stream, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _levels(schema: Schema, feature: int) -> pa.Array:
    names = schema.categories[feature]
    if names and isinstance(names[0], int):
        return pa.array(names, schema.category_types.get(feature, "int64"))
    return (
        pa.array(map(number_of, names), pa.float64()) if feature in schema.value_coded else pa.array(names, pa.string())
    )


def _column(values: np.ndarray, feature: int, schema: Schema, levels: dict[int, pa.Array]) -> pa.Array:
    if feature in levels:
        codes = pa.array(values, from_pandas=True).cast(pa.int32())
        column = pa.DictionaryArray.from_arrays(codes, levels[feature])
        return column.dictionary_decode() if feature in schema.value_coded else column
    if feature in schema.time_kinds:
        ticks = pc.round(pa.array(values * np.float64(1e6), from_pandas=True)).cast(pa.int64())
        return ticks.view(pa.timestamp("us") if schema.time_kinds[feature] == "date" else pa.duration("us"))
    return pa.array(values)


def load_matrix(path: files.AnyPath, spec: DataSpec) -> tuple[MatrixInputs, np.ndarray | None] | None:
    """The inputs of a saved matrix and its feature weights, or None if the path is not that of one."""
    if (found := _find(path)) is None:
        return None
    file, stored = found
    with file.reading():
        notes = _read_notes(stored, file)
        with file.filesystem.open_input_file(file.path) as stream:
            arrays = {
                role: _read_target(stream, stored, role) for role in ROLE_KEYWORDS if _TARGET(role) in stored.names
            }
        features = pa.schema(field for field in stored if field.name not in map(_TARGET, arrays))
        header = replace(header_of(features, file.name), named=notes.feature_names is not None)
        fragments = tuple(replace(each, header=header) for each in open_ipc(file))
    queries = QueryRuns.of(arrays.pop("query")) if "query" in arrays else None
    if notes.class_names:
        arrays["label"] = np.array(notes.class_names)[arrays["label"].astype(np.int64)]
    spec = replace(
        spec,
        feature_names=_tuple(notes.feature_names) if notes.width else None,
        feature_types=_tuple(notes.feature_types),
        categorical=(*spec.categorical, *notes.categorical),
        missing=notes.missing if spec.missing is None else spec.missing,
        positive_label=spec.positive_label or notes.positive_label,
    )
    *names, sparse = notes.schema
    saved = SavedSchema(*map(_tuple, names), sparse)  # type: ignore[call-arg, arg-type]
    weights = None if notes.feature_weights is None else np.array(notes.feature_weights, np.float32)
    return MatrixInputs(SavedSource(fragments, notes.width, file), spec, arrays, queries, saved=saved), weights


def _file(path: files.AnyPath) -> File:
    return File(files.locate(path), files.redacted(path), 0, None)


def _find(path: files.AnyPath) -> tuple[File, pa.Schema] | None:
    """Whatever cannot be opened now is left to be reported when it is read."""
    try:
        file = _file(path)
        if file.format not in (None, "arrow") or not (entry := file.filesystem.get_file_info(file.path)).is_file:
            return None
        with file.filesystem.open_input_file(file.path) as stream:
            head = stream.read_at(len(_ARROW), 0)
            schema = pa.ipc.open_file(stream).schema if head == _ARROW else None
    except (OSError, pa.ArrowException):
        return None
    if head.startswith(_XGBOOST):
        raise DataError(
            f"{file.name} was saved by XGBoost's save_binary, whose format is its own. Load it with XGBoost, and pass "
            "its get_data() and get_label()."
        )
    if schema is None or _NOTES not in (schema.metadata or {}):
        return None
    return replace(file, size=entry.size, modified=entry.mtime_ns), schema


def _read_notes(schema: pa.Schema, file: File) -> _Notes:
    try:
        fields = json.loads(schema.metadata[_NOTES])
        if fields["version"] == VERSION:
            return _Notes(**fields)
    except (ValueError, TypeError, KeyError):
        raise DataError(f"{file.name} is damaged: its notes on the saved matrix cannot be read.") from None
    raise DataError(f"{file.name} was saved by a newer distboost. Upgrade this one.")


def _read_target(stream: pa.NativeFile, schema: pa.Schema, role: str) -> np.ndarray:
    options = pa.ipc.IpcReadOptions(included_fields=[schema.get_field_index(_TARGET(role))])
    column = pa.ipc.open_file(stream, options=options).read_all().column(0).combine_chunks()
    values = column.flatten().to_numpy().reshape(len(column), column.type.list_size).T.copy()
    return values if role in ("label", "base_margin") else values[0]


def _tuple(values: list[str] | None) -> tuple[str, ...] | None:
    return None if values is None else tuple(values)
