"""Calls that take little time each: predicting a few rows of a frame, and loading, saving and copying a model."""

import copy
import importlib
import pickle
import tempfile
import time
from dataclasses import replace
from functools import partial
from operator import methodcaller

import pandas as pd

from benchmarks import generators
from benchmarks.datasets import Data
from benchmarks.libraries import OURS, make_library
from benchmarks.measure import Case, typical
from benchmarks.workloads import TRAINING, Workload

_CONTENDERS = (OURS, "xgboost")
_CALLS = 300
_NUMBERS = Data(generators.continuous, 10_000, 28)
_CATEGORIES = Data(generators.categories, 10_000, 18, options={"levels": 1000})
_FRAMES = {
    "numbers": Workload("28 numeric columns", _NUMBERS, 100),
    "categories": Workload("18 columns, with categories", _CATEGORIES, 100),
    "text": Workload("Bird strikes, 16 columns, with text (XGBoost: categories)", TRAINING["birds"].data, 100),
}
_FRAME_CALLS = {"predict_proba": 1, "predict": 1, "inplace_predict": 1, "predict_proba-30": 30}
_MODELS = {
    "numbers": Workload("Depth 6", _NUMBERS, 1000),
    "shallow": Workload("Depth 3", _NUMBERS, 1000, {"max_depth": 3}),
    "categories": Workload("Depth 6, with categories of 1,000 levels", _CATEGORIES, 1000),
}


def frames(scale, threads):
    for name, workload in _FRAMES.items():
        for call, rows in _FRAME_CALLS.items():
            method = call.partition("-")[0]
            job = partial(_predict_rows, method, rows, name == "text")
            yield _case(f"{call}-{name}", f"{method} of {rows} row{'s' * (rows > 1)}", job, workload, threads)


def model_files(scale, threads):
    for name, workload in _MODELS.items():
        for call, function in _FILE_CALLS.items():
            yield _case(f"{call}-{name}", call, partial(_time_call, function), workload, threads)


def _case(name, what, job, workload, threads):
    trials = {contender: partial(_trial, job, contender, workload, threads) for contender in _CONTENDERS}
    return Case(name, f"{what}: {workload.caption}", trials, partial(_model_folder, workload, threads))


def _trial(job, contender, workload, threads):
    return job(importlib.import_module(contender), _model_folder(workload, threads), workload, threads)


def _model_folder(workload, threads):
    """XGBoost's model in both formats, which both libraries load."""
    library = make_library("xgboost", workload, threads)

    def train(folder):
        rows = workload.data.load("train")
        model = library.train(library.matrix(replace(rows, x=_frame(rows.x))), workload.rounds)
        for name in ("model.ubj", "model.json"):
            model.save_model(folder / name)

    return workload.data.cached(f"model-{workload.params['max_depth']}-{workload.rounds}", train)


def _frame(x):
    return x if isinstance(x, pd.DataFrame) else pd.DataFrame(x).add_prefix("x")


def _predict_rows(method, rows, as_text, module, folder, workload, threads):
    """Each call gets a frame of its own. XGBoost takes no text, so it gets the categories ready made."""
    estimator = module.XGBClassifier(enable_categorical=True)
    estimator.load_model(folder / "model.ubj")
    estimator.set_params(n_jobs=threads)
    predict = getattr(estimator.get_booster() if method == "inplace_predict" else estimator, method)
    x = _frame(workload.data.load("train").x)
    if as_text and module.__name__ == OURS:
        x = x.astype(dict.fromkeys(x.select_dtypes("category"), "str"))
    predict(x[:rows])  # loads the code, and compiles ours

    def run():
        parts = [x[start : start + rows].copy() for start in range(0, _CALLS * rows, rows)]
        start = time.perf_counter()
        for part in parts:
            predict(part)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "row_us": seconds / (_CALLS * rows) * 1e6}

    return typical(run)


def _time_call(function, module, folder, workload, threads):
    """Each call gets a model that was just loaded, since distboost remembers what it has encoded."""

    def run():
        booster = module.Booster({"nthread": threads}, model_file=folder / "model.ubj")
        with tempfile.TemporaryDirectory() as target:
            start = time.perf_counter()
            function(booster, folder, target)
            return {"seconds": time.perf_counter() - start}

    return typical(run)


def _load(name, booster, folder, target):
    type(booster)(model_file=folder / name)


def _save(name, booster, folder, target):
    booster.save_model(f"{target}/{name}")


def _apply(function, booster, folder, target):
    function(booster)


def _round_trip(booster):
    pickle.loads(pickle.dumps(booster))


_FILE_CALLS = {
    "load-ubj": partial(_load, "model.ubj"),
    "load-json": partial(_load, "model.json"),
    "save-ubj": partial(_save, "model.ubj"),
    "save-json": partial(_save, "model.json"),
    "save_raw": partial(_apply, methodcaller("save_raw")),
    "pickle": partial(_apply, _round_trip),
    "deepcopy": partial(_apply, copy.deepcopy),
    "trees_to_dataframe": partial(_apply, methodcaller("trees_to_dataframe")),
}
