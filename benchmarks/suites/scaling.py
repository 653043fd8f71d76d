"""What a round costs the driver as workers are added. Bytes and CPU time hold even if the workers share few cores."""

import time
from functools import partial

import distboost
from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.measure import Case
from benchmarks.workloads import Workload

_WORKLOAD = Workload("200k x 28, depth 6", Data(continuous, 200_000, 28), 12)
_SETTLING_ROUNDS = 2
_WAYS = ("shared_memory", "driver", "reduce_scatter")


def scaling(scale, threads):
    for count in (2, 4, 8, 16, 32):
        trials = {way: partial(_measure, _WORKLOAD.scaled(scale), count, way) for way in _WAYS}
        yield Case(f"workers-{count}", f"{_WORKLOAD.title}, {count} workers", trials)


def _measure(workload, count, way):
    train, readings = workload.data.load("train"), []

    class Reader(distboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch + 1 in (_SETTLING_ROUNDS, workload.rounds):
                readings.append((time.process_time(), *workers.group().traffic()))
            return False

    with distboost.Workers("processes", count, threads=1, start_timeout=600, allreduce=way) as workers:
        matrix = distboost.DMatrix(train.x, train.y)
        distboost.train(workload.params, matrix, workload.rounds, callbacks=[Reader()], workers=workers)
    rounds = workload.rounds - _SETTLING_ROUNDS
    seconds, driver, peers = ((last - first) / rounds for first, last in zip(*readings, strict=True))
    return {"driver_kb": driver / 1e3, "peers_kb": peers / 1e3, "driver_ms": seconds * 1e3}
