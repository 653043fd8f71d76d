"""From the values of options to the library's objects."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import distboost as db
from distboost.cli.command import Values
from distboost.cli.config import config_params


def read_params(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The config file's parameters with those of -p on top. They meet under one spelling, so that -p always wins."""
    from distboost.params.spelling import read_given

    params: dict[str, Any] = {}
    for given in (config_params(), pairs):
        values, notes = read_given(given, strict=params.get("validate_parameters", True))
        params |= values
        for note in notes:
            warnings.warn(note, stacklevel=1)
    return params


def describe_data(paths: Sequence[str], reading: Values) -> "db.DMatrix":
    return db.DMatrix(list(paths), **reading)


def make_workers(cluster: Values, params: dict[str, Any] | None = None) -> "db.Workers":
    # Ray sets this variable for every job that it runs.
    settings: Values = {"backend": "ray" if os.environ.get("RAY_ADDRESS") else "threads"}
    if (threads := (params or {}).get("nthread", 0)) > 0:
        settings["threads"] = threads
    settings |= cluster | {"resources": dict(cluster.get("resources", ()))}
    return db.Workers(**settings)
