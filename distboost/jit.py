"""How functions are compiled, and where the machine code is kept.

numba keys its own cache on the source's path and on one file. Ray unpacks code under a new path for every job, and
kernels call into other files, so ours is keyed on the content of the whole package.
The cache is only for speed: any trouble with it is a miss.

All of numba's private names that the package uses are imported here.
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
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
import xxhash
from llvmlite.binding import ffi
from numba.core import caching, serialize
from numba.core import cgutils as cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock as global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate as AbstractTemplate
from numba.core.typing.templates import infer_global as infer_global
from numba.extending import register_jitable

from distboost.cache_files import read_cached, write_cached

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger("distboost")

COMPILING = "Compiling kernels for this machine. Later runs will reuse them."
_PACKAGE = Path(__file__).parent
# No fastmath: it would reorder sums and fuse multiply-adds, and the model would then depend on the CPU.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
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
    # Variants of one kernel, cached by different processes, must not share a symbol.
    for held in _held_functions(function):
        function.__qualname__ += f"_{held.__module__.replace('.', '_')}_{held.__name__}"
    return _Kernel(function, targetoptions={"nopython": True, "nogil": True, **_OPTIONS})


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
    return cast(Function, register_jitable(forceinline=True, **_FRAGMENT_OPTIONS)(function))


def device_function(function: Function) -> Function:
    """Like `formula`, for a function too long to inline everywhere."""
    return cast(Function, register_jitable(**_FRAGMENT_OPTIONS)(function))


def _held_functions(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """A kernel that was made for some formulas holds them in its closure."""
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    return [value for value in held if inspect.isfunction(value) or isinstance(value, _Kernel)]


class _Fragment(JITCodeLibrary):
    """Code that only kernels call. It is optimised and assembled as part of each of them, and not by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FragmentCompiler(Compiler):
    """numba would make machine code at every level of nested calls, each time of all the levels below."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        state = self.state
        state.library = _Fragment(state.targetctx.codegen(), func.__qualname__)
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        result = super().compile_extra(func)
        # numba finds a function by its entry point, which must be a built-in of its own. This one is never called.
        entry_point = object().__sizeof__
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


_FRAGMENT_OPTIONS = {"pipeline_class": _FragmentCompiler, **_OPTIONS}


class _Kernel(CPUDispatcher):
    def __call__(self, *args: Any) -> Any:
        if (calls := _recording.calls) is not None:
            calls.append((self, args))
        return CPUDispatcher.__call__(self, *args)

    def compile(self, sig: Any) -> Any:
        if not is_cacheable(self.py_func):
            return super().compile(sig)
        with global_compiler_lock:
            if isinstance(self._cache, caching.NullCache):  # type: ignore[has-type]
                self._cache = _Cache(self.py_func)
            with self._cache.locks:
                return super().compile(sig)


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._path = cache_directory() / package_hash() / function.__module__
        self._line = function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(self._path)

    def get_source_stamp(self) -> str:
        return package_hash()

    def get_disambiguator(self) -> str:
        return str(self._line)

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_Locator":
        return cls(py_func)


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # type: ignore[list-item]  # noqa: RUF012


class _CacheFiles(caching.IndexDataCacheFile):
    """numba's index of a kernel's signatures, and a file of machine code for each, with checksums."""

    def __init__(self, folder: str, stem: str) -> None:
        self._folder, self._stem = Path(folder), stem

    def _load_index(self) -> Any:
        with suppress(Exception):
            return pickle.loads(read_cached(self._folder / f"{self._stem}.nbi") or b"")
        return {}

    def _save_index(self, overloads: Any) -> None:
        write_cached(self._folder / f"{self._stem}.nbi", serialize.dumps(overloads))

    def _load_data(self, name: str) -> Any:
        if (content := read_cached(self._folder / name)) is None:
            return None
        caching._cache_log("[cache] data loaded from %r", str(self._folder / name))
        return pickle.loads(content)

    def _save_data(self, name: str, data: Any) -> None:
        write_cached(self._folder / name, serialize.dumps(data))

    def _data_name(self, number: int) -> str:
        # Two processes that save without the lock would give one number to different signatures.
        return f"{self._stem}.{uuid.uuid4().hex[:12]}.nbc"


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stem = self._impl.filename_base
        self._cache_file = _CacheFiles(self.cache_path, self._stem)
        self.locks = ExitStack()  # held from a miss until the kernel is saved

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (found := self._find(sig, target_context)) is None:
            self.locks.enter_context(compilation_lock(Path(self.cache_path) / f"{self._stem}.lock"))
            if (found := self._find(sig, target_context)) is None:
                log.info(COMPILING)
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)

    def _find(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # such as a valid file that other versions of our dependencies wrote
            return super().load_overload(sig, target_context)
        return None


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


def native_function(called: Any, args: tuple[Any, ...]) -> tuple[int, list[str]]:
    """The address of a kernel's machine code for such arguments, and the LLVM types of its parameters.

    The first two point to room for the result and for an exception. The others are the arguments, flattened.
    """
    called.compile(kinds := tuple(map(numba.typeof, args)))
    compiled = called.overloads[kinds]
    parameters = called.targetctx.call_conv.get_function_type(compiled.signature.return_type, kinds).args
    return compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name), [str(each) for each in parameters]
