"""The user's options for a data set, and what the caller needs from it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from distboost.data.filters import Labelled, Latest, RowFilter, Where
from distboost.data.schema import Schema
from distboost.errors import DataError, ParameterError

ColumnKey = str | int  # a name or a position

FORMATS = ("parquet", "csv", "tsv", "libsvm", "arrow")
# DMatrix's keyword for each role that a column can have, other than that of a feature.
ROLE_KEYWORDS = {
    "label": "label",
    "weight": "weight",
    "base_margin": "base_margin",
    "lower_bound": "label_lower_bound",
    "upper_bound": "label_upper_bound",
    "query": "qid",
}
_FLAGS = {"filters": "where", "by": "valid-by"}


class ColumnError(DataError):
    """A problem that goes away with one column, or with one name in the options. A dry run goes on without it."""

    def __init__(self, message: str, column: ColumnKey | None = None) -> None:
        super().__init__(message)
        self.column = column
        self.others: list[ColumnError] = []  # the problems that were found along with it

    @staticmethod
    def raise_first(errors: "list[ColumnError]") -> None:
        if errors:
            errors[0].others = errors[1:]
            raise errors[0]


class AbsentColumn(ColumnError):
    """An option names a column that the data lacks."""


class TargetError(ColumnError):
    """Some rows have a target that cannot be trained on."""


@contextmanager
def about_column(column: ColumnKey, errors: list[ColumnError] | None = None) -> Iterator[None]:
    """Put a `DataError` down to this column. If there are `errors`, add it to them instead of raising it."""
    try:
        yield
    except DataError as error:
        found = error if isinstance(error, ColumnError) else ColumnError(str(error), column)
        if errors is None:
            raise found from None
        errors.append(found)


def option(keyword: str) -> str:
    """An option as messages name it: for Python and for the command."""
    return f"{keyword}= (--{_FLAGS.get(keyword, keyword.replace('_', '-'))})"


@contextmanager
def option_given_as(keyword: str, name: str, columns: Sequence[ColumnKey] | None = None) -> Iterator[None]:
    """Where the user's option `name` is passed on as `keyword`, make errors name the former.

    If the user may have given `keyword` too, `columns` limits this to the errors about those.
    """
    try:
        yield
    except DataError as error:
        if columns is None or (isinstance(error, ColumnError) and error.column in columns):
            error.args = (str(error).replace(option(keyword), name),)
        raise


def listed(names: Sequence[object], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(quoted(name) for name in names[:limit]) + more


def repeats(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:28]}...{text[-28:]}"


@dataclass(frozen=True)
class FileOptions:
    """How files are written. None means that it is worked out from each file, or is the usual."""

    format: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing_text: tuple[str, ...] | None = None
    indexing_mode: str | None = None  # LIBSVM's first index, or "-1" to find it. As in XGBoost, it is given in the URI

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ParameterError(f"{option('format')} must be one of {listed(FORMATS)}, not {self.format!r}.")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0'):
            raise ParameterError(f"{option('delimiter')} must be one ASCII character, not {self.delimiter!r}.")
        if self.header not in (None, True, False):
            raise ParameterError(f"{option('header')} must be True or False, not {self.header!r}.")
        if self.skip_rows is not None and (not isinstance(self.skip_rows, int) or self.skip_rows < 0):
            raise ParameterError(f"{option('skip_rows')} must be a count of lines, not {self.skip_rows!r}.")
        if self.decimal not in (None, ".", ","):
            raise ParameterError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.thousands is not None and (len(self.thousands) != 1 or self.thousands == (self.decimal or ".")):
            raise ParameterError(f"{option('thousands')} must be one character, other than {option('decimal')}.")
        if self.indexing_mode not in (None, "0", "1", "-1"):
            raise ParameterError(f"indexing_mode must be 0, 1 or -1, not {self.indexing_mode!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ParameterError(f"{option('encoding')} names no known encoding: {self.encoding!r}.") from None

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]


@dataclass(frozen=True)
class DataSpec:
    roles: dict[str, tuple[ColumnKey, ...]] = field(default_factory=dict)  # by the keys of ROLE_KEYWORDS
    features: tuple[ColumnKey, ...] | None = None
    drop: tuple[ColumnKey, ...] = ()
    categorical: tuple[ColumnKey, ...] = ()
    feature_names: tuple[str, ...] | None = None
    feature_types: tuple[str, ...] | None = None
    missing: float | None = None
    enable_categorical: bool = True
    positive_label: str | None = None
    files: FileOptions = FileOptions()
    filters: tuple[RowFilter, ...] = ()  # applied in turn

    arrays: frozenset[str] = frozenset()  # the roles that arrays fill, so that the source need not
    reference: Schema | None = None
    extend: bool = False
    labelled: bool = True
    binned: bool = True
    carry: tuple[ColumnKey, ...] = ()
    verbatim: bool = True  # if not, carried cells of a text file are cleaned
    resumed: tuple[str, ...] = ()  # a checkpoint's features; a saved index that is among them stays a feature
    targets_only: bool = False
    checks_targets: bool = True  # a dry run goes on without, once it has noted their problems
    holds_out: bool = False  # if so, queries decide which rows are selected, even without labels

    @property
    def training(self) -> bool:
        """Whether these rows decide, or add to, a schema."""
        return self.reference is None or self.extend

    @property
    def checks_precision(self) -> bool:
        """Whether features are checked for values that float32 cannot tell apart."""
        return self.training and self.labelled and not self.targets_only

    @property
    def marker(self) -> np.float32 | None:
        """The value that means "missing" beside NaN. Values are compared with it as float32, as in XGBoost."""
        if self.missing is None or np.isnan(self.missing):
            return None
        with np.errstate(over="ignore"):
            return np.float32(self.missing)

    @property
    def where(self) -> Where | None:
        """The filter that sources may use to leave whole files out."""
        return self.filters[0] if self.filters and isinstance(self.filters[0], Where) else None

    def says_codes(self, feature: int) -> bool:
        return "c" in (self.feature_types or ())[feature : feature + 1]

    def wants(self, role: str) -> bool:
        return role not in self.arrays and (
            self.labelled or role == "base_margin" or (role == "query" and self.holds_out)
        )

    def column_options(self) -> list[str]:
        """The options in use that pick columns."""
        used = {"features": self.features, "drop": self.drop, "categorical": self.categorical, "keep": self.carry}
        roles = [ROLE_KEYWORDS[role] for role in self.roles]
        return roles + [name for name, keys in used.items() if keys] + self.filter_options()

    def filter_options(self) -> list[str]:
        keywords = {Labelled: "drop_unlabeled", Latest: "by"}
        return list(dict.fromkeys(keywords.get(type(each), "filters") for each in self.filters))
