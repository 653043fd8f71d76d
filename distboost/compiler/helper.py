"""Starting the process that compiles ahead. This does not import numba, so that a command can do it first of all."""

import atexit
import fcntl
import functools
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from distboost.background import in_background
from distboost.compiler.folders import module_folder

AHEAD_FILE = Path(__file__).with_name("ahead.jsonl")  # `make signatures` writes it
# numba looks for SciPy's BLAS, which takes long and which no kernel uses.
_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; sys.modules['scipy'] = None; "
    "from distboost.compiler import ahead; ahead.compile_unclaimed()"
)


@functools.cache
def listed_kernels() -> list[tuple[str, str, list[Any]]]:
    """The module, the name and the encoded arguments of each kernel to compile ahead, the largest first."""
    return [tuple(json.loads(line)) for line in AHEAD_FILE.read_text().splitlines()]


def start_helper_if_cold() -> None:
    """For a program that is about to train. In a cache that has any kernels, a miss is soon enough."""
    with suppress(OSError):
        if not any(module_folder(listed_kernels()[0][0]).parent.glob("*/*.code")):
            start_helper()


@functools.cache
def start_helper() -> None:
    """Unless there is no core for it, the cache cannot be written, or the cache has a helper already."""
    from distboost_actors.machine import usable_cores

    is_python = Path(sys.executable).name.lower().startswith("python")  # and not a program that embeds it
    if usable_cores() < 2 or not is_python:
        return
    with suppress(OSError):
        (folder := module_folder(listed_kernels()[0][0])).mkdir(parents=True, exist_ok=True)
        with (folder / "helper.lock").open("ab") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the helper inherits it
            helper = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[claim.fileno()],
            )
        atexit.register(helper.kill)
        in_background("distboost-compiler", helper.wait)
