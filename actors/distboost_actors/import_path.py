"""Functions are pickled by name, so a worker must find the same modules as the driver."""

import os
import sys
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple


class ImportPath(NamedTuple):
    """The driver's `sys.path` as absolute paths, since a worker may have another working directory."""

    leading: list[str]  # before the standard library: the script's folder, PYTHONPATH and what the program inserted
    trailing: list[str]

    @staticmethod
    def current() -> "ImportPath":
        entries = [str(Path(entry).absolute()) for entry in sys.path]
        count = _leading_count()
        return ImportPath(entries[:count], entries[count:])


def extend_path(worker: object, path: ImportPath) -> None:
    """The driver's leading entries hide installed packages, as they do there. Otherwise the worker's own come first.

    Those may be its copies of the job's folder and packages, while the driver's paths hold other files on its host.
    """
    count = _leading_count()
    sys.path[:] = dict.fromkeys([*sys.path[:count], *path.leading, *sys.path[count:], *path.trailing])


def _leading_count() -> int:
    library = Path(os.__file__).parent
    return len(list(takewhile(lambda entry: Path(entry) != library, sys.path)))
