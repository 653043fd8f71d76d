"""`distboost train`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import click

import distboost as db
from distboost.cli import options
from distboost.cli.config import config_option, config_path, read_params
from distboost.cli.console import echo, echo_json, fail, is_quiet, log
from distboost.cli.options import COUNT, DURATION, GroupedCommand, Kwargs, OptionGroup, make_workers, option
from distboost.cli.warmup import compile_ahead
from distboost.errors import DistboostError, counted
from distboost.storage import files
from distboost.storage.outputs import check_outputs, save_to_fallback

if TYPE_CHECKING:
    from distboost.training.summary import RunSummary

_STOP_REASONS = {"early_stopping": "Stopped early", "max_time": "Reached --max-time"}
HELD_OUT = "valid"

CHECKPOINTS = OptionGroup(
    "Checkpoints",
    "checkpoint_options",
    [
        option("--save-period", type=click.IntRange(min=0), metavar="N", help="Save every N rounds, and at the end."),
        option("--save-name", metavar="PATTERN", help="Where. %d or %04d takes the rounds. Default: xgboost.model."),
        option("--keep-checkpoints", type=COUNT, metavar="N", help="Delete all but the newest N."),
        option("--resume", is_flag=True, help="Continue from the newest checkpoint, if any, up to --rounds in all."),
        option("--overwrite", is_flag=True, help="Replace another run's checkpoints."),
        option("--xgb-model", metavar="PATH", help="Add --rounds to this model, which may be XGBoost's."),
        option("--max-time", type=DURATION, help="Stop cleanly after this long, as in 90s, 45m or 8h."),
    ],
)
MONITORING = OptionGroup(
    "Monitoring",
    "monitoring_options",
    [
        option("--print-every", "verbose_eval", type=COUNT, metavar="N", help="Print the metrics every N rounds."),
        option("--log", "log_file", metavar="FILE", help="Write each round's metrics and times as a line of JSON."),
        option("--summary", "summary_file", metavar="FILE", help="Write the best round and why the run ended as JSON."),
    ],
)


@click.command(
    cls=GroupedCommand,
    groups=[options.TRAINING_COLUMNS, options.READING, options.WORKERS, CHECKPOINTS, MONITORING],
    short_help="Train a model.",
)
@options.data_argument
@click.option("--output", "-o", metavar="MODEL", help="The model file: JSON if its name ends in .json, else UBJSON.")
@options.rounds_option
@options.params_option
@options.evals_option
@click.option(
    "--valid-fraction",
    type=options.SHARE,
    metavar="SHARE",
    help=f"Hold out this share of DATA as the last evaluation set, named {HELD_OUT}.",
)
@click.option("--valid-by", metavar="COLUMN", help="Hold out the rows that are latest in this column, not random ones.")
@options.stopping_option
@click.option("--dry-run", is_flag=True, help="Show how DATA would be read, its problems and the memory needed.")
@config_option
@options.json_option
@options.quiet_option
def train(
    data: tuple[str, ...],
    output: str | None,
    rounds: int,
    params: tuple[tuple[str, str], ...],
    evals: tuple[tuple[str, str], ...],
    valid_fraction: float | None,
    valid_by: str | None,
    early_stopping_rounds: int | None,
    dry_run: bool,
    as_json: bool,
    xgb_model: str | None,
    max_time: float | None,
    data_options: Kwargs,
    worker_options: Kwargs,
    checkpoint_options: Kwargs,
    monitoring_options: Kwargs,
) -> None:
    """Train a model on DATA: files, folders, globs or URIs, in Parquet, CSV, TSV, LIBSVM or Arrow, or a Delta table.

    Without -p objective, a label of text or of 0 and 1 is classified, and any other is regressed.
    Early stopping watches the last metric on the last evaluation set.
    """
    if as_json and "verbose_eval" in monitoring_options:
        raise click.UsageError("--print-every would mix its lines into the JSON. Use --log for each round's metrics.")
    if early_stopping_rounds and not (evals or valid_fraction):
        raise click.UsageError("--early-stopping-rounds needs something to watch: add --eval or --valid-fraction.")
    if valid_by is not None and not valid_fraction:
        raise click.UsageError("--valid-by needs --valid-fraction, the share of the rows to hold out.")
    if dry_run:
        from distboost.cli import dry_run as dry

        given = read_params(params)
        with make_workers(worker_options, given) as workers:
            matrix, sets = data_sets(data, evals, valid_fraction, valid_by, data_options)
            found, problems = dry.dry_run(matrix, sets, given, workers, xgb_model, checkpoint_options)
        if as_json:
            echo_json(found or {"problems": problems})
        elif found:
            dry.print_dry_run(found)
        return fail(*problems) if problems else None
    if output is None:
        raise click.UsageError("Missing option '--output' / '-o'.")
    compile_ahead(worker_options)

    log_file, summary_file = monitoring_options.get("log_file"), monitoring_options.get("summary_file")
    with _failure_in_summary(summary_file):
        given = read_params(params)
        workers = make_workers(worker_options, given)
        matrix, sets = data_sets(data, evals, valid_fraction, valid_by, data_options)
        outputs = {"--output": output, "--log": log_file, "--summary": summary_file}
        inputs = [path for each in (matrix, *sets.values()) for path in each.paths()] + config_path()
        check_outputs(outputs, [*inputs, *filter(None, [xgb_model])], log="--log")
        _check_not_checkpoints([*outputs.values(), *inputs], checkpoint_options)
    from distboost.cli.callbacks import ObjectiveLogger
    from distboost.engine.default_objective import classifying_binary_labels

    callbacks: list[Any] = [ObjectiveLogger()]
    if early_stopping_rounds:
        callbacks.append(db.callback.EarlyStopping(early_stopping_rounds, save_best=True, include_start=True))
    summary: dict[str, Any] = {}
    keywords: Kwargs = {"verbose_eval": False} | monitoring_options | checkpoint_options
    keywords |= {"xgb_model": xgb_model, "max_time": max_time, "progress": not is_quiet(), "summary": summary}
    with workers, classifying_binary_labels():
        model = db.train(given, matrix, rounds, evals=sets, callbacks=callbacks, workers=workers, **keywords)
        with _failure_in_summary(summary_file):
            save_model(model, output, summary["checkpoint"])
    if as_json:
        saved = {"output": files.redacted(output), "output_rounds": model.num_boosted_rounds()}
        return echo_json(summary | saved | {"objective": model.model.params.objective})
    return _print_summary(cast("RunSummary", summary), model, output)


def data_sets(
    data: Sequence[str],
    evals: Sequence[tuple[str, str]],
    valid_fraction: float | None,
    valid_by: str | None,
    data_options: Kwargs,
) -> "tuple[db.DMatrix, dict[str, db.DMatrix]]":
    matrix = db.DMatrix(list(data), **data_options)
    names = [name for name, _ in evals] + [HELD_OUT] * bool(valid_fraction)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise click.UsageError(f"Two evaluation sets are named {repeated[0]!r}.")
    held_out = {}
    if valid_fraction:
        matrix, held_out[HELD_OUT] = matrix.holdout(valid_fraction, valid_by)
    others = {name: value for name, value in data_options.items() if name != "version"}  # that is DATA's own
    # An evaluation set with DATA's path is the training set, which need not be loaded twice.
    sets = {name: matrix if [path] == list(data) else db.DMatrix([path], **others) for name, path in evals}
    return matrix, sets | held_out


def _check_not_checkpoints(paths: Sequence[str | None], checkpoint_options: Kwargs) -> None:
    from distboost.checkpoint.manager import CheckpointConfig

    checkpoints = CheckpointConfig.parse(**checkpoint_options)
    for path in filter(None, paths):
        if checkpoints and checkpoints.series.contains(path):
            raise click.UsageError(f"{files.redacted(path)} would also be a checkpoint: choose another --save-name.")


@contextmanager
def _failure_in_summary(path: str | None) -> Iterator[None]:
    """A failure or a signal before or after training must not leave a summary that reports success."""
    try:
        yield
    except BaseException as error:
        if path is not None:
            from distboost.training.summary import SummaryWriter, read_status

            if read_status(path):  # any other file there may be an input that has not been recognized as one yet
                SummaryWriter(None, path, None).close(error)
        raise


def save_model(model: "db.Booster", output: str, checkpoint: str | None) -> None:
    """A model that cannot be written to `output` goes to a fallback folder, or it would be lost with the process."""
    from distboost.model.format import format_for

    def keep() -> str:
        return save_to_fallback(output, [model.save_raw(format_for(files.split(output)[1]))])

    try:
        model.save_model(output)
    except (KeyboardInterrupt, SystemExit):  # a store that fails is waited for, for minutes
        log.warning("The model was not written. %s", keep())
        raise
    except OSError as error:
        kept = keep()
        also = (
            f" The checkpoint {checkpoint} has all its rounds, so --resume will not train again." if checkpoint else ""
        )
        raise DistboostError(f"Cannot write the model to {error.filename}: {error.strerror}. {kept}{also}") from error


def _print_summary(summary: "RunSummary", model: "db.Booster", output: str) -> None:
    rounds, kept = summary["rounds"] or 0, model.num_boosted_rounds()
    echo(f"Objective: {model.model.params.objective}")
    echo(f"{_STOP_REASONS.get(summary['stopped'], 'Finished')} after {counted(rounds, 'round')}.")
    for name, metrics in (summary["best_metrics"] if kept < rounds else summary["metrics"]).items():
        echo("  ".join(f"{name}-{metric}: {value:.6g}" for metric, value in metrics.items()))
    saved = f"the {counted(kept, 'round')} up to the best" if kept < rounds else "the model"
    if kept < rounds and summary["best_metrics"] is summary["start_metrics"]:
        saved = "the starting model, which no new round beat,"
    echo(f"Saved {saved} to {files.redacted(output)}")
