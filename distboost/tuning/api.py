"""`tune`: a first look at the data, the search within its budget, and the final fit."""

import importlib.util
import logging
import math
import time
from contextlib import ExitStack
from typing import Any

import numpy as np
import xxhash

from distboost.booster import Booster
from distboost.boosters import booster_class
from distboost.callback.stopping import EarlyStopping
from distboost.data.matrix import DMatrix
from distboost.data.spec import ColumnKey
from distboost.distributed.cluster import Cluster
from distboost.distributed.loading import CachedDataset, DatasetCache
from distboost.distributed.parsing import parsing_once
from distboost.engine.checks import on_available_device
from distboost.engine.default_objective import classifying_binary_labels
from distboost.engine.run import Run, prepare_workers
from distboost.errors import DataError, ParameterError, counted
from distboost.metrics.registry import is_maximized
from distboost.params import GivenParams, Params
from distboost.params.value_types import BOOLEAN, POSITIVE, integer, parse_value
from distboost.scoring.api import evaluate
from distboost.storage.files import AnyPath
from distboost.training import diagnostics, train
from distboost.training.arguments import Evals, TrainingArguments, as_own_matrix, read_evals
from distboost.training.progress import Console
from distboost.training.records import store_trials
from distboost.tuning.checkpoint import FitStore
from distboost.tuning.final import FinalFit, FinalPlanner, average_models
from distboost.tuning.fitting import TuningData, make_fitter, trial_run
from distboost.tuning.result import TuneResult, trials_table
from distboost.tuning.search import BATCH, Search, Trial
from distboost.tuning.space import PORTFOLIO, Scales, Space
from distboost.tuning.validation import MOST_FOLDED_ROWS, Validation, ValidationOptions
from distboost.workers import Workers, or_local_threads

log = logging.getLogger("distboost")

_FINAL_SHARE = 0.4  # of `max_time`, that further models and a lower learning rate may take


def tune(
    params: GivenParams,
    dtrain: DMatrix,
    evals: Evals | None = None,
    *,
    max_time: float | None = None,
    trials: int | None = None,
    average: bool = True,
    workers: Workers | None = None,
    nfold: int | None = None,
    folds: Any = None,
    valid_fraction: float | None = None,
    valid_by: ColumnKey | None = None,
    group_by: str | None = None,
    save_name: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> TuneResult:
    """Search the tree parameters that `params` does not set, and train a model on all of `dtrain` with the best.

    It tries a few settings, or `trials` of them, or as many as fit in `max_time` seconds with loading and the final
    fit. With both, the first limit that is reached ends the search. The model is the average of up to six of the best
    trials' models, unless `average` is false or `params` sets `eta`.

    Trials are scored by the last metric: on the last of `evals`, on the given `folds`, on `nfold` folds, or on a
    held-out `valid_fraction`. By default small data gets folds, and large data a holdout. With `valid_by`, a column of
    times, they are scored only on rows later than their training rows. `group_by` keeps a column's equal values
    together, as queries always are.

    The search is saved in `save_name`. `resume` continues it, and `overwrite` replaces it.
    """
    deadline = time.monotonic() + (math.inf if max_time is None else parse_value("max_time", POSITIVE, max_time))
    if trials is not None:
        trials = parse_value("trials", integer(1), trials)
    most_trials = trials or (len(PORTFOLIO) if max_time is None else math.inf)
    averages = parse_value("average", BOOLEAN, average)
    given, sets = on_available_device(_read_params(params), workers), read_evals(evals)
    dtrain = as_own_matrix(dtrain)
    TrainingArguments(given, dtrain, 1, sets, None, None, [], workers)  # which checks them
    options = ValidationOptions(sets[-1][1] if sets else None, folds, nfold, valid_fraction, valid_by, group_by)
    with Console(given.verbosity, progress), ExitStack() as stack:
        store = stack.enter_context(FitStore(save_name, resume, overwrite))
        chosen = stack.enter_context(or_local_threads(workers, given.nthread))
        tuner = _Tuner(given, dtrain, sets, options, chosen, store, stack, averages)
        tuner.search(most_trials, deadline)
        return tuner.finish(deadline)


def _read_params(given: GivenParams) -> Params:
    params = Params.parse(given)
    if params.booster == "gblinear" or params.process_type == "update":
        raise ParameterError("tune searches the parameters of new trees: it takes no gblinear or process_type=update.")
    if params.disable_default_eval_metric and not params.eval_metric:
        raise ParameterError("tune needs a metric: give eval_metric, or leave out disable_default_eval_metric.")
    return params


class _Tuner:
    def __init__(
        self,
        given: Params,
        data: DMatrix,
        evals: list[tuple[DMatrix, str]],
        options: ValidationOptions,
        workers: Workers,
        store: FitStore,
        stack: ExitStack,
        averages: bool,
    ) -> None:
        self._began, self._workers, self._evals = time.monotonic(), workers, evals
        prepare_workers(given, workers)
        cluster = Cluster(workers)
        with workers.lock, parsing_once(cluster), classifying_binary_labels():
            datasets = _pin(cluster, given, data, evals[-1:], stack)
            # One round resolves the objective, checks the labels, and tells how large the hessians are.
            stump = given.updated({"max_depth": 1}, warn=False)
            with trial_run(workers, stump, TuningData(data, evals[-1:], []), None) as run:
                resolved, self._metric, fingerprints = run.model.params, run.metric_names[-1], run.fingerprint
                run.boost()
                classes = run.labels()[0] if _is_classified(resolved, datasets[0]) else None
        if evals and fingerprints[evals[-1][1]] == fingerprints[""]:
            raise DataError(f"The trials would be scored on {evals[-1][1]!r}, which is the training rows.")
        inferred = {"objective": resolved.objective} | ({"num_class": resolved.num_class} if resolved.num_class else {})
        self._given = given.updated(inferred, warn=False)
        self._validation: Validation = options.plan(data, datasets[0].dataset, classes, workers)
        self._data = TuningData(data, evals[-1:], self._validation.folds)
        self._space = Space(self._given.updated({"eval_metric": self._metric}, warn=False), run.model.schema)
        store.begin(_describe_task(self._space.fixed, self._data, fingerprints))
        self._fitter = make_fitter(cluster, self._data, datasets, given)
        stack.callback(self._fitter.close)
        scales = Scales(_mean_hessian(run))
        self._search = Search(self._space, scales, self._fitter, store, len(self._data.folds))
        averages = averages and given.booster == "gbtree" and "eta" not in given.given()
        self._final = FinalPlanner(self._given, self._search, self._validation.training_share, averages)
        log.info("Tuning %s by %s, on %s.", resolved.objective, self._metric, self._validation.description)

    @property
    def _sign(self) -> int:
        return -1 if is_maximized(self._metric) else 1

    def search(self, most_trials: float, deadline: float) -> None:
        search, goes_on = self._search, True
        while goes_on and len(search.trials) < most_trials:
            reserved = _FINAL_SHARE * (deadline - self._began) if deadline < math.inf else 0.0
            if search.trials and reserved:
                reserved = sum(fit.seconds for fit in self._final.plan(reserved))
                if time.monotonic() >= deadline - reserved:
                    break
            goes_on = search.run_batch(int(min(BATCH, most_trials - len(search.trials))), deadline - reserved)
            score, trials = self._sign * search.ranking[0].best[0], counted(len(search.trials), "trial")
            log.info("After %s, the best %s is %.6g.", trials, self._metric, score)
        self._fitter.close()
        if not math.isfinite(search.ranking[0].best[0]):
            raise DataError(
                f"No trial has a score: {self._metric} is not a number on {self._validation.description}. A fold may "
                "lack a class, or rows with a weight. Use fewer folds, a larger holdout or another metric."
            )

    def finish(self, deadline: float) -> TuneResult:
        best = self._search.ranking[0]
        self._compare_with_constant(best)
        fits = self._final.plan(deadline - time.monotonic())
        models = self._train(fits, deadline)
        model = models[0] if len(models) == 1 else self._average(models)
        if self._evals:
            score, method = model.best_score, "is the model's own. It is optimistic, as those rows chose the settings"
        elif len(best.fits) > 1:
            score = self._sign * self._search.estimate()
            method = "is their mean. Each was scored with the trial and the rounds that the others would choose"
        else:
            score, method = self._sign * best.best[0], "is the best trial's. It is optimistic, as those rows chose it"
            method += " (time allowed only one fold)" * (len(self._data.folds) > 1)
        if not self._evals:
            method += ". The model was then trained on all rows, which usually makes it a little better"
        if len(models) > 1:
            method += f". It averages the models of {len(models)} trials, and the parameters are the best one's"
        table: Any = trials_table(self._search.trials, [fit.trial for fit in fits[: len(models)]], self._sign)
        store_trials(model.model, self._metric, table)
        params = fits[0].params.given() | {"eta": model.model.params.eta}
        return TuneResult(
            *(model, params, model.num_boosted_rounds(), score, self._metric),
            method=f"The score on {self._validation.description} {method}.",
            trials=importlib.import_module("pandas").DataFrame(table) if importlib.util.find_spec("pandas") else table,
        )

    def _train(self, fits: list[FinalFit], deadline: float) -> list[Booster]:
        """A model that the deadline cuts short counts only if it is the first."""
        rounds = counted(sum(fit.rounds for fit in fits), "round")
        log.info("Training %s, for about %s.", "the model" if len(fits) == 1 else f"{len(fits)} models", rounds)
        models: list[Booster] = []
        with self._fitter.final_workers() as workers:
            for fit in fits:
                stopping = [EarlyStopping(max(fit.rounds // 8, 10), save_best=True)] if self._evals else []
                model = train(
                    fit.params,  # type: ignore[arg-type]
                    self._data.train,
                    2 * fit.rounds if stopping else fit.rounds,
                    self._evals,
                    callbacks=stopping,
                    workers=workers,
                    verbose_eval=False,
                    max_time=None if deadline == math.inf else max(deadline - time.monotonic(), 1e-9),
                )
                if time.monotonic() >= deadline:
                    return models or [model]
                models.append(model)
        return models

    def _average(self, models: list[Booster]) -> Booster:
        mean = Booster.from_model(average_models([each.model for each in models]))
        if self._evals:
            mean.best_iteration = mean.num_boosted_rounds() - 1
            mean.best_score = evaluate(mean, self._evals[-1][0], self._metric, workers=self._workers)[self._metric]
        return mean

    def _compare_with_constant(self, best: Trial) -> None:
        """On the last fold. With evaluation sets, the final fit does it."""
        if best.is_finished and not self._evals:
            with trial_run(self._workers, self._space.fixed, self._data, -1) as run:
                score = self._sign * best.curves[-1, best.best[1] - 1]
                if line := diagnostics.no_better_than_constant(run, {"test": {self._metric: score}}):
                    log.warning("%s", line)


def _pin(
    cluster: Cluster, params: Params, data: DMatrix, evals: list[tuple[DMatrix, str]], stack: ExitStack
) -> list[CachedDataset]:
    """Describe the data sets, and keep them on the workers until `stack` closes."""
    cache = DatasetCache(cluster, reusable=True, device=params.device)
    stack.callback(cache.release)
    training = cache.training_set(data, booster_class(params).bins_to_load(params), None)
    pairs = [(data, training), *((each, cache.evaluation_set(each, training)) for each, _ in evals if each is not data)]
    for matrix, cached in pairs:
        stack.enter_context(cached.standing_for(matrix))
    return [cached for _, cached in pairs]


def _is_classified(params: Params, cached: CachedDataset) -> bool:
    dataset = cached.dataset
    is_plain = dataset.label_columns == 1 and not dataset.has_queries and dataset.rows <= MOST_FOLDED_ROWS
    return is_plain and params.objective.startswith(("binary:", "multi:"))


def _mean_hessian(run: Run) -> float:
    model = run.model
    covers = [float(tree.cover[0]) / tree.width for tree in model.trees]
    return math.fsum(covers) / len(covers) / (run.rows * model.params.subsample) or 1.0


def _describe_task(params: Params, data: TuningData, fingerprints: dict[str, str]) -> dict[str, Any]:
    def digest(arrays: Any) -> str:
        return xxhash.xxh3_64_hexdigest(b"".join(each.tobytes() for each in arrays if each is not None))

    return {
        "the parameters": params.stored(),
        "the data": [fingerprints, digest([data.train.feature_weights])],
        "the folds": digest(np.packbits(mask) for fold in data.folds for mask in fold or ()),
    }
