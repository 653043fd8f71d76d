"""Packages that only some features need."""

import importlib
from types import ModuleType


def require(module: str, *, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional module, or say what to install. `purpose` is the subject of "... cannot work without"."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        raise ImportError(f"{purpose} cannot work without {package}. Install it: pip install {package}") from error
