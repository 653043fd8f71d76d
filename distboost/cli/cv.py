"""`distboost cv`."""

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path, read_params
from distboost.cli.console import echo_json, echo_table
from distboost.cli.options import GroupedCommand, Kwargs, OptionGroup, make_workers, option
from distboost.cli.warmup import compile_ahead
from distboost.storage import files
from distboost.storage.outputs import check_outputs

FOLDS = OptionGroup(
    "Folds (queries always stay whole)",
    "fold_options",
    [
        option("--nfold", "--folds", type=click.IntRange(min=2), metavar="N", help="How many. Default: 3."),
        option("--stratified", is_flag=True, default=None, help="Give each fold the same share of each class."),
        option("--shuffle/--no-shuffle", default=None, help="Assign rows at random (the default) or in order."),
        option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For the shuffle. Default: 0."),
        option("--group-by", metavar="COLUMN", help="Keep rows with the same value in one fold."),
        option("--fold-column", metavar="COLUMN", help="Make a fold of each value."),
    ],
)


@click.command(
    cls=GroupedCommand,
    groups=[FOLDS, options.TRAINING_COLUMNS, options.READING, options.WORKERS],
    short_help="Cross-validate a set of parameters.",
)
@options.data_argument
@options.rounds_option
@options.params_option
@options.stopping_option
@click.option("--prediction", metavar="FILE", help="Write each row's out-of-fold prediction, as Parquet or CSV.")
@click.option("--save-models", metavar="FOLDER", help="Save the folds' models there, as fold-0.ubj and so on.")
@config_option
@options.json_option
@options.quiet_option
def cv(
    data: tuple[str, ...],
    rounds: int,
    params: tuple[tuple[str, str], ...],
    early_stopping_rounds: int | None,
    prediction: str | None,
    save_models: str | None,
    as_json: bool,
    group_by: str | None,
    fold_column: str | None,
    fold_options: Kwargs,
    data_options: Kwargs,
    worker_options: Kwargs,
) -> None:
    """Cross-validate on DATA, and print each metric's mean and deviation over the folds, round by round.

    After early stopping, the table ends at the best round. The column of --group-by or --fold-column is not a feature.
    """
    given = read_params(params)
    if fold_column is not None and (fold_options or group_by is not None):
        raise click.UsageError("--fold-column decides the folds, so it takes no other option about them.")
    if group_by is not None and fold_options.pop("stratified", False):  # group_folds does not take it
        raise click.UsageError("Stratified folds would cut the groups of --group-by apart.")
    compile_ahead(worker_options)
    from distboost.cli.callbacks import CVProgress, ObjectiveLogger
    from distboost.cross_validation.folds import folds_by_value, group_folds
    from distboost.engine.default_objective import classifying_binary_labels
    from distboost.scoring.scorer import Scorer
    from distboost.scoring.writers import write_tables

    if dropped := [column for column in (fold_column, group_by) if column is not None]:
        data_options["drop"] = [*data_options.get("drop", ()), *dropped]
    matrix = db.DMatrix(list(data), **data_options)
    _check_outputs(prediction, save_models, [*matrix.paths(), *config_path()])
    with make_workers(worker_options, given) as workers, classifying_binary_labels():
        if fold_column is not None:
            fold_options = {"folds": folds_by_value(matrix, fold_column, workers)}
        elif group_by is not None:
            fold_options = {"folds": group_folds(matrix, group_by, workers, **fold_options)}
        table, predictions, models = db.cv(
            given,
            matrix,
            rounds,
            as_pandas=False,
            early_stopping_rounds=early_stopping_rounds,
            callbacks=[ObjectiveLogger(), CVProgress(rounds)],
            workers=workers,
            prediction=prediction is not None,
            save_models=True,
            **fold_options,
        )
    if save_models is not None:
        for number, model in enumerate(models):
            model.save_model(_model_path(save_models, number))
    if prediction is not None:
        write_tables(iter([Scorer(models[0].model, "value", (0, 0)).table_of(predictions)]), prediction)
    if as_json:
        echo_json(table)
    else:
        rows = enumerate(zip(*table.values(), strict=True), start=1)
        echo_table([("rounds", *table), *((count, *map(float, values)) for count, values in rows)])


def _model_path(folder: str, fold: int) -> str:
    return files.join(folder, f"fold-{fold}.ubj")


def _check_outputs(prediction: str | None, folder: str | None, inputs: list[str]) -> None:
    from distboost.scoring.writers import output_suffix

    if prediction is not None:
        output_suffix(prediction)
    first_model = None if folder is None else _model_path(folder, 0)
    check_outputs({"--prediction": prediction, "--save-models": first_model}, inputs)
