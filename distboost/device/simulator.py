"""numba's CUDA simulator as a GPU. It runs kernels as Python threads, to test them where there is no card."""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
from numba import cuda

from distboost.device import language
from distboost.device.compiler import simulated_kernel
from distboost.device.gpu import Array, Gpu, Launch
from distboost.device.language import Kernel
from distboost.device.programs import Program

_BLOCKS, _THREADS = 2, 4
# The simulator polls its threads while it holds the interpreter's lock.
_SWITCH_SECONDS = 2e-5
_one_at_a_time = threading.Lock()
# A launch changes the kernel's module while it runs, so a fork waits for its end.
os.register_at_fork(
    before=_one_at_a_time.acquire, after_in_parent=_one_at_a_time.release, after_in_child=_one_at_a_time.release
)


class SimulatedGpu(Gpu):
    identity = f"simulator {os.getpid()}"
    _error: BaseException  # the last that a program met

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        array = np.empty(shape, dtype)
        # As on a card, nothing may count on finding zeros.
        array.reshape(-1).view(np.uint8)[:] = 0xA5
        return array

    pinned = empty

    def view(self, pointer: int, shape: tuple[int, ...], dtype: Any, owner: object) -> Array:
        memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(pointer)
        vars(memory)["owner"] = owner
        return np.frombuffer(memory, dtype).reshape(shape)

    def synchronize(self) -> None:
        """Every launch has ended when it returns."""

    def clear(self, array: Array) -> None:
        array[...] = 0

    def upload(self, target: Array, source: np.ndarray) -> None:
        memoryview(_bytes(target))[:] = memoryview(_bytes(source))

    download = upload

    def launch(self, kernel: Kernel, *args: Any) -> None:
        def run_thread() -> None:
            language.cuda.simulated = cuda  # which the simulator has replaced for this launch
            with np.errstate(all="ignore"):
                kernel.function(*args)

        with _one_at_a_time:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(_SWITCH_SECONDS)
            try:
                simulated_kernel(run_thread)[kernel.grid or _BLOCKS, _THREADS, 0, kernel.shared_bytes]()
            finally:
                sys.setswitchinterval(usual)

    def program(self, launches: Sequence[Launch]) -> Program:
        @ctypes.CFUNCTYPE(ctypes.c_int)
        def run() -> int:
            try:
                for launch in launches:
                    self.launch(*launch)
            except BaseException as error:  # it cannot pass through compiled code
                self._error = error
                return 1
            return 0

        return Program([(ctypes.cast(run, ctypes.c_void_p).value or 0,)], run)

    def check(self, status: int) -> None:
        if status:
            raise self._error


def _bytes(array: np.ndarray) -> Any:
    return np.frombuffer(array, np.uint8)
