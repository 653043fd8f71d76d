"""Processes and Ray beside threads, from arrays to a model: `python -m benchmarks.backends`.

A shared host's speed changes from one second to the next by more than the backends differ. So all three train at once,
and take turns of a few rounds each while the other two stand still. The workers are running before the clock starts,
and the total includes sending the arrays to them. The figures are medians over the repeats.
"""

import argparse
import contextlib
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import distboost
from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.workloads import TRAINING, WARM_UP_ROUNDS, WARM_UP_ROWS, Workload
from distboost.workers import BACKENDS
from distboost_actors import usable_cores

WORKLOADS = {name: TRAINING[name] for name in ("dense", "deep", "leaf-wise")} | {
    "medium": Workload("100k x 28, depth 6", Data(continuous, 100_000, 28), 100),
    "multiclass": Workload("10 classes 200k x 28", Data(continuous, 200_000, 28, "multiclass"), 20),
}
_TURNS = 10  # in a run


class Turns(distboost.callback.TrainingCallback):
    """One run's turns, and the time that they have taken. The first in `queue` has its turn."""

    def __init__(self, queue, changed, rounds):
        self._queue, self._changed, self._rounds = queue, changed, rounds
        self.seconds = self.loading = 0.0
        queue.append(self)

    def __enter__(self):
        with self._changed:
            self._changed.wait_for(lambda: self._queue[0] is self)
        self._began = time.perf_counter()

    def __exit__(self, *exception):
        self._end_turn(self._queue.popleft)

    def before_iteration(self, model, epoch, evals_log):
        if epoch % self._rounds == 0:
            self._end_turn(lambda: self._queue.rotate(-1))
            self.loading = self.loading or self.seconds
            self.__enter__()
        return False

    def _end_turn(self, advance):
        self.seconds += time.perf_counter() - self._began
        with self._changed:
            advance()
            self._changed.notify_all()


def train_in_turns(workload, rows, rounds, all_workers):
    """For each backend, the total seconds and those of boosting alone."""
    queue, changed = deque(), threading.Condition()
    all_turns = [Turns(queue, changed, max(rounds // _TURNS, 1)) for _ in all_workers]

    def train(workers, turns):
        with turns:
            matrix = distboost.QuantileDMatrix(rows.x, rows.y)
            return distboost.train(workload.params, matrix, rounds, callbacks=[turns], workers=workers)

    with ThreadPoolExecutor(len(all_workers)) as pool:
        models = list(pool.map(train, all_workers, all_turns))
    assert len({bytes(model.save_raw()) for model in models}) == 1
    return np.array([(turns.seconds, turns.seconds - turns.loading) for turns in all_turns])


def print_row(workload, all_workers, repeats):
    rows, runs = workload.data.load("train"), []
    for _ in range(repeats):
        # Before every repeat, since workers that stay open keep the bins of their latest run.
        train_in_turns(workload, rows.head(WARM_UP_ROWS), WARM_UP_ROUNDS, all_workers)
        runs.append(train_in_turns(workload, rows, workload.rounds, all_workers))
    extra = np.median([run[1:] / run[0] - 1 for run in runs], axis=0)
    cells = [workload.caption, f"{np.median([run[0, 0] for run in runs]):.2f}", *map("{:+.0%}".format, extra.T.flat)]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    options, cores = parser.parse_args(), usable_cores()
    print("| Workload | Threads, s | Processes | Ray | Processes, boosting alone | Ray, boosting alone |")
    print("| --- |" + " ---: |" * 5)
    with contextlib.ExitStack() as stack:
        all_workers = [stack.enter_context(distboost.Workers(backend, cores, 1)) for backend in BACKENDS]
        for workers in all_workers:
            workers.group()
        for name in options.cases:
            print_row(WORKLOADS[name].scaled(options.scale), all_workers, options.repeats)


if __name__ == "__main__":
    main()
