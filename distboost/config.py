"""XGBoost's global configuration: the `verbosity` of calls whose parameters give none."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from distboost.errors import ParameterError

_verbosity = ContextVar("verbosity", default=1)


def get_config() -> dict[str, Any]:
    return {"verbosity": _verbosity.get()}


def set_config(verbosity: int | None = None, **others: Any) -> None:
    """Set the default `verbosity`. As in XGBoost, each thread has its own."""
    if others:
        raise ParameterError(f"Only verbosity can be set globally, not {', '.join(others)}. Threads go in params.")
    if verbosity not in (None, 0, 1, 2, 3):
        raise ParameterError(f"verbosity must be an integer from 0 to 3, not {verbosity!r}.")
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
