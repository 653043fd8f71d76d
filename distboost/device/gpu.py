"""What the rest of the package asks of a GPU, real or simulated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from distboost.device.language import Kernel
from distboost.device.programs import Program
from distboost.errors import ParameterError

# In a GPU's memory. It has `shape`, `dtype`, a length, `reshape`, `view`, and views along its first axis.
Array = Any
Launch = tuple[Any, ...]  # a kernel and its arguments


class NoGpuError(ParameterError):
    """This process has no GPU, or lacks what it takes to use one."""


class Gpu(ABC):
    """Operations take effect in the order of the calls, and only `download` and `synchronize` wait for them."""

    identity: str  # the same in all processes that use this card

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...

    @abstractmethod
    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Host memory that the GPU copies at full speed. What is uploaded from it must stay until the next download."""

    @abstractmethod
    def view(self, pointer: int, shape: tuple[int, ...], dtype: Any, owner: object) -> Array:
        """Memory of this GPU, or pinned memory, that lasts as long as `owner`."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work on the GPU, that of other libraries too."""

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def upload(self, target: Array, source: np.ndarray) -> None:
        """Copy a contiguous array."""

    @abstractmethod
    def download(self, target: np.ndarray, source: Array) -> None:
        """Copy into a contiguous array."""

    @abstractmethod
    def launch(self, kernel: Kernel, *args: Any) -> None: ...

    @abstractmethod
    def program(self, launches: Sequence[Launch]) -> Program:
        """One that makes these launches, and waits for them."""

    @abstractmethod
    def check(self, status: int) -> None:
        """Raise the error that a program has returned, if any."""

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def mapped(self, pinned: np.ndarray) -> Array:
        """For kernels that read or write it across the bus."""
        return self.view(pinned.ctypes.data, pinned.shape, pinned.dtype, pinned)

    def copy_of(self, source: np.ndarray) -> Array:
        target = self.empty(source.shape, source.dtype)
        self.upload(target, np.ascontiguousarray(source))
        return target

    def read(self, source: Array) -> np.ndarray:
        target = np.empty(source.shape, source.dtype)
        self.download(target, source)
        return target


class Workspace:
    """Named arrays that are kept from call to call, since allocating and freeing make the GPU wait."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._arrays: dict[tuple[Any, ...], Array] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """With whatever its last user left there."""
        key = name, shape[1:]
        if key not in self._arrays or len(self._arrays[key]) < shape[0]:
            self._arrays.pop(key, None)
            self._arrays[key] = self._gpu.empty(shape, dtype)
        return self._arrays[key][: shape[0]]

    def zeros(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        array = self.array(name, shape, dtype)
        self._gpu.clear(array)
        return array

    def copy_of(self, name: str, source: np.ndarray) -> Array:
        array = self.array(name, source.shape, source.dtype)
        self._gpu.upload(array, source)
        return array
