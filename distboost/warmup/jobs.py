"""Small real jobs that together call every kernel, with every type of argument that ordinary runs give it.

They use only the public interface, so they need no change when a kernel does.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import distboost as db
from distboost.metrics.registry import METRICS
from distboost.objectives.registry import OBJECTIVES
from distboost.warmup import samples
from distboost.warmup.samples import KINDS

_ROUNDS = 3
_FEW_ROWS, _MANY_ROWS = 600, 60_000  # they are divided among threads in different ways
_LITTLE_MEMORY = "8MB"

_BINARY = {"objective": "binary:logistic"}
_CLASSES = {"objective": "multi:softprob", "num_class": 3}
_VECTORS = _CLASSES | {"multi_strategy": "multi_output_tree"}
_SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}
_LINEAR = {"booster": "gblinear"}
_TREE_SETTINGS: list[dict[str, Any]] = [
    _BINARY,
    _CLASSES,
    _VECTORS,
    _BINARY | _SAMPLED | {"max_bin": 1024, "num_parallel_tree": 2},
    _BINARY | {"sampling_method": "gradient_based", "subsample": 0.5, "grow_policy": "lossguide", "max_leaves": 9},
    _BINARY | {"monotone_constraints": [1], "interaction_constraints": [[0, 1]]},
    _BINARY | {"booster": "dart", "rate_drop": 0.5, "one_drop": True},
    _VECTORS | {"booster": "dart", "rate_drop": 0.5, "one_drop": True},
    _BINARY | {"tree_method": "approx"},
    _BINARY | {"boosting_step": "gradient"},
    _BINARY | {"updater": "grow_quantile_histmaker,refresh,prune", "gamma": 1},
    {"objective": "reg:absoluteerror"},
]
_NUMERIC_SETTINGS: list[dict[str, Any]] = [  # these take no categories
    _BINARY | _LINEAR,
    _BINARY | {"tree_method": "exact", "subsample": 0.7, "colsample_bytree": 0.8},
    _CLASSES | _LINEAR | {"feature_selector": "shuffle"},
    *(_LINEAR | {"updater": "coord_descent", "feature_selector": each} for each in ("greedy", "thrifty", "random")),
]
_NEEDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.8]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.8]},
}
_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "survival:aft": [{"aft_loss_distribution": each} for each in ("normal", "logistic", "extreme")],
    **{
        name: [{"lambdarank_pair_method": each, "lambdarank_unbiased": True} for each in ("topk", "mean")]
        for name in OBJECTIVES
        if name.startswith("rank:")
    },
}
_METRIC_ARGUMENTS = {"ams": "@0.15", "tweedie-nloglik": "@1.5"}
_SPECIAL_METRICS = {
    "multi:softprob": ["mlogloss", "merror", "auc", "aucpr", "brier", "f1"],
    "rank:ndcg": ["ndcg", "ndcg@3", "map", "pre", "auc", "aucpr"],
    "reg:quantileerror": ["quantile"],
    "reg:expectileerror": ["expectile"],
    "survival:aft": ["aft-nloglik", "interval-regression-accuracy"],
    "survival:cox": ["cox-nloglik"],
}


def all_jobs() -> list[Callable[[], None]]:
    """The first ones share few kernels, so that they seldom wait for each other."""
    return [
        *(partial(_train_and_predict, kind, _NUMERIC_SETTINGS) for kind in ("dense", "sparse")),
        *(partial(_train_and_predict, kind, _TREE_SETTINGS) for kind in KINDS),
        *(partial(_train_on_shape, kind, _FEW_ROWS) for kind in ("wide", "wide table")),
        partial(_train_on_shape, "few-valued", _MANY_ROWS),
        *(partial(_use_disk, kind) for kind in KINDS),
        *(partial(_use_files, rows) for rows in (_FEW_ROWS, _MANY_ROWS)),
        _cross_validate,
        *(partial(_use_processes, each) for each in ("shared_memory", "driver", "reduce_scatter")),
        *(partial(_use_objective, name) for name in OBJECTIVES),
    ]


def _train(params: dict[str, Any], *sets: db.DMatrix, rounds: int = _ROUNDS, **options: Any) -> db.Booster:
    """On the first set, evaluating all."""
    evals = [(each, f"set{i}") for i, each in enumerate(sets)]
    return db.train({"max_depth": 3} | params, sets[0], rounds, evals, verbose_eval=False, **options)


def _thread_layouts() -> Iterator[db.Workers]:
    """Whatever the cores of this machine: one thread, threads that share a shard, and several shards."""
    for count, threads in ((None, 1), (None, 2), (2, 1)):
        with db.Workers("threads", count, threads) as workers:
            yield workers


def _train_and_predict(kind: str, settings: list[dict[str, Any]]) -> None:
    for params, weighted in itertools.product(settings, (False, True)):
        matrix, valid = (samples.matrix(kind, _FEW_ROWS, params.get("objective"), weighted, seed) for seed in (0, 1))
        for workers in _thread_layouts():
            model = _train(params, matrix, valid, workers=workers)
            _train(params, matrix, valid, workers=workers, xgb_model=model)
        if weighted:
            _predict(model, valid, samples.features(kind, _FEW_ROWS), has_trees=params.get("booster") != "gblinear")
    many = samples.matrix(kind, _MANY_ROWS)
    for workers in _thread_layouts():
        _train(settings[0] | {"eval_metric": ["logloss", "auc", "aucpr"]}, many, workers=workers).predict(many)


def _train_on_shape(kind: str, rows: int) -> None:
    """For data whose trees are grown in a way of their own."""
    for params in (_BINARY | _SAMPLED, _CLASSES, _VECTORS):
        matrix = samples.matrix(kind, rows, str(params["objective"]))
        for workers in _thread_layouts():
            _train(params, matrix, workers=workers)


def _go_on_from_earlier_runs(matrix: db.DMatrix) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rounds in (1, 2):
            with db.Workers(cache_dir=f"{folder}/bins") as workers:
                saving: dict[str, Any] = {"save_period": 1, "save_name": f"{folder}/model_%d.ubj", "resume": True}
                model = db.train(_BINARY, matrix, rounds, workers=workers, **saving)
    _train(_BINARY | {"process_type": "update", "updater": "refresh,prune"}, matrix, rounds=2, xgb_model=model)


def _use_disk(kind: str) -> None:
    _go_on_from_earlier_runs(samples.matrix(kind, _FEW_ROWS))
    with db.Workers(threads=2, max_memory=_LITTLE_MEMORY) as workers:
        _train(_BINARY, samples.matrix(kind, _MANY_ROWS), samples.matrix(kind, _FEW_ROWS), workers=workers)


def _predict(model: db.Booster, matrix: db.DMatrix, features: Any, has_trees: bool) -> None:
    for data in (matrix, features, features[:1]):
        model.predict(data)
        model.predict(data, output_margin=True)
        model.predict(data, pred_contribs=True)
        model.predict(data, pred_interactions=True)
        if has_trees:
            model.predict(data, pred_contribs=True, approx_contribs=True)
            model.predict(data, pred_leaf=True)
    model.inplace_predict(features)
    model.eval(matrix)
    db.Booster(model_file=model.save_raw()).predict(features)


def _use_objective(name: str) -> None:
    special = set(itertools.chain(*_SPECIAL_METRICS.values())) - {"auc", "aucpr", "brier", "f1"}
    general = [stem + _METRIC_ARGUMENTS.get(stem, "") for stem in METRICS if stem not in special]
    metrics = general if name == "binary:logistic" else _SPECIAL_METRICS.get(name)
    for variant, weighted in itertools.product([{}, *_VARIANTS.get(name, [])], (False, True)):
        params = {"objective": name} | _NEEDED_PARAMETERS.get(name, {}) | variant
        matrix = samples.matrix("dense", _FEW_ROWS, name, weighted)
        for workers in _thread_layouts():
            _train(params, matrix, workers=workers).predict(matrix)
            if metrics:
                _train(params | {"eval_metric": metrics}, matrix, workers=workers)
        with suppress(db.ParameterError):  # not every objective has a line search
            _train(params | {"boosting_step": "gradient"}, matrix)


def _cross_validate() -> None:
    for kind in KINDS:
        db.cv(_BINARY, samples.matrix(kind, _FEW_ROWS), _ROUNDS, stratified=True, as_pandas=False)


def _use_files(rows: int) -> None:
    table = samples.features("table", rows).append_column("y", pa.array(np.arange(rows) % 2))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pyarrow.csv.write_csv(table, folder / "data.csv")
        pyarrow.parquet.write_table(table, folder / "data.parquet")
        for file in (folder / "data.csv", folder / "data.parquet"):
            model = _train(_BINARY, matrix := db.DMatrix(file, label="y"))
            db.evaluate(model, matrix, ["auc", "confusion"], by="y")
            _go_on_from_earlier_runs(matrix)
            for suffix in ("csv", "parquet"):
                db.predict_to_file(model, matrix, f"{file}.scores.{suffix}", reasons=1)
        (folder / "data.libsvm").write_text("".join(f"{i % 2} 1:{i} {2 + i % 50}:0.5\n" for i in range(rows)))
        _train(_BINARY, db.DMatrix(folder / "data.libsvm"))


def _use_processes(allreduce: str) -> None:
    """Ray's workers run the same kernels."""
    with db.Workers("processes", count=2, threads=1, allreduce=allreduce) as workers:
        for params in _TREE_SETTINGS:
            matrix, valid = (samples.matrix("table", _FEW_ROWS, params["objective"], seed=seed) for seed in (0, 1))
            _train(params, matrix, valid, workers=workers)
        for kind in KINDS:
            _train(_BINARY | {"eval_metric": "auc"}, samples.matrix(kind, _MANY_ROWS), workers=workers)
