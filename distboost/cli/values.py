"""The kinds of value that options take, beyond click's own."""

import re
from collections.abc import Mapping
from typing import Any

import click


class Assignment(click.ParamType):
    """NAME=VALUE, as a pair. Pairs from a config file pass as they are."""

    name = "assignment"

    def __init__(self, value_type: click.ParamType = click.STRING) -> None:
        self.value_type = value_type

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        if isinstance(value, tuple):
            name, text = value
        else:
            name, equals, text = (part.strip() for part in value.partition("="))
            if not (name and equals and text):
                self.fail(f"{value!r} is not of the form {param.metavar if param else 'NAME=VALUE'}.", param, ctx)
        return name, self.value_type.convert(text, param, ctx)


class Quantity(click.ParamType):
    """A positive number with an optional unit, in the unit that is worth 1."""

    def __init__(self, name: str, units: Mapping[str, int], example: str) -> None:
        self.name, self.units, self.example = name, units, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", str(value).lower())
        if not parts or parts[2] not in self.units or not float(parts[1]):
            self.fail(f"{value!r} is not a {self.name} above zero, such as {self.example}.", param, ctx)
        return float(parts[1]) * self.units[parts[2]]


class PortRange(click.ParamType):
    name = "first-last"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if not (parts := re.fullmatch(r"(\d+)(?:-(\d+))?", value)):
            self.fail(f"{value!r} is not a range of ports, such as 20000-20015.", param, ctx)
        return int(parts[1]), int(parts[2] or parts[1])


_PREFIXES = list(enumerate("kmgt", start=1))
_BYTES = {f"{letter}b": 1000**power for power, letter in _PREFIXES}
_BINARY_BYTES = {f"{letter}ib": 1024**power for power, letter in _PREFIXES}

COUNT = click.IntRange(min=1)
DURATION = Quantity("duration", {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}, "90s, 45m or 8h")
SIZE = Quantity("size", {"": 1, "b": 1} | _BYTES | _BINARY_BYTES, "512MB or 4GiB")
