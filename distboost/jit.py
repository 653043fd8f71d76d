"""The decorators that make compiled functions.

All of numba's private names that the package uses are imported here, or in `compiler/`.
"""

import functools
import importlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import cgutils as cgutils
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock as global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate as AbstractTemplate
from numba.core.typing.templates import infer_global as infer_global

from distboost.compiler import ahead, cache
from distboost.compiler.inference import INLINED, INTERLEAVED, LINKED
from distboost.compiler.lowering import Link
from distboost.compiler.machine_code import (
    HOST,
    LoadedKernel,
    MachineCode,
    load,
    make_bitcode,
    make_machine_code,
    optimize,
    target_machine,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_made: dict[tuple[Callable[..., Any], tuple[Any, ...]], Any] = {}  # kernels, by their factory and its arguments

# A fork waits for any thread that is compiling: the child would find the compiler locked, and its state half changed.
# Hooks that are registered later run earlier, so the locks are taken in the compiler's own order.
for _lock in (ffi.lib._lock._lock, global_compiler_lock):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# In a kernel `int` leaves an unsigned number unsigned, and mixing those with signed ones gives floats.
signed = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and is compiled once per machine.

    It neither allocates nor returns arrays, and so needs no reference counts: that is quicker in every way.
    """
    INLINED.setdefault(function, False)
    return _Kernel(function, targetoptions={"nopython": True})


def linked_kernel(function: Callable[..., int | None]) -> Callable[..., Any]:
    """A large kernel of which other kernels get no copy. So it is compiled once, and perhaps beside them.

    A call from a kernel writes all the arguments to memory. It must be annotated as returning `int` or `None`.
    """
    LINKED[function] = {int: numba.int64, None: numba.none}[function.__annotations__["return"]]
    return kernel(function)


def kernel_factory(make: Function) -> Function:
    """For a function that makes a kernel from formulas. It makes each once, and `compiled_kernels` can name them."""

    @functools.wraps(make)
    def factory(*formulas: Any) -> Any:
        if (made := _made.get((factory, formulas))) is None:
            made = _made.setdefault((factory, formulas), make(*formulas))
        return made

    return cast(Function, factory)


def compiled_kernels() -> bytes:
    """What this process has compiled so far, for `compile_kernels` in another, whose CPU may differ."""
    kernels: dict[Any, tuple[Callable[..., Any], tuple[Any, ...]]] = {made: way for way, made in list(_made.items())}
    for module in [name for name in list(sys.modules) if name.startswith("distboost.")]:
        for name, value in list(vars(sys.modules[module]).items()):
            if isinstance(value, _Kernel):
                kernels[value] = (_import_kernel, (module, name))
    used = {each: way for each, way in kernels.items() if each.signatures and cache.is_cacheable(each.py_func)}
    return serialize.dumps([(*way, each.signatures) for each, way in used.items()])


def compile_kernels(kernels: bytes) -> None:
    for get, arguments, signatures in pickle.loads(kernels):
        for signature in signatures:
            get(*arguments).compile(signature)


def _import_kernel(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _load_linked(link: Link) -> LoadedKernel:
    linked = _import_kernel(link.module, link.name)
    linked.compile(link.arguments)
    return cast(LoadedKernel, linked.overloads[link.arguments])


def formula(function: Function) -> Function:
    """Mark a small function that kernels inline. It allocates nothing, and remains callable as plain Python."""
    INLINED[function] = True
    return function


def device_function(function: Function) -> Function:
    """Like `formula`, for a function too long to inline everywhere."""
    INLINED[function] = False
    return function


def interleaved(function: Function) -> Function:
    """Make a function's loops take four vectors a turn. A long chain, as in `exp`, otherwise leaves the CPU waiting."""
    INTERLEAVED.add(function)
    return function


def is_kernel(value: object) -> bool:
    return isinstance(value, _Kernel)


class _Kernel(CPUDispatcher):
    """numba's dispatcher finds the code for the types of the arguments, and asks here for any that it lacks."""

    overloads: Any
    _insert: Any
    _cache_misses: Any

    def __call__(self, *args: Any) -> Any:
        if (calls := _recording.calls) is not None:
            calls.append((self, args))
        return CPUDispatcher.__call__(self, *args)

    def compile(self, sig: Any) -> Any:
        arguments = tuple(sig)
        with global_compiler_lock:
            if arguments not in self.overloads:
                self.overloads[arguments] = load(self.py_func, self._machine_code(arguments), _load_linked)
                self._insert([kind._code for kind in arguments], self.overloads[arguments].entry_point, False)
            return self.overloads[arguments].entry_point

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised IR for a signature, or for each one so far."""
        if signature is None:
            return {each: self.inspect_llvm(each) for each in self.signatures}
        with global_compiler_lock:
            return str(optimize(make_bitcode(self.py_func, signature)))

    def inspect_asm(self, signature: Any = None) -> Any:
        if signature is None:
            return {each: self.inspect_asm(each) for each in self.signatures}
        with global_compiler_lock:
            return target_machine(HOST).emit_assembly(optimize(make_bitcode(self.py_func, signature)))

    def _machine_code(self, arguments: tuple[Any, ...]) -> MachineCode:
        if not cache.is_cacheable(self.py_func):
            self._cache_misses[arguments] += 1
            return make_machine_code(make_bitcode(self.py_func, arguments))
        entry = cache.Entry(self.py_func, arguments)
        if code := entry.find():
            return code
        ahead.share_work(entry)
        with cache.compilation_lock(entry.lock_file):
            if code := entry.find():
                return code
            cache.log.info(cache.COMPILING)
            self._cache_misses[arguments] += 1
            return entry.compile()


KernelCall = tuple[Any, tuple[Any, ...]]  # a kernel and its arguments


class _Recording(threading.local):
    calls: list[KernelCall] | None = None


_recording = _Recording()


@contextmanager
def recording(calls: list[KernelCall] | None) -> Iterator[None]:
    """Append to `calls` each call of a kernel that this thread makes in the block. None pauses a recording."""
    before = _recording.calls
    try:
        _recording.calls = calls
        yield
    finally:
        _recording.calls = before


def native_function(called: Any, args: tuple[Any, ...]) -> int:
    """The address of a kernel's native entry point for such arguments, which `compiler/wrapper.py` describes."""
    called.compile(kinds := tuple(map(numba.typeof, args)))
    return int(called.overloads[kinds].native_address)
