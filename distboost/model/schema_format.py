"""The schema in a model file: XGBoost's feature names, types and category names, and the rest in a text of our own."""

import itertools
import json
import warnings
from typing import Any

import numpy as np

from distboost.data.schema import FEATURE_TYPES, Category, Schema
from distboost.errors import ModelError
from distboost.model.document import Document, count, decode, integers, member, texts

_INTEGER_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))
_INT64, _UINT64 = 15, 16


def write_categories(schema: Schema) -> Document:
    columns = [schema.categories.get(f, ()) for f in range(schema.feature_count if schema.categories else 0)]
    return {
        "enc": [_write_names(names) for names in columns],
        "feature_segments": np.cumsum([0, *map(len, columns)] if columns else [], dtype=np.int32),
        "sorted_idx": np.array([code for names in columns for code in _sorted_codes(names)], np.int32),
    }


def _write_names(names: tuple[Any, ...]) -> Document:
    if names and isinstance(names[0], int):
        unsigned = max(names) >= 2**63
        return {
            "type": _UINT64 if unsigned else _INT64,
            "values": np.array(names, np.uint64 if unsigned else np.int64).view(np.int64),
        }
    encoded = [name.encode() for name in names]
    return {
        "offsets": np.cumsum([0, *map(len, encoded)] if names else [], dtype=np.int32),
        "values": np.frombuffer(b"".join(encoded), np.int8),
    }


_AS_SIGNED = bytes(byte ^ 0x80 for byte in range(256))


def _sorted_codes(names: tuple[Any, ...]) -> list[int]:
    """XGBoost searches the names in this order, which compares text as signed bytes."""
    keys = [name.encode().translate(_AS_SIGNED) if isinstance(name, str) else name for name in names]
    return sorted(range(len(keys)), key=keys.__getitem__)


def write_extras(schema: Schema) -> str:
    """What XGBoost's fields cannot hold."""
    return json.dumps(
        {
            "class_names": schema.class_names or [],
            "label_names": schema.label_names or [],
            **{key: names for key in ("margin_names", "query_names") if (names := getattr(schema, key))},
            **({"dense_zeros": True} if schema.dense_zeros else {}),
            **({} if schema.missing is None else {"missing": schema.missing}),
            "sparse": schema.sparse,
            "without_categories": sorted(feature for feature, names in schema.categories.items() if not names),
        },
        ensure_ascii=False,
    )


def read_schema(learner: Document, categories: Document, feature_count: int, version: list[int]) -> Schema:
    names, types = texts(learner, "feature_names"), texts(learner, "feature_types")
    if any(given is not None and len(given) != feature_count for given in (names, types)):
        raise ModelError(f"its feature names or types are not one for each of its {feature_count:,} features")
    if names and len(set(names)) < len(names):
        raise ModelError("a feature name repeats")
    if unknown := set(types or ()) - set(FEATURE_TYPES):
        raise ModelError(f"the feature type {min(unknown)!r} is unknown")
    entries = member(categories, "enc", list, [])
    if len(entries) not in (0, feature_count):
        raise ModelError(f"it has category names for {len(entries):,} of {feature_count:,} features")
    named = {feature: found for feature, entry in enumerate(entries) if (found := _read_names(entry, version))}
    if named and types is None:
        types = tuple("c" if feature in named else "q" for feature in range(feature_count))
    if types and any(types[feature] != "c" for feature in named):
        raise ModelError("a numeric feature has category names")
    return Schema(feature_count, names, types, named)


def _read_names(entry: Document, version: list[int]) -> tuple[Category, ...]:
    values = integers(entry, "values")
    if "offsets" in entry:
        names: list[Any] = _read_texts(values, integers(entry, "offsets"), version)
    elif (kind := count(entry, "type")) in _INTEGER_TYPES:
        names = values.astype(_INTEGER_TYPES[kind]).tolist()
    else:
        raise ModelError(f"category names of type {kind} are neither text nor integers")
    if len(set(names)) < len(names):
        raise ModelError("a category name repeats")
    return tuple(names)


def _read_texts(values: np.ndarray, offsets: np.ndarray, version: list[int]) -> list[str]:
    text, bounds = values.astype(np.uint8).tobytes(), offsets.tolist() or [0]
    if version < [3, 3] and not text.isascii():
        warnings.warn(
            "XGBoost before 3.3 garbles category names that are not ASCII, so one feature of this model has lost its "
            "names and takes integer codes only. Train it again to get them back.",
            stacklevel=2,
        )
        return []
    if bounds[0] != 0 or bounds[-1] != len(text) or bounds != sorted(bounds):
        raise ModelError("the offsets of its category names are out of order")
    try:
        return [text[start:end].decode() for start, end in itertools.pairwise(bounds)]
    except UnicodeDecodeError:
        raise ModelError("a category name is not UTF-8") from None


def read_extras(schema: Schema, text: str, outputs: int) -> Schema:
    extras = decode(text.encode())
    classes = texts(extras, "class_names")
    if classes and len(classes) > max(outputs, 2):
        raise ModelError(f"it names {len(classes)} classes for {outputs} outputs")
    empty = [f for f in integers(extras, "without_categories").tolist() if 0 <= f < schema.feature_count]
    return Schema(
        schema.feature_count,
        schema.feature_names,
        schema.feature_types,
        {feature: () for feature in empty if schema.is_categorical(feature)} | schema.categories,
        label_names=texts(extras, "label_names"),
        class_names=classes,
        sparse=member(extras, "sparse", bool),
        margin_names=texts(extras, "margin_names"),
        query_names=texts(extras, "query_names"),
        missing=member(extras, "missing", float) if "missing" in extras else None,
        dense_zeros=member(extras, "dense_zeros", bool, False),
    )
