"""Categories: counting the names in a column, choosing their codes, and encoding the column."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, filterfalse, repeat
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.category_names import (
    canonical,
    canonical_text,
    canonical_value,
    is_plain_value,
    is_surely_canonical,
    number_of,
    plain_name,
)
from distboost.data.decoding.values import dictionary_indices, to_names
from distboost.data.schema import MAX_CATEGORIES, Category
from distboost.data.sources.header import quantity
from distboost.data.sources.text_values import looks_numeric, parse_values
from distboost.data.spec import FileOptions, listed, option, quoted
from distboost.errors import DataError

_Name = TypeVar("_Name", str, int)

# A text column is taken for an identifier if at least this many cells are filled, and this share of them differ.
_IDENTIFIER_ROWS = 100
_IDENTIFIER_SHARE = 0.75
_LEAST_LOOKED_UP = 1024  # rows
_STRINGS = (pa.string(), pa.large_string())
_INTEGER = re.compile(r"-?[0-9]+")


@dataclass(frozen=True)
class CategoryEncoder:
    """Turns names into their codes, and unknown ones into NaN. Other spellings of a name, such as 3.0 for 3, match."""

    codes: dict[str, int]
    typed: bool = False  # whether the column stores numbers or dates, so that only the value of a name matters
    missing: np.float32 | None = None
    format_1: bool = False
    # The dictionary of the last column that had one, with its codes. A table's batches all have the same.
    _last: list[tuple[pa.Array, np.ndarray] | None] = field(default_factory=lambda: [None], compare=False, repr=False)

    def is_missing(self, name: str | None) -> bool:
        if name is None or self.missing is None:
            return name is None
        number = float(name) if name in ("inf", "-inf") else number_of(name)
        with np.errstate(over="ignore"):
            return number is not None and bool(np.float32(number) == self.missing)

    def code(self, name: str | None) -> float:
        if name is None or self.is_missing(name):
            return np.nan
        if name in self.codes:
            return self.codes[name]
        if self.format_1:
            return self.codes.get(plain_name(name), np.nan)
        matches = self._by_spelling.get(self._respell(name), ())
        return self.codes[matches[0]] if len(matches) == 1 else np.nan

    def names(self, array: pa.Array, column: str) -> tuple[list[str | None], np.ndarray]:
        return to_names(array, column, durations_in_seconds=not self.format_1)

    def encode(self, array: pa.Array, column: str) -> np.ndarray:
        """float32: each row's `code`."""
        # Arrow hashes all the categories anew for each call, which only a long column repays.
        if len(array) < _LEAST_LOOKED_UP + len(self.codes) // 4 or array.type not in _STRINGS or self.typed:
            return self._encode_distinct(array, column)
        names, exact = self._value_set
        places = pc.index_in(array, names.cast(array.type))
        found: np.ndarray = np.from_dlpack(places.fill_null(len(names)) if places.null_count else places)
        codes = exact.take(found)
        if places.null_count > array.null_count:
            others = np.flatnonzero(np.isnan(codes))
            codes[others] = self._encode_distinct(array.take(others), column)
        return codes

    @cached_property
    def _value_set(self) -> tuple[pa.Array, np.ndarray]:
        """The names that need no respelling, and their codes followed by NaN."""
        return pa.array(list(self._exact_codes), pa.string()), np.array(
            [*self._exact_codes.values(), np.nan], np.float32
        )

    def _encode_distinct(self, array: pa.Array, column: str) -> np.ndarray:
        has_dictionary = pa.types.is_dictionary(array.type)
        if has_dictionary and (last := self._last[0]) and last[0].equals(array.dictionary):
            return last[1].take(dictionary_indices(array))
        distinct, indices = self.names(array, column)
        if self.typed and not self.format_1 and self._has_variants:
            self._refuse_variants(distinct, column)
        codes = self.codes_of(distinct)
        if has_dictionary:
            self._last[0] = array.dictionary, codes
        return codes.take(indices)

    def codes_of(self, names: list[str | None]) -> np.ndarray:
        """float32: the `code` of each."""
        codes = np.fromiter(map(self._exact_codes.get, names, repeat(-1)), np.float32, len(names))
        for place in np.flatnonzero(codes < 0).tolist():
            codes[place] = self.code(names[place])
        return codes

    @cached_property
    def _exact_codes(self) -> Mapping[Any, int]:
        if self.missing is None:
            return self.codes
        return {name: code for name, code in self.codes.items() if not self.is_missing(name)}

    def _refuse_variants(self, distinct: list[str | None], column: str) -> None:
        for name in filter(None, distinct):
            if len(matches := self._by_spelling.get(canonical(name), ())) > 1:
                raise DataError(
                    f"Column {quoted(column)} has the value {name}, which could be any of the categories "
                    f"{listed(matches)}. Store the column as text."
                )

    @cached_property
    def _respell(self) -> Callable[[str], str]:
        # Among words, "1.10" is a name of its own and not the number 1.1.
        return canonical if self.typed or all(map(canonical_value, self.codes)) else canonical_text

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.codes:
            found.setdefault(self._respell(name), []).append(name)
        return found

    @cached_property
    def _has_variants(self) -> bool:
        return not all(map(is_surely_canonical, self.codes)) and len(self._by_spelling) < len(self.codes)


@dataclass
class ValueCounts:
    """How often each new name occurs in a column. Past `MAX_CATEGORIES` names, only `rows` goes on counting."""

    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    declared: bool = False
    levels: list[str] = field(default_factory=list)  # for a column whose type declares its levels: the new ones
    levels_agree: bool = True  # whether one fragment's levels include those of all others, in the same order

    @property
    def overflowed(self) -> bool:
        return max(len(self.counts), len(self.levels)) > MAX_CATEGORIES

    def names(self) -> list[str]:
        return self.levels if self.declared else list(self.counts)

    def in_order(self, categories: list[_Name]) -> list[_Name]:
        """Keep the declared order if there is one, and otherwise sort. `categories` match `names()` one to one."""
        return categories if self.declared and self.levels_agree else sorted(categories)

    def count(self, distinct: list[str | None], indices: np.ndarray, known: CategoryEncoder) -> None:
        sizes = np.bincount(indices, minlength=len(distinct))
        is_new = (sizes > 0) | self.declared
        is_new[-1] = False
        if known.missing is not None or distinct.count(None) > 1:
            is_new[is_new] = [not known.is_missing(name) for name in compress(distinct, is_new.tolist())]
        if known.codes:
            is_new[is_new] = np.isnan(known.codes_of(list(compress(distinct, is_new.tolist()))))
        levels, sizes = cast(list[str], list(compress(distinct, is_new.tolist()))), sizes[is_new]
        found = ValueCounts(rows=int(sizes.sum()), levels=list(dict.fromkeys(levels)) if self.declared else [])
        names, counts = list(compress(levels, sizes.tolist())), sizes[sizes > 0].tolist()
        found.counts.update(dict(zip(names, counts, strict=True)))
        if len(found.counts) < len(names):  # a dictionary may repeat a name
            found.counts.clear()
            for name, count in zip(names, counts, strict=True):
                found.counts[name] += count
        self.include(found)

    def include(self, other: "ValueCounts") -> None:
        self.rows += other.rows
        self.levels_agree &= other.levels_agree
        if not self.overflowed:
            self.counts.update(other.counts)
            if self.declared and other.levels != self.levels:
                self._merge_levels(other.levels)

    def _merge_levels(self, levels: list[str]) -> None:
        if not self.levels:
            self.levels = levels.copy()
            return
        short, long = sorted((levels, self.levels), key=len)
        rest = iter(long)
        self.levels_agree &= all(level in rest for level in short)
        self.levels = list(dict.fromkeys(long + short))


@dataclass
class SpellingVariants:
    """Finds two spellings of one value, such as "1.1" and "1.10". If one file has both, they are two categories."""

    differ: bool = False
    _source: str = ""
    _in_source: set[str] = field(default_factory=set)
    _names: dict[str, int] = field(default_factory=dict)  # of all sources, in order. Only the keys matter
    _respelled: dict[str, str] = field(default_factory=dict)  # the canonical spelling of those that have another

    def add(self, source: str, seen: ValueCounts) -> None:
        """The fragments of one file must be added one after another."""
        if source != self._source:
            self._source, self._in_source = source, set()
        if self.differ or len(self._names) > MAX_CATEGORIES:
            return
        for name in filterfalse(is_surely_canonical, filterfalse(self._names.__contains__, seen.counts)):
            if (value := canonical(name)) != name:
                self._respelled[name] = value
        self._names.update(seen.counts)
        before = len(self._in_source)
        self._in_source.update(seen.counts)
        self.differ = len(self._in_source) > before and bool(self._spelled_twice(self._in_source))

    def variants(self) -> list[str]:
        """Some spellings of one value, if there are any."""
        twice = self._spelled_twice(self._names)
        values = {name: self._respelled.get(name, name) for name in self._names} if twice else {}
        first = next((value for value in values.values() if value in twice), None)
        return [name for name, value in values.items() if value == first]

    def _spelled_twice(self, names: Container[str]) -> set[str]:
        counts = Counter(value for name, value in self._respelled.items() if name in names)
        return {
            value for value, count in counts.items() if count + (value in names and value not in self._respelled) > 1
        }


def parsed_quantity(seen: ValueCounts, options: FileOptions) -> str | None:
    """The `quantity` of the names if they all parse as numbers, dates or durations, and otherwise None."""
    parsed = parse_values(pa.array(list(seen.counts), pa.string()), options)
    return None if parsed is None else quantity(parsed.type)


def mostly_numbers(seen: ValueCounts) -> bool:
    """Whether most cells, or most distinct values, look like numbers. A word for "unknown" can fill most cells."""
    numeric = list(map(seen.counts.__getitem__, filter(looks_numeric, seen.counts)))
    return 2 * sum(numeric) > seen.counts.total() or 2 * len(numeric) > len(seen.counts)


def check_category_count(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(
            f"Column {quoted(name)} has more than {MAX_CATEGORIES:,} categories, which is the limit. "
            f"Merge the rare ones and remove unused levels, or leave it out with {option('drop')}."
        )


def check_undeclared(name: str, seen: ValueCounts) -> None:
    """Refuse an identifier, and warn of numbers stored as text, in a column that is not listed as categorical."""
    distinct = len(seen.counts)
    if seen.rows >= _IDENTIFIER_ROWS and distinct > _IDENTIFIER_SHARE * seen.rows:
        raise DataError(
            f"Column {quoted(name)} has {distinct:,} different values in {seen.rows:,} rows, such as "
            f"{quoted(next(iter(seen.counts)))}. Trees would only memorise them. Leave it out with {option('drop')}, "
            f"or list it in {option('categorical')} to use it anyway."
        )
    if mostly_numbers(seen):
        warnings.warn(
            f"Column {quoted(name)} is stored as text, so values such as {listed(list(seen.counts)[:3])} are "
            f"categories without an order. Convert it if they are numbers; if not, list it in {option('categorical')}.",
            stacklevel=2,
        )


def new_categories(
    column: str, seen: ValueCounts, spellings: SpellingVariants, known: tuple[Category, ...], *, text: bool, typed: bool
) -> tuple[Category, ...]:
    """The known categories, then the new ones: in their declared order if they have one, and otherwise sorted.

    `text` says that some fragment stores the column as text, and `typed` that one stores it as numbers or dates.
    """
    names = seen.names()
    integers = isinstance(known[0], int) if known else typed or not text
    # Postal codes with leading zeros are numbers to every other reader of CSV files.
    padded = not (text or spellings.variants()) and all(map(_INTEGER.fullmatch, names))
    if (padded or all(map(canonical_value if typed else is_plain_value, names))) and (typed or integers):
        values = list(dict.fromkeys(map(canonical, names)))
        if typed and spellings.differ and not all(map(is_plain_value, names)):
            raise _two_spellings(column, spellings.variants())
        if integers and all(map(_INTEGER.fullmatch, values)):
            whole = (*known, *seen.in_order([int(value) for value in values]))
            if fit_type(whole, "int64") or fit_type(whole, "uint64"):
                return whole
        if typed or not spellings.differ:
            return (*map(str, known), *seen.in_order(values))
    if (typed or not spellings.differ) and (variants := spellings.variants()):
        raise _two_spellings(column, variants)
    if typed and (value := next(filter(canonical_value, names), None)):
        for name in names:
            if looks_numeric(name) and not canonical_value(name):  # such as "1,500" beside 1500
                raise _two_spellings(column, [value, name])
    return (*map(str, known), *seen.in_order(names))


def are_numbers(categories: tuple[Category, ...]) -> bool:
    return bool(categories) and all(number_of(name) is not None and is_plain_value(str(name)) for name in categories)


def fit_type(categories: tuple[Category, ...], integer_type: str) -> bool:
    bounds = np.iinfo(integer_type)
    return all(isinstance(name, int) and bounds.min <= name <= bounds.max for name in categories)


def _two_spellings(column: str, variants: list[str]) -> DataError:
    return DataError(
        f"Column {quoted(column)} has {listed(variants)} in different parts of the data, which may or may not be one "
        "category. Spell each category in one way, and store the column with one type."
    )
