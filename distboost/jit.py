"""How functions are compiled, and where the machine code is kept.

numba keys its own cache on the source's path and on one file. Ray unpacks code under a new path for every job, and
kernels call into other files, so ours is keyed on the content of a kernel's module and of all that it imports.
"""

import functools
import hashlib
import inspect
import logging
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import caching
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger("distboost")

COMPILING = "Compiling kernels for this machine. Later runs will reuse them."
_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from (distboost[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# No fastmath: it would reorder sums and fuse multiply-adds, and the model would then depend on the CPU.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

# In a kernel `int` leaves an unsigned number unsigned, and mixing those with signed ones gives floats.
signed = cast(Callable[[Any], int], np.int64)


def lean_kernel(function: Function) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and is compiled once per machine.

    It neither allocates nor returns arrays, and so needs no reference counts: that is quicker in every way.
    """
    # Variants of one kernel, cached by different processes, must not share a symbol.
    for held in _held_functions(function):
        function.__qualname__ += f"_{held.__module__.replace('.', '_')}_{held.__name__}"
    return _Kernel(function, targetoptions={"nopython": True, "nogil": True, **_OPTIONS})


def formula(function: Function) -> Function:
    """Mark a small function that kernels inline. It allocates nothing, and remains callable as plain Python."""
    return cast(Function, register_jitable(forceinline=True, **_FRAGMENT_OPTIONS)(function))


def routine(function: Function) -> Function:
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
    def compile(self, sig: Any) -> Any:
        import filelock

        with global_compiler_lock:
            if isinstance(self._cache, caching.NullCache):  # type: ignore[has-type]
                self._cache = _Cache(self.py_func)
            # Workers that start together wait for the first one's result instead of compiling it again.
            with filelock.FileLock(Path(self._cache.cache_path) / f"{self.py_func.__name__}.lock"):
                return super().compile(sig)


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        modules = {part.__module__ for part in (function, *_held_functions(function))}
        self._stamp = fingerprint(frozenset(modules), Path(inspect.getfile(function)))
        self._path = cache_directory() / f"{function.__module__}-{self._stamp}"
        self._line = function.__code__.co_firstlineno
        self.ensure_cache_path()

    def get_cache_path(self) -> str:
        return str(self._path)

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return str(self._line)

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_Locator":
        return cls(py_func)


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # type: ignore[list-item]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is None:
            log.info(COMPILING)
        return found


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
    """In `NUMBA_CACHE_DIR` or the user's cache folder or, if that is read-only, in the temporary folder."""
    path = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()) / "distboost"
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        path = Path(tempfile.gettempdir()) / f"distboost-{os.getuid()}"
        path.mkdir(mode=0o700, exist_ok=True)
        # The cache holds code, so one that another user could have written is not used.
        if (status := path.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            path = Path(tempfile.mkdtemp(prefix="distboost-"))
    return path / f"numba-{numba.__version__}"


@functools.cache
def fingerprint(modules: frozenset[str], own_file: Path) -> str:
    sources: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name] = _source(name)
            for package, imported in _IMPORT.findall(sources[name]):
                pending += [package, *(f"{package}.{member}" for member in re.findall(r"\w+", imported))]
    text = repr(sorted(item for item in sources.items() if item[1]))
    return hashlib.sha256(own_file.read_bytes() + text.encode()).hexdigest()[:16]


@functools.cache
def _source(module: str) -> str:
    """The text of one of our modules, or nothing if the name is not a module."""
    stem = _ROOT / module.replace(".", os.sep)
    return "".join(
        file.read_text("utf-8") for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()
    )
