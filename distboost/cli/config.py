"""`--config FILE.toml`: any of a command's options, from a file. The command line wins."""

import tomllib
import warnings
from collections.abc import Sequence
from typing import Any

import click

from distboost.cli.options import Assignment
from distboost.errors import ParameterError, suggestion
from distboost.storage import files


def config_path() -> list[str]:
    """The config file in use, if any."""
    return click.get_current_context().meta.get("config_path", [])


def read_params(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The file's [params] table, overridden entry by entry by -p, even where the two use different aliases."""
    from distboost.params.lightgbm import parameter_of
    from distboost.params.params import as_pairs, parse_given

    overridden = {parameter_of(name) for name, _ in as_pairs(pairs)}
    in_file = as_pairs(click.get_current_context().meta.get("config_params", {}))
    params, notes = parse_given([*(pair for pair in in_file if parameter_of(pair[0]) not in overridden), *pairs], {})
    for note in notes:
        warnings.warn(note, stacklevel=1)
    return params


def _load(ctx: click.Context, config_option: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        document = tomllib.loads(files.read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ParameterError(f"{files.redacted(path)} is not valid TOML: {error}.") from None
    options = {key: each for each in ctx.command.params if each is not config_option for key in _keys(each)}
    ctx.meta["config_path"], ctx.default_map = [path], {}
    for written, value in document.items():
        where = f"{written} in {files.redacted(path)}"
        if (option := options.get(written.replace("_", "-"))) is None:
            raise ParameterError(f"{where} is not an option of distboost {ctx.command.name}.{_hint(written, options)}")
        if option.name in ctx.default_map:
            raise ParameterError(f"{where} is set twice.")
        if option.name == "params":
            ctx.meta["config_params"] = _table(value, where)
        else:
            ctx.default_map[option.name] = _as_argument(value, option, where)


def _keys(option: click.Parameter) -> list[str]:
    return ["params"] if option.name == "params" else [name.lstrip("-") for name in option.opts if len(name) > 2]


def _hint(key: str, options: dict[str, click.Parameter]) -> str:
    from distboost.params.declarations import DECLARATIONS
    from distboost.params.lightgbm import parameter_of

    if "params" in options and parameter_of(key) in DECLARATIONS:
        return " Parameters go under [params]."
    return suggestion(key, options)


def _as_argument(value: Any, option: click.Parameter, where: str) -> Any:
    """Convert to text, so that the value gets the command line's checks. click would truncate the number 2.5 to 2."""
    if isinstance(option.type, Assignment):
        return [(name, _text(each, where)) for name, each in _table(value, where).items()]
    if option.multiple or option.nargs == -1:
        return [_text(each, where) for each in (value if isinstance(value, list) else [value])]
    return _text(value, where)


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ParameterError(f"{where} must be a table of names and values.")
    return value


def _text(value: Any, where: str) -> str:
    if isinstance(value, list | dict):
        raise ParameterError(f"{where} takes a single value here, not {value!r}.")
    return str(value).lower() if isinstance(value, bool) else str(value)


config_option = click.option(
    "--config",
    metavar="FILE.toml",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="Read any of these options from a file. The command line wins.",
)
