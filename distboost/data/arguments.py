"""DMatrix's arguments, from the forms that users pass to the one form that is kept."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from distboost.data.batch import unmasked
from distboost.data.labels import class_name
from distboost.data.schema import FEATURE_TYPES
from distboost.data.spec import ROLE_KEYWORDS, ColumnKey, listed, repeats
from distboost.errors import DataError, ParameterError


def column_keys(keyword: str, value: Any) -> tuple[ColumnKey, ...]:
    keys: list[Any] = [value] if np.isscalar(value) else list(value)
    if not all(isinstance(key, str | numbers.Integral) and not isinstance(key, bool) for key in keys):
        raise ParameterError(f"{keyword} takes the names or positions of columns, not {value!r}.")
    return tuple(key if isinstance(key, str) else int(key) for key in keys)


def names_columns(value: Any, rows: int | None) -> bool:
    """Whether a target is given as columns of the data, rather than as values. A list of numbers is always values."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value):
        return len(value) != rows and len(set(value)) == len(value)
    return isinstance(value, str | numbers.Integral)


def target_array(role: str, value: Any) -> np.ndarray:
    """A copy with the rows on the last axis. Labels keep their type, since they may be names."""
    keyword = ROLE_KEYWORDS[role]
    try:
        array = unmasked(value.toarray() if hasattr(value, "toarray") else value)
        array = _text_or_numbers(array) if array.dtype.kind in "OST" else array
        if array.dtype.kind not in ("biufU" if role == "label" else "biuf"):
            raise ValueError(f"its type is {array.dtype}")
    except (TypeError, ValueError) as error:
        raise DataError(f"{keyword} cannot be read as numbers: {error}.") from None
    several = role in ("label", "base_margin")
    if array.ndim not in (1, 2) or (array.ndim == 2 and (not array.shape[1] or (array.shape[1] > 1 and not several))):
        raise DataError(f"{keyword} cannot have the shape {array.shape}.")
    with np.errstate(over="ignore"):
        array = np.array(np.atleast_2d(array.T), None if role == "label" else np.float32, order="C")
    return array if several else array[0]


def column_names(value: Any) -> tuple[str, ...]:
    """The name of a Series, or those of a frame's columns."""
    names = getattr(value, "column_names", getattr(value, "columns", [getattr(value, "name", None)]))
    return tuple(str(name) for name in names if name is not None)


def feature_names(names: Sequence[Any]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise ParameterError("feature_names takes a list of names.")
    checked = tuple(str(name) for name in names)
    if repeated := repeats(checked):
        raise ParameterError(f"feature_names must differ from one another, but repeat {listed(repeated)}.")
    return checked


def feature_types(types: Sequence[str]) -> tuple[str, ...]:
    if unknown := sorted({repr(kind) for kind in types if kind not in FEATURE_TYPES}):
        raise ParameterError(f"feature_types must be among {listed(FEATURE_TYPES)}, not {', '.join(unknown)}.")
    return tuple(str(kind) for kind in types)


def feature_weights(weights: Any) -> np.ndarray:
    array = np.array(unmasked(weights), np.float32)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or not np.all(np.isfinite(array) & (array >= 0)):
        raise ParameterError("feature_weights takes one finite weight of at least 0 for each feature.")
    return array


def missing_value(missing: Any) -> float | None:
    try:
        return None if missing is None else float(missing)
    except (TypeError, ValueError):
        raise ParameterError(
            f"missing takes a number, not {missing!r}. For words in a CSV, use missing_text."
        ) from None


def _text_or_numbers(array: np.ndarray) -> np.ndarray:
    """Missing values become "" among text and NaN among numbers."""
    values = [value if isinstance(value, str | bytes | numbers.Number | np.bool_) else np.nan for value in array.flat]
    if any(isinstance(value, str | bytes) for value in values):
        return np.array([class_name(value) if value == value else "" for value in values]).reshape(array.shape)
    return np.array(values, np.float64).reshape(array.shape)
