"""`distboost inspect`."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import click

from distboost.cli import options
from distboost.cli.console import echo, echo_json, echo_table
from distboost.errors import ModelError
from distboost.storage import files

if TYPE_CHECKING:
    from distboost.report.model_info import ModelInfo

SHOWN_FEATURES = 100


@click.command()
@click.argument("model")
@options.json_option
def inspect(model: str, as_json: bool) -> None:
    """Show what a model or checkpoint is, and whether it is intact.

    With --json it also says how each column becomes a feature, for serving the model without distboost.
    Fails if the file is damaged or its checksum does not match.
    """
    from distboost.report.model_info import model_info, read_model_file

    info = model_info(*read_model_file(model))
    if as_json:
        echo_json(info)
    else:
        _print_info(info)
    if info["checksum"] == "bad":
        raise ModelError(f"The checksum of {files.redacted(model)} does not match.")


def _print_info(info: "ModelInfo") -> None:
    from distboost.report.model_info import overview

    gains = info["importances"].get("total_gain", {})
    total = sum(gains.values())
    features = [
        (
            each["name"],
            f"{each['categories']:,} categories" if each["categories"] else each["type"],
            f"{gains.get(each['name'], 0) / total:6.1%} of the gain" if total > 0 else "",
        )
        for each in info["features"][:SHOWN_FEATURES]
    ]
    if hidden := len(info["features"]) - len(features):
        features.append(("...", f"and {hidden:,} more, which --json lists", ""))
    echo_table(overview(info))
    tables: dict[str, Collection[tuple[object, ...]]] = {
        "Parameters": info["params"].items(),
        "Features": features,
        "Attributes": info["attributes"].items(),
    }
    for heading, rows in tables.items():
        if rows:
            echo()
            echo(heading)
            echo_table(rows, indent="  ")
