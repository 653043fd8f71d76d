"""What the names found in a column amount to: numbers after all, a dictionary of categories, or a refusal."""

import re
import warnings

import pyarrow as pa

from distboost.data.limits import MAX_CATEGORIES
from distboost.data.request import FileOptions, listed, option, quoted
from distboost.data.schema import Category
from distboost.data.tabular import spelling
from distboost.data.tabular.values import Tally, plain_name
from distboost.errors import DataError

# A text column is taken for an identifier if at least this many cells are filled, and this share of them differ.
_IDENTIFIER_ROWS = 100
_IDENTIFIER_SHARE = 0.75
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def all_numbers(tally: Tally, options: FileOptions) -> bool:
    return spelling.parse(pa.array(list(tally.counts), pa.string()), options) is not None


def mostly_numbers(tally: Tally) -> bool:
    """By cells or by distinct values, since a word for "unknown" can fill most cells of a numeric column."""
    numeric = [count for name, count in tally.counts.items() if spelling.looks_numeric(name)]
    return 2 * sum(numeric) > tally.counts.total() or 2 * len(numeric) > len(tally.counts)


def check_count(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(
            f"Column {quoted(name)} has more than {MAX_CATEGORIES:,} categories, which is the limit. "
            f"Merge the rare ones, or leave it out with {option('drop')}."
        )


def check_undeclared(name: str, tally: Tally) -> None:
    """A text column that the user has not said to be categorical."""
    distinct = len(tally.counts)
    if tally.rows >= _IDENTIFIER_ROWS and distinct > _IDENTIFIER_SHARE * tally.rows:
        raise DataError(
            f"Column {quoted(name)} has {distinct:,} different values in {tally.rows:,} rows, such as "
            f"{quoted(next(iter(tally.counts)))}. Trees would only memorise them. Leave it out with {option('drop')}, "
            f"or list it in {option('categorical')} to use it anyway."
        )
    if mostly_numbers(tally):
        warnings.warn(
            f"Column {quoted(name)} is stored as text, so values such as {listed(list(tally.counts)[:3])} are "
            f"categories without an order. Convert it if they are numbers; if not, list it in {option('categorical')}.",
            stacklevel=2,
        )


def new_categories(tally: Tally, known: tuple[Category, ...], *, text: bool) -> tuple[Category, ...]:
    """The known categories, then the new ones in order. They may be integers, unless the column's type is `text`."""
    plain = {plain_name(name) for name in tally.counts}
    wants_integers = isinstance(known[0], int) if known else not text
    if wants_integers and all(_INTEGER.fullmatch(name) for name in plain):
        return (*known, *sorted(map(int, plain)))
    return (*map(str, known), *sorted(tally.counts))
