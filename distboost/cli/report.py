"""`distboost report`."""

import click

from distboost.cli.console import log
from distboost.storage import files
from distboost.storage.outputs import check_outputs


@click.command(short_help="Write an HTML page about a model.")
@click.argument("model")
@click.option("--output", "-o", metavar="FILE.html", help="Default: MODEL's path with .html added.")
def report(model: str, output: str | None) -> None:
    """Write a page with MODEL's learning curves, importances, parameters and first tree.

    It is a single HTML file, which loads nothing else and runs no script.
    """
    from distboost.report.model_info import read_model_file
    from distboost.report.page import render

    folder, name = files.split(model)
    output = output or files.join(folder, f"{name}.html")
    page = render(*read_model_file(model), title=name)
    check_outputs({"--output": output}, [model])
    files.write_atomically(output, page.encode())
    log.info("Wrote %s", files.redacted(output))
