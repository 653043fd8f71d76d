"""From a kernel to a card's machine code, with the arithmetic of the CPU, and where that code is kept.

All of numba-cuda's private names that the package uses are here.
"""

import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from typing import Any

import numba
import numpy as np

from distboost import jit
from distboost.cache_files import read_cached, write_cached
from distboost.compiler import cache, folders
from distboost.device import language
from distboost.device.language import Kernel

Capability = tuple[int, int]
# For each argument: (dtype, dimensions) of an array, the class of a number, or a tuple of those.
Signature = tuple[Any, ...]

OLDEST = (7, 5)
# A fused multiply-add rounds once where the CPU rounds twice. Without it, NVVM also forbids the assembler to fuse.
_ARITHMETIC = {"fma": False, "ftz": False, "prec_div": True, "prec_sqrt": True}


def signature_of(args: tuple[Any, ...]) -> Signature:
    kinds: list[Any] = []
    for arg in args:
        if isinstance(arg, tuple):
            kinds.append(signature_of(arg))
        elif shape := getattr(arg, "shape", ()):
            kinds.append((arg.dtype, len(shape)))
        else:
            kinds.append(np.float64 if isinstance(arg, float) else np.uint64 if type(arg) is np.uint64 else np.int64)
    return tuple(kinds)


def machine_code(kernel: Kernel, signature: Signature, capability: Capability) -> bytes:
    """Compiled once per machine."""
    function = kernel.function
    if not cache.is_cacheable(function):
        return assemble(make_ptx(kernel, signature, capability), capability)
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    variant = [(part.__module__, part.__name__) if inspect.isfunction(part) else part for part in (function, *held)]
    key = repr((function.__qualname__, variant, kernel[1:], signature, capability, metadata.version("numba-cuda")))
    name = f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.cubin"
    path = folders.cache_directory() / folders.package_hash() / name
    if found := read_cached(path):
        return bytes(found)
    with cache.compilation_lock(path.with_suffix(".lock")):
        if found := read_cached(path):
            return bytes(found)
        cache.log.info(cache.COMPILING)
        code = assemble(make_ptx(kernel, signature, capability), capability)
        write_cached(path, code)
    return code


def make_ptx(kernel: Kernel, signature: Signature, capability: Capability) -> str:
    """Needs no GPU. Its entry has the function's name, which profilers show."""
    with jit.global_compiler_lock:
        library = _lower(kernel, signature)
        return library.get_asm_str(capability).replace(library._entry_name, kernel.function.__name__)


def assemble(ptx: str, capability: Capability) -> bytes:
    """The driver could do this too, but refuses PTX from a newer toolkit than its own."""
    from cuda.bindings import nvjitlink

    source, linker = ptx.encode() + b"\0", nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(linker)
        code = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, code)
    finally:
        nvjitlink.destroy(linker)
    return bytes(code)


@functools.lru_cache(1)
def _lower(kernel: Kernel, signature: Signature) -> Any:
    """The kernel in NVVM's language, for any card. numba-cuda's public functions cannot turn fusing off."""
    compiler, dispatcher = import_module("numba.cuda.compiler"), import_module("numba.cuda.dispatcher")
    # numba-cuda asks the current card what to compile inner functions for, and looks for an alias that numpy dropped.
    with (
        _patched(dispatcher, "get_current_device", lambda: types.SimpleNamespace(compute_capability=OLDEST)),
        _patched(np, "row_stack", np.vstack),
    ):
        options = {"device": False, "abi": "numba", "cc": OLDEST, "launch_bounds": (kernel.threads, kernel.blocks)}
        arguments = tuple(map(_numba_type, signature))
        library, _ = compiler._compile_pyfunc_with_fixup(_copy(kernel.function), arguments, **options)
    library._nvvm_options.update(_ARITHMETIC)
    return library


@contextmanager
def _patched(module: types.ModuleType, name: str, value: Any) -> Iterator[None]:
    original = vars(module).get(name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original) if original else delattr(module, name)


def simulated_kernel(function: Callable[[], None]) -> Any:
    return import_module("numba.cuda.simulator.kernel").FakeCUDAKernel(function, device=False)


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return numba.from_dtype(np.dtype(kind))
    if kind and isinstance(kind[0], np.dtype):
        return numba.types.Array(numba.from_dtype(kind[0]), kind[1], "C")
    return numba.types.BaseTuple.from_types([_numba_type(member) for member in kind])


def _copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function's own code, in a setting where all that it calls is compiled for the GPU."""
    code, names = function.__code__, function.__globals__
    used = {name: _translate(names[name]) for name in code.co_names if name in names}
    cells = tuple(types.CellType(_translate(cell.cell_contents)) for cell in function.__closure__ or ())
    return types.FunctionType(code, names | used, function.__name__, function.__defaults__, cells)


def _translate(value: Any) -> Any:
    if value is language.cuda:
        return import_module("numba.cuda")
    function = getattr(value, "py_func", value)
    return _device_function(function) if inspect.isfunction(function) else value


@functools.cache
def _device_function(function: Callable[..., Any]) -> Any:
    return import_module("numba.cuda").jit(_copy(function), device=True, forceinline=True)
