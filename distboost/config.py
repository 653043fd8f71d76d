"""XGBoost's global configuration: the `verbosity` and `nthread` of calls whose parameters give none."""

import contextlib
import importlib.util
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Integral
from typing import Any

from distboost.errors import ParameterError
from distboost.version import __version__

_verbosity = ContextVar("verbosity", default=1)
_nthread = ContextVar("nthread", default=0)


def build_info() -> dict[str, Any]:
    """The versions that compile and run the kernels. `USE_CUDA` says whether the cuda extra is installed."""
    from importlib.metadata import version  # slow to import

    versions = {name: version(name) for name in ("llvmlite", "numba", "numpy", "pyarrow", "ray")}
    return {"USE_CUDA": importlib.util.find_spec("numba_cuda") is not None, "distboost": __version__, **versions}


def get_config() -> dict[str, Any]:
    return {"verbosity": _verbosity.get(), "nthread": _nthread.get()}


def set_config(verbosity: int | None = None, nthread: int | None = None, **others: Any) -> None:
    """Set the defaults. As in XGBoost, each thread has its own."""
    if others:
        raise ParameterError(f"Only verbosity and nthread can be set globally, not {', '.join(others)}.")
    if verbosity not in (None, 0, 1, 2, 3):
        raise ParameterError(f"verbosity must be an integer from 0 to 3, not {verbosity!r}.")
    if nthread is not None:
        if not isinstance(nthread, Integral):
            raise ParameterError(f"nthread must be an integer, not {nthread!r}.")
        _nthread.set(int(nthread))
    if verbosity is not None:
        _verbosity.set(int(verbosity))


@contextlib.contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """`set_config`, until the end of a `with` block."""
    before = get_config()
    set_config(**settings)
    try:
        yield
    finally:
        set_config(**before)
