"""Training one trial on one fold: on all the workers or, for small data, many at a time on a thread each."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from distboost.data.matrix import DMatrix
from distboost.distributed.cluster import Cluster, new_ref
from distboost.distributed.loading import CachedDataset, Fold
from distboost.distributed.placement import Key
from distboost.distributed.replicas import Replica
from distboost.engine.run import Run
from distboost.metrics.registry import is_maximized
from distboost.model.model import Model
from distboost.params import Params
from distboost.workers import Workers
from distboost_actors import Worker

# In rounds times the learning rate: how long a fit may go on, and how long without a better score.
_LONGEST, _PATIENCE = 100.0, 2.0
_LEAST_PATIENCE, _MOST_ROUNDS = 10, 20_000
_MOST_REPLICATED_CELLS = 5_000_000

_is_fitting = ContextVar("is_fitting", default=False)
# Each fit would repeat the notices of loading. Warnings, such as those of lost workers, still pass.
logging.getLogger("distboost").addFilter(lambda record: record.levelno > logging.INFO or not _is_fitting.get())


class TuningData(NamedTuple):
    train: DMatrix
    evals: list[tuple[DMatrix, str]]  # the one set that is watched, if there are no folds
    folds: list[Fold | None]


class Job(NamedTuple):
    params: Params
    fold: int


class Fit(NamedTuple):
    """Only `seconds` differs between two runs of a job."""

    losses: list[float]  # the metric after each round, negated if higher is better
    late_gain: float  # the median gain of the last trees' splits
    seconds: float
    is_whole: bool  # False if time ran out


@contextmanager
def trial_run(workers: Workers, params: Params, data: TuningData, fold: int | None) -> Iterator[Run]:
    """Without a fold, it is on all rows."""
    token, masks = _is_fitting.set(True), None if fold is None else data.folds[fold]
    try:
        with Run(workers, params, data.train, data.evals, fold=masks, is_trial=True) as run:
            yield run
    finally:
        _is_fitting.reset(token)


def run_job(workers: Workers, data: TuningData, job: Job, must_stop: Callable[[], bool]) -> Fit:
    began, eta = time.perf_counter(), max(job.params.eta, _LONGEST / _MOST_ROUNDS)
    patience, best, is_whole = max(_LEAST_PATIENCE, round(_PATIENCE / eta)), 0, True
    losses: list[float] = []
    with trial_run(workers, job.params, data, job.fold) as run:
        run.last_round = max(round(_LONGEST / eta), 2 * patience)
        while is_whole and len(losses) < min(run.last_round, best + 1 + patience):
            run.boost()
            ((_, metric, score),) = run.evaluate()
            losses.append(math.inf if math.isnan(score) else -score if is_maximized(metric) else score)
            best = len(losses) - 1 if losses[-1] < losses[best] else best
            is_whole = not must_stop()
    return Fit(losses, _late_gain(run.model), time.perf_counter() - began, is_whole)


def _late_gain(model: Model) -> float:
    trees = model.trees[model.trees_before(max(model.rounds - _LEAST_PATIENCE, 0)) :]
    gains = np.concatenate([tree.gain[tree.left >= 0] for tree in trees])
    return float(np.median(gains)) if len(gains) else 0.0


class Fitter:
    """Runs jobs one after another, each on all the workers."""

    def __init__(self, cluster: Cluster, data: TuningData) -> None:
        self._cluster, self._data = cluster, data

    def run(self, jobs: Sequence[Job], deadline: float) -> Iterator[tuple[Job, Fit]]:
        """In any order. Past the deadline, on the clock of `time.monotonic`, no further job but the first is begun."""
        for job in jobs:
            yield job, run_job(self._cluster.workers, self._data, job, lambda: time.monotonic() >= deadline)
            if time.monotonic() >= deadline:
                return

    def final_workers(self) -> AbstractContextManager[Workers]:
        """For the final fit, whose rounds should take no longer than the jobs' did."""
        return nullcontext(self._cluster.workers)

    def close(self) -> None:
        """Free what the workers hold for it."""


class ParallelFitter(Fitter):
    """Each thread of each worker has a copy of the bins, and runs whole jobs."""

    def __init__(self, cluster: Cluster, data: TuningData, datasets: Sequence[CachedDataset]) -> None:
        super().__init__(cluster, data)
        self._replica, self._ref = cluster.attempt(Replica.of, cluster, datasets), new_ref()

    def run(self, jobs: Sequence[Job], deadline: float) -> Iterator[tuple[Job, Fit]]:
        return iter(self._cluster.attempt(self._run, jobs, deadline))

    def final_workers(self) -> AbstractContextManager[Workers]:
        """Between processes, a round of small data is mostly waiting."""
        return super().final_workers() if self._cluster.group.in_process else self._replica.on_own_thread()

    def close(self) -> None:
        self._cluster.free(self._ref)

    def _run(self, jobs: Sequence[Job], deadline: float) -> list[tuple[Job, Fit]]:
        group, key = self._cluster.group, self._ref.key
        has_copy, seconds = group.call(_has_copy, key), deadline - time.monotonic()
        threads = sorted((thread, rank) for rank, each in enumerate(group.members) for thread in range(each.threads))
        shares: list[list[Job]] = [[] for _ in group.members]
        for number, job in enumerate(jobs):
            shares[threads[number % len(threads)][1]].append(job)
        sent = [
            None if has or not own else (self._replica, self._data) for has, own in zip(has_copy, shares, strict=True)
        ]
        by_rank = group.call_each(_run_share, [(key, *each, seconds) for each in zip(sent, shares, strict=True)])
        return [each for own in by_rank for each in own]


def make_fitter(cluster: Cluster, data: TuningData, datasets: Sequence[CachedDataset], params: Params) -> Fitter:
    # Another process would get the whole of an array or a table in memory, even if a slice takes few of its rows.
    is_sent = not cluster.group.in_process and any(each.inputs.source.rows for each in (data.train, *dict(data.evals)))
    cells = (each.dataset.source_entries if is_sent else each.dataset.entries for each in datasets)
    is_small = sum(cells) + sum(each.dataset.rows for each in datasets) <= _MOST_REPLICATED_CELLS
    has_threads = sum(member.threads for member in cluster.group.members) > 1
    if is_small and has_threads and params.device == "cpu" and not cluster.workers.settings.max_memory:
        return ParallelFitter(cluster, data, datasets)
    return Fitter(cluster, data)


class _Copies:
    """A worker's. A thread makes its copy when it first has a job."""

    def __init__(self, replica: Replica, data: TuningData) -> None:
        self._replica, self._data = replica, data
        self._by_thread: dict[int, Workers] = {}
        self._cancelled = threading.Event()

    def run(self, worker: Worker, jobs: list[Job], deadline: float) -> list[tuple[Job, Fit]]:
        waiting = deque(jobs)
        done: list[tuple[Job, Fit]] = []

        def must_stop() -> bool:
            return self._cancelled.is_set() or time.monotonic() >= deadline

        def work(thread: int) -> None:
            # Taken out meanwhile, so that one that an error has left halfway through a step is not used again.
            workers = self._by_thread.pop(thread, None) or self._replica.on_own_thread()
            while not (done and must_stop()) and (job := _take(waiting)):
                done.append((job, run_job(workers, self._data, job, must_stop)))
            self._by_thread[thread] = workers

        self._cancelled.clear()
        worker.on_abort(self.cancel)
        worker.pool.map(work, range(min(worker.threads, len(jobs))), self.cancel)
        return done

    def cancel(self) -> None:
        self._cancelled.set()


def _take(waiting: deque[Job]) -> Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _has_copy(worker: Worker, key: Key) -> bool:
    return key in worker.state


def _run_share(
    worker: Worker, key: Key, sent: tuple[Replica, TuningData] | None, jobs: list[Job], seconds: float
) -> list[tuple[Job, Fit]]:
    if sent:
        worker.state[key] = _Copies(*sent)
    return worker.state[key].run(worker, jobs, time.monotonic() + seconds) if jobs else []
