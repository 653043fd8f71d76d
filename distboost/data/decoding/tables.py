"""Inspecting tables and tabular files: each column's kind, the categories, the schema, and the decoder that follows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from distboost.data.category_names import plain_name
from distboost.data.decoding.base import ColumnDescription, InvalidRows, RowReader, SourceInfo
from distboost.data.decoding.categories import (
    SpellingVariants,
    ValueCounts,
    are_numbers,
    check_category_count,
    check_undeclared,
    fit_type,
    mostly_numbers,
    new_categories,
    parsed_quantity,
)
from distboost.data.decoding.kinds import ColumnKinds
from distboost.data.decoding.positional import markers_that_are_codes
from distboost.data.decoding.precision import LargeValues
from distboost.data.decoding.roles import ColumnUsage, UnifiedHeader, assign_roles
from distboost.data.decoding.scans import FragmentStatistics, NumberScan, StatisticsScan
from distboost.data.decoding.table_decoder import TableDecoder, as_sparse_rows
from distboost.data.decoding.totals import LabelSum
from distboost.data.labels import needs_classes, resolve_classes
from distboost.data.queries import QueryRuns
from distboost.data.schema import Schema, check_shape
from distboost.data.sources.base import Projection, Scan
from distboost.data.sources.chunk_cache import SpillCache
from distboost.data.sources.filtered import change_wholes, whole_of
from distboost.data.sources.header import ColumnKind, Origin, TabularFragment, rows_per_read
from distboost.data.sources.table import MemoryFragment
from distboost.data.spec import ROLE_KEYWORDS, ColumnError, DataSpec, TargetError, about_column, option, quoted
from distboost.errors import DataError

# Fragments are scanned in groups of growing size, so that an error comes early and the results take little memory.
_FIRST_GROUP, _LARGEST_GROUP = 16, 1024


def _columns(fragments: Sequence[TabularFragment]) -> UnifiedHeader:
    return UnifiedHeader([fragment.header for fragment in fragments if fragment.rows != 0] or [fragments[0].header])


def _projection(usage: ColumnUsage, spec: DataSpec) -> Projection:
    """All the columns in use. They count as numbers unless the options or the model say that they are names."""
    reference, named_roles = spec.reference, ("query", "label") if needs_classes(spec) else ("query",)
    features = (name for i, name in enumerate(usage.features) if not (reference and i in reference.categories))
    targets = (name for role, names in usage.roles.items() if role not in named_roles for name in names)
    numeric = {*features, *targets} - usage.categorical
    used = [*usage.features, *(name for names in usage.roles.values() for name in names)]
    numbers, names = (tuple(name for name in used if (name in numeric) is wanted) for wanted in (True, False))
    return Projection(numbers, names, tuple(usage.carried), usage.has_label)


def _unless_none(task: StatisticsScan, fragment: TabularFragment | None) -> FragmentStatistics | None:
    return None if fragment is None else task(fragment)


class TableInspection:
    def __init__(self, fragments: Sequence[TabularFragment], spec: DataSpec, scan: Scan) -> None:
        self.fragments, self.spec, self.scan = list(fragments), spec, scan
        self.columns = _columns(fragments)
        self.usage = assign_roles(self.columns, spec)
        check_shape(0, len(self.usage.features))
        if not isinstance(fragments[0], MemoryFragment):
            from distboost.data.sources.csv import resolve_formats  # imports numba

            expected = _projection(self.usage, spec)
            self.fragments = change_wholes(fragments, lambda wholes: resolve_formats(wholes, expected, scan))
            self.columns = _columns(self.fragments)
        self.kinds = ColumnKinds(self.columns, self.usage, spec, self.fragments, scan)
        declared = filter(self.kinds.declared, self.kinds.coded.keys() & self.usage.features) if spec.training else ()
        self.declared = frozenset(declared)
        self.counts = {name: ValueCounts(declared=name in self.declared) for name in self.kinds.coded}
        self.spellings = {name: SpellingVariants() for name in self.kinds.coded}
        self.parsed: dict[str, str] = {}  # the quantity in each untyped column that proved not to hold names
        self.invalid = InvalidRows()
        self.queries: list[QueryRuns] = []
        self.label_sums: dict[str, tuple[LabelSum, int]] = {}  # for each file, with the number of its last row

    def run(self) -> SourceInfo:
        self._scan_fragments()
        errors: list[ColumnError] = []
        for name in list(self.counts):
            with about_column(name, errors):
                self._resolve_kind(name)
        ColumnError.raise_first(errors)
        schema = self._schema()
        decoder = self._decoder(schema)
        reader = RowReader(self.fragments, decoder)
        if self.spec.checks_targets:
            self._check_targets(reader)
        if self.spec.checks_precision:
            self._check_precision()
        roles, features = self.usage.roles, self.usage.features
        unseen = {name: seen.rows for name, seen in self.counts.items() if seen.rows and name in features}
        info = SourceInfo(
            reader,
            schema,
            entries=reader.rows * len(features),
            targets={role: len(names) for role, names in roles.items()},
            queries=QueryRuns.concatenate(self.queries) if "query" in roles else None,
            columns=self._described(decoder),
            unseen={} if self.spec.training else unseen,
        )
        first = self.fragments[0]
        if isinstance(first, MemoryFragment) and first.header.origin is Origin.TABLE:
            return as_sparse_rows(info, first, decoder)
        return info

    def _scan_fragments(self) -> None:
        ahead = self._scan_ahead()
        done, rows, group_size = 0, 0, _FIRST_GROUP
        while done < len(self.fragments):
            if not (self.counts or self.usage.roles) and all(fragment.rows is not None for fragment in self.fragments):
                return
            results = {index: ahead.get(index) for index in range(len(self.fragments))[done : done + group_size]}
            if missing := [index for index, found in results.items() if found is None]:
                results.update(zip(missing, self.scan(self._task(), [self.fragments[i] for i in missing]), strict=True))
            for fragment, found in zip(self.fragments[done : done + group_size], results.values(), strict=True):
                self.fragments[done] = fragment.with_sizes(found.sizes)
                self._include(fragment, found, rows)
                done, rows = done + 1, rows + sum(found.sizes)
            for name in [name for name, seen in self.counts.items() if seen.overflowed]:
                with about_column(name):
                    self._resolve_kind(name)
            group_size = min(4 * group_size, _LARGEST_GROUP)

    def _scan_ahead(self) -> SpillCache:
        """Scan text where its rows will be held, so that it is parsed once. Returns the results by fragment.

        Each group is spread over the whole list, with None for the other fragments, which keeps every fragment's place.
        A small group comes first, for early errors. After an error, the scan in order finds the first one.
        """
        results, count = SpillCache(), len(self.fragments)
        if count <= _FIRST_GROUP or whole_of(self.fragments[0]).rows is not None:
            return results
        step, later_groups = math.ceil(count / _FIRST_GROUP), math.ceil(count / _LARGEST_GROUP)
        later = [index for index in range(count) if index % step]
        groups = [range(0, count, step), *(later[group::later_groups] for group in range(later_groups))]
        for number, group in enumerate(map(set, groups)):
            items = [fragment if index in group else None for index, fragment in enumerate(self.fragments)]
            try:
                found = self.scan(partial(_unless_none, self._task()), items)
            except DataError:
                break
            for index in group:
                results.put(index, found[index])
            if number == 0 and self.spec.training:
                self._resolve_overflows([each for each in found if each is not None])
        return results

    def _resolve_overflows(self, sample: list[FragmentStatistics]) -> None:
        """A column that has too many names in some of the rows holds numbers, or is refused."""
        for name in list(self.counts):
            seen = ValueCounts()
            for found in sample:
                seen.include(found.counts[name])
            if seen.overflowed:
                self.counts[name] = seen
                with about_column(name):
                    self._resolve_kind(name)

    def _task(self) -> StatisticsScan:
        known = {name: self.kinds.encoder(name, self.kinds.coded[name]) for name in self.counts}
        return StatisticsScan(known, self.usage.roles, self.usage.has_label, self.spec.files, self.declared)

    def _include(self, fragment: TabularFragment, found: FragmentStatistics, first_row: int) -> None:
        for name, counts in self.counts.items():
            counts.include(found.counts[name])
            if self.spec.training:
                self.spellings[name].add(fragment.header.source, found.counts[name])
        self.invalid.include(found.invalid, first_row)
        self.queries += found.queries
        if rows := sum(found.sizes):
            above, _ = self.label_sums.get(fragment.header.source, (LabelSum(), 0))
            self.label_sums[fragment.header.source] = above.followed_by(found.label_sum), first_row + rows - 1

    def _resolve_kind(self, name: str) -> None:
        """Stop treating a column as names if it turns out to hold numbers, and refuse names that cannot be used."""
        seen, spec = self.counts[name], self.spec
        if name in self.kinds.undecided:
            if quantity := parsed_quantity(seen, spec.files):
                self.parsed[name] = quantity
                del self.counts[name]
                return
            if mostly_numbers(seen):
                # Raises at the first cell that is not a number.
                self.scan(NumberScan((name,), None, spec.files).large_values, self.fragments)
                raise DataError(f"Column {quoted(name)} mixes numbers, dates and booleans. Keep it to one of these.")
        if spec.training:
            check_category_count(name, len(seen.names()) + len(self.kinds.coded[name]))
        if name in self.usage.features and name not in self.usage.categorical and spec.reference is None:
            if not spec.enable_categorical:
                raise DataError(f"Column {quoted(name)} holds categories, but enable_categorical is False.")
            if not self.kinds.has_dictionary(name):
                check_undeclared(name, seen)

    def _schema(self) -> Schema:
        spec, usage = self.spec, self.usage
        coded = {index: name for index, name in enumerate(usage.features) if name in self.counts}
        classes = self._classes()
        if spec.reference is not None:
            return self._with_categories(self._widened(spec.reference), coded) if spec.extend else spec.reference
        is_array = self.fragments[0].header.origin is Origin.ARRAY  # XGBoost records no types for those
        types = list(
            spec.feature_types or ("float" if is_array else self.kinds.feature_type(n) for n in usage.features)
        )
        for index, name in coded.items():
            if spec.feature_types and types[index] != "c":
                raise DataError(
                    f"Column {quoted(name)} holds categories, but feature_types has {types[index]!r} for it."
                )
            types[index] = "c"
        quantities = (self.parsed.get(name) or self.kinds.quantity(name) for name in usage.features)
        schema = Schema(
            feature_count=len(usage.features),
            feature_names=usage.feature_names,
            feature_types=tuple(types) if usage.feature_names or "c" in types else spec.feature_types,
            label_names=usage.roles.get("label"),
            class_names=classes,
            margin_names=usage.roles.get("base_margin"),
            query_names=usage.roles.get("query"),
            time_kinds={
                index: kind for index, kind in enumerate(quantities) if kind != "number" and index not in coded
            },
        )
        return self._with_categories(schema, coded)

    def _widened(self, schema: Schema) -> Schema:
        """Integers that are now another kind of number become floats, or dumps would round their new thresholds."""
        if self.spec.feature_types or not schema.feature_types:
            return schema
        types = zip(self.usage.features, schema.feature_types, strict=True)
        widened = (
            "float" if old in ("int", "i") and old != self.kinds.feature_type(name) else old for name, old in types
        )
        return replace(schema, feature_types=tuple(widened))

    def _with_categories(self, schema: Schema, coded: dict[int, str]) -> Schema:
        kinds = self.kinds
        found, types, value_coded = dict(schema.categories), dict(schema.category_types), set(schema.value_coded)
        for index, name in coded.items():
            known, text = kinds.coded[name], kinds.kind[name] is ColumnKind.TEXT
            with about_column(name):
                seen, spellings = self.counts[name], self.spellings[name]
                names = new_categories(name, seen, spellings, known, text=text, typed=kinds.typed(name))
            stored = types.pop(index, "int64") if known else kinds.integer_type(name)
            if stored != "int64" and fit_type(names, stored):
                types[index] = stored
            if not known and not schema.format_1 and kinds.holds_numbers(name) and are_numbers(names):
                value_coded.add(index)
            found[index] = names
        return replace(schema, categories=found, category_types=types, value_coded=frozenset(value_coded))

    def _classes(self) -> tuple[str, ...] | None:
        label = self.usage.roles.get("label", ())
        named = [name for name in label if name in self.counts]
        if not named:
            return None
        if len(label) > 1:
            raise DataError(f"Only a label of one column can hold the names of classes, as {quoted(named[0])} does.")
        found = list(self.counts[named[0]].counts)
        if needs_classes(self.spec) and self.kinds.kind[named[0]] is not ColumnKind.TEXT:
            found = [plain_name(name) for name in found]
        return resolve_classes(found, self.spec)

    def _decoder(self, schema: Schema) -> TableDecoder:
        usage, kinds, marker = self.usage, self.kinds, self.spec.marker
        features = dict(enumerate(usage.features))
        encoders = {
            name: kinds.encoder(name, schema.categories[i]) for i, name in features.items() if name in self.counts
        }
        quantities = {}
        if not schema.format_1 and self.fragments[0].header.origin is not Origin.ARRAY:
            quantities = {name: schema.time_kinds.get(i, "number") for i, name in features.items()}
        for name in usage.roles.get("label", ()):
            if name in self.counts and schema.class_names is not None:
                encoders[name] = kinds.encoder(name, schema.class_names)
        return TableDecoder(
            features=usage.features,
            roles={role: names for role, names in usage.roles.items() if role != "query"},
            encoders=encoders,
            carried=pa.schema({name: self.kinds.common_type(name) for name in usage.carried}),
            verbatim=self.spec.verbatim,
            skips_empty_rows=usage.has_label,
            missing=marker,
            options=self.spec.files,
            by_dictionary_code=frozenset(kinds.by_dictionary_code),
            unmarked=frozenset(features[index] for index in markers_that_are_codes(schema, marker)),
            quantities=quantities,
        )

    def _check_targets(self, reader: RowReader) -> None:
        errors: list[ColumnError] = []
        for problem, found in self.invalid.found.items():
            try:
                InvalidRows({problem: found}).refuse(reader.locate)
            except DataError as error:
                hint = f" To leave out the rows that have none, give {option('drop_unlabeled')}."
                errors.append(TargetError(f"{error}{hint * problem.startswith('The label is')}"))
        if totals := [row for labels, row in self.label_sums.values() if labels.ends_in_total]:
            errors.append(
                TargetError(
                    f"The label in {reader.locate(totals[0])} is the sum of those above it, as in a spreadsheet's row "
                    f"of totals. Delete the row, or leave it out with {option('filters')}. If it is data, move it up."
                )
            )
        ColumnError.raise_first(errors)

    def _check_precision(self) -> None:
        """The first batch shows that nearly every column is fine. Only the others are read whole."""
        coded = self.counts.keys() | self.kinds.by_dictionary_code
        names = tuple(name for name in self.usage.features if name not in coded and self.kinds.is_wide(name))
        first = next((fragment for fragment in self.fragments if fragment.rows), None)
        if not names or first is None:
            return
        # A Parquet row group may be decoded whole before its first batch comes.
        first = first.between(0, min(first.rows or 0, rows_per_read(len(names))))
        numbers = NumberScan(names, self.spec.missing, self.spec.files)
        if suspects := tuple(self.scan(numbers.suspects, [first])[0]):
            found = self.scan(replace(numbers, columns=suspects).large_values, self.fragments)
            LargeValues.merged(found).check(suspects.__getitem__, self.spec)

    def _described(self, decoder: TableDecoder) -> list[ColumnDescription]:
        roles = dict.fromkeys(self.usage.features, "feature")
        roles |= {name: ROLE_KEYWORDS[role] for role, names in self.usage.roles.items() for name in names}
        described, query = [], self.usage.roles.get("query", ())
        for name in (name for name in self.columns.fields if name not in self.columns.elements):
            role = roles.get(name, "dropped")
            kind = self.kinds.in_words(name, as_number=name in roles and name not in query)
            if self.parsed.get(name, "number") != "number":
                kind = ColumnKind.TIME.value
            if name in decoder.encoders:
                kind = f"{len(decoder.encoders[name].codes):,} {'categories' if role == 'feature' else 'classes'}"
            described.append(ColumnDescription(name, role, kind))
        return described
