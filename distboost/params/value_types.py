"""The types of value that a parameter can take. Scalars are parsed from their text, which also covers numpy's."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from distboost.errors import ParameterError, suggestion

_FLOAT32_MAX = 3.4028235e38  # XGBoost's files store float32
_ANY_FLOAT32 = f"from {-_FLOAT32_MAX} to {_FLOAT32_MAX}"


@dataclass(frozen=True)
class ValueType:
    description: str  # completes "must be ..."
    read: Callable[[Any], Any]  # gives the canonical value, or raises ValueError
    choices: tuple[str, ...] = ()  # for suggestions after a typo
    full_range: str = ""  # replaces the description when `read` raises LimitError


class LimitError(ValueError):
    """A number exceeds the limit of its storage type, which the description does not mention."""


def integer(low: int, high: int = 2**31 - 1) -> ValueType:
    def read(value: Any) -> int:
        # Whole floats pass, since tuning libraries produce them. Decimal keeps all the digits of a 64-bit seed.
        if math.isnan(rounded := float(str(value))):
            raise ValueError
        if math.isinf(rounded) or (exact := Decimal(str(value))) > high or (exact < low and far_below):
            raise LimitError
        if exact < low or exact % 1:
            raise ValueError
        return int(exact)

    far_below, full_range = low < -(2**30), f"an integer from {low} to {high}"
    description = "an integer" if far_below else f"an integer of at least {low}" if high == 2**31 - 1 else full_range
    return ValueType(description, read, full_range=full_range)


def number(description: str, allows: Callable[[float], bool], full_range: str = "") -> ValueType:
    def read(value: Any) -> float:
        result = float(str(value)) + 0.0  # -0.0 becomes 0.0
        if abs(result) > _FLOAT32_MAX:
            raise LimitError
        if math.isnan(result) or not allows(result):
            raise ValueError
        return result

    return ValueType(description, read, full_range=full_range)


def choice(*names: str, old: Mapping[str, str] | None = None) -> ValueType:
    """One of `names`. `old` maps older names onto them."""
    spellings = {name: name for name in names} | dict(old or {})

    def read(value: Any) -> str:
        if (name := spellings.get(str(value).strip())) is None:
            raise ValueError
        return name

    return ValueType("one of " + ", ".join(names), read, names)


def list_of(value_type: ValueType, description: str) -> ValueType:
    """One value or a list of them, which may be written as text: "0.1,0.9", "[0.1, 0.9]" or "(0.1, 0.9)"."""
    full_range = value_type.full_range and f"{value_type.full_range}, or a list of them"
    return ValueType(
        description, lambda value: tuple(map(value_type.read, _as_list(value))), value_type.choices, full_range
    )


def _as_list(value: Any) -> list[Any]:
    if hasattr(value, "tolist") and not getattr(value, "ndim", 1):
        return [value]  # an array without axes claims to be iterable
    if isinstance(value, str):
        return re.findall(r"""[^\s,()\[\]'"]+""", value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, Iterable) else [value]


def _read_flag(value: Any) -> bool:
    return choice("true", "false", old={"1": "true", "0": "false"}).read(str(value).lower()) == "true"


def _read_device(value: Any) -> str:
    if not re.fullmatch(r"cpu|(cuda|gpu)(:\d+)?", str(value)):
        raise ValueError
    return str(value).replace("gpu", "cuda")


def _read_name(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError
    return str(value)


BOOLEAN = ValueType("true or false", _read_flag)
DEVICE = ValueType("cpu, cuda or cuda:N", _read_device)
NAME = ValueType("a name", _read_name)
FINITE = number("a number", lambda value: True, f"a number {_ANY_FLOAT32}")
NOT_ZERO = number("a number other than 0", lambda value: value != 0, f"a number {_ANY_FLOAT32} other than 0")
NOT_NEGATIVE = number("a number of at least 0", lambda value: value >= 0, f"a number from 0 to {_FLOAT32_MAX}")
POSITIVE = number("a number above 0", lambda value: value > 0, f"a number above 0 and at most {_FLOAT32_MAX}")
PROBABILITY = number("a number in [0, 1]", lambda value: 0 <= value <= 1)
FRACTION = number("a number in (0, 1]", lambda value: 0 < value <= 1)
PROPER_FRACTION = number("a number between 0 and 1", lambda value: 0 < value < 1)
CLASS_WEIGHT = ValueType(
    'a number of at least 0, or "auto"',
    lambda value: "auto" if str(value) == "auto" else NOT_NEGATIVE.read(value),
    full_range=f'{NOT_NEGATIVE.full_range}, or "auto"',
)


def parse_value(name: str, value_type: ValueType, value: Any) -> Any:
    try:
        return value_type.read(value)
    except LimitError:
        raise ParameterError(
            f"{name} must be {value_type.full_range or value_type.description}, not {value!r}."
        ) from None
    except (ValueError, TypeError):
        hint = suggestion(str(value), value_type.choices)
        raise ParameterError(f"{name} must be {value_type.description}, not {value!r}.{hint}") from None


Feature = int | str  # an index or a name

_SIGN = integer(-1, 1)
_INDEX = integer(0)


def feature_index(parameter: str, feature: Feature, names: Sequence[str] | None, count: int) -> int:
    """The index of a constrained feature. Without names, features are called "f0", "f1" and so on."""
    if isinstance(feature, str):
        if names and feature in names:
            return names.index(feature)
        # The keys of JSON and TOML tables are text even when they are indices.
        if not (position := re.fullmatch(r"(\d+)" if names else r"f?(\d+)", feature)):
            hint = suggestion(feature, names) if names else " The data has no feature names."
            raise ParameterError(f"{parameter} names {feature!r}, which is not a feature.{hint}")
        feature = int(position[1])
    if feature >= count:
        raise ParameterError(f"{parameter} reaches feature {feature} (from 0), but the data has {count} features.")
    return feature


def _literal(value: Any) -> Any:
    """Parse text as a Python or JSON literal."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value.strip() or "()")
    except SyntaxError:
        raise ValueError from None


def _read_feature(value: Any) -> Feature:
    return str(value) if isinstance(value, str) else _INDEX.read(value)


def _read_monotone(value: Any) -> tuple[tuple[Feature, int], ...]:
    value = _literal(value)
    entries = list(value.items()) if isinstance(value, Mapping) else _as_list(value)
    pairs = entries if all(isinstance(entry, list | tuple) for entry in entries) else enumerate(entries)
    return tuple((_read_feature(feature), _SIGN.read(sign)) for feature, sign in pairs)


def _read_interaction(value: Any) -> tuple[tuple[Feature, ...], ...]:
    value = _literal(value)
    groups = list(value.values()) if isinstance(value, Mapping) else _as_list(value)
    if any(isinstance(group, str) or not hasattr(group, "__len__") for group in groups):
        raise ValueError
    return tuple(tuple(map(_read_feature, _as_list(group))) for group in groups)


MONOTONE = ValueType('-1, 0 or 1 for each feature, as in (1, 0, -1) or {"price": -1}', _read_monotone)
INTERACTION = ValueType('lists of features, as in [[0, 1], [2, 3]] or [["age", "income"]]', _read_interaction)
