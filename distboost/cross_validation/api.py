"""`cv`: trains a model for each fold, round by round, on one shared copy of the binned data."""

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from distboost.callback.base import CallbackContainer, EvalsLog, enter_observers
from distboost.cross_validation.folds import FoldSplit, FoldSplitter, in_training_order
from distboost.cross_validation.models import FoldModel, FoldModels
from distboost.cross_validation.results import CVResult, check_folds, out_of_fold_predictions
from distboost.data.dataset import Dataset
from distboost.data.matrix import DMatrix
from distboost.distributed.cluster import Cluster
from distboost.distributed.loading import DatasetCache, Fold
from distboost.distributed.parsing import parsing_once
from distboost.engine.checks import on_available_device
from distboost.engine.run import Run, prepare_workers
from distboost.objective import for_round
from distboost.params import GivenParams, Params
from distboost.params.params import as_pairs
from distboost.training.arguments import (
    TrainingArguments,
    as_own_matrix,
    one_of,
    print_period,
    read_rounds,
    with_standard_callbacks,
)
from distboost.training.progress import Console
from distboost.workers import Workers, or_local_threads

Preprocess = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, GivenParams]]


def cv(
    params: GivenParams,
    dtrain: DMatrix,
    num_boost_round: int | None = None,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] | None = (),
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocess | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Iterable[Any] | None = None,
    shuffle: bool = True,
    custom_metric: Callable[..., Any] | None = None,
    workers: Workers | None = None,
    prediction: bool = False,
    save_models: bool = False,
    feval: Callable[..., Any] | None = None,
    nrounds: int | None = None,
) -> Any:
    """Each metric's mean and standard deviation over the folds, round by round. The arguments are XGBoost's.

    The result has columns such as "test-rmse-mean". It is a pandas DataFrame or, without `as_pandas` or pandas, a dict
    of lists. Early stopping watches the last metric's mean on the test rows, and cuts the table after the best round.

    Rows, or whole queries, are assigned to `nfold` folds by `seed`, unless `folds` gives (training rows, test rows)
    pairs or a scikit-learn splitter. `fpreproc(dtrain, dtest, params)` may change each fold's data and parameters.

    With `prediction` or `save_models`, the result is a `CVResult`. It has that table, and each row's prediction by the
    fold that did not train on it, or the folds' models.
    """
    named = [("eval_metric", [metrics] if isinstance(metrics, str) else list(metrics))] if metrics else []
    given = [pair for pair in as_pairs(params) if not (named and pair[0] == "eval_metric")] + named
    dtrain = as_own_matrix(dtrain)
    arguments = TrainingArguments(
        params=on_available_device(Params.parse(given), workers),
        data=dtrain,
        rounds=read_rounds(one_of(num_boost_round=num_boost_round, nrounds=nrounds)),
        evals=[(dtrain, "train"), (dtrain, "test")],
        objective=obj,
        metric=one_of(custom_metric=custom_metric, feval=feval),
        callbacks=with_standard_callbacks(
            callbacks,
            period=print_period(verbose_eval, None, None),
            early_stopping_rounds=early_stopping_rounds,
            maximize=maximize,
            show_stdv=show_stdv,
        ),
        workers=workers,
    )
    splitter = FoldSplitter(nfold, stratified, shuffle, seed, folds)
    with Console(arguments.params.verbosity, None), ExitStack() as stack:
        enter_observers(arguments.callbacks, stack)
        chosen = stack.enter_context(or_local_threads(workers, arguments.params.nthread))
        prepare_workers(arguments.params, chosen)  # before Ray's workers start, so that they ask for GPUs
        with parsing_once(Cluster(chosen)):
            loader = _FoldLoader(arguments, chosen, stack)
            models = [loader.load(split, fpreproc, given) for split in splitter.splits(dtrain, loader.dataset)]
        if prediction:
            check_folds(models)
        table: Any = _boost(FoldModels(models), arguments)
        predictions = out_of_fold_predictions(models, loader.dataset.rows) if prediction else None
    if as_pandas and importlib.util.find_spec("pandas"):
        table = importlib.import_module("pandas").DataFrame(table)
    if not (prediction or save_models):
        return table
    return CVResult(table, predictions, [fold.bst for fold in models] if save_models else None)


class _FoldLoader:
    """Loads each fold's data and starts its run. `stack` closes the runs."""

    def __init__(self, arguments: TrainingArguments, workers: Workers, stack: ExitStack) -> None:
        self._arguments, self._workers, self._stack = arguments, workers, stack
        # The data is scanned once here, and the folds' runs find it in the workers' cache.
        with workers.lock:
            store = DatasetCache(Cluster(workers), reusable=True, device=arguments.params.device)
            stack.callback(store.release)
            self.dataset: Dataset = store.training_set(arguments.data, arguments.params.max_bin, None).dataset

    def load(self, split: FoldSplit, preprocess: Preprocess | None, given: list[tuple[str, Any]]) -> FoldModel:
        params = self._arguments.params
        # A mask over the shared copy cannot repeat rows, reorder them or reflect changes that `fpreproc` makes.
        use_masks = all(rows.dtype == np.bool_ for rows in split)
        if preprocess is not None or not use_masks:
            train, test = map(self._slice, split)
        if preprocess is not None:
            before = _content_keys(train, test)
            train, test, changed = preprocess(train, test, {key: value for key, value in given if key != "eval_metric"})
            params = Params.parse({"eval_metric": params.eval_metric, **dict(as_pairs(changed))})
            params = on_available_device(params, self._workers)
            use_masks &= _content_keys(train, test) == before
        if not use_masks:
            run = self._run(params, train, [(train, "train"), (test, "test")])
            return FoldModel(run, [train, test].__getitem__, _row_numbers(split[1]))
        run = self._run(
            params, self._arguments.data, fold=Fold(*(in_training_order(each, self.dataset) for each in split))
        )
        packed = [np.packbits(mask) for mask in split]
        return FoldModel(run, lambda side: self._slice(np.unpackbits(packed[side]).view(np.bool_)))

    def _slice(self, rows: np.ndarray) -> DMatrix:
        return self._arguments.data.slice(_row_numbers(rows), allow_groups=True)

    def _run(self, params: Params, *data: Any, fold: Fold | None = None) -> Run:
        custom = self._arguments.objective is not None
        run = self._stack.enter_context(Run(self._workers, params, *data, custom_objective=custom, fold=fold))
        run.last_round = self._arguments.rounds
        return run


def _row_numbers(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(rows) if rows.dtype == np.bool_ else rows


def _content_keys(train: DMatrix, test: DMatrix) -> tuple[object, ...]:
    return train.content_key(), test.content_key(), train.get_float_info("feature_weights").tobytes()


def _boost(models: FoldModels, arguments: TrainingArguments) -> dict[str, list[float]]:
    callbacks = CallbackContainer(arguments.callbacks)
    callbacks.before_training(models)
    for epoch in range(arguments.rounds):
        if callbacks.before_iteration(models, epoch):
            break
        scores = models.boost(for_round(arguments.objective, epoch), arguments.metric)
        stops = callbacks.after_iteration(models, epoch, scores)
        models.note_best_round()
        if stops:
            break
    callbacks.after_training(models)
    stopped_early = callbacks.stopped_by is not None and models.attr("best_iteration") is not None
    rounds = models.best_iteration + 1 if stopped_early else None
    if rounds is not None:
        models.end_at(rounds)
    return _table(callbacks.log, models.cvfolds[0].run.model.params, rounds)


def _table(log: EvalsLog, params: Params, rounds: int | None) -> dict[str, list[float]]:
    """The columns are in XGBoost's order: the built-in metrics of both sets, then the custom ones."""
    built_in = len(params.eval_metric) or int(not params.disable_default_eval_metric)
    series = [
        (place >= built_in, f"{set_name}-{metric}", values[:rounds])
        for set_name, metrics in log.items()
        for place, (metric, values) in enumerate(metrics.items())
        if isinstance(values[0], tuple)  # a callback may log series of its own
    ]
    return {
        f"{name}-{statistic}": [value[column] for value in values]
        for _, name, values in sorted(series, key=lambda each: each[0])
        for column, statistic in enumerate(("mean", "std"))
    }
