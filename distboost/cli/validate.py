"""`distboost cv`."""

import click

import distboost as db
from distboost.cli import sections
from distboost.cli.command import Command, Values
from distboost.cli.config import config_option
from distboost.cli.inputs import describe_data, make_workers, read_params
from distboost.cli.printing import echo_table, show


@click.command(cls=Command, sections=[sections.TRAINING_COLUMNS, sections.READING, sections.CLUSTER])
@sections.data_argument
@sections.rounds_option
@sections.params_option
@click.option(
    "--nfold", "--folds", type=click.IntRange(min=2), default=3, show_default=True, metavar="N", help="Folds."
)
@click.option("--stratified", is_flag=True, help="Give each fold the same share of each class.")
@click.option("--shuffle/--no-shuffle", default=True, help="Deal rows to folds at random (the default), or in order.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For dealing the rows.")
@sections.stopping_option
@config_option
@sections.json_option
@sections.quiet_option
def cv(
    data: tuple[str, ...],
    rounds: int,
    params: tuple[tuple[str, str], ...],
    as_json: bool,
    reading: Values,
    cluster: Values,
    **folding: int | bool | None,
) -> None:
    """Cross-validate on DATA, and print each metric's mean and deviation over the folds, round by round.

    Queries stay whole. After early stopping, the table ends at the best round.
    """
    given = read_params(params)
    matrix = describe_data(data, reading)
    with make_workers(cluster, given) as workers:
        table = db.cv(given, matrix, rounds, as_pandas=False, workers=workers, **folding)
    show(table, _show_table, as_json)


def _show_table(table: dict[str, list[float]]) -> None:
    rows = enumerate(zip(*table.values(), strict=True), start=1)
    echo_table([("rounds", *table), *((rounds, *map(float, values)) for rounds, values in rows)])
