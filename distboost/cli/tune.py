"""`distboost tune`."""

import time
from typing import TYPE_CHECKING, Any

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path, read_params
from distboost.cli.console import echo, echo_json, echo_table, is_quiet
from distboost.cli.options import COUNT, DURATION, GroupedCommand, Kwargs, OptionGroup, make_workers, option
from distboost.cli.train import data_sets, save_model
from distboost.cli.warmup import compile_ahead
from distboost.errors import counted
from distboost.storage import files
from distboost.storage.outputs import check_outputs

if TYPE_CHECKING:
    from distboost.tuning import TuneResult

SCORING = OptionGroup(
    "Scoring the trials (by default on folds, or on a holdout of large data)",
    "tune_options",
    [
        option("--nfold", "--folds", type=click.IntRange(min=2), metavar="N", help="Use this many folds."),
        option("--valid-fraction", type=options.SHARE, metavar="SHARE", help="Hold out this share of DATA."),
        option("--valid-by", metavar="COLUMN", help="Score only on rows that are later in this column."),
        option("--group-by", metavar="COLUMN", help="Keep rows with the same value together. It is not a feature."),
        option("--fold-column", metavar="COLUMN", help="Make a fold of each value. It is not a feature."),
    ],
)
CHECKPOINTS = OptionGroup(
    "Checkpoints",
    "tune_options",
    [
        option("--save-name", metavar="FILE", help="Keep the search in this file as it goes."),
        option("--resume", is_flag=True, help="Continue the search in that file, if it exists."),
        option("--overwrite", is_flag=True, help="Replace another search in that file."),
    ],
)


@click.command(
    cls=GroupedCommand,
    groups=[SCORING, options.TRAINING_COLUMNS, options.READING, options.WORKERS, CHECKPOINTS],
    short_help="Search the parameters, and train the best model.",
)
@options.data_argument
@click.option("--output", "-o", metavar="MODEL", required=True, help="The model file: JSON if its name ends in .json.")
@click.option("--max-time", type=DURATION, help="The time for it all, as in 90s or 10m. Default: a few quick trials.")
@click.option("--trials", type=COUNT, metavar="N", help="Try this many settings. The result is then always the same.")
@click.option("--no-average", is_flag=True, help="Keep only the best trial's model.")
@options.params_option
@options.evals_option
@click.option("--save-config", metavar="FILE.toml", help="Write the parameters and rounds, for train --config.")
@click.option("--save-trials", metavar="FILE", help="Write the table of trials, as CSV or Parquet.")
@config_option
@options.json_option
@options.quiet_option
def tune(
    data: tuple[str, ...],
    output: str,
    max_time: float | None,
    trials: int | None,
    no_average: bool,
    params: tuple[tuple[str, str], ...],
    evals: tuple[tuple[str, str], ...],
    save_config: str | None,
    save_trials: str | None,
    as_json: bool,
    fold_column: str | None,
    tune_options: Kwargs,
    data_options: Kwargs,
    worker_options: Kwargs,
) -> None:
    """Search the tree parameters that -p does not set, and train a model on all of DATA with the best.

    The objective is chosen as for train. Trials are scored by the last metric, on the last --eval if there is one.
    """
    began = time.monotonic()
    compile_ahead(worker_options)
    import pyarrow as pa

    from distboost.cross_validation.folds import folds_by_value
    from distboost.data import spec
    from distboost.scoring.writers import output_suffix, write_tables

    given = read_params(params)
    if dropped := [column for column in (fold_column, tune_options.get("group_by")) if column is not None]:
        data_options["drop"] = [*data_options.get("drop", ()), *dropped]
    matrix, sets = data_sets(data, evals, None, None, data_options)
    outputs = {"--output": output, "--save-config": save_config, "--save-trials": save_trials}
    inputs = [path for each in (matrix, *sets.values()) for path in each.paths()] + config_path()
    check_outputs(outputs | {"--save-name": tune_options.get("save_name")}, inputs)
    if save_trials is not None:
        output_suffix(save_trials)
    with make_workers(worker_options, given) as workers:
        if fold_column is not None:
            tune_options["folds"] = folds_by_value(matrix, fold_column, workers)
        tune_options |= {"trials": trials, "average": not no_average, "workers": workers, "progress": not is_quiet()}
        left = None if max_time is None else max(max_time - (time.monotonic() - began), 1e-9)
        with spec.option_given_as("drop", spec.option("group_by"), dropped):
            result = db.tune(given, matrix, sets, max_time=left, **tune_options)
        save_model(result.model, output, None)
    table = pa.table({name: list(column) for name, column in result.trials.items()})
    if save_config is not None:
        result.save_config(save_config)
    if save_trials is not None:
        write_tables(iter([table]), save_trials)
    if as_json:
        fields: dict[str, Any] = {name: value for name, value in vars(result).items() if name != "model"}
        return echo_json(fields | {"trials": table.to_pylist(), "output": files.redacted(output)})
    return _print_result(result, len(table), output)


def _print_result(result: "TuneResult", trials: int, output: str) -> None:
    echo(f"The best of {counted(trials, 'trial')}, with {counted(result.rounds, 'round')}:")
    echo_table(result.params.items(), indent="  ")
    echo(f"Estimated {result.metric}: {result.score:.6g}")
    echo(result.method)
    echo(f"Saved the model to {files.redacted(output)}")
