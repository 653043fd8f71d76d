"""`distboost predict` and `distboost eval`."""

import click

import distboost as db
from distboost import files
from distboost.cli import sections
from distboost.cli.command import Command, Values
from distboost.cli.config import config_option, config_path
from distboost.cli.inputs import describe_data, make_workers
from distboost.cli.printing import echo_table, show
from distboost.cli.program import log
from distboost.cli.values import COUNT
from distboost.destinations import check_outputs
from distboost.wording import counted

KINDS = ["value", "probability", "class", "margin", "leaf", "contribution", "interaction"]


@click.command(cls=Command, sections=[sections.PREDICTION_COLUMNS, sections.READING, sections.CLUSTER])
@click.argument("model")
@sections.data_argument
@click.option("--output", "-o", required=True, metavar="FILE", help="A .parquet, .csv or .tsv file; .csv.gz too.")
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
@click.option("--rounds", type=COUNT, metavar="N", help="Use only the model's first N rounds.")
@config_option
@sections.quiet_option
def predict(
    model: str,
    data: tuple[str, ...],
    output: str,
    keep: tuple[str, ...],
    kind: str,
    rounds: int | None,
    reading: Values,
    cluster: Values,
) -> None:
    """Write MODEL's predictions for DATA, a row for each row, in order.

    Columns are matched to the model's features by name. A single output is a column named prediction.
    """
    check_outputs({"--output": output}, [model, *config_path()])
    matrix = describe_data(data, reading)
    with make_workers(cluster) as workers:
        rows = db.predict_to_file(
            model, matrix, output, workers=workers, keep=keep, kind=kind, iteration_range=(0, rounds or 0)
        )
    log.info("Wrote %s to %s", counted(rows, "row"), files.shown(output))


@click.command("eval", cls=Command, sections=[sections.EVALUATION_COLUMNS, sections.READING, sections.CLUSTER])
@click.argument("model")
@sections.data_argument
@click.option("--metric", "-m", "metrics", metavar="NAME", multiple=True, help="Repeatable. Default: the model's own.")
@config_option
@sections.json_option
def evaluate(
    model: str, data: tuple[str, ...], metrics: tuple[str, ...], as_json: bool, reading: Values, cluster: Values
) -> None:
    """Measure MODEL on labelled DATA.

    MODEL may be XGBoost's. A model that distboost trained on named columns knows its label.
    """
    matrix = describe_data(data, reading)
    with make_workers(cluster) as workers:
        scores = db.evaluate(model, matrix, metrics, workers=workers)
    show(scores, lambda scores: echo_table(scores.items()), as_json)
