"""`distboost predict`."""

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path
from distboost.cli.console import log
from distboost.cli.options import COUNT, GroupedCommand, Kwargs, make_workers
from distboost.cli.rounds import ROUNDS, chosen_rounds
from distboost.errors import counted
from distboost.storage import files
from distboost.storage.outputs import check_outputs

KINDS = ["value", "probability", "class", "margin", "leaf", "contribution", "interaction"]


@click.command(cls=GroupedCommand, groups=[ROUNDS, options.PREDICTION_COLUMNS, options.READING, options.WORKERS])
@click.argument("model")
@options.data_argument
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="PATH",
    help="A .parquet, .csv, .tsv or .csv.gz file, or a folder/ that the workers write Parquet parts to.",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy this column into the output. Repeatable.")
@click.option(
    "--kind",
    type=click.Choice(KINDS),
    default="value",
    show_default=True,
    metavar="KIND",
    help="value (the objective's own prediction), probability, class, margin, leaf, or SHAP's contribution or "
    "interaction.",
)
@click.option(
    "--reasons",
    type=COUNT,
    metavar="N",
    help="Add each row's N largest SHAP contributions, with their features and values.",
)
@config_option
@options.quiet_option
def predict(
    model: str,
    data: tuple[str, ...],
    output: str,
    keep: tuple[str, ...],
    kind: str,
    reasons: int | None,
    round_options: Kwargs,
    data_options: Kwargs,
    worker_options: Kwargs,
) -> None:
    """Write MODEL's predictions for DATA, a row for each row, in order.

    Columns are matched to the model's features by name. A single output is a column named prediction.
    """
    if not files.names_folder(output):  # a folder may hold nothing but predictions
        check_outputs({"--output": output}, [model, *config_path()])
    matrix = db.DMatrix(list(data), **data_options)
    booster = db.Booster(model_file=model)
    rounds = chosen_rounds(booster, **round_options)
    with make_workers(worker_options) as workers:
        rows = db.predict_to_file(
            booster,
            matrix,
            output,
            workers=workers,
            keep=keep,
            kind=kind,
            iteration_range=(0, rounds),
            reasons=reasons or 0,
        )
    log.info("Wrote %s to %s", counted(rows, "row"), files.redacted(output))
