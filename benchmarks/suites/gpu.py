"""From arrays to a model with `device=cuda`. It needs CuPy. Without a GPU, the suite has no cases."""

import shutil
from dataclasses import replace
from functools import partial

from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.libraries import OURS, held_out_loss, make_library
from benchmarks.measure import Case, Meter, typical
from benchmarks.workloads import TRAINING, WARM_UP_ROUNDS, Workload

_LONG = TRAINING["long"].data
_WORKLOADS = {
    "long": Workload("10M x 28, depth 6", _LONG, 100),
    "deep": Workload("10M x 28, depth 10", _LONG, 100, {"max_depth": 10}),
    "broad": Workload("4M x 100, depth 6", Data(continuous, 4_000_000, 100), 100),
} | {name: TRAINING[name] for name in ("dense", "leaf-wise", "wide", "multiclass")}
_WARM_UP_ROWS = 200_000  # enough for the kernels of large data


def gpu(scale, threads):
    """The rows and the labels are CuPy's arrays."""
    return _cases(True, scale, threads)


def gpu_from_host(scale, threads):
    """They are numpy's."""
    return _cases(False, scale, threads)


def _cases(on_gpu, scale, threads):
    for name, workload in _WORKLOADS.items() if shutil.which("nvidia-smi") else ():
        workload = replace(workload.scaled(scale), settings=workload.settings | {"device": "cuda"})
        trials = {each: partial(_train, each, workload, on_gpu, threads) for each in (OURS, "xgboost")}
        yield Case(name, workload.caption, trials, workload.data.prepare)


def _train(name, workload, on_gpu, threads):
    import cupy

    library = make_library(name, workload, threads)
    train, test = workload.data.load("train"), workload.data.load("test")
    if on_gpu:
        train = replace(train, x=cupy.asarray(train.x), y=cupy.asarray(train.y))
    model = None

    def fit():
        nonlocal model
        model = library.fit(train.head(_WARM_UP_ROWS), test, WARM_UP_ROUNDS)
        # A build without CUDA only warns, and trains on the CPU.
        if name == "xgboost" and '"device":"cuda' not in model.save_config():
            raise RuntimeError("This XGBoost cannot use the GPU. Install xgboost in place of xgboost-cpu.")
        with Meter() as meter:
            model = library.fit(train, test, workload.rounds)
            cupy.cuda.Device().synchronize()
        return meter.measures(library.first_round)

    measures = typical(fit)
    loss = held_out_loss(workload.data.task, test.y, library.predict(model, test))
    return measures | {"loss": loss, "leaves": library.leaves(model)}
