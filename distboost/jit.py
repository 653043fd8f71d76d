"""How functions are compiled, and where the machine code is kept.

numba keys its own cache on the source's path and on one file. Ray unpacks code under a new path for every job, and
kernels call into other files, so ours is keyed on the content of the whole package.
The cache is only for speed: any trouble with it is a miss.

All of numba's private names that the package uses are imported here, or in `compiler/`.
"""

import fcntl
import functools
import importlib
import inspect
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
import platformdirs
import xxhash
from llvmlite.binding import ffi
from numba.core import cgutils as cgutils
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock as global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate as AbstractTemplate
from numba.core.typing.templates import infer_global as infer_global

from distboost.cache_files import read_cached, write_cached
from distboost.compiler.inference import INLINED
from distboost.compiler.machine_code import MachineCode, codegen, compile_kernel, load, optimized_module

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger("distboost")

COMPILING = "Compiling kernels for this machine. Later runs will reuse them."
_PACKAGE = Path(__file__).parent
_POLL_SECONDS = 0.05
# How long this process will still wait for others' compilations, in all. One that is suspended would never finish.
_patience_seconds = 20.0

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
    used = {each: way for each, way in kernels.items() if each.signatures and is_cacheable(each.py_func)}
    return serialize.dumps([(*way, each.signatures) for each, way in used.items()])


def compile_kernels(kernels: bytes) -> None:
    for get, arguments, signatures in pickle.loads(kernels):
        for signature in signatures:
            get(*arguments).compile(signature)


def _import_kernel(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def formula(function: Function) -> Function:
    """Mark a small function that kernels inline. It allocates nothing, and remains callable as plain Python."""
    INLINED[function] = True
    return function


def device_function(function: Function) -> Function:
    """Like `formula`, for a function too long to inline everywhere."""
    INLINED[function] = False
    return function


def _held_functions(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """A kernel that was made for some formulas holds them in its closure."""
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    return [value for value in held if inspect.isfunction(value) or isinstance(value, _Kernel)]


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
                self.overloads[arguments] = load(self.py_func, self._machine_code(arguments))
                self._insert([kind._code for kind in arguments], self.overloads[arguments].entry_point, False)
            return self.overloads[arguments].entry_point

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised IR for a signature, or for each one so far."""
        if signature is None:
            return {each: self.inspect_llvm(each) for each in self.signatures}
        with global_compiler_lock:
            return str(optimized_module(self.py_func, signature))

    def inspect_asm(self, signature: Any = None) -> Any:
        if signature is None:
            return {each: self.inspect_asm(each) for each in self.signatures}
        with global_compiler_lock:
            return codegen._tm.emit_assembly(optimized_module(self.py_func, signature))

    def _machine_code(self, arguments: tuple[Any, ...]) -> MachineCode:
        if not is_cacheable(self.py_func):
            return self._compile(arguments)
        path = _cache_file(self.py_func, arguments, codegen.magic_tuple())
        if code := _read_code(path):
            return code
        with compilation_lock(path.with_suffix(".lock")):
            if code := _read_code(path):
                return code
            log.info(COMPILING)
            code = self._compile(arguments)
            if not code.has_addresses:
                write_cached(path, pickle.dumps(code))
        return code

    def _compile(self, arguments: tuple[Any, ...]) -> MachineCode:
        self._cache_misses[arguments] += 1
        return compile_kernel(self.py_func, arguments)


def _cache_folder(function: Callable[..., Any]) -> Path:
    return cache_directory() / package_hash() / function.__module__


def _cache_file(function: Callable[..., Any], arguments: tuple[Any, ...], cpu: tuple[str, ...]) -> Path:
    key = repr((_identity(function), [_describe(kind) for kind in arguments], cpu, llvmlite.__version__))
    return _cache_folder(function) / f"{function.__name__}-{xxhash.xxh3_128_hexdigest(key.encode())}.code"


def _identity(value: Any) -> Any:
    """The same in every process. Kernels from one factory differ only in what their closures hold."""
    value = getattr(value, "py_func", value)
    if inspect.isfunction(value):
        held = [_identity(cell.cell_contents) for cell in value.__closure__ or ()]
        return value.__module__, value.__qualname__, value.__code__.co_firstlineno, held
    if isinstance(value, tuple):
        return [_identity(each) for each in value]
    return value if isinstance(value, int | float | str | None) else serialize.dumps(value)


def _describe(kind: Any) -> Any:
    """The name of a named tuple's type lacks the names of its fields."""
    if hasattr(kind, "types"):
        return getattr(kind, "fields", None), [_describe(member) for member in kind]
    return kind.name


def _read_code(path: Path) -> MachineCode | None:
    content = read_cached(path)
    return None if content is None else cast(MachineCode, pickle.loads(content))


class _SayCompilingOnce(logging.Filter):
    """Workers forward the notice to the driver, which may compile too."""

    said = False

    def filter(self, record: logging.LogRecord) -> bool:
        if record.getMessage() != COMPILING:
            return True
        first, self.said = not self.said, True
        return first


log.addFilter(_SayCompilingOnce())


@functools.cache
def cache_directory() -> Path:
    """In `NUMBA_CACHE_DIR` or the user's cache folder. It need not be writable, or exist."""
    try:
        root = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(platformdirs.user_cache_dir()).expanduser())
        path = root.absolute() / "distboost" / f"numba-{numba.__version__}"
    except (OSError, RuntimeError):  # a user without a home
        return Path(os.devnull)
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def compilation_lock(path: Path) -> Iterator[None]:
    """Lets workers that start together wait for one compilation. Nothing else rests on it, so it may not be had."""
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            _wait_for_lock(held.enter_context(path.open("ab")))
        yield


def _wait_for_lock(file: IO[bytes]) -> None:
    global _patience_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, a fork does not inherit this lock
            return
        if _patience_seconds <= 0:
            return
        time.sleep(_POLL_SECONDS)
        _patience_seconds -= _POLL_SECONDS


@functools.cache
def package_hash() -> str:
    """Of all the package's source, and of the one setting that changes machine code without numba's noticing."""
    digest = xxhash.xxh3_64(repr(os.environ.get("NUMBA_BOUNDSCHECK")).encode())
    for file in sorted(map(str, _PACKAGE.rglob("*.py"))):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def is_cacheable(function: Callable[..., Any]) -> bool:
    """Whether `package_hash` covers it. Code from elsewhere, such as a user's objective, is compiled in every run."""
    return all(part.__module__.startswith("distboost.") for part in (function, *_held_functions(function)))


KernelCall = tuple[Any, tuple[Any, ...]]  # a kernel and its arguments


class _Recording(threading.local):
    calls: list[KernelCall] | None = None


_recording = _Recording()


@contextmanager
def recording(calls: list[KernelCall]) -> Iterator[None]:
    """Append to `calls` each call of a kernel that this thread makes in the block."""
    try:
        _recording.calls = calls
        yield
    finally:
        _recording.calls = None


def native_function(called: Any, args: tuple[Any, ...]) -> int:
    """The address of a kernel's native entry point for such arguments, which `compiler/wrapper.py` describes."""
    called.compile(kinds := tuple(map(numba.typeof, args)))
    return int(called.overloads[kinds].native_address)
