"""The folders of the compile cache. This does not import numba, so that a command can look at them first of all."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import platformdirs
import xxhash

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def cache_directory() -> Path:
    """In `NUMBA_CACHE_DIR` or the user's cache folder. It need not be writable, or exist."""
    try:
        root = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(platformdirs.user_cache_dir()).expanduser())
        path = root.absolute() / "distboost" / "kernels"
    except (OSError, RuntimeError):  # a user without a home
        return Path(os.devnull)
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path


@functools.cache
def package_hash() -> str:
    """Of all the package's source, and of the one setting that changes machine code without numba's noticing."""
    digest = xxhash.xxh3_64(repr(os.environ.get("NUMBA_BOUNDSCHECK")).encode())
    for file in sorted(map(str, _PACKAGE.rglob("*.py"))):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def module_folder(module: str) -> Path:
    """For the kernels of one module, in this version of the package."""
    return cache_directory() / package_hash() / module
