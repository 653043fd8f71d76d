"""From arrays in the host's memory to a model, with `device=cuda`. Without a GPU, the suite has no cases."""

import shutil
from dataclasses import replace
from functools import partial

from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.libraries import OURS, held_out_loss, make_library
from benchmarks.measure import Case, Meter
from benchmarks.workloads import WARM_UP_ROUNDS, Workload

_LONG = Data(continuous, 10_000_000, 28)
_WORKLOADS = {
    "long": Workload("10M x 28, depth 6", _LONG, 100),
    "broad": Workload("10M x 100, depth 6", Data(continuous, 10_000_000, 100), 100),
    "deep": Workload("10M x 28, depth 10", _LONG, 100, {"max_depth": 10}),
}
_CONTENDERS = {OURS: (OURS, "cuda"), "distboost-cpu": (OURS, "cpu"), "xgboost": ("xgboost", "cuda")}
_WARM_UP_ROWS = 200_000  # enough for the kernels of large data


def gpu(scale, threads):
    if not shutil.which("nvidia-smi"):
        return
    for name, workload in _WORKLOADS.items():
        workload = workload.scaled(scale)
        trials = {contender: partial(_train, *how, workload, threads) for contender, how in _CONTENDERS.items()}
        yield Case(name, workload.caption, trials, workload.data.prepare)


def _train(name, device, workload, threads):
    library = make_library(name, replace(workload, settings=workload.settings | {"device": device}), threads)
    train, test = workload.data.load("train"), workload.data.load("test")
    warmed_up = library.train(library.matrix(train.head(_WARM_UP_ROWS)), WARM_UP_ROUNDS)
    # A build without CUDA only warns, and trains on the CPU.
    if name == "xgboost" and '"device":"cuda' not in warmed_up.save_config():
        raise RuntimeError("This XGBoost cannot use the GPU. Install xgboost in place of xgboost-cpu.")
    with Meter() as meter:
        model = library.train(library.matrix(train), workload.rounds)
    loss = held_out_loss(workload.data.task, test.y, library.predict(model, test))
    return meter.measures(library.first_round) | {"loss": loss, "leaves": library.leaves(model)}
