"""Serializes calls, results and exceptions. Large arrays are sent as out-of-band buffers, without a copy."""

import contextlib
import io
from pickle import PickleBuffer, loads
from types import FunctionType, TracebackType, WrapperDescriptorType
from typing import Any

import cloudpickle
import numpy as np
from tblib.pickling_support import pickle_exception, pickle_traceback, unpickle_exception

_PROTOCOL = 5
_SCALARS = frozenset([np.int64, np.uint64, np.float64])
# Below this size, copying an array into the pickle is faster than sending it as a buffer of its own.
_OUT_OF_BAND_BYTES = 8192
# Functions and classes that go by name, by their ids. Finding that out takes most of the time of pickling a small call.
_named: dict[int, Any] = {}


def serialize(value: Any) -> list[memoryview]:
    """The pickle, then its out-of-band buffers. They are views, so `value` must not change until they are sent."""
    stream = io.BytesIO()
    buffers: list[PickleBuffer] = []
    _Pickler(stream, protocol=_PROTOCOL, buffer_callback=buffers.append).dump(value)
    return [memoryview(stream.getvalue()), *map(PickleBuffer.raw, buffers)]


def deserialize(buffers: list[Any]) -> Any:
    return loads(buffers[0], buffers=buffers[1:])


def serialize_exception(error: BaseException) -> list[memoryview]:
    """Pickle an exception with its traceback. If need be, drop its causes, or send a RuntimeError that describes it."""
    for _ in range(2):
        with contextlib.suppress(Exception):
            if str(loads(pickled := _pickle_with_traceback(error))) == str(error):
                return [pickled]
        error.__cause__ = error.__context__ = None
    substitute = RuntimeError(f"{type(error).__name__}: {error}")
    return [_pickle_with_traceback(substitute.with_traceback(error.__traceback__))]


class _Pickler(cloudpickle.Pickler):
    """Importable functions and classes go by name; lambdas, closures and what `__main__` defines go by value."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "biuf":
            return _reduce_array(value)
        if id(value) in _named:
            return NotImplemented
        if kind in _SCALARS:  # numpy would pickle the dtype too
            return kind, (value.item(),)
        if id(kind) in _named and isinstance(value, tuple):  # it spares a slow search for a registered reducer
            return value.__reduce_ex__(_PROTOCOL)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, type | FunctionType) and _is_installed(value.__module__):
            _named[id(value)] = value
        return reduced


def _is_installed(module: str) -> bool:
    """As opposed to a user's own, which may yet be reloaded or registered with cloudpickle to go by value."""
    return module.partition(".")[0] in ("distboost", "distboost_actors", "numpy")


def _reduce_array(array: np.ndarray) -> tuple[Any, ...]:
    """Faster than numpy's pickling, and the copy is always writable: numba would compile again for a read-only one."""
    if array.nbytes < _OUT_OF_BAND_BYTES and array.flags.c_contiguous:
        return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))
    by_column = not array.flags.c_contiguous and array.strides[0] < array.strides[-1]
    flat: Any = array.ravel("F" if by_column else "C")
    data = PickleBuffer(flat) if flat.nbytes >= _OUT_OF_BAND_BYTES else bytearray(flat.data)
    return _rebuild_array, (data, array.dtype.str, array.shape, by_column)


def _rebuild_array(data: Any, dtype: str, shape: tuple[int, ...], by_column: bool) -> np.ndarray:
    memory: Any = data.obj if type(data) is memoryview else data  # pickle wraps a buffer whose source was read-only
    return np.ndarray(shape, dtype, memory, order="F" if by_column else "C")


def _pickle_with_traceback(error: BaseException) -> memoryview:
    stream = io.BytesIO()
    _ExceptionPickler(stream).dump(error)
    return memoryview(stream.getvalue())  # a view from `getbuffer` crashes Python 3.12.1 if it is in a reference cycle


class _ExceptionPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TracebackType):
            return pickle_traceback(value)
        if not isinstance(value, BaseException):
            return super().reducer_override(value)
        if value.__suppress_context__:
            value.__context__ = None  # never shown, and the driver may lack its module
        if not isinstance(type(value).__init__, WrapperDescriptorType):
            return pickle_exception(value)
        # tblib would skip this built-in constructor too, and so lose the fields that it sets, such as SystemExit.code.
        reduced: Any = value.__reduce__()
        constructor, args, *state = reduced
        chain = value.__cause__, value.__traceback__, value.__context__, value.__suppress_context__
        return unpickle_exception, (constructor, args, *chain), *state
