"""`train`, and `xgboost`, its one-call form from the R package."""

import inspect
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from distboost.booster import Booster
from distboost.callback.base import EvalsLog, enter_observers
from distboost.checkpoint.manager import CheckpointConfig, CheckpointManager
from distboost.data.matrix import DMatrix
from distboost.engine.checks import on_available_device
from distboost.errors import ParameterError
from distboost.params import GivenParams
from distboost.params.params import as_pairs
from distboost.params.value_types import POSITIVE, parse_value
from distboost.storage.files import AnyPath
from distboost.training.arguments import (
    Evals,
    TrainingArguments,
    as_own_matrix,
    inherit_params,
    load_base_model,
    one_of,
    print_period,
    read_evals,
    read_rounds,
    with_standard_callbacks,
)
from distboost.training.progress import Console
from distboost.training.summary import SummaryWriter
from distboost.training.trainer import Trainer
from distboost.workers import Workers


def train(
    params: GivenParams,
    dtrain: DMatrix,
    num_boost_round: int | None = None,
    evals: Evals | None = None,
    *,
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Booster | AnyPath | bytes | bytearray | None = None,
    callbacks: Iterable[Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    workers: Workers | None = None,
    save_period: int | None = None,
    save_name: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    keep_checkpoints: int | None = None,
    max_time: float | None = None,
    progress: bool | None = None,
    log_file: AnyPath | None = None,
    summary_file: AnyPath | None = None,
    summary: dict[str, Any] | None = None,
    feval: Callable[..., Any] | None = None,
    nrounds: int | None = None,
    watchlist: Evals | None = None,
    verbose: bool | int | None = None,
    print_every_n: int | None = None,
) -> Booster:
    """Train for `num_boost_round` rounds (10 by default). The arguments up to `custom_metric` are XGBoost's.

    `xgb_model` is a model to add the rounds to. It is not changed, and its parameters hold unless `params` overrides
    them. `workers` says where to train; by default, on this process's threads.

    A checkpoint is saved every `save_period` rounds and at the end, under `save_name`, in which `%d` takes the number
    of rounds. `resume` continues from the newest valid one, if there is any, up to the rounds asked for; `overwrite`
    replaces them instead. `keep_checkpoints` deletes all but that many. `max_time` stops after so many seconds.

    `progress` shows the run's size and the time left on stderr. `log_file` gets a line of JSON for each round. How
    the run ended is put in the dict `summary` and written to `summary_file`, even if it fails.

    `feval` is `custom_metric`. `nrounds`, `watchlist`, `verbose` and `print_every_n` are the R package's names.
    """
    began = time.monotonic()
    # The lock on `save_name` is released after the summary is written, so that the next job's summary comes later.
    with ExitStack() as lock, SummaryWriter(summary, summary_file, log_file) as summary_writer:
        base, base_path = load_base_model(xgb_model)
        parsed = inherit_params(base, params)
        console = Console(parsed.verbosity, progress)
        data = as_own_matrix(dtrain)
        arguments = TrainingArguments(
            params=on_available_device(parsed, workers),
            data=data,
            rounds=read_rounds(one_of(num_boost_round=num_boost_round, nrounds=nrounds)),
            evals=read_evals(one_of(evals=evals, watchlist=watchlist), {id(dtrain): data}),
            objective=obj,
            metric=one_of(custom_metric=custom_metric, feval=feval),
            callbacks=with_standard_callbacks(
                callbacks,
                period=print_period(verbose_eval, verbose, print_every_n),
                early_stopping_rounds=early_stopping_rounds,
                maximize=maximize,
                logger=console.print,
            ),
            workers=workers,
            base=base,
            deadline=None if max_time is None else began + parse_value("max_time", POSITIVE, max_time),
        )
        config = CheckpointConfig.parse(save_period, save_name, keep_checkpoints, resume, overwrite)
        checkpoints = lock.enter_context(CheckpointManager(config, base_path)) if config else None
        with console, ExitStack() as observers:
            enter_observers(arguments.callbacks, observers)
            trainer = Trainer(arguments, checkpoints, console, summary_writer)
            return trainer.train({} if evals_result is None else evals_result)


def xgboost(
    data: Any,
    label: Any = None,
    missing: float | None = None,
    weight: Any = None,
    params: GivenParams = None,
    nrounds: int | None = None,
    **more: Any,
) -> Booster:
    """Train in one call, as in the R package. Other keywords are arguments of `train`, or else parameters.

    Unless `evals` or `watchlist` is given, the metrics are those of the training data.
    """
    matrix = _as_matrix(data, label=label, missing=missing, weight=weight)
    keywords = {name: more.pop(name) for name in inspect.signature(train).parameters if name in more}
    if keywords.get("evals") is None and keywords.get("watchlist") is None:
        keywords["evals"] = [(matrix, "train")]
    return train([*as_pairs(params), *more.items()], matrix, nrounds=nrounds, **keywords)


def _as_matrix(data: Any, **options: Any) -> DMatrix:
    if not isinstance(data, DMatrix):
        return DMatrix(data, **options)
    for name, value in options.items():
        if value is not None:
            raise ParameterError(f"The data is a DMatrix already, so {name} must be given to that.")
    return data
