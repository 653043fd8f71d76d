"""Objects to buffers and back. Large arrays travel as they lie in memory, beside the pickle instead of inside it."""

import io
import traceback
from pickle import PickleBuffer, loads
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

# Below this, copying an array into the pickle is quicker than giving it a buffer of its own.
_SEPARATE_BYTES = 8192


def pack(value: Any) -> list[memoryview]:
    """The pickle, then the buffers that it refers to. They are views: `value` must not change until they are sent."""
    stream = io.BytesIO()
    buffers: list[PickleBuffer] = []
    _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    return [memoryview(stream.getvalue()), *map(PickleBuffer.raw, buffers)]


def unpack(parts: list[Any]) -> Any:
    return loads(parts[0], buffers=parts[1:])


class _Pickler(cloudpickle.Pickler):
    """Importable functions and classes go by name; lambdas, closures and what `__main__` defines go by value."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return _reduce_array(value)
        return super().reducer_override(value)


def _reduce_array(array: np.ndarray) -> tuple[Any, ...]:
    """Quicker than numpy's way, and what arrives is always writable: numba compiles anew for read-only arrays."""
    by_column = not array.flags.c_contiguous and array.strides[0] < array.strides[-1]
    flat: Any = array.ravel("F" if by_column else "C")
    data = PickleBuffer(flat) if flat.nbytes >= _SEPARATE_BYTES else bytearray(flat.data)
    return _rebuild_array, (data, array.dtype.str, array.shape, by_column)


def _rebuild_array(data: Any, dtype: str, shape: tuple[int, ...], by_column: bool) -> np.ndarray:
    memory: Any = data.obj if type(data) is memoryview else data  # pickle wraps a buffer whose source was read-only
    return np.ndarray(shape, dtype, memory, order="F" if by_column else "C")


class RemoteTraceback(Exception):
    """Where on a worker the error below was raised."""


class Failure(NamedTuple):
    """An exception on its way to the driver."""

    pickled: bytes
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        for candidate in (error, _WithoutConstructor(error)):
            try:
                pickled = cloudpickle.dumps(candidate)
                if str(loads(pickled)) == str(error):
                    return cls(pickled, trace)
            except Exception:
                continue
        return cls(cloudpickle.dumps(RuntimeError(f"{type(error).__name__}: {error}")), trace)

    def error(self, worker: str) -> BaseException:
        error = loads(self.pickled)
        error.__cause__ = RemoteTraceback(f"on {worker}\n{self.trace.rstrip()}")
        return error


class _WithoutConstructor:
    """Pickle calls an exception's constructor with its `args`, which many constructors do not take."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, (type(self._error), self._error.args), vars(self._error)


def _rebuild_error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error
