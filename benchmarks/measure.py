"""Timing one job in a process of its own."""

import contextlib
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from operator import itemgetter

import psutil

_SAMPLE_SECONDS = 0.02
_SAMPLES_PER_CENSUS = 25
_SHORT_SECONDS, _MOST_REPEATS = 0.7, 7
# Imported once, by the process from which the trials are forked. It runs none of them.
_PRELOADED = ["pandas", "sklearn.metrics", "lightgbm", "xgboost"]


@dataclass(frozen=True)
class Case:
    """One row of a table: the same job for each contender. A trial returns its measures by name, and must pickle."""

    name: str
    title: str
    trials: dict[str, Callable[[], dict]]
    # Makes the data in another process, so that the first contender does not start with its leftover memory.
    prepare: Callable[[], object] | None = None


def run_fresh(trial):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(trial).result()


def typical(run):
    """The measures of `run()`. A short job is repeated, and its median run is taken, with the memory of the first."""
    runs = [run()]
    while len(runs) < _MOST_REPEATS and (len(runs) % 2 == 0 or sum(r["seconds"] for r in runs) < _SHORT_SECONDS):
        runs.append(run())
    median = sorted(runs, key=itemgetter("seconds"))[len(runs) // 2]
    return median | {name: runs[0][name] for name in ("memory_mb", "compiled") if name in runs[0]}


class Meter:
    """Wall time, and the peak resident memory of this process and its descendants beyond that at the start."""

    def __enter__(self):
        self._stop, self._compiles = threading.Event(), contextlib.ExitStack()
        self._compiled = []
        if "numba" in sys.modules:
            from numba.core import event

            self._compiled = self._compiles.enter_context(event.install_recorder("numba:compile")).buffer
        self._processes = _family()
        self._idle, self._peak = _resident(self._processes), 0
        self._sampler = threading.Thread(target=self._sample)
        self._sampler.start()
        self.start = time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.end = time.perf_counter()
        self._stop.set()
        self._sampler.join()
        self._compiles.close()

    def _sample(self):
        samples, stopped = 0, False
        while not stopped:
            stopped = self._stop.wait(_SAMPLE_SECONDS)
            samples += 1
            if samples % _SAMPLES_PER_CENSUS == 0:
                self._processes = _family()
            self._peak = max(self._peak, _growth(self._idle, _resident(self._processes)))

    def measures(self, first_round=None):
        """Given the time at which the first round began, the time is also split there."""
        found = {"seconds": self.end - self.start, "memory_mb": self._peak / 1e6}
        if first_round is not None:
            found |= {"binning": first_round - self.start, "boosting": self.end - first_round}
        return found | ({"compiled": True} if self._compiled else {})


def _family():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _resident(processes):
    """The private bytes by process id. Shared pages, such as Ray's object store, count for their largest user only."""
    held = {"shared": 0}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            shared = getattr(memory, "shared", 0)
            held[process.pid], held["shared"] = memory.rss - shared, max(held["shared"], shared)
    return held


def _growth(before, now):
    """A process that ends or shrinks does not offset what the others take."""
    return sum(max(0, size - before.get(holder, 0)) for holder, size in now.items())
