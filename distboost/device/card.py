"""A real GPU, through NVIDIA's driver. numba-cuda's own launches would take longer than most of our kernels."""

import contextlib
import ctypes
import functools
import math
import operator
import os
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from distboost.device.compiler import OLDEST, Signature, machine_code, signature_of
from distboost.device.gpu import Array, Gpu, Launch, NoGpuError
from distboost.device.language import Kernel
from distboost.device.programs import Program
from distboost.errors import ClusterError, DataError, ParameterError

_ATTRIBUTE = driver.CUdevice_attribute
_ORDINAL = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_SHARED_LIMIT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_STREAM = driver.CUstream(driver.CU_STREAM_LEGACY)


@functools.cache
def _first_user() -> int:
    return os.getpid()


def _refuse_fork() -> None:
    if _first_user() != os.getpid():
        raise ClusterError(
            "CUDA cannot be used in a fork of a process that has used it. "
            "Use device=cpu or the processes backend here, or start this process by spawn instead of fork."
        )


def count_cards() -> int:
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise NoGpuError("device=cuda needs a GPU, but NVIDIA's driver is not installed. Use device=cpu.") from None
    _refuse_fork()
    if status:
        raise NoGpuError(f"device=cuda needs a GPU, but the driver finds none ({status.name}). Use device=cpu.")
    return _result(driver.cuDeviceGetCount())


def ordinal_holding(pointer: int) -> int:
    count_cards()
    status, ordinal = driver.cuPointerGetAttribute(_ORDINAL, pointer)
    if status:
        raise DataError(f"The array says that it is on a GPU, but NVIDIA's driver does not know it ({status.name}).")
    return int(ordinal)


class CardArray:
    """A contiguous array on a card. Its memory lasts as long as it or any view of it."""

    def __init__(self, pointer: int, shape: tuple[int, ...], dtype: np.dtype, base: object = None) -> None:
        self.pointer, self.shape, self.dtype, self._base = pointer, shape, dtype, base
        self.nbytes = math.prod(shape) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "CardArray":
        chosen, rest = range(len(self))[index], self.shape[1:]
        first, shape = (chosen.start, (len(chosen), *rest)) if isinstance(chosen, range) else (chosen, rest)
        return CardArray(self.pointer + first * math.prod(rest) * self.dtype.itemsize, shape, self.dtype, self)

    def reshape(self, *shape: int) -> "CardArray":
        return CardArray(self.pointer, shape, self.dtype, self)

    def view(self, dtype: Any) -> "CardArray":
        """As a type of the same size."""
        return CardArray(self.pointer, self.shape, np.dtype(dtype), self)

    @functools.cached_property
    def words(self) -> tuple[int, ...]:
        """As numba's kernels take an array."""
        size = self.dtype.itemsize
        strides = [size * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return 0, 0, self.nbytes // size, size, self.pointer, *self.shape, *strides


class Card(Gpu):
    def __init__(self, ordinal: int) -> None:
        device = _result(driver.cuDeviceGet(ordinal))
        major, minor, self._processors = (
            _result(driver.cuDeviceGetAttribute(getattr(_ATTRIBUTE, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self._capability = major, minor
        if self._capability < OLDEST:
            raise ParameterError(f"device=cuda needs compute capability 7.5, but GPU {ordinal} has {major}.{minor}.")
        self.identity = bytes(_result(driver.cuDeviceGetUuid(device)).bytes).hex()
        self._context = _result(driver.cuDevicePrimaryCtxRetain(device))
        self._loaded: dict[tuple[Kernel, Signature], tuple[Any, int]] = {}

    def free_bytes(self) -> int:
        return self._call(driver.cuMemGetInfo)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        array = CardArray(0, tuple(map(int, shape)), np.dtype(dtype))
        if array.nbytes:
            array.pointer = int(self._call(driver.cuMemAlloc, array.nbytes))
            self._free_with(array, driver.cuMemFree, array.pointer)
        return array

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = max(math.prod(shape), 1) * np.dtype(dtype).itemsize
        pointer = self._call(driver.cuMemHostAlloc, size, 0)
        memory = (ctypes.c_char * size).from_address(pointer)
        self._free_with(memory, driver.cuMemFreeHost, pointer)
        return np.frombuffer(memory, dtype, math.prod(shape)).reshape(shape)

    def view(self, pointer: int, shape: tuple[int, ...], dtype: Any, owner: object) -> Array:
        return CardArray(pointer, shape, np.dtype(dtype), owner)

    def synchronize(self) -> None:
        self._call(driver.cuCtxSynchronize)

    def clear(self, array: Array) -> None:
        if array.nbytes:
            self._call(driver.cuMemsetD8Async, array.pointer, 0, array.nbytes, _STREAM)

    def upload(self, target: Array, source: np.ndarray) -> None:
        if target.nbytes:
            self._call(driver.cuMemcpyHtoDAsync, target.pointer, source.ctypes.data, target.nbytes, _STREAM)

    def download(self, target: np.ndarray, source: Array) -> None:
        if source.nbytes:
            self._call(driver.cuMemcpyDtoH, target.ctypes.data, source.pointer, source.nbytes)

    def launch(self, kernel: Kernel, *args: Any) -> None:
        arguments, _buffer = self._launch_arguments(kernel, args)
        self._call(driver.cuLaunchKernel, *arguments)

    def program(self, launches: Sequence[Launch]) -> Program:
        popped, prepared = ctypes.c_void_p(), [self._launch_arguments(each[0], each[1:]) for each in launches]
        calls = [
            ("cuCtxPushCurrent_v2", self._context),
            *(("cuLaunchKernel", *arguments) for arguments, _ in prepared),
            ("cuStreamSynchronize", _STREAM),
            ("cuCtxPopCurrent_v2", ctypes.addressof(popped)),
        ]
        return Program([(_address_of(name), *map(int, args)) for name, *args in calls], (launches, prepared, popped))

    def check(self, status: int) -> None:
        _result((driver.CUresult(status),))

    def _launch_arguments(self, kernel: Kernel, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], object]:
        """Those of cuLaunchKernel, and the buffer that they point to."""
        key, words = (kernel, signature_of(args)), _words_of(args)
        if key not in self._loaded:
            self._loaded[key] = self._load(*key)
        function, blocks = self._loaded[key]
        # The driver takes the address of each word. Those addresses follow the words.
        count = len(words)
        buffer = (ctypes.c_uint64 * (2 * count))()
        start = ctypes.addressof(buffer)
        struct.pack_into(f"{2 * count}Q", buffer, 0, *words, *range(start, start + 8 * count, 8))
        geometry = kernel.grid or blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        return (function, *geometry, _STREAM, start + 8 * count, 0), buffer

    def _load(self, kernel: Kernel, signature: Signature) -> tuple[Any, int]:
        """The function, and as many blocks as the card runs at once."""
        module = self._call(driver.cuModuleLoadData, machine_code(kernel, signature, self._capability))
        function = self._call(driver.cuModuleGetFunction, module, kernel.function.__name__.encode())
        self._call(driver.cuFuncSetAttribute, function, _SHARED_LIMIT, kernel.shared_bytes)
        fitting = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return function, self._processors * self._call(fitting, function, kernel.threads, kernel.shared_bytes)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        _refuse_fork()
        # Any thread may call, and other libraries keep the card that they chose for it.
        _result(driver.cuCtxPushCurrent(self._context))
        try:
            return _result(function(*args))
        finally:
            driver.cuCtxPopCurrent()

    def _free_with(self, owner: Any, free: Callable[..., Any], pointer: int) -> None:
        def release() -> None:
            # A card that has failed was reported when it did, and a fork must leave its parent's memory alone.
            with contextlib.suppress(ClusterError):
                self._call(free, pointer)

        weakref.finalize(owner, release).atexit = False


@functools.cache
def _address_of(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL("libcuda.so.1"), name), ctypes.c_void_p).value or 0


def _words_of(args: tuple[Any, ...]) -> list[int]:
    words: list[int] = []
    for arg in args:
        if isinstance(arg, CardArray):
            words += arg.words
        elif isinstance(arg, tuple):
            words += _words_of(arg)
        elif isinstance(arg, float):
            words += struct.unpack("Q", struct.pack("d", arg))
        else:
            words.append(operator.index(arg) % 2**64)
    return words


def _result(reply: tuple[Any, ...]) -> Any:
    status = reply[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DataError("The GPU has run out of memory. Free some, spread the rows over more GPUs, or use device=cpu.")
    if status:
        raise ClusterError(f"The GPU failed with {status.name}.")
    return reply[1] if len(reply) > 1 else None
