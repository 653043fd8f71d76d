"""Decoding arrays and sparse matrices: conversion to float32, and the marker of missing values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distboost.data.batch import BATCH_CELLS, Batch, SparseRows, Targets, rows_per_batch
from distboost.data.decoding.base import RowReader, SourceInfo
from distboost.data.decoding.positional import array_markers, check_seconds, positional_schema, refuse_column_options
from distboost.data.decoding.precision import LargeValues, suspect_features
from distboost.data.sources.arrays import ArrayFragment, ArraySource, SparseSource
from distboost.data.sources.base import Projection
from distboost.data.spec import DataSpec

_SAMPLED_ROWS = 1024


@dataclass(frozen=True)
class ArrayDecoder:
    missing: np.ndarray | np.float32 | None = None  # one marker, or one for each feature
    projection = Projection()

    def decode(self, raw: np.ndarray, fragment: ArrayFragment, first_row: int) -> Batch:
        with np.errstate(over="ignore"):
            values = np.require(raw, np.float32, ["C", "A"])
        if self.missing is not None:
            values = np.where(values == self.missing, np.float32(np.nan), values)
        return Batch(0, values, Targets(len(values)))

    def empty(self, fragment: ArrayFragment) -> Batch:
        return self.decode(np.empty((0, fragment.width), np.float32), fragment, 0)


@dataclass(frozen=True)
class SparseDecoder:
    missing: np.float32 | None
    projection = Projection()

    def decode(self, raw: SparseRows, fragment: ArrayFragment, first_row: int) -> Batch:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(raw.values, np.float32)
        rows = SparseRows(raw.starts.astype(np.int64), np.ascontiguousarray(raw.features, np.int32), values)
        return Batch(0, rows.without_missing(self.missing), Targets(len(rows.starts) - 1))

    def empty(self, fragment: ArrayFragment) -> Batch:
        return self.decode(SparseRows.of(np.empty((0, 0), np.float32)), fragment, 0)


def check_times(fragments: Sequence[ArrayFragment], spec: DataSpec) -> None:
    reference, first = spec.reference, fragments[0]
    if reference and reference.time_kinds and (first.sparse or first.width == reference.feature_count):
        for values in _parts(fragments):
            check_seconds(reference, values)


def inspect_array(fragments: Sequence[ArrayFragment], spec: DataSpec) -> SourceInfo:
    width = fragments[0].width
    schema = positional_schema(spec, width)
    rows = sum(fragment.rows for fragment in fragments)
    if spec.targets_only:
        return SourceInfo(RowReader([ArraySource(np.empty((rows, 0), np.float32))], ArrayDecoder()), schema, 0)
    if _checks_precision(fragments, spec):
        _large_values(fragments, spec.missing).check(schema.name, spec)
    decoder = ArrayDecoder(array_markers(schema, spec.marker))
    return SourceInfo(RowReader(fragments, decoder), schema, rows * width)


def inspect_sparse(fragments: Sequence[ArrayFragment], spec: DataSpec) -> SourceInfo:
    refuse_column_options(spec, "a sparse matrix")
    reader, reference, width = RowReader(fragments, SparseDecoder(spec.marker)), spec.reference, fragments[0].width
    entries, zeros_absent, found = 0, reference is None, LargeValues()
    checks_precision = _checks_precision(fragments, spec)
    for _, features, values in _parts(fragments):
        entries, zeros_absent = entries + len(values), zeros_absent and bool(values.all())
        for start in range(0, len(values) if checks_precision else 0, BATCH_CELLS):
            found.add(features[start : start + BATCH_CELLS], values[start : start + BATCH_CELLS], spec.missing)
    zeros_absent &= entries < reader.rows * width
    schema = positional_schema(spec, max(width, reference.feature_count if reference else 0), zeros_absent=zeros_absent)
    if checks_precision:
        found.check(schema.name, spec)
    return SourceInfo(reader, schema, entries, sparse=True, has_gaps=True)


def _parts(fragments: Sequence[ArrayFragment]) -> Iterator[Any]:
    """Rows in memory all at once, and others a batch at a time."""
    for fragment in fragments:
        if isinstance(fragment, ArraySource | SparseSource):
            yield fragment.values if isinstance(fragment, ArraySource) else fragment.stored
        else:
            yield from fragment.read(Projection())


def _checks_precision(fragments: Sequence[ArrayFragment], spec: DataSpec) -> bool:
    return spec.checks_precision and not all(np.can_cast(fragment.dtype, np.float32) for fragment in fragments)


def _large_values(fragments: Sequence[ArrayFragment], missing: float | None) -> LargeValues:
    """A sample shows that nearly every feature is fine. Only the others are read whole."""
    first = next(_parts(fragments), np.empty((0, 0)))
    found, suspects = LargeValues(), suspect_features(first[:: 1 + len(first) // _SAMPLED_ROWS], missing)
    step = rows_per_batch(len(suspects))
    for values in _parts(fragments) if len(suspects) else ():
        for start in range(0, len(values), step):
            found.add(suspects, values[start : start + step, suspects], missing)
    return found
