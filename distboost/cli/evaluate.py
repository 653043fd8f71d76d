"""`distboost eval`."""

from typing import Any

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path
from distboost.cli.console import echo, echo_json, echo_table, log
from distboost.cli.options import GroupedCommand, Kwargs, make_workers
from distboost.cli.rounds import ROUNDS, chosen_rounds
from distboost.storage import files
from distboost.storage.outputs import check_outputs


@click.command(
    "eval", cls=GroupedCommand, groups=[ROUNDS, options.EVALUATION_COLUMNS, options.READING, options.WORKERS]
)
@click.argument("model")
@options.data_argument
@click.option(
    "--metric",
    "-m",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="Any eval_metric, such as auc, precision, recall, f1, f1@0.3 or brier, or confusion for the confusion matrix. "
    "Repeatable. Default: the model's own.",
)
@options.by_option
@click.option(
    "--output", "-o", metavar="FILE", help="Also write a row for each segment to this .csv, .tsv or .parquet file."
)
@config_option
@options.json_option
@options.quiet_option
def evaluate(
    model: str,
    data: tuple[str, ...],
    metrics: tuple[str, ...],
    by: tuple[str, ...],
    output: str | None,
    as_json: bool,
    round_options: Kwargs,
    data_options: Kwargs,
    worker_options: Kwargs,
) -> None:
    """Measure MODEL on labelled DATA.

    MODEL may be XGBoost's. A model that distboost trained on named columns knows its label.
    """
    from distboost.scoring.scores import segments_table
    from distboost.scoring.writers import output_suffix, write_tables

    if output is not None and not by:
        raise click.UsageError("--output writes the table of segments, so it needs --by. Otherwise use --json.")
    matrix = db.DMatrix(list(data), **data_options)
    if output is not None:
        output_suffix(output)
        check_outputs({"--output": output}, [model, *matrix.paths(), *config_path()])
    booster = db.Booster(model_file=model)
    rounds = chosen_rounds(booster, **round_options)
    with make_workers(worker_options) as workers:
        scores = db.evaluate(booster[:rounds] if rounds else booster, matrix, metrics, by=by, workers=workers)
    if as_json:
        echo_json(scores)
    else:
        _print_scores(scores)
    if output is not None:
        write_tables(iter([segments_table(scores["segments"])]), output)
        log.info("Wrote %s", files.redacted(output))


def _print_scores(scores: dict[str, Any]) -> None:
    from distboost.scoring.scores import segment_names

    single = [name for name, value in scores.items() if isinstance(value, float)]
    segments = scores.get("segments", [])
    columns = list(segments[0]["segment"]) if segments else []
    named = [(segment_names(each["segment"]), each) for each in segments]
    if segments:
        whole = ["(all)"] * len(columns)
        rows = [[*names, f"{each['rows']:,}", *map(each.get, single)] for names, each in [*named, (whole, scores)]]
        echo_table([[*columns, "rows", *single], *rows])
    else:
        echo_table((name, scores[name]) for name in single)
    titled = [
        ("", scores),
        *((" for " + ", ".join(map("{}={}".format, columns, names)), each) for names, each in named),
    ]
    matrices = [
        (name + title, each[name]) for name in scores if isinstance(scores[name], dict) for title, each in titled
    ]
    for index, (title, matrix) in enumerate(matrices):
        if index or single or segments:
            echo()
        echo(title)
        _print_matrix(matrix)


def _print_matrix(matrix: dict[str, dict[str, float]]) -> None:
    rows = [[actual, *(f"{count:,.12g}" for count in row.values())] for actual, row in matrix.items()]
    echo_table([["actual \\ predicted", *matrix], *rows], indent="  ")
