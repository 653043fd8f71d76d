"""Converting many columns of an Arrow batch to float32 in one call, through Arrow's C data interface."""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types

from distboost.jit import formula, kernel
from distboost.numerics.intrinsics import load_byte, load_word
from distboost.numerics.llvm import intrinsic

_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 8, 16, 40, 48  # in bytes, within a `struct ArrowArray`
_INT8, _INT16, _INT32, _INT64, _UINT8, _UINT16, _UINT32, _FLOAT32, _FLOAT64 = TYPE_IDS = tuple(
    int(pa.type_for_alias(name).id) for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8")
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def convert_columns(batch: pa.RecordBatch, columns: np.ndarray, missing: np.float32, target: np.ndarray) -> None:
    """`columns` has for each its position in the batch, its type's id, and its row in `target`.

    Nulls, and values equal to `missing`, become NaN.
    """
    if target.shape[1] != batch.num_rows or columns[:, 2].max(initial=0) >= len(target):
        raise ValueError("The target does not fit the batch.")
    _run(batch, columns, missing, target, np.empty(0, np.int32))


def largest_magnitudes(batch: pa.RecordBatch, columns: np.ndarray, missing: np.float32) -> np.ndarray:
    """float32[columns]: of what `convert_columns` would write, or 0 if that is all NaN."""
    magnitudes = np.empty(len(columns), np.int32)
    _run(batch, columns * [1, 1, 0], missing, np.empty((1, batch.num_rows), np.float32), magnitudes)
    return magnitudes.view(np.float32)


def _run(batch: pa.RecordBatch, *arguments: Any) -> None:
    _, capsule = batch.__arrow_c_array__()  # the structs last as long as it does
    _convert(_capsule_pointer(capsule, b"arrow_array"), *arguments)


@kernel
def _convert(batch: int, columns: np.ndarray, missing: np.float32, target: np.ndarray, magnitudes: np.ndarray) -> None:
    for column in range(len(columns)):
        array, row = load_word(load_word(batch + _CHILDREN) + 8 * columns[column, 0]), target[columns[column, 2]]
        buffers, offset = load_word(array + _BUFFERS), load_word(array + _OFFSET)
        _copy_any(columns[column, 1], load_word(buffers + 8), offset, row)
        validity = load_word(buffers)
        for i in range(len(row) if validity and load_word(array + _NULL_COUNT) else 0):
            is_valid = load_byte(validity + ((offset + i) >> 3)) >> ((offset + i) & 7) & 1
            row[i] = row[i] if is_valid else np.float32(np.nan)
        for i in range(len(row) if missing == missing else 0):
            row[i] = np.float32(np.nan) if row[i] == missing else row[i]
        if len(magnitudes):
            largest = np.int32(0)  # a magnitude's bits sort as it does, and LLVM vectorizes only a maximum of integers
            for value in row:
                largest = max(largest, np.float32(abs(value) if value == value else np.float32(0)).view(np.int32))
            magnitudes[column] = largest


@formula
def _copy_any(kind: int, data: int, offset: int, row: np.ndarray) -> None:
    if kind == _INT64:
        # Only AVX-512 converts vectors of int64, and nearly all of them fit an int32.
        beyond = 0
        for i in range(len(row)):
            value = _element(np.int64(0), data, offset + i)
            row[i], beyond = np.int32(value), beyond | (value + 2**31)
        if beyond >> 32:
            _copy(np.int64(0), data, offset, row)
    elif kind == _FLOAT64:
        _copy(np.float64(0), data, offset, row)
    elif kind == _FLOAT32:
        _copy(np.float32(0), data, offset, row)
    elif kind == _INT32:
        _copy(np.int32(0), data, offset, row)
    elif kind == _INT16:
        _copy(np.int16(0), data, offset, row)
    elif kind == _INT8:
        _copy(np.int8(0), data, offset, row)
    elif kind == _UINT32:
        _copy(np.uint32(0), data, offset, row)
    elif kind == _UINT16:
        _copy(np.uint16(0), data, offset, row)
    elif kind == _UINT8:
        _copy(np.uint8(0), data, offset, row)


@formula
def _copy(like: Any, data: int, offset: int, row: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = _element(like, data, offset + i)


@intrinsic
def _element(_: Any, like: Any, data: Any, index: Any) -> Any:
    """An element of the array at an address, whose numbers have the type of `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(args[1], args[0].type.as_pointer()), [args[2]]), align=1)

    return like(like, types.int64, types.int64), generate
