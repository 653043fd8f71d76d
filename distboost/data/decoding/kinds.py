"""Each column's kind over all fragments, and whether it is read as names or as numbers.

For a trained model, XGBoost matches a category column by name if the model stores names, and otherwise takes the
column's own codes. It always takes plain numbers as codes. What it accepts is read here in the same way or refused.
"""

import enum
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from distboost.data.category_names import number_of
from distboost.data.decoding.categories import CategoryEncoder, ValueCounts
from distboost.data.decoding.roles import ColumnUsage, UnifiedHeader
from distboost.data.decoding.scans import StatisticsScan, filled_columns
from distboost.data.labels import needs_classes
from distboost.data.schema import CODE_LIMIT, Category, Schema
from distboost.data.sources.base import Scan
from distboost.data.sources.header import ColumnKind, Field, Origin, TabularFragment
from distboost.data.spec import ColumnError, DataSpec, option, quoted
from distboost.errors import DataError

# A column may have one of these in one file, and any kind in another.
_COMPATIBLE_WITH_ALL = (ColumnKind.NULL, ColumnKind.UNTYPED)
_BOOLEANS = ("false", "true")
_NARROW = {pa.type_for_alias(name).id for name in ("null", "bool", "i1", "u1", "i2", "u2", "f2", "f4")}


class ColumnKinds:
    def __init__(
        self,
        columns: UnifiedHeader,
        usage: ColumnUsage,
        spec: DataSpec,
        fragments: Sequence[TabularFragment],
        scan: Scan,
    ) -> None:
        self._fields = dict(columns.fields)
        self._usage, self._spec, self._fragments = usage, spec, fragments
        used = [*usage.features, *(name for names in usage.roles.values() for name in names)]
        for name in (*used, *usage.carried):
            self._refuse_periods(name)
        for name in used:
            self._refuse_nested(name)
        if clashing := tuple(name for name in used if len(self._resolved(name)) > 1):
            self._forget_empty(clashing, fragments, scan)
        self.kind = {name: self._unified(name) for name in used}
        self.coded: dict[str, tuple[Category, ...]] = {}  # the columns read as names, with the names known already
        self.undecided: set[str] = set()  # those of them that may yet prove to be numbers
        self.by_dictionary_code: set[str] = set()
        self._value_coded: set[str] = set()
        self.format_1 = spec.reference is not None and spec.reference.format_1
        if spec.reference is None:
            self._choose_features()
        else:
            self._follow(spec.reference, fragments[0])
        self._choose_label()

    def has_dictionary(self, name: str) -> bool:
        """Whether the column's own type says that it is categorical."""
        return any(pa.types.is_dictionary(field.type) for field in self._fields[name])

    def declared(self, name: str) -> bool:
        """Whether the column's type fixes the order of its categories, in every fragment."""
        fields = [field for field in self._fields[name] if field.kind is not ColumnKind.NULL]
        return bool(fields) and all(field.declared for field in fields) and not self.format_1

    def typed(self, name: str) -> bool:
        """Whether some fragment stores the column as numbers or dates, rather than as text."""
        return any(f.kind in (ColumnKind.NUMBER, ColumnKind.TIME) and f.type != pa.string() for f in self._fields[name])

    def holds_numbers(self, name: str) -> bool:
        """Whether its cells, which are read as names, may be plain numbers."""
        return (self.typed(name) or self.kind[name] is not ColumnKind.TEXT) and not self.has_dictionary(name)

    def integer_type(self, name: str) -> str:
        """numpy's name for the type of its integer levels."""
        levels = self.common_type(name)
        return str(levels) if self.declared(name) and pa.types.is_integer(levels) else "int64"

    def feature_type(self, name: str) -> str:
        """XGBoost's name for the type of a column of numbers. CSV declares no integers, so it holds floats."""
        fields = [field for field in self._fields[name] if field.kind is not ColumnKind.NULL]
        found = {field.feature_type for field in fields if not field.in_path}
        if any(field.in_path for field in fields):
            keys = filter(None, {fragment.header.constants.get(name) for fragment in self._fragments})
            found |= {
                "int" if key.removeprefix("-").isdigit() else "i" if key.lower() in _BOOLEANS else "float"
                for key in keys
            }
        return found.pop() if len(found) == 1 else "float"

    def quantity(self, name: str) -> str:
        """The `quantity` of the column's type. Only its cells can tell for an untyped one."""
        return next((field.quantity for field in self._fields[name] if field.kind is ColumnKind.TIME), "number")

    def encoder(self, name: str, categories: tuple[Category, ...]) -> CategoryEncoder:
        marked = not self.format_1 and self.holds_numbers(name) and name in self._usage.categorical | self._value_coded
        missing = self._spec.marker if marked and name not in self._usage.roles.get("label", ()) else None
        codes = dict(zip(map(str, categories), range(len(categories)), strict=True))
        return CategoryEncoder(codes, typed=self.typed(name), missing=missing, format_1=self.format_1)

    def is_wide(self, name: str) -> bool:
        """Whether the column can hold more digits than float32."""
        return any(field.type.id not in _NARROW for field in self._fields[name])

    def common_type(self, name: str) -> pa.DataType:
        """A type that holds the column's values from every fragment."""
        types = {f.type.value_type if pa.types.is_dictionary(f.type) else f.type for f in self._fields[name]}
        schemas = [pa.schema({name: pa.large_string() if each == pa.string_view() else each}) for each in types]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            return pa.string()

    def in_words(self, name: str, *, as_number: bool) -> str:
        kinds = {field.kind for field in self._fields[name]} - {ColumnKind.NULL} or {ColumnKind.NULL}
        kinds = kinds - {ColumnKind.UNTYPED} or {ColumnKind.NUMBER if as_number else ColumnKind.TEXT}
        return ", ".join(sorted(kind.value for kind in kinds))

    def _choose_features(self) -> None:
        for name in self._usage.features:
            if name in self._usage.categorical or self.has_dictionary(name) or self.kind[name] is ColumnKind.TEXT:
                self.coded[name] = ()
            elif self.kind[name] is ColumnKind.UNTYPED:
                self.coded[name] = ()
                self.undecided.add(name)

    def _follow(self, reference: Schema, fragment: TabularFragment) -> None:
        for index, name in enumerate(self._usage.features):
            dictionary = self.has_dictionary(name)
            if not (dictionary or reference.is_categorical(index)):
                continue
            listed = name in self._usage.categorical
            column = _FeatureColumn(name, self.kind[name], dictionary, self.declared(name), listed, fragment)
            reading = _interpretation(column, index, reference, self._spec)
            if reading is Interpretation.NAMES:
                self.coded[name] = reference.categories[index]
            elif reading is Interpretation.DICTIONARY_CODES:
                self.by_dictionary_code.add(name)
            if index in reference.value_coded:
                self._value_coded.add(name)

    def _choose_label(self) -> None:
        reference = self._spec.reference
        for name in self._usage.roles.get("label", ()):
            if needs_classes(self._spec) or name in self._usage.categorical or self.kind[name] is ColumnKind.TEXT:
                self.coded[name] = (reference.class_names or ()) if reference else ()
            elif self.kind[name] is ColumnKind.UNTYPED:
                self.coded[name] = ()
                self.undecided.add(name)

    def _refuse_periods(self, name: str) -> None:
        for field, source in self._fields[name].items():
            if field.extension == "pandas.period":
                raise ColumnError(
                    f"Column {quoted(name)} of {source} has the type pandas.period, which only pandas can turn into "
                    f"dates. Convert it with .dt.to_timestamp() first, or leave it out with {option('drop')}.",
                    name,
                )

    def _refuse_nested(self, name: str) -> None:
        for field, source in self._fields[name].items():
            if field.kind is ColumnKind.NESTED:
                raise ColumnError(
                    f"Column {quoted(name)} of {source} has the type {field.extension or field.type}, which is neither "
                    "a number, a name nor a list of numbers that can become columns of their own. Flatten or convert "
                    f"it, or leave it out with {option('drop')}.",
                    name,
                )

    def _resolved(self, name: str) -> dict[ColumnKind, tuple[Field, str]]:
        return {
            field.kind: (field, source)
            for field, source in self._fields[name].items()
            if field.kind not in _COMPATIBLE_WITH_ALL
        }

    def _forget_empty(self, names: tuple[str, ...], fragments: Sequence[TabularFragment], scan: Scan) -> None:
        """Ignore a column's type in the fragments where it has no values, since writers make one up there."""
        filled = scan(partial(filled_columns, names), fragments)
        for name in names:
            self._fields[name] = {}
            for fragment, found in zip(fragments, filled, strict=True):
                if name in found:
                    self._fields[name].setdefault(fragment.header.fields[name], fragment.header.source)

    def _unified(self, name: str) -> ColumnKind:
        resolved = self._resolved(name)
        if len(resolved) > 1 and name not in self._usage.categorical:
            (one, here), (other, there), *_ = resolved.values()
            raise ColumnError(
                f"Column {quoted(name)} is {_in_words(one)} in {here} but {_in_words(other)} in {there}. "
                f"Give it one type, or leave it out with {option('drop')}.",
                name,
            )
        if ColumnKind.TEXT in resolved:
            return ColumnKind.TEXT
        if any(field.kind is ColumnKind.UNTYPED for field in self._fields[name]):
            return ColumnKind.UNTYPED
        return next(iter(resolved), ColumnKind.NULL)


def _in_words(field: Field) -> str:
    return "text" if field.kind is ColumnKind.TEXT else f"a {field.kind.value}"


class Interpretation(enum.Enum):
    NAMES = "by the names of its categories"
    NUMBERS = "as it is: numbers, or the model's codes"
    DICTIONARY_CODES = "by the codes of its own dictionary"


class _FeatureColumn(NamedTuple):
    name: str
    kind: ColumnKind
    dictionary: bool
    declared: bool
    listed: bool  # in `categorical`
    fragment: TabularFragment  # the first, which for an array or a table is the only one

    @property
    def origin(self) -> Origin:
        return self.fragment.header.origin

    def count_values(self, spec: DataSpec) -> ValueCounts:
        declared = frozenset([self.name] if self.declared else [])
        task = StatisticsScan({self.name: CategoryEncoder({})}, {}, False, spec.files, declared)
        return task(self.fragment).counts[self.name]


def _interpretation(column: _FeatureColumn, feature: int, model: Schema, spec: DataSpec) -> Interpretation:
    if model.format_1:
        return _as_in_format_1(column, feature, model, spec)
    if column.dictionary and column.origin is Origin.TABLE:
        _check_marker(column, model, spec)
    if feature in model.categories:
        return _with_names(column, feature, model, spec)
    if model.is_categorical(feature):
        return _without_names(column, spec)
    has_codes = column.origin is Origin.TABLE and column.declared and column.kind is not ColumnKind.TIME
    if has_codes and not _levels_are_codes(column.count_values(spec)):
        raise DataError(
            f"Column {quoted(column.name)} is a category, but the model's feature is a number, so it could mean its "
            "values or its codes. Pass the one that the model was trained on: astype(float), or cat.codes."
        )
    return Interpretation.NUMBERS


def _with_names(column: _FeatureColumn, feature: int, model: Schema, spec: DataSpec) -> Interpretation:
    names = model.categories[feature]
    plain = column.kind is ColumnKind.NUMBER and not column.dictionary and column.origin in (Origin.TABLE, Origin.ARRAY)
    if not plain or column.listed or not names:
        return Interpretation.NAMES
    if feature in model.value_coded:
        # XGBoost refuses the model because of this feature's name, but only if both the data and the model have names.
        if (column.origin is Origin.ARRAY or not model.feature_names) and not model.value_is_code(feature):
            raise DataError(
                f"Feature {model.mention(feature)} has categories that are not whole numbers from 0 to "
                f"{CODE_LIMIT - 1:,}, so XGBoost would read these numbers in another way. List the column in "
                f"{option('categorical')} as in training{', or pass a table' * bool(model.feature_names)}."
            )
        return Interpretation.NAMES
    if feature not in model.ambiguous_codes:
        return Interpretation.NAMES if spec.extend and isinstance(names[0], int) else Interpretation.NUMBERS
    if column.origin is Origin.ARRAY:
        if not spec.says_codes(feature):
            _check_array_codes(column, feature, model, spec)
    elif column.count_values(spec).rows:
        raise DataError(
            f"Column {quoted(column.name)} holds plain numbers, which could be the names or the codes of the model's "
            f"categories. If they are names, make the column a category or list it in {option('categorical')}. If they "
            "are codes, pass an array, or make it a category with Categorical.from_codes."
        )
    return Interpretation.NUMBERS


def _check_array_codes(column: _FeatureColumn, feature: int, model: Schema, spec: DataSpec) -> None:
    codes = {number_of(name): code for code, name in enumerate(model.categories[feature])}
    count = len(model.categories[feature])
    values = {number for name in column.count_values(spec).counts if (number := number_of(name)) is not None}
    misread = sorted(value for value in values if codes.get(value, value) != value)
    advice = f"If it holds names, list it in {option('categorical')} or pass a table."
    if no_codes := [value for value in misread if value not in range(count)]:
        raise DataError(
            f"An array holds the codes of categories, from 0 to {count - 1} for feature {model.mention(feature)}, but "
            f"this one has {no_codes[0]:g}, which is the name of one. {advice}"
        )
    if misread and values <= codes.keys():
        warnings.warn(
            f"Feature {model.mention(feature)} is read as the codes of its categories, as in XGBoost, although its "
            f"numbers are also their names. {advice} If it holds codes, feature_types with 'c' says so.",
            stacklevel=2,
        )


def _without_names(column: _FeatureColumn, spec: DataSpec) -> Interpretation:
    if column.declared and column.origin is Origin.TABLE:
        seen = column.count_values(spec)
        if not _levels_are_codes(seen) and all(number_of(level) is not None for level in seen.levels):
            warnings.warn(
                f"The model stores no names of categories, so column {quoted(column.name)} is read by its codes, as in "
                "XGBoost, and not by its values. Its levels must be those of training, in the same order.",
                stacklevel=2,
            )
        return Interpretation.DICTIONARY_CODES
    if column.kind is ColumnKind.TEXT or column.dictionary:
        raise _stores_no_names(column)
    return Interpretation.NUMBERS


def _as_in_format_1(column: _FeatureColumn, feature: int, model: Schema, spec: DataSpec) -> Interpretation:
    """In format 1, tables hold names. So do arrays, for integer names, unless `feature_types` says they are codes."""
    names = model.categories.get(feature)
    if names is None:
        if model.is_categorical(feature) and column.kind is ColumnKind.TEXT:
            raise _stores_no_names(column)
        return Interpretation.NUMBERS
    integers = bool(names) and isinstance(names[0], int) and "c" not in (spec.feature_types or ())
    return Interpretation.NAMES if column.origin is not Origin.ARRAY or integers else Interpretation.NUMBERS


def _check_marker(column: _FeatureColumn, model: Schema, spec: DataSpec) -> None:
    """Refuse a `missing` that is also a code. XGBoost compares it with the codes, and so loses that category."""
    marker = spec.marker
    if marker is None or marker == model.missing or spec.extend or not column.declared:
        return
    if 0 <= marker < len(column.count_values(spec).levels):
        raise DataError(
            f"missing={marker:g} is also the code of a category in column {quoted(column.name)}, which it may or may "
            "not stand for. Put NaN where values are missing, and give no marker."
        )


def _levels_are_codes(seen: ValueCounts) -> bool:
    return all(number_of(level) == code for code, level in enumerate(seen.levels))


def _stores_no_names(column: _FeatureColumn) -> DataError:
    return DataError(
        f"Column {quoted(column.name)} holds names, but the model was trained on codes and stores no names. Pass the "
        "same integer codes as in training, or a table in memory whose category column has the same levels as then."
    )
