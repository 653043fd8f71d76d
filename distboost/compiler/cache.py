"""Where compiled kernels are kept. The cache is only for speed: any trouble with it is a miss.

numba keys its own cache on the source's path and on one file. Ray unpacks code under a new path for every job, and
kernels call into other files, so ours is keyed on the content of the whole package. For each signature, a kernel has
a file of bitcode, and one of machine code for each CPU.
"""

import fcntl
import inspect
import logging
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import llvmlite
import numba
import xxhash
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock

from distboost.cache_files import read_cached, write_cached
from distboost.compiler.folders import cache_directory, module_folder, package_hash
from distboost.compiler.machine_code import (
    HOST,
    RUNNABLE_CPUS,
    TRIPLE,
    Cpu,
    MachineCode,
    make_bitcode,
    make_machine_code,
)

log = logging.getLogger("distboost")

COMPILING = "Compiling kernels for this machine. Later runs will reuse them."
_POLL_SECONDS = 0.05
# How long this process will still wait for others' compilations, in all. One that is suspended would never finish.
_patience_seconds = 20.0

unstored_kernels: list[Callable[..., Any]] = []  # those that this process compiled, and could not put in the cache


class Entry:
    """The place in the cache of one kernel and signature."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self._arguments = function, arguments
        platform = TRIPLE, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = repr((_identity(function), [_describe(kind) for kind in arguments], platform))
        self._source = (
            module_folder(function.__module__)
            / f"{function.__name__}-{xxhash.xxh3_128_hexdigest(key.encode())}.bitcode"
        )
        self.lock_file = _code_file(self._source, HOST).with_suffix(".lock")

    def find(self) -> MachineCode | None:
        """The best code that this CPU can run."""
        return next(filter(None, (_read(_code_file(self._source, cpu)) for cpu in RUNNABLE_CPUS)), None)

    def compile(self) -> MachineCode:
        bitcode = _read(self._source) or make_bitcode(self.function, self._arguments)
        code = make_machine_code(bitcode)
        files = {self._source: bitcode, _code_file(self._source, HOST): code}
        if bitcode.has_addresses or not all(write_cached(file, pickle.dumps(files[file])) for file in files):
            unstored_kernels.append(self.function)
        return code


def cached_kernels() -> list[Path]:
    """The bitcode files of this version of the package: one for each kernel and signature that has been compiled."""
    return sorted((cache_directory() / package_hash()).glob("*/*.bitcode"))


def compile_cached(source: Path, cpu: Cpu) -> bool:
    """Give one of `cached_kernels` machine code for a CPU, unless it has that. Returns whether it is now stored."""
    if _read(_code_file(source, cpu)):
        return True
    bitcode = _read(source)
    return bitcode is not None and write_cached(_code_file(source, cpu), pickle.dumps(make_machine_code(bitcode, cpu)))


def _code_file(source: Path, cpu: Cpu) -> Path:
    return source.with_name(f"{source.stem}-{cpu.name}-{xxhash.xxh32_hexdigest(cpu.features.encode())}.code")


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


def _read(path: Path) -> Any:
    content = read_cached(path)
    return None if content is None else pickle.loads(content)


class _SayCompilingOnce(logging.Filter):
    """Workers forward the notice to the driver, which may compile too."""

    said = False

    def filter(self, record: logging.LogRecord) -> bool:
        if record.getMessage() != COMPILING:
            return True
        first, self.said = not self.said, True
        return first


log.addFilter(_SayCompilingOnce())


@contextmanager
def compilation_lock(path: Path, wait: bool = True) -> Iterator[bool]:
    """Lets workers that start together wait for one compilation. Nothing else rests on it, so it may not be had."""
    with global_compiler_lock, ExitStack() as held:
        is_held = False
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            is_held = _take_lock(held.enter_context(path.open("ab")), wait)
        yield is_held


def _take_lock(file: IO[bytes], wait: bool) -> bool:
    global _patience_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, a fork does not inherit this lock
            return True
        if not wait or _patience_seconds <= 0:
            return False
        time.sleep(_POLL_SECONDS)
        _patience_seconds -= _POLL_SECONDS


def is_cacheable(function: Callable[..., Any]) -> bool:
    """Whether `package_hash` covers it. Code from elsewhere, such as a user's objective, is compiled in every run."""
    return all(part.__module__.startswith("distboost.") for part in (function, *_held_functions(function)))


def _held_functions(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """A kernel that was made for some formulas holds them in its closure."""
    held = [getattr(cell.cell_contents, "py_func", cell.cell_contents) for cell in function.__closure__ or ()]
    return [value for value in held if inspect.isfunction(value)]
