"""Decoding LIBSVM files, after one pass that counts their rows and features and finds their classes and queries."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np

from distboost.data.batch import Batch, SparseRows, Targets
from distboost.data.decoding.base import InvalidRows, RowReader, SourceInfo
from distboost.data.decoding.positional import positional_schema, refuse_column_options
from distboost.data.decoding.precision import LargeValues, is_large
from distboost.data.labels import class_name, needs_classes, resolve_classes
from distboost.data.queries import QueryRuns, runs_of_sizes
from distboost.data.schema import MAX_CATEGORIES, check_shape
from distboost.data.sources.base import Projection, Scan
from distboost.data.sources.libsvm import LibsvmFragment
from distboost.data.sources.libsvm_parser import NO_QUERY, LibsvmRows, parse_libsvm
from distboost.data.spec import DataSpec
from distboost.errors import DataError

log = logging.getLogger("distboost")


@dataclass(frozen=True)
class LibsvmDecoder:
    width: int | None = None  # features from here on are left out
    missing: np.float32 | None = None
    roles: tuple[str, ...] = ()
    codes: dict[float, int] | None = None  # of the labels, if they stand for classes
    projection = Projection()

    def decode(self, raw: LibsvmRows, fragment: LibsvmFragment, first_row: int) -> Batch:
        rows = SparseRows(raw.starts, raw.features, raw.values).without_missing(self.missing)
        rows = rows if self.width is None else rows.keep(rows.features < self.width)
        labels = raw.labels
        if self.codes is not None:
            labels = np.array([self.codes.get(label, np.nan) for label in labels.tolist()], np.float32)
        arrays = {"label": labels[None], "weight": np.where(np.isnan(raw.weights), np.float32(1), raw.weights)}
        return Batch(0, rows, Targets(len(labels), **{role: arrays[role] for role in self.roles}))

    def empty(self, fragment: LibsvmFragment) -> Batch:
        return self.decode(parse_libsvm(b"")[0], fragment, 0)


@dataclass
class _LibsvmStatistics:
    sizes: list[int] = field(default_factory=list)
    width: int = 0
    entries: int = 0
    stores_zeros: bool = False
    weighted: bool = False
    labels: set[float] = field(default_factory=set)
    queries: list[QueryRuns] = field(default_factory=list)
    invalid: InvalidRows = field(default_factory=InvalidRows)
    has_large_values: bool = False


def inspect_libsvm(uncounted: Sequence[LibsvmFragment], spec: DataSpec, scan: Scan) -> SourceInfo:
    refuse_column_options(spec, "a LIBSVM file")
    mode = spec.files.indexing_mode
    if mode == "1" or (mode == "-1" and not any(scan(_has_index_zero, uncounted))):
        uncounted = [replace(fragment, counts_from_one=True) for fragment in uncounted]
    found: list[_LibsvmStatistics] = scan(partial(_scan_fragment, spec), uncounted)
    fragments, invalid, rows = [], InvalidRows(), 0
    for fragment, each in zip(uncounted, found, strict=True):
        fragments.append(replace(fragment.with_sizes(each.sizes), group_sizes=None))  # blocks need not carry them
        invalid.include(each.invalid, rows)
        rows += sum(each.sizes)
    locate = RowReader(fragments, LibsvmDecoder()).locate
    invalid.refuse(locate)

    widest, entries = max(each.width for each in found), sum(each.entries for each in found)
    check_shape(rows, widest if spec.reference is None else 0)
    width = _width(widest, spec)
    has_gaps = entries < rows * (width - 1)  # indices may start at 1
    zeros_absent = has_gaps and not any(each.stores_zeros for each in found)
    schema = positional_schema(spec, width, zeros_absent=zeros_absent)
    if spec.checks_precision:
        suspects = [fragment for fragment, each in zip(fragments, found, strict=True) if each.has_large_values]
        large = scan(partial(_large_values, spec.missing), suspects) if suspects else []
        LargeValues.merged(large).check(schema.name, spec)
    present = ("label", "weight") if any(each.weighted for each in found) else ("label",)
    roles, codes = tuple(filter(spec.wants, present)), None
    if "label" in roles and needs_classes(spec):
        names = {label: class_name(label) for each in found for label in each.labels}
        classes = resolve_classes(names.values(), spec)
        schema, codes = replace(schema, class_names=classes), {key: classes.index(name) for key, name in names.items()}
    reader = RowReader(fragments, LibsvmDecoder(width if widest > width else None, spec.marker, roles, codes))
    queries = _queries(uncounted, found, locate) if spec.wants("query") else None
    return SourceInfo(
        reader, schema, entries, sparse=True, has_gaps=True, targets=dict.fromkeys(roles, 1), queries=queries
    )


def _has_index_zero(fragment: LibsvmFragment) -> bool:
    return not all(parsed.features.all() for parsed in fragment.read(Projection()))


def _scan_fragment(spec: DataSpec, fragment: LibsvmFragment) -> _LibsvmStatistics:
    found, row = _LibsvmStatistics(), 0
    for parsed in fragment.read(Projection()):
        found.sizes.append(len(parsed.labels))
        found.width = max(found.width, int(parsed.features.max(initial=-1)) + 1)
        kept = found.width if spec.reference is None else spec.reference.feature_count
        found.entries += int(np.count_nonzero(parsed.features < kept))
        found.stores_zeros |= not parsed.values.all()
        found.has_large_values |= bool(is_large(parsed.values).any())
        found.weighted |= not np.isnan(parsed.weights).all()
        found.queries.append(QueryRuns.of(parsed.queries))
        if spec.wants("label"):
            found.invalid.check("label", parsed.labels, row)
            if needs_classes(spec) and len(found.labels) <= MAX_CATEGORIES:
                found.labels.update(np.unique(parsed.labels).tolist())
        if spec.wants("weight"):
            found.invalid.check("weight", np.where(np.isnan(parsed.weights), 1, parsed.weights), row)
        row += len(parsed.labels)
    return found


def _large_values(missing: float | None, fragment: LibsvmFragment) -> LargeValues:
    found = LargeValues()
    for parsed in fragment.read(Projection(), np.float64):
        found.add(parsed.features, parsed.values, missing)
    return found


def _width(widest: int, spec: DataSpec) -> int:
    """The number of features. A file need not use the last one, and may use one that training never saw."""
    if spec.reference is None:
        return max(widest, len(spec.feature_names or spec.feature_types or ()))
    if widest > spec.reference.feature_count:
        log.info("Features from %d on are not in the model, and are left out.", spec.reference.feature_count)
    return spec.reference.feature_count


def _queries(
    fragments: Sequence[LibsvmFragment], found: Sequence[_LibsvmStatistics], locate: Callable[[int], str]
) -> QueryRuns | None:
    runs = QueryRuns.concatenate([runs for each in found for runs in each.queries])
    unmarked = runs.ids == NO_QUERY
    if not unmarked.all():
        if unmarked.any():
            place = locate(int(runs.sizes[: unmarked.argmax()].sum()))
            raise DataError(f"The qid is missing in {place} ({runs.sizes[unmarked].sum():,} such rows in all).")
        return runs
    if all(fragment.group_sizes is None for fragment in fragments):
        return None
    sizes = []
    for file, group in groupby(zip(fragments, found, strict=True), lambda pair: pair[0].file):
        of_file = list(group)
        rows = sum(sum(each.sizes) for _, each in of_file)
        stated = [fragment.group_sizes for fragment, _ in of_file if fragment.group_sizes is not None]
        if sum(each.sum() for each in stated) != rows:
            raise DataError(f"{file.name} has {rows:,} rows, and needs a .query file whose sizes add up to that.")
        sizes += stated
    return runs_of_sizes(np.concatenate(sizes))
