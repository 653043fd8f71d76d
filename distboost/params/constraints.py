"""Monotone and interaction constraints, in all their spellings."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from distboost.errors import ParameterError
from distboost.params.kinds import Kind, integer, items_of
from distboost.params.suggest import suggestion

Feature = int | str  # an index or a name

_SIGN = integer(-1, 1)
_INDEX = integer(0)


def feature_index(parameter: str, feature: Feature, names: Sequence[str] | None, count: int) -> int:
    """Where a constrained feature is. Without names, features go by "f0", "f1" and so on."""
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
    """Text as the Python or JSON value that it spells."""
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
    entries = list(value.items()) if isinstance(value, Mapping) else items_of(value)
    pairs = entries if all(isinstance(entry, list | tuple) for entry in entries) else enumerate(entries)
    return tuple((_read_feature(feature), _SIGN.read(sign)) for feature, sign in pairs)


def _read_interaction(value: Any) -> tuple[tuple[Feature, ...], ...]:
    value = _literal(value)
    groups = list(value.values()) if isinstance(value, Mapping) else items_of(value)
    if any(isinstance(group, str) or not hasattr(group, "__len__") for group in groups):
        raise ValueError
    return tuple(tuple(map(_read_feature, items_of(group))) for group in groups)


MONOTONE = Kind('-1, 0 or 1 for each feature, as in (1, 0, -1) or {"price": -1}', _read_monotone)
INTERACTION = Kind('lists of features, as in [[0, 1], [2, 3]] or [["age", "income"]]', _read_interaction)
