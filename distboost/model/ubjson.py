"""UBJSON, written in the subset that XGBoost reads: big-endian, with every length and count an int64."""

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from distboost.data.batch import starts_of
from distboost.errors import ModelError
from distboost.model.columns import Columns, Ragged, slices

Bytes = bytes | bytearray

_NUMBER_CODES = {"d": "f", "D": "d", "i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "C": "b"}
_NUMBERS = {ord(marker): struct.Struct(f">{code}") for marker, code in _NUMBER_CODES.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_ARRAY_MARKERS = {"f4": b"d", "i1": b"i", "u1": b"U", "i2": b"I", "i4": b"l", "i8": b"L"}
_OBJECT, _OBJECT_END, _LIST, _LIST_END, _STRING, _TYPE, _COUNT = b"{}[]S$#"
_LENGTH = struct.Struct(">cq")
_LONG_ARRAY = 512  # from this many elements on, copying an array costs more than making a view of it
_INTEGER_SIZES = np.array([_NUMBERS[marker].size if marker in b"iIlL" else 0 for marker in range(256)])


def encode(value: Any) -> bytes:
    """Arrays become typed arrays, lists plain lists, and bytes are passed through unchanged."""
    if isinstance(value, np.ndarray):
        marker, dtype = _ARRAY_MARKERS[value.dtype.str[1:]], value.dtype.newbyteorder(">")
        if marker in b"iI":  # category names, whose typed arrays XGBoost before 3.0 refuses
            return list_start(value.size) + _marked(marker, dtype.str, value)
        return b"[$%b#%b%b" % (marker, _length(value.size), value.astype(dtype).tobytes())
    if isinstance(value, dict):
        return b"{%b}" % b"".join([_text(key) + encode(member) for key, member in value.items()])
    if isinstance(value, str):
        return b"S" + _text(value)
    if isinstance(value, list):
        return list_start(len(value)) + _items(value)
    return value if isinstance(value, bytes) else _items([value])


def encode_items(columns: Columns) -> list[bytes]:
    """What `encode` gives for each object. Members are whole numbers, text, objects, or arrays that stay typed."""
    fields: list[Iterable[Any]] = []
    return list(map(_template(columns, fields).__mod__, zip(*fields, strict=True)))


def _template(columns: Columns, fields: list[Iterable[Any]]) -> bytes:
    """The bytes that all the objects share. What stands in each "%b" is appended to `fields`."""
    template = b"{"
    for key, column in columns.members.items():
        template += _text(key).replace(b"%", b"%%")
        if isinstance(column, Columns):
            template += _template(column, fields)
        elif isinstance(column, Ragged):
            values = column.values
            template += b"[$%b#L%b" % (_ARRAY_MARKERS[values.dtype.str[1:]], b"%b%b" if len(values) else bytes(8))
            if len(values):
                bounds = starts_of(column.sizes) * values.itemsize
                content = values.astype(values.dtype.newbyteorder(">")).view(np.uint8).data
                is_long = len(values) >= _LONG_ARRAY * len(columns)
                fields.append(column.sizes.astype(">i8").view("V8").tolist())
                fields.append(slices(content if is_long else bytes(content), bounds[:-1], bounds[1:]))
        elif isinstance(column[0], str):
            template += b"%b"
            fields.append(map({text: encode(text) for text in set(column)}.__getitem__, column))
        else:
            template += b"l%b"
            fields.append(np.array(column, ">i4").view("V4").tolist())
    return template + b"}"


def list_start(count: int) -> bytes:
    return b"[#" + _length(count)


def _items(items: list[Any]) -> bytes:
    if not items or not isinstance(items[0], int | float):
        return b"".join([encode(item) for item in items])
    return _marked(b"d", ">f4", items) if isinstance(items[0], float) else _marked(b"l", ">i4", items)


def _marked(marker: bytes, dtype: str, items: list[Any] | np.ndarray) -> bytes:
    marked = np.empty(len(items), [("marker", "S1"), ("number", dtype)])
    marked["marker"], marked["number"] = marker, items
    return marked.tobytes()


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _length(len(encoded)) + encoded


def _length(length: int) -> bytes:
    return _LENGTH.pack(b"L", length)


def decode(data: Bytes, as_columns: str | None = None) -> Any:
    """Typed arrays come back as big-endian views of `data`.

    The first member named `as_columns` comes back as `Columns`, if it is a list of objects that share one layout.
    """
    reader = _Reader(data, as_columns)
    try:
        value = reader.value()
    except (IndexError, struct.error):
        raise ModelError("it ends too early") from None
    if reader.position < len(data):
        raise ModelError(f"it goes on after its end at byte {reader.position}")
    return value


class _Reader:
    def __init__(self, data: Bytes, as_columns: str | None) -> None:
        self.data, self._as_columns = data, as_columns
        self.position = 0

    def value(self) -> Any:
        marker = self.data[self.position]
        self.position += 1
        if number := _NUMBERS.get(marker):
            self.position += number.size
            return number.unpack_from(self.data, self.position - number.size)[0]
        if marker == _LIST:
            return self._list()
        if marker == _STRING:
            return self._text()
        if marker == _OBJECT:
            return self._object()
        if marker not in _CONSTANTS:
            raise ModelError(f"byte {self.position - 1} starts no value")
        return _CONSTANTS[marker]

    def _object(self) -> dict[str, Any]:
        members = {}
        while not self._accept(_OBJECT_END):
            key = self._text()
            members[key] = self._columns() if key == self._as_columns else self.value()
        return members

    def _columns(self) -> Any:
        start, self._as_columns = self.position, None
        try:
            if self._accept(_LIST) and self._accept(_COUNT) and (count := self._count(1)):
                columns, self.position = _read_columns(self.data, self.position, count)
                return columns
        except _OtherLayout:
            pass
        self.position = start
        return self.value()

    def _list(self) -> list[Any] | np.ndarray:
        if self._accept(_TYPE):
            return self._typed_array()
        if self._accept(_COUNT):
            return self._counted_list(self._count(1))
        items = []
        while not self._accept(_LIST_END):
            items.append(self.value())
        return items

    def _counted_list(self, count: int) -> list[Any]:
        # The bytes of category names can be millions, so numbers of one type are read at once.
        start = self.position
        if count and (number := _NUMBERS.get(self.data[start])):
            end = start + (1 + number.size) * count
            if (
                end <= len(self.data)
                and self.data[start : end : 1 + number.size] == self.data[start : start + 1] * count
            ):
                self.position = end
                return np.ndarray(count, number.format, self.data, start + 1, (1 + number.size,)).tolist()
        return [self.value() for _ in range(count)]

    def _typed_array(self) -> np.ndarray:
        number = _NUMBERS.get(self.data[self.position])
        self.position += 1
        if number is None or not self._accept(_COUNT):
            raise ModelError(f"the array at byte {self.position} lacks a numeric type or a count")
        array = np.frombuffer(self.data, number.format, self._count(number.size), self.position)
        self.position += array.nbytes
        return array

    def _text(self) -> str:
        length = self._count(1)
        self.position += length
        return self.data[self.position - length : self.position].decode()

    def _count(self, item_size: int) -> int:
        count = self.value()
        if type(count) is not int or count < 0:
            raise ModelError(f"there is no valid length before byte {self.position}")
        if count * item_size > len(self.data) - self.position:
            raise ModelError("it ends too early")
        return count

    def _accept(self, marker: int) -> bool:
        found = self.data[self.position] == marker
        self.position += found
        return found


class _OtherLayout(Exception):
    """The list needs the plain reader, which also says what is wrong with a damaged one."""


def _read_columns(data: Bytes, start: int, count: int) -> tuple[Columns, int]:
    """The objects from `start` on, and where they end.

    A search for the first key finds where they start. It was right if each then ends where the next one starts.
    """
    reader = _Reader(data, None)
    reader.position = start
    if not isinstance(first := reader.value(), dict) or not first:
        raise _OtherLayout
    opening, starts = b"{" + _text(next(iter(first))), [start]
    while len(starts) < count:
        starts.append(data.find(opening, starts[-1] + 1))
        if starts[-1] < 0:
            raise _OtherLayout
    readers = _ColumnReader(data, np.array(starts))
    return readers.objects(first), readers.finish()


class _ColumnReader:
    """Reads many objects in step. It knows typed arrays, whole numbers, text and objects, with int64 lengths."""

    def __init__(self, data: Bytes, starts: np.ndarray) -> None:
        self._data, self._positions = data, starts
        self._limits = np.append(starts[1:], len(data))  # so that no byte is read for two objects

    def objects(self, like: dict[str, Any]) -> Columns:
        self._expect(b"{")
        members = {key: self._member(key, value) for key, value in like.items()}
        self._expect(b"}")
        return Columns(len(self._positions), members)

    def finish(self) -> int:
        if (self._positions != self._limits)[:-1].any():
            raise _OtherLayout
        return int(self._positions[-1])

    def _member(self, key: str, like: Any) -> list[Any] | Ragged | Columns:
        if isinstance(like, np.ndarray):
            self._expect(b"%b[$%b#L" % (_text(key), _ARRAY_MARKERS.get(like.dtype.str[1:], b"D")))
            sizes = self._lengths()
            return Ragged(self._joined(*self._advance(sizes * like.itemsize), like.dtype), sizes)
        if isinstance(like, str):
            self._expect(_text(key) + b"SL")
            try:
                return [text.decode() for text in slices(self._data, *self._advance(self._lengths()))]
            except UnicodeDecodeError:
                raise _OtherLayout from None
        self._expect(_text(key))
        return self.objects(like) if isinstance(like, dict) else self._integers()

    def _joined(self, starts: np.ndarray, ends: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """A native copy of these arrays. Short ones are copied in one call, each with the length of the longest."""
        native, sizes = dtype.newbyteorder("="), (ends - starts) // dtype.itemsize
        if not (longest := int(sizes.max())):
            return np.empty(0, native)
        if longest < _LONG_ARRAY and starts[-1] + longest * dtype.itemsize <= len(self._data):
            padded = self._at(starts, f"V{longest * dtype.itemsize}").view(dtype)
            in_array = np.arange(longest, dtype=np.int16) < sizes.astype(np.int16)[:, None]
            return padded[in_array.ravel()].astype(native, copy=False)
        arrays = [np.frombuffer(each, dtype) for each in slices(memoryview(self._data), starts, ends)]
        return np.concatenate(arrays, dtype=native)

    def _integers(self) -> list[int]:
        markers = self._take("u1")
        if not (sizes := _INTEGER_SIZES[markers]).all():
            raise _OtherLayout
        starts, _ = self._advance(sizes)
        numbers = np.empty(len(markers), np.int64)
        for marker in set(markers.tolist()):
            numbers[markers == marker] = self._at(starts[markers == marker], _NUMBERS[marker].format)
        return numbers.tolist()

    def _lengths(self) -> np.ndarray:
        lengths = self._take(">i8").astype(np.int64)
        if not 0 <= lengths.min() <= lengths.max() <= len(self._data):
            raise _OtherLayout
        return lengths

    def _expect(self, expected: bytes) -> None:
        if self._take(f"V{len(expected)}").tobytes() != expected * len(self._positions):
            raise _OtherLayout

    def _take(self, dtype: str) -> np.ndarray:
        return self._at(self._advance(np.dtype(dtype).itemsize)[0], dtype)

    def _at(self, starts: np.ndarray, dtype: str) -> np.ndarray:
        from_each_byte = np.ndarray(len(self._data) - np.dtype(dtype).itemsize + 1, dtype, self._data, strides=(1,))
        return from_each_byte[starts]

    def _advance(self, sizes: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, self._positions = self._positions, self._positions + sizes
        if (self._positions > self._limits).any():
            raise _OtherLayout
        return starts, self._positions
