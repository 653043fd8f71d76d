"""A model file as nested dicts, lists and arrays: its two encodings, and checked access to its fields.

A `ModelError` raised while reading completes the sentence "The model file is damaged or inconsistent: ...".
"""

import contextlib
import json
import re
from array import array as typed_array
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from distboost.errors import ModelError
from distboost.model import ubjson
from distboost.model.columns import Columns, Ragged

Document = dict[str, Any]
Kind = TypeVar("Kind")

INT32_MAX = 2**31 - 1
_COUNT = re.compile("[0-9]{1,10}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UBJSON_START = re.compile(rb"\{[LlIUi]")


class Encoding(NamedTuple):
    """`encode` passes bytes through unchanged. The other fields make a list from its parts."""

    encode: Callable[[Any], bytes]
    encode_items: Callable[[Columns], list[bytes]]  # parts, between which the separator belongs
    list_start: Callable[[int], bytes]
    separator: bytes
    list_end: bytes


def _json_fragment(value: bytes | np.ndarray) -> orjson.Fragment:
    if isinstance(value, bytes):
        return orjson.Fragment(value)
    if np.isfinite(value).all():
        return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    # orjson would write null where XGBoost needs the token Infinity.
    return orjson.Fragment(json.dumps(value.tolist()))


def _encode_json(value: Any) -> bytes:
    return orjson.dumps(value, default=_json_fragment)


def _encode_json_items(columns: Columns) -> list[bytes]:
    members = dict(columns.members)
    for key, column in members.items():
        if isinstance(column, Ragged) and not np.isfinite(column.values).all():
            members[key] = list(map(_json_fragment, column))
        elif isinstance(column, Ragged) and not len(column.values):
            members[key] = [()] * len(columns)
    return [orjson.dumps(list(Columns(len(columns), members)), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]]


ENCODINGS = {
    "json": Encoding(_encode_json, _encode_json_items, lambda count: b"[", b",", b"]"),
    "ubj": Encoding(ubjson.encode, ubjson.encode_items, ubjson.list_start, b"", b""),
}


def decode_file(data: ubjson.Bytes) -> Document:
    """Like `decode`, but quick for many trees, which may come as `Columns`."""
    # What orjson refuses may still be a model: it knows no Infinity and no byte-order mark.
    with contextlib.suppress(orjson.JSONDecodeError):
        if data.startswith(b"{") and not _UBJSON_START.match(data):
            return orjson.loads(data)
    return decode(data)


def decode(data: ubjson.Bytes) -> Document:
    try:
        document = ubjson.decode(data, "trees") if _UBJSON_START.match(data) else json.loads(data)
    except RecursionError:
        raise ModelError("it is nested too deeply") from None
    except ValueError as error:
        raise ModelError(str(error)) from None
    if not isinstance(document, dict):
        raise ModelError("it is not a JSON object")
    return document


def member(document: Any, key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
    """A field of the given type. It is required unless it has a default."""
    value = _lookup(document, key, default)
    if type(value) is not kind:
        raise ModelError(f"{key!r} has the wrong type")
    return value


def count(document: Any, key: str, default: int | None = None, most: int = INT32_MAX) -> int:
    """A whole number, which XGBoost writes as text inside its parameter blocks."""
    text = str(_lookup(document, key, default))
    if not _COUNT.fullmatch(text) or int(text) > most:
        raise ModelError(f"{key!r} is {text[:20]!r}, but must be a whole number from 0 to {most:,}")
    return int(text)


def texts(document: Any, key: str) -> tuple[str, ...] | None:
    """An optional list of strings. An empty one counts as absent."""
    items = member(document, key, list, [])
    if not all(map(is_text, items)):
        raise ModelError(f"{key!r} must be a list of strings")
    return tuple(items) or None


def is_text(value: Any) -> bool:
    """JSON can hold an unpaired surrogate, which could not be saved again."""
    return isinstance(value, str) and not _SURROGATE.search(value)


def integers(document: Any, key: str, length: int | None = None) -> np.ndarray:
    return _numbers(document, key, length, "biu").astype(np.int64)


def floats(document: Any, key: str, length: int | None = None, *, finite: bool = False) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        array = _numbers(document, key, length, "iuf").astype(np.float32)
    if finite and not np.isfinite(array).all():
        raise ModelError(f"{key!r} holds a number that is not finite")
    return array


def objects(columns: Columns, key: str) -> Columns:
    """`member` for each of many objects, where it is itself an object."""
    column = _lookup(columns.members, key)
    if not isinstance(column, Columns) and set(map(type, column)) != {dict}:
        column = [member({key: each}, key, dict) for each in column]
    return Columns.of(column)


def counts(columns: Columns, key: str, default: int | None = None) -> np.ndarray:
    """`count` for each of many objects."""
    column = _lookup(columns.members, key, None if default is None else [default] * len(columns))
    if set(map(type, column)) == {int} and 0 <= min(column) <= max(column) <= INT32_MAX:
        return np.array(column)
    if set(map(type, column)) == {str}:
        parsed = {text: count({key: text}, key) for text in set(column)}
        return np.fromiter(map(parsed.__getitem__, column), np.int64)
    return np.array([count({key: each}, key) for each in column])


def integer_lists(columns: Columns, key: str, sizes: np.ndarray | None = None) -> Ragged:
    """`integers` for each of many objects, as int32 or int64."""
    lists = _lists(columns, key, sizes, integers, "q")
    return Ragged(lists.values.astype(np.int64 if lists.values.itemsize > 4 else np.int32, copy=False), lists.sizes)


def float_lists(columns: Columns, key: str, sizes: np.ndarray | None = None) -> Ragged:
    """`floats` for each of many objects."""
    lists = _lists(columns, key, sizes, floats, "d")
    with np.errstate(over="ignore", invalid="ignore"):
        return Ragged(lists.values.astype(np.float32, copy=False), lists.sizes)


def _lists(columns: Columns, key: str, sizes: np.ndarray | None, read: Callable[..., np.ndarray], code: str) -> Ragged:
    column = _lookup(columns.members, key)
    if isinstance(column, list):
        with contextlib.suppress(TypeError, OverflowError):  # unlike numpy, it takes nothing but numbers
            numbers = typed_array(code)
            for each in column:
                numbers.fromlist(each)
            column = Ragged(np.asarray(numbers), np.array(list(map(len, column))))
    if not (isinstance(column, Ragged) and np.can_cast(column.values.dtype, code, "same_kind")):
        arrays = [read({key: each}, key) for each in column]
        column = Ragged(np.concatenate(arrays), np.array(list(map(len, arrays))))
    if sizes is not None and (wrong := column.sizes != sizes).any():
        raise _wrong_length(key, column.sizes[wrong][0], sizes[wrong][0])
    return column


def _wrong_length(key: str, found: int, expected: int) -> ModelError:
    return ModelError(f"{key!r} has {found:,} entries instead of {expected:,}")


def _numbers(document: Any, key: str, length: int | None, kinds: str) -> np.ndarray:
    array = _lookup(document, key)
    # Check the types first: given one long string, numpy would make every entry that long.
    if isinstance(array, list) and set(map(type, array)) <= {int, float, bool}:
        array = np.array(array)
    if not isinstance(array, np.ndarray) or (array.size and array.dtype.kind not in kinds):
        raise ModelError(f"{key!r} must be a list of {'numbers' if 'f' in kinds else 'whole numbers'}")
    if length is not None and len(array) != length:
        raise _wrong_length(key, len(array), length)
    return array


def _lookup(document: Any, key: str, default: Any = None) -> Any:
    value = document.get(key, default) if isinstance(document, dict) else None
    if value is None:
        raise ModelError(f"{key!r} is missing")
    return value
