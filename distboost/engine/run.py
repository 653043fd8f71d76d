"""One model being trained on one set of workers."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from distboost.boosters import booster_class
from distboost.boosters.base import BoosterContext, GradientBooster
from distboost.data.binning.zero_weights import count_zero_weight_rows
from distboost.data.dataset import Dataset
from distboost.data.distributed_rows import ScoredRows
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.distributed.cluster import Cluster, Ref, new_ref
from distboost.distributed.elasticity import Elasticity
from distboost.distributed.loading import DatasetCache, Fold, RowSet, RunShards
from distboost.distributed.parsing import parsing_once
from distboost.distributed.placement import Event
from distboost.distributed.shard import ConstantRows, Shard, ShardedRows
from distboost.engine import checks
from distboost.engine.custom import CustomFunctions, GivenGradients
from distboost.engine.default_objective import has_binary_label, with_binary_label, with_classes
from distboost.errors import ParameterError
from distboost.metrics.base import evaluate_all
from distboost.metrics.registry import make_metric
from distboost.model.model import Model
from distboost.objectives.registry import make_objective, resolve_params
from distboost.params import Params
from distboost.tree.convert import import_tree
from distboost.tree.fixed_point import Magnitudes, combine_measures
from distboost.workers import Workers, local_threads
from distboost_actors import Member

Result = TypeVar("Result")

# The margins and the checks of the labels depend on these, so they cannot change during a run.
FIXED_PARAMS = ("device", "objective", "base_score", "process_type")

_CUSTOM_BASE_SCORE = 0.5


class Run:
    """Loads the data, then adds rounds and evaluates them. Each step is repeated if a worker is lost during it.

    `model` is extended in place. With a `fold`, the sets evaluated are its "train" and "test" rows. With
    `process_type=update`, the rounds are those of `updating`, updated. A trial, which is one of many runs, evaluates
    only the test rows of its fold, and does not warn about its model.
    """

    model: Model

    def __init__(
        self,
        workers: Workers | None,
        params: Params,
        train: DMatrix,
        evals: Sequence[tuple[DMatrix, str]] = (),
        model: Model | None = None,
        *,
        custom_objective: bool = False,
        fold: Fold | None = None,
        updating: Model | None = None,
        is_trial: bool = False,
    ) -> None:
        train.check_trainable(params.max_bin)
        self._owns_workers = workers is None
        self._custom_objective = custom_objective
        self._updating, self._is_trial = updating, is_trial
        self._max_bin = booster_class(params).bins_to_load(params)
        self._generation = -1
        self._first_round: int | None = None
        self.last_round: int | None = None  # if known, it decides whether a change of workers is still worth making
        self._run_shards: RunShards | None = None
        prepare_workers(params, workers)
        began = time.perf_counter()
        self._cluster = Cluster(workers or local_threads(params.nthread))
        self._shards: Ref[Shard] = new_ref()
        self._datasets = DatasetCache(self._cluster, reusable=workers is not None, device=params.device)
        try:
            with self._cluster.workers.lock, parsing_once(self._cluster):
                checks.check_workers(booster_class(params), params, self._cluster.group.wanted_size)
                self._check_gpus(params)
                self._find_sets(train, evals, fold, model)
                self._start(params, model, is_fold=fold is not None)
        except BaseException:
            self.close()
            raise
        self.seconds = {"load": time.perf_counter() - began, "boost": 0.0, "evaluate": 0.0}

    @property
    def rows(self) -> int:
        return self._rows[0].rows

    @property
    def evaluated_rows(self) -> int:
        """Those of the last set."""
        return self._rows[self._evaluated[-1][1]].rows

    @property
    def metric_names(self) -> list[str]:
        return [metric.name for metric in self._metrics]

    @property
    def backend(self) -> str:
        return self._cluster.workers.backend

    @property
    def members(self) -> list[Member]:
        return self._cluster.group.members

    @property
    def events(self) -> list[Event]:
        return self._cluster.events

    @property
    def allreduce(self) -> str | None:
        return self._cluster.allreduce

    @property
    def restarts(self) -> int:
        return self._cluster.restarts

    @property
    def fingerprint(self) -> dict[str, str]:
        """Of the decoded rows of the training set, under "", and of each evaluation set."""
        return {name: self._sets[index].cached.fingerprint for name, index in [("", 0), *self._evaluated]}

    def boost(self, objective: Callable[..., Any] | GivenGradients | None = None) -> None:
        """Add one round to the model, or nothing if this raises."""
        self._timed("boost", self._cluster.attempt, self._boost, objective)

    def evaluate(self, custom_metric: Callable[..., Any] | None = None) -> list[tuple[str, str, float]]:
        """(set, metric, value) for the model as it stands."""
        if not self._evaluated:
            return []
        return self._timed("evaluate", self._cluster.attempt, self._evaluate, custom_metric)

    def evaluate_constant(self) -> tuple[str, str, float] | None:
        """The last (set, metric, value) for the base score alone, if that means anything."""
        if not (self._evaluated and self._metrics):
            return None
        (name, index), metric = self._evaluated[-1], self._metrics[-1]
        # Queries' ties are ranked in the order of the rows, which is often that of their labels.
        if metric.ranks_rows or self._sets[index].cached.dataset.margin_columns:
            return None

        def evaluate() -> float:
            self._prepare()
            rows = self._cluster.create(self._shards, ConstantRows, index, self.model.start_margins())
            (value,) = evaluate_all([metric], replace(self._rows[index], ref=rows))
            self._cluster.delete(self._shards, ConstantRows)
            return value

        return name, metric.name, self._timed("evaluate", self._cluster.attempt, evaluate)

    def end_with(self, model: Model) -> None:
        """Put an earlier state of the model in its place, for `margins`."""
        self.model, self._generation = model, -1

    def margins(self) -> tuple[np.ndarray, np.ndarray]:
        """The last set's rows as numbers in its matrix, and the model's float64[outputs, rows] for them."""
        index = self._evaluated[-1][1]

        def gather() -> np.ndarray:
            self._prepare()
            return self._rows[index].gather_margins()

        return self._sets[index].input_rows(), self._cluster.attempt(gather)

    def labels(self) -> np.ndarray:
        """float32[label columns, rows] of the training set."""

        def gather() -> np.ndarray:
            self._prepare()
            return np.concatenate(self._rows[0].map(_labels), axis=1)

        return self._cluster.attempt(gather)

    def close(self) -> None:
        with self._cluster.workers.lock:
            self._datasets.release()
            if self._run_shards:
                self._run_shards.close()
            if self._owns_workers:
                self._cluster.workers.close()
            self._cluster.free(self._shards)
        if self._first_round is not None and self.model.rounds > self._first_round:
            self._first_round = None
            checks.warn_if_no_splits(self.model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _find_sets(
        self, train: DMatrix, evals: Sequence[tuple[DMatrix, str]], fold: Fold | None, model: Model | None
    ) -> None:
        reference = None if model is None else model.schema
        training = self._datasets.training_set(train, self._max_bin, reference)
        self._sets = [RowSet(train, training, mask) for mask in fold or [None]]
        self._evaluated = [] if fold is None else [("train", 0), ("test", 1)][self._is_trial :]
        for matrix, name in evals:
            if matrix is not train or fold is not None:
                self._sets.append(RowSet(matrix, self._datasets.evaluation_set(matrix, training)))
            self._evaluated.append((name, 0 if matrix is train and fold is None else len(self._sets) - 1))
        self._datasets.free_unused()
        self._rows = [
            ShardedRows(self._cluster, self._shards, index, rows.rows) for index, rows in enumerate(self._sets)
        ]
        self._customs = [CustomFunctions(rows, data) for rows, data in zip(self._sets, self._rows, strict=True)]

    def _start(self, params: Params, model: Model | None, *, is_fold: bool) -> None:
        dataset = self._sets[0].cached.dataset
        booster = booster_class(params)
        checks.check_features(booster, dataset.schema)
        params = params.for_features(dataset.schema.feature_names, dataset.schema.feature_count)
        params = with_classes(params, dataset.schema.class_names)
        self._use(params)
        self._outputs = checks.count_outputs(self._objective, dataset.label_columns, self._custom_objective)
        if model is not None:
            checks.check_continuation(model, params, self._outputs)
        for rows in self._sets:
            checks.check_shapes(rows, self._sets[0], self._outputs)
        trained_linear = model if model is not None and model.linear_weights is not None else None
        if trained_linear and params.base_score and np.float32(params.base_score[0]) == trained_linear.base_score[0]:
            # Its biases already hold the differences between the outputs' base scores.
            params = params.updated({"base_score": params.base_score[0]}, warn=False)
        workers = self._cluster.workers
        if workers.fits_shards_to_data and not any(cached.fingerprint for cached in workers.datasets):
            self._cluster.limit_shards(dataset, booster.independent_trees(params, self._outputs))
        base_score = checks.given_base_score(params, self._outputs)
        datasets = [cached.dataset for cached in self._datasets.in_use]
        needs = booster.memory_needs(params, datasets, self._outputs, fold=is_fold)
        self.estimated_bytes = needs.total
        self._run_shards = RunShards(self._cluster, self._shards, self._sets, self._outputs, needs)
        unloaded = [cached.dataset for cached in self._datasets.in_use if not cached.fingerprint]
        self._check_gpus(params, unloaded, self._outputs)
        if base_score is None and model is not None:
            base_score = model.base_score
        params, base_score = self._cluster.attempt(self._read_labels, params, base_score, model is None)
        schema = self._settle_zeros(params, model)
        self.model = model or Model(schema, params, base_score)
        self.model.schema, self.model.params, self.model.base_score = schema, params, base_score
        if self.model.is_linear:
            self.model.share_base_score()  # as its file will, so that a resume starts from the same margins
            self._use(self.model.params)
        self._cluster.attempt(self._prepare)
        self._first_round = None if self._is_trial else self.model.rounds

    def _check_gpus(self, params: Params, unloaded: Sequence[Dataset] = (), outputs: int = 1) -> None:
        if params.device != "cpu":
            from distboost.cuda.booster import check_gpus  # a run on the CPU imports nothing of the GPU's

            self._cluster.attempt(check_gpus, self._cluster.group, params.device, unloaded, outputs)

    def _settle_zeros(self, params: Params, model: Model | None) -> Schema:
        """The model's schema, now that the rows are loaded."""
        training = self._sets[0].cached
        seen = training.dense_zeros or (model is not None and model.schema.dense_zeros)
        zero_is_missing = params.booster == "gblinear" or training.dataset.schema.missing == 0
        schema = replace(training.dataset.schema, dense_zeros=seen and not zero_is_missing)
        for cached in self._datasets.in_use:
            cached.dataset.check_absent_entries(schema)
        return schema

    def _read_labels(self, params: Params, base_score: np.ndarray | None, is_new: bool) -> tuple[Params, np.ndarray]:
        assert self._run_shards
        self._run_shards.load()
        if is_new:
            # All rows decide, and not a fold's, so that the folds agree.
            params = with_binary_label(params, lambda: all(self._cluster.map(self._shards, _has_binary_label)))
            self._use(params)
        evaluated = {index for _, index in self._evaluated}
        for index, (rows, data) in enumerate(zip(self._sets, self._rows, strict=True)):
            for rule in [self._objective] * (not self._custom_objective) + self._metrics * (index in evaluated):
                checks.check_labels(data, rule, rows.locate)
        if self._custom_objective:
            return params, np.full(self._outputs, _CUSTOM_BASE_SCORE, np.float32) if base_score is None else base_score
        self._use(resolve_params(params, self._rows[0]))
        if base_score is None:
            base_score = self._objective.estimate_base_score(self._rows[0], self._outputs)
        return self._params, base_score

    def _use(self, params: Params) -> None:
        self._params, self._objective = params, make_objective(params)
        default = () if params.disable_default_eval_metric else (self._objective.default_metric,)
        self._metrics = [make_metric(name, self._objective) for name in params.eval_metric or default]

    def _prepare(self) -> None:
        """Restore what the workers have lost, and take up changed parameters."""
        if self._generation != self._cluster.placement.generation:
            assert self._run_shards
            self._run_shards.load()
            self._run_shards.restore_margins(self.model, self._can_score_bins)
            self._booster = self._make_booster()
            self._generation = self._cluster.placement.generation
        if self.model.params is not self._params:
            self._follow_params()

    def _can_score_bins(self) -> bool:
        """Whether the bins tell each row's way through the model, and so spare reading the files."""
        cached, trees = self._sets[0].cached, self.model.trees
        has_files = any(rows.matrix.inputs.source.rows is None for rows in self._sets)
        return bool(has_files and trees) and all(import_tree(tree, cached.cuts, cached.bundling) for tree in trees)

    def _adapt(self) -> None:
        """Between rounds, let workers come and go."""
        assert self._run_shards
        placement, rounds = self._cluster.placement, self.model.rounds
        placement.round = rounds
        self._run_shards.rounds_left = math.inf if self.last_round is None else self.last_round - rounds
        placement.elasticity = placement.elasticity or Elasticity(self._cluster)
        placement.elasticity.before_round(may_grow=not self._booster.needs_one_worker)
        self._prepare()

    def _follow_params(self) -> None:
        """Take up parameters that were changed between rounds. Boosters read the learning rate anew by themselves."""
        for name in FIXED_PARAMS:
            if getattr(self.model.params, name) != getattr(self._params, name):
                raise ParameterError(
                    f"{name} cannot change during training. Continue the model with the new one instead."
                )
        before, after = self._params.stored(), self.model.params.stored()
        if {**before, "eta": 0} == {**after, "eta": 0}:
            self._params = self.model.params
            return
        booster = booster_class(self.model.params)
        if booster.bins_to_load(self.model.params) != self._max_bin:
            raise ParameterError("max_bin and tree_method cannot change during training: the rows are already binned.")
        self.model.params = resolve_params(self.model.params, self._rows[0])
        self._use(self.model.params)
        self._booster = self._make_booster()

    def _make_booster(self) -> GradientBooster:
        checks.check_workers(booster_class(self.model.params), self.model.params, self._cluster.group.wanted_size)
        matrix, cached = self._sets[0].matrix, self._sets[0].cached
        rows, training_rows = cached.dataset.rows, self.rows
        if cached.dataset.weighted and not self._custom_objective:  # a custom objective need not heed the weights
            in_data, in_training = np.sum(self._cluster.map(self._shards, _count_weightless), axis=0).tolist()
            rows, training_rows = max(rows - in_data, 1), training_rows - in_training
        context = BoosterContext(
            model=self.model,
            cluster=self._cluster,
            shards=self._shards,
            training=self._rows[0],
            rows=rows,
            training_rows=training_rows,
            cuts=cached.cuts,
            bundling=cached.bundling,
            feature_weights=matrix.feature_weights,
            objective=self._objective,
            metrics=self._metrics,
            custom_objective=self._custom_objective,
            updating=self._updating,
        )
        if self.model.params.device == "cpu":
            return booster_class(self.model.params)(context)
        from distboost.cuda.booster import make_gpu_booster

        return make_gpu_booster(context)

    def _boost(self, custom: Callable[..., Any] | GivenGradients | None) -> None:
        self._prepare()
        if not self._cluster.group.in_process:
            self._adapt()
        model, training, objective = self.model, self._rows[0], self._objective
        state = model.objective_state

        def compute_gradients() -> Magnitudes:
            nonlocal state
            if custom is None:
                parts = self._booster.compute_gradients()
                state = objective.next_state(training, model.objective_state)
            else:
                parts = self._customs[0].fill_gradients(custom)
            magnitudes = combine_measures(parts)
            checks.check_gradients(magnitudes.largest, model.rounds)
            return magnitudes

        self._booster.boost(compute_gradients)
        model.objective_state = state

    def _evaluate(self, custom: Callable[..., Any] | None) -> list[tuple[str, str, float]]:
        self._prepare()
        goes_on = self.last_round is not None and self.model.rounds < self.last_round
        by_set = self._booster.evaluate([self._rows[index] for _, index in self._evaluated], goes_on)
        results = []
        for (name, index), scores in zip(self._evaluated, by_set, strict=True):
            values = [(metric.name, score) for metric, score in zip(self._metrics, scores, strict=True)]
            if custom is not None:
                values += self._customs[index].evaluate(custom, None if self._custom_objective else self._objective)
            results += [(name, metric, value) for metric, value in values]
        return results

    def _timed(self, phase: str, action: Callable[..., Result], *args: Any) -> Result:
        start = time.perf_counter()
        try:
            return action(*args)
        finally:
            self.seconds[phase] += time.perf_counter() - start


def prepare_workers(params: Params, workers: Workers | None) -> None:
    """Call this before Ray's workers start, so that they ask for GPUs if the parameters need them."""
    checks.check_device(booster_class(params), params)
    if params.device != "cpu" and workers is not None:
        workers.ask_for_gpus()


def _labels(part: ScoredRows) -> Any:
    return part.targets.label


def _has_binary_label(shard: Shard) -> bool:
    return has_binary_label(shard.training.binned.targets)


def _count_weightless(shard: Shard) -> tuple[int, int]:
    """The rows of weight zero among all the training data, and among those of the training set."""
    return count_zero_weight_rows(shard.training.binned.targets), count_zero_weight_rows(shard.fetch_scored(0).targets)
