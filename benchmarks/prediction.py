"""Predictions and explanations from one model file, which XGBoost trains and distboost loads too.

LightGBM cannot load it, so it predicts with a model of its own, which has the same limits on the size of a tree.
"""

import importlib
import time
import zlib
from functools import partial

import numpy as np

from benchmarks.libraries import OURS, make_library
from benchmarks.measure import Case, typical
from benchmarks.workloads import TRAINING, training_workloads

_EXPLAINED_WORKLOADS = ("dense", "flights", "leaf-wise")
# Enough to fill the trees. The peers take minutes to train on more, or on many wide rows.
_TRAINING_ROWS, _WIDE_TRAINING_ROWS, _WIDE_FEATURES = 50_000, 10_000, 200
_PREDICTED_ROWS = 500_000
_SINGLE_ROWS = 2000
_EXPLAINED_ROWS = {"pred_contribs": 5000, "pred_interactions": 1000}


def batches(scale, threads, seed=0):
    for name, workload in training_workloads(seed).items():
        job = partial(_batch, workload, threads)
        fewer = workload.scaled(scale * min(_PREDICTED_ROWS / workload.data.rows, 1))
        what = "Predict" if workload.data.rows <= _PREDICTED_ROWS else f"Predict {_PREDICTED_ROWS:,} rows"
        yield _case(f"batch-{name}", what, job, fewer, threads, (OURS, "xgboost", "lightgbm"))


def single_rows(scale, threads):
    for name in _EXPLAINED_WORKLOADS:
        yield _case(f"row-{name}", "One row at a time", _single_rows, TRAINING[name].scaled(scale), threads)


def explanations(scale, threads):
    for kind, rows in _EXPLAINED_ROWS.items():
        job = partial(_explain, kind, max(round(rows * scale), 100))
        for name in _EXPLAINED_WORKLOADS:
            yield _case(
                f"{kind.removeprefix('pred_')}-{name}",
                f"{kind} of {rows:,} rows",
                job,
                TRAINING[name].scaled(scale),
                threads,
            )


def _case(name, what, job, workload, threads, contenders=(OURS, "xgboost")):
    trials = {contender: partial(_trial, job, contender, workload, threads) for contender in contenders}
    return Case(name, f"{what}: {workload.caption}", trials, partial(_prepare, contenders, workload, threads))


def _prepare(contenders, workload, threads):
    for contender in contenders:
        _model_file(contender, workload, threads)


def _model_file(contender, workload, threads):
    trainer, name = ("lightgbm", "model.txt") if contender == "lightgbm" else ("xgboost", "model.ubj")
    library = make_library(trainer, workload, threads)
    training_rows = _WIDE_TRAINING_ROWS if workload.data.features >= _WIDE_FEATURES else _TRAINING_ROWS

    def train(folder):
        rows = workload.data.load("train").head(training_rows)
        library.train(library.matrix(rows), workload.rounds).save_model(folder / name)

    params = make_library(trainer, workload, 1).params  # the threads do not change the size of the trees
    settings = zlib.crc32(repr((params, workload.rounds, training_rows)).encode())
    return workload.data.cached(f"{trainer}-{settings:08x}", train) / name


def _trial(job, contender, workload, threads):
    module, path = importlib.import_module(contender), _model_file(contender, workload, threads)
    x = workload.data.load("train").x
    if contender == "lightgbm":
        return _time_batch(partial(module.Booster(model_file=path).predict, num_threads=threads), x)
    return job(module, module.Booster({"nthread": threads}, model_file=path), x)


def _seconds(function, x):
    function(x[:100])  # loads the code, and compiles ours
    start = time.perf_counter()
    function(x)
    return time.perf_counter() - start


def _batch(workload, threads, module, booster, x):
    """Through the interface that the workload trains with."""
    if not workload.estimator:
        return _time_batch(booster.inplace_predict, x)
    is_regression = workload.data.task == "regression"
    estimator = (module.XGBRegressor if is_regression else module.XGBClassifier)(enable_categorical=True)
    estimator.load_model(booster.save_raw())
    estimator.set_params(n_jobs=threads)
    return _time_batch(estimator.predict if is_regression else estimator.predict_proba, x)


def _time_batch(predict, x):
    return typical(lambda: {"seconds": _seconds(predict, x)})


def _single_rows(module, booster, x):
    rows = x[np.linspace(0, len(x) - 1, _SINGLE_ROWS, dtype=int), None]
    seconds = _seconds(lambda some: [booster.inplace_predict(row) for row in some], rows)
    return {"seconds": seconds, "row_us": seconds / len(rows) * 1e6}


def _explain(kind, rows, module, booster, x):
    def explain(some):
        matrix = module.DMatrix(some, feature_types=booster.feature_types, enable_categorical=True)
        return booster.predict(matrix, **{kind: True})

    return {"seconds": _seconds(explain, x[:rows])}
