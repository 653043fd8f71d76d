"""The columns of all fragments as one list, and which of them are features, targets or unused."""

import fnmatch
import logging
import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from distboost.data.decoding.positional import check_feature_lists
from distboost.data.schema import Schema
from distboost.data.sources.header import Field, Header
from distboost.data.spec import ROLE_KEYWORDS, AbsentColumn, ColumnKey, DataSpec, listed, option, quoted
from distboost.errors import DataError, suggestion

log = logging.getLogger("distboost")

_TAKE_PATTERNS = ("features", "drop", "categorical")


class UnifiedHeader:
    """The columns of all the headers, in an order that is as close as possible to each header's own."""

    def __init__(self, headers: Sequence[Header]) -> None:
        filled = [header for header in headers if header.fields.keys() - header.constants] or headers[:1]
        _check_alike(filled)
        self.source = filled[0].source
        self.named = filled[0].named
        self.fields: dict[str, dict[Field, str]] = {}  # with the first source of each distinct field
        for header in filled:
            if header.fields.keys() - self.fields:
                self.fields = {name: self.fields.get(name, {}) for name in _merged(list(self.fields), header.fields)}
            for name, field in header.fields.items():
                self.fields[name].setdefault(field, header.source)
        self.elements = {name: elements for header in filled for name, elements in header.elements.items()}
        in_lists = set().union(*self.elements.values())
        stored = (name for name, fields in self.fields.items() if not all(field.in_path for field in fields))
        self.positions = [name for name in stored if name not in in_lists]
        if len(filled) > 1:
            _check_letter_case(self, filled)

    def get(self, key: ColumnKey) -> str | None:
        if isinstance(key, str):
            if (name := self.named_like(key)) is not None:
                return name
            if not re.fullmatch(r"-?\d{1,18}", key):
                return None
        position, count = int(key), len(self.positions)
        index_last = any(self.opt_in(name) and not name.startswith("(column ") for name in self.positions[-1:])
        if position < 0 and index_last:
            raise DataError(
                f"The position {position} may or may not count {quoted(self.positions[-1])}, the index that "
                f"{self.source} has after its columns. Give the column's name, or its position from 0."
            )
        return self.positions[position] if -count <= position < count else None

    def named_like(self, name: str) -> str | None:
        """The column of this name or, failing that, the only one that differs just in letter case or outer spaces."""
        if name in self.fields:
            return name
        matches = [column for column in self.fields if folded(column) == folded(name)]
        return matches[0] if len(matches) == 1 else None

    def find(self, key: ColumnKey, keyword: str) -> str:
        name = self.get(key)
        if name is None:
            raise AbsentColumn(f"{option(keyword)} names the column {quoted(key)}, {self.lacking(str(key))}", key)
        return name

    def matching(self, pattern: str, excluded: Collection[str]) -> list[str]:
        """The columns that match a pattern with `*`, `?` or `[...]`."""
        names = (name for name in self.fields if fnmatch.fnmatchcase(name, pattern))
        return [each for name in names for each in self.elements.get(name, [name]) if each not in excluded]

    def lacking(self, name: str) -> str:
        """The end of a sentence about a column that is not there."""
        if len(self.positions) == 1 and re.search(r"[ \t,;|]", self.positions[0]):
            return f"but {self.source} has the one column {listed(self.positions)}. Give its {option('delimiter')}."
        if not self.named:
            return (
                f"but {self.source} has no header, only the positions 0 to {len(self.positions) - 1}. "
                f"If its first line is a header, say so with {option('header')}."
            )
        hint = suggestion(name, self.fields)
        if not hint and any(name.startswith("(column ") for name in self.positions[1:]):
            hint = f" If the header takes several lines, skip all but the last with {option('skip_rows')}."
        return f"but {self.source} has only {listed(list(self.fields))}.{hint}"

    def opt_in(self, name: str) -> bool:
        return all(field.opt_in for field in self.fields[name])


@dataclass(frozen=True)
class ColumnUsage:
    features: tuple[str, ...]
    feature_names: tuple[str, ...] | None
    roles: dict[str, tuple[str, ...]]  # the columns of each target that is to be read
    categorical: frozenset[str]
    carried: tuple[str, ...]
    has_label: bool  # true even if the label is not to be read


def assign_roles(columns: UnifiedHeader, spec: DataSpec) -> ColumnUsage:
    roles = _named_roles(columns, spec)
    reference = spec.reference
    if reference is not None:
        unused = _unused(columns, spec, roles)
        roles |= _roles_as_trained(columns, unused, spec, reference)
    candidates = _candidates(columns, spec, roles)
    if spec.targets_only:
        features, names = [], None
    elif reference is not None:
        features, names = _matched(columns, candidates, spec, reference), reference.feature_names
    else:
        check_feature_lists(spec, len(candidates))
        # Without a header, positions serve as names only if later files could not be read without them.
        plain = not columns.named and len(candidates) + len(roles.get("label", ())) == len(columns.fields)
        features, names = candidates, spec.feature_names or (None if plain else tuple(candidates))
    categorical = _found(columns, spec.categorical, "categorical", required=reference is None, roles=roles)
    if reference is None and spec.enable_categorical and spec.feature_types is None:
        categorical += [name for name in features if any(field.was_dictionary for field in columns.fields[name])]
    return ColumnUsage(
        features=tuple(features),
        feature_names=names,
        roles={role: found for role, found in roles.items() if spec.wants(role)},
        categorical=frozenset(categorical),
        carried=tuple(_found(columns, spec.carry, "keep", required=True)),
        has_label=bool(roles.keys() & {"label", "lower_bound"}),
    )


def _found(
    columns: UnifiedHeader,
    keys: Sequence[ColumnKey],
    keyword: str,
    *,
    required: bool,
    roles: dict[str, tuple[str, ...]] | None = None,
) -> list[str]:
    """A list of numbers stands for its elements. A pattern does not match the columns that have `roles`."""
    names: list[str] = []
    for key in keys:
        if (name := columns.get(key)) is not None:
            names += [name] if keyword == "keep" else columns.elements.get(name, [name])
        elif isinstance(key, str) and keyword in _TAKE_PATTERNS and re.search(r"[*?\[]", key):
            on_request = () if keyword == "drop" else filter(columns.opt_in, columns.fields)
            names += (matches := columns.matching(key, set(on_request).union(*(roles or {}).values())))
            if required and not matches:
                raise AbsentColumn(f"{option(keyword)} has the pattern {quoted(key)}, {columns.lacking(key)}", key)
        elif required:
            columns.find(key, keyword)
    return list(dict.fromkeys(names))


def _named_roles(columns: UnifiedHeader, spec: DataSpec) -> dict[str, tuple[str, ...]]:
    roles = {}
    for role, keys in spec.roles.items():
        names = _found(columns, keys, ROLE_KEYWORDS[role], required=spec.wants(role))
        if max(len(keys), len(names)) > 1 and role not in ("label", "base_margin"):
            raise DataError(f"{option(ROLE_KEYWORDS[role])} takes one column, not {listed(names or keys)}.")
        if names:
            roles[role] = tuple(names)
    return roles


def _unused(columns: UnifiedHeader, spec: DataSpec, roles: dict[str, tuple[str, ...]]) -> list[str]:
    taken = set(_found(columns, spec.drop, "drop", required=spec.reference is None)).union(*roles.values())
    return [name for name in columns.fields if name not in taken and name not in columns.elements]


def _candidates(columns: UnifiedHeader, spec: DataSpec, roles: dict[str, tuple[str, ...]]) -> list[str]:
    """The columns that are features, as far as the user's options say."""
    first_time = spec.reference is None
    if spec.features is None:
        unused = _unused(columns, spec, roles)
        asked = _found(columns, spec.categorical, "categorical", required=False) + list(spec.resumed)
        opt_in = set(filter(columns.opt_in, unused)) - {name for name in asked if _is_named_index(columns, name)}
        if first_time and spec.labelled and not spec.targets_only:
            _mention_left_out(columns, [name for name in columns.positions if name in opt_in])
        return [name for name in unused if name not in opt_in]
    dropped = set(_found(columns, spec.drop, "drop", required=first_time))
    named = _found(columns, spec.features, "features", required=first_time, roles=roles)
    names = [name for name in named if name not in dropped]
    if leaked := [name for name in names if name in roles.get("label", ())]:
        raise DataError(f"The label, {listed(leaked)}, cannot be in {option('features')} too.")
    return names


def _is_named_index(columns: UnifiedHeader, name: str) -> bool:
    unnamed = name.startswith(("(column ", "__index_level_"))
    return name in columns.fields and columns.opt_in(name) and name in columns.positions and not unnamed


def _mention_left_out(columns: UnifiedHeader, names: list[str]) -> None:
    """Log the columns that are left out. A named index gets a warning, since it looks like any other column."""
    index = [name for name in names if _is_named_index(columns, name)]
    if index:
        log.warning(
            "Leaving out %s, the saved index of a data frame. To use it, list it in %s; to confirm this, in %s.",
            *(listed(index), option("features"), option("drop")),
        )
    if unnamed := [name for name in names if name not in index]:
        log.info("Leaving out %s, which has no name. To use it, list it in %s.", listed(unnamed), option("features"))


def _roles_as_trained(
    columns: UnifiedHeader, unused: list[str], spec: DataSpec, reference: Schema
) -> dict[str, tuple[str, ...]]:
    """Give spare columns the roles, such as label, that columns of the same names had in training."""
    has_names = columns.named and reference.feature_names is not None
    ordinary = [name for name in unused if not columns.opt_in(name)]
    spare = {name for name in unused if _is_named_index(columns, name)}
    spare.update(ordinary if has_names or len(ordinary) > reference.feature_count else ())
    trained = {"label": reference.label_names, "base_margin": reference.margin_names}
    if not spec.holds_out:  # the split must not depend on which model reads it
        trained["query"] = reference.query_names
    roles = {role: names for role, names in trained.items() if names and role not in spec.roles}
    roles = {role: names for role, names in roles.items() if spare.issuperset(names)}
    if reference.margin_names and "base_margin" not in {*roles, *spec.roles, *spec.arrays}:
        warnings.warn(
            f"The model was trained with the base margin {listed(reference.margin_names)}, which this data lacks, so "
            f"margins start from the model's intercept. Add the column, or give {option('base_margin')}.",
            stacklevel=2,
        )
    return roles


def _matched(columns: UnifiedHeader, candidates: list[str], spec: DataSpec, reference: Schema) -> list[str]:
    """The column for each of the reference's features."""
    check_feature_lists(spec, len(candidates))
    fits = len(candidates) == reference.feature_count
    named = columns.named or spec.feature_names is not None
    if reference.feature_names is None or (fits and not named):
        if not fits:
            raise DataError(
                f"The model has {reference.feature_count:,} features without names, but {columns.source} has "
                f"{len(candidates):,}. Leave out columns that are not features with {option('drop')}."
            )
        return candidates
    if spec.feature_names is None:
        found = by_name(columns.fields, reference.feature_names)
    else:
        found = dict(zip(spec.feature_names, candidates, strict=True))
    if absent := [name for name in reference.feature_names if name not in found]:
        raise DataError(f"The model needs {listed(absent)}, {columns.lacking(absent[0])}")
    features = [found[name] for name in reference.feature_names]
    _check_list_lengths(columns, set(candidates), set(features))
    if spec.extend and (unused := sorted(set(candidates) - set(features))):
        log.info("The model has no feature for %s, so training goes on without.", listed(unused))
    return features


def _check_list_lengths(columns: UnifiedHeader, candidates: set[str], features: set[str]) -> None:
    """Spare columns are ignored, but a list that is longer than in training is another list."""
    for name, elements in columns.elements.items():
        if elements[-1] in candidates - features and not features.isdisjoint(elements):
            raise DataError(
                f"Column {quoted(name)} has lists of length {len(elements):,}, but the model has no feature "
                f"{quoted(elements[-1])}. If training left it out, do so again with {option('drop')}."
            )


def by_name(columns: Collection[str], names: tuple[str, ...]) -> dict[str, str]:
    """Match features to columns by exact name first, and then whatever their letter case and outer spaces."""
    found = {name: name for name in names if name in columns}
    spare = {folded(column): column for column in columns if column not in found}
    return found | {name: spare.pop(folded(name)) for name in names if name not in found and folded(name) in spare}


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()


def _merged(known: list[str], names: dict[str, Field]) -> list[str]:
    """Insert each new name after the name that precedes it in its own header."""
    after: dict[str | None, list[str]] = {name: [] for name in [None, *known]}
    anchor = None
    for name in names:
        if name in after:
            anchor = name
        else:
            after[anchor].append(name)
    return after[None] + [name for first in known for name in (first, *after[first])]


def _check_alike(headers: Sequence[Header]) -> None:
    first = headers[0]
    for header in headers:
        if header.named != first.named:
            has, lacks = (first, header) if first.named else (header, first)
            raise DataError(
                f"{has.source} has a header, but {lacks.source} seems to have none. "
                f"If all the files have one, or none has, say so with {option('header')}."
            )
        if not header.named and len(header.fields) != len(first.fields):
            raise DataError(
                f"{first.source} has {len(first.fields)} columns and {header.source} has {len(header.fields)}. "
                "Without headers they cannot be matched."
            )


def _check_letter_case(columns: UnifiedHeader, headers: Sequence[Header]) -> None:
    """Refuse "Age" in one file and "age" in the next, which would be two features, each half missing."""
    seen: dict[str, str] = {}
    for name, fields in columns.fields.items():
        other = seen.setdefault(folded(name), name)
        if other != name and not any(name in header.fields and other in header.fields for header in headers):
            first, second = next(iter(columns.fields[other].values())), next(iter(fields.values()))
            raise DataError(f"A column is {quoted(other)} in {first} but {quoted(name)} in {second}. Give it one name.")
