"""Compiling the largest kernels before they are called.

A process compiles one kernel at a time, and learns of each only when it is called. But half of a first run's work is
the kernels that grow a tree, whose signatures are the same in every run. So a helper process compiles those into the
cache, while this one compiles what reads and bins the data. Nothing rests on the helper.
"""

import atexit
import fcntl
import functools
import json
import pkgutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from distboost.background import in_background
from distboost.compiler import cache
from distboost.compiler.signatures import decode

AHEAD_FILE = Path(__file__).with_name("ahead.jsonl")  # the largest kernel first; `make signatures` writes it
# numba looks for SciPy's BLAS, which takes long and which no kernel uses.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; sys.modules['scipy'] = None; "
    "from distboost.compiler import ahead; ahead.compile_unclaimed()"
)


def share_work(missed: cache.Entry) -> None:
    """For a kernel that the cache lacks. Start the helper, or if that is compiling this very kernel, take its next."""
    with suppress(Exception):  # such as a list that is out of date
        if _listed()[0][0].partition(":")[0] not in sys.modules:  # the program has not imported training
            return
        _start_helper()
        if any(entry.lock_file == missed.lock_file for entry in _entries()):
            with cache.compilation_lock(missed.lock_file, wait=False) as is_free:
                pass
            if not is_free:
                compile_unclaimed()


def compile_unclaimed() -> None:
    for entry in _entries():
        with cache.compilation_lock(entry.lock_file, wait=False) as is_held:
            if is_held and not entry.find():
                entry.compile()


@functools.cache
def _listed() -> list[tuple[str, list[object]]]:
    return [tuple(json.loads(line)) for line in AHEAD_FILE.read_text().splitlines()]


@functools.cache
def _entries() -> list[cache.Entry]:
    return [cache.Entry(pkgutil.resolve_name(name).py_func, tuple(map(decode, kinds))) for name, kinds in _listed()]


@functools.cache
def _start_helper() -> None:
    from distboost_actors.machine import usable_cores

    largest = _entries()[0]
    is_python = Path(sys.executable).name.lower().startswith("python")  # and not a program that embeds it
    if usable_cores() < 2 or not is_python or largest.find():
        return
    largest.lock_file.parent.mkdir(parents=True, exist_ok=True)
    with largest.lock_file.with_suffix(".helper").open("ab") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the helper inherits it, so a cache has one at a time
        helper = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[claim.fileno()],
        )
    atexit.register(helper.kill)
    in_background("distboost-compiler", helper.wait)
