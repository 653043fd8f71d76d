"""Compiling the largest kernels before they are called.

A process compiles one kernel at a time, and learns of each only when it is called. But half of a first run's work is
the kernels that grow a tree, whose signatures are the same in every run. So a helper process compiles those into the
cache, while this one compiles what reads and bins the data. Nothing rests on the helper.
"""

import functools
import importlib
import sys
from contextlib import suppress

from distboost.compiler import cache
from distboost.compiler.helper import listed_kernels, start_helper
from distboost.compiler.signatures import decode


def share_work(missed: cache.Entry) -> None:
    """For a kernel that the cache lacks. Start the helper, or if that is compiling this very kernel, take its next."""
    with suppress(Exception):  # such as a list that is out of date
        if listed_kernels()[0][0] not in sys.modules:  # the program has not imported training
            return
        if not all(entry.find() for entry in _entries()):
            start_helper()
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
def _entries() -> list[cache.Entry]:
    return [
        cache.Entry(getattr(importlib.import_module(module), name).py_func, tuple(map(decode, arguments)))
        for module, name, arguments in listed_kernels()
    ]
