"""`distboost report`."""

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path
from distboost.cli.console import log
from distboost.cli.options import GroupedCommand, Kwargs, make_workers
from distboost.cli.rounds import ROUNDS, chosen_rounds
from distboost.storage import files
from distboost.storage.outputs import check_outputs


@click.command(
    cls=GroupedCommand,
    groups=[ROUNDS, options.EVALUATION_COLUMNS, options.READING, options.WORKERS],
    short_help="Write an HTML page about a model.",
)
@click.argument("model")
@click.option("--output", "-o", metavar="FILE.html", help="Default: MODEL's path with .html added.")
@click.option(
    "--data",
    metavar="DATA",
    multiple=True,
    help="Labelled rows to judge the model on. The options below need it. Repeatable.",
)
@click.option(
    "--metric",
    "-m",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="Repeatable. Default: the model's own, and the usual ones for its task.",
)
@options.by_option
@config_option
@options.quiet_option
def report(
    model: str,
    output: str | None,
    data: tuple[str, ...],
    metrics: tuple[str, ...],
    by: tuple[str, ...],
    round_options: Kwargs,
    data_options: Kwargs,
    worker_options: Kwargs,
) -> None:
    """Write a page with MODEL's learning curves, tuning trials, importances, parameters and first tree.

    --data adds metrics and a SHAP summary; for a classifier the confusion matrix and the ROC, precision-recall and
    calibration curves; and for a regression the residuals.

    It is a single HTML file, which loads nothing else and runs no script.
    """
    from distboost.report.model_info import read_model_file
    from distboost.report.page import render

    if not data and (metrics or by or data_options or worker_options or any(round_options.values())):
        raise click.UsageError("The options for metrics, rounds, columns, files and workers need --data.")
    folder, name = files.split(model)
    output = output or files.join(folder, f"{name}.html")
    whole, checksum = read_model_file(model)
    matrix, section = db.DMatrix(list(data), **data_options) if data else None, None
    check_outputs({"--output": output}, [model, *(matrix.paths() if matrix else ()), *config_path()])
    if matrix:
        from distboost.report.assessment import assess
        from distboost.report.data_section import data_section

        booster = db.Booster.from_model(whole)
        rounds = chosen_rounds(booster, **round_options)
        with make_workers(worker_options) as workers:
            found = assess((booster[:rounds] if rounds else booster).model, matrix, workers, metrics, by)
        section = data_section(", ".join(map(files.redacted, data)), found)
    files.write_atomically(output, render(whole, checksum, name, section).encode())
    log.info("Wrote %s", files.redacted(output))
