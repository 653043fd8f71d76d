"""From a kernel to a card's machine code, with the arithmetic of the CPU, and where that code is kept."""

import contextlib
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from distboost import jit
from distboost.cuda import language
from distboost.cuda.language import Kernel
from distboost.files import write_atomically

Capability = tuple[int, int]
# For each argument: (dtype, dimensions) of an array, the class of a number, or a tuple of those.
Signature = tuple[Any, ...]

ENTRY = b"kernel"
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
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    modules = frozenset({__name__, *(part.__module__ for part in (function, *held) if inspect.isfunction(part))})
    variant = [(part.__module__, part.__name__) if inspect.isfunction(part) else part for part in held]
    stamp = jit._fingerprint(modules, Path(inspect.getfile(function)))
    key = repr(
        (stamp, function.__qualname__, variant, kernel[1:], signature, capability, metadata.version("numba-cuda"))
    )
    path = jit.cache_directory() / f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.cubin"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            jit.log.info("Compiling the GPU kernel %s. Later runs will reuse it.", function.__name__.strip("_"))
            write_atomically(str(path), assemble(make_ptx(kernel, signature, capability), capability))
    return path.read_bytes()


def make_ptx(kernel: Kernel, signature: Signature, capability: Capability) -> str:
    """Needs no GPU."""
    from numba.cuda import compiler

    with global_compiler_lock, _target(capability):
        arguments = tuple(map(_numba_type, signature))
        library, _ = compiler._compile_pyfunc_with_fixup(
            _Translator().copy(kernel.function),
            arguments,
            device=False,
            cc=capability,
            abi="numba",
            launch_bounds=(kernel.threads, kernel.blocks),
        )
        library._nvvm_options.update(_ARITHMETIC)
        return library.get_asm_str(capability).replace(library._entry_name, ENTRY.decode())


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


@contextlib.contextmanager
def _target(capability: Capability) -> Iterator[None]:
    from unittest import mock

    from numba.cuda import dispatcher

    card = types.SimpleNamespace(compute_capability=capability)
    # numba-cuda asks the current card what to compile inner functions for, and looks for an alias that numpy dropped.
    with (
        mock.patch.object(dispatcher, "get_current_device", return_value=card),
        mock.patch.object(np, "row_stack", getattr(np, "row_stack", np.vstack), create=True),
    ):
        yield


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return numba.from_dtype(np.dtype(kind))
    if kind and isinstance(kind[0], np.dtype):
        return numba.types.Array(numba.from_dtype(kind[0]), kind[1], "C")
    return numba.types.BaseTuple.from_types([_numba_type(member) for member in kind])


class _Translator:
    """Gives our functions' own code a setting in which all that they call is compiled for the GPU."""

    def __init__(self) -> None:
        self._compiled: dict[Callable[..., Any], Any] = {}

    def copy(self, function: Callable[..., Any]) -> Callable[..., Any]:
        code, names = function.__code__, function.__globals__
        used = {name: self._translate(names[name]) for name in code.co_names if name in names}
        cells = tuple(types.CellType(self._translate(cell.cell_contents)) for cell in function.__closure__ or ())
        return types.FunctionType(code, names | used, function.__name__, function.__defaults__, cells)

    def _translate(self, value: Any) -> Any:
        from numba import cuda

        if value is language.cuda:
            return cuda
        function = getattr(value, "py_func", value)
        if not inspect.isfunction(function):
            return value
        if function not in self._compiled:
            self._compiled[function] = cuda.jit(self.copy(function), device=True, forceinline=True)
        return self._compiled[function]
