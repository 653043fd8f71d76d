"""The search: a portfolio of settings, and then the neighbours of the best ones.

Trials come in batches. All of a batch get one cheap fit, and only the best few get the full ones. Nothing depends on
the order in which fits end, or on the workers, unless time runs out.
"""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from distboost.tuning.checkpoint import FitStore
from distboost.tuning.fitting import Fit, Fitter, Job
from distboost.tuning.space import PORTFOLIO, Scales, Setting, Space, rounded

BATCH, _FINALISTS = 8, 2
_FIRST_ETA, _ETAS = 0.15, (0.03, 0.3)
_WANTED_ROUNDS = 100  # later trials get the learning rate at which the best one would take so many
_CHEAP_ETA = 0.4  # with only one fold, this is what makes the first fit cheap


@dataclass(eq=False)
class Trial:
    setting: Setting
    params: dict[str, Any]  # those that are searched
    fits: list[Fit] = field(default_factory=list)
    is_finished: bool = False  # whether it has a fit for each fold, and not just its cheap one

    @property
    def curves(self) -> np.ndarray:
        """float64[fits, rounds]. A fit that stopped sooner keeps its last loss."""
        rounds = max(len(fit.losses) for fit in self.fits)
        return np.array([np.pad(fit.losses, (0, rounds - len(fit.losses)), "edge") for fit in self.fits])

    @property
    def best(self) -> tuple[float, int]:
        """The lowest mean loss, and the rounds that reach it."""
        return _lowest(self.curves)


class Search:
    def __init__(self, space: Space, scales: Scales, fitter: Fitter, store: FitStore, folds: int) -> None:
        self._space, self._scales, self._fitter, self._store, self._folds = space, scales, fitter, store, folds
        self.trials: list[Trial] = []
        self._seen: list[dict[str, Any]] = []
        self._batches = 0

    @property
    def ranking(self) -> list[Trial]:
        """The trials that were scored on all folds, from the best. If time allowed none, all."""
        finished = [trial for trial in self.trials if trial.is_finished]
        return sorted(finished or self.trials, key=lambda trial: trial.best[0])

    def run_batch(self, size: int, deadline: float) -> bool:
        """False if there is nothing left to try, or no time."""
        if not (batch := self._propose(size)):
            return False
        first_fold, self._batches = self._batches % self._folds, self._batches + 1
        is_raced = len(batch) > _FINALISTS
        cheap = {"eta": _CHEAP_ETA} if is_raced and self._folds == 1 and "eta" not in self._space.fixed.given() else {}
        firsts = self._fit([self._job(trial.params | cheap, first_fold) for trial in batch], deadline)
        # A fit that was cut short counts only if there is nothing else.
        has_whole = bool(self.trials) or any(fit.is_whole for fit in firsts if fit)
        for trial, fit in zip(batch, firsts, strict=True):
            trial.fits = [fit] if fit and (fit.is_whole or not has_whole) else []
        batch = [trial for trial in batch if trial.fits]
        if time.monotonic() < deadline:
            self._finish(sorted(batch, key=lambda trial: trial.best[0])[:_FINALISTS], deadline)
        for trial in (trial for trial in batch if not trial.is_finished):
            trial.params |= cheap
        self.trials += batch
        return time.monotonic() < deadline

    def estimate(self) -> float:
        """Of the best trial's loss on new rows. Each fold scores the trial and the rounds that the others choose."""
        curves = [trial.curves for trial in self.ranking]
        losses = []
        for fold in range(self._folds):
            choices = [(*_lowest(np.delete(own, fold, axis=0)), number) for number, own in enumerate(curves)]
            _, rounds, number = min(choices)
            losses.append(curves[number][fold, rounds - 1])
        return math.fsum(losses) / len(losses)

    def _finish(self, finalists: list[Trial], deadline: float) -> None:
        fits = self._fit([self._job(each.params, fold) for each in finalists for fold in range(self._folds)], deadline)
        for number, trial in enumerate(finalists):
            own = [fit for fit in fits[number * self._folds :][: self._folds] if fit and fit.is_whole]
            if len(own) == self._folds:
                trial.fits, trial.is_finished = own, True

    def _propose(self, size: int) -> list[Trial]:
        if not self.trials:
            return self._new(PORTFOLIO, _FIRST_ETA, size)
        best, *others = self.ranking
        self._scales = self._scales._replace(gain=self._scales.gain or best.fits[0].late_gain)
        eta = rounded(min(max(best.params["eta"] * best.best[1] / _WANTED_ROUNDS, _ETAS[0]), _ETAS[1]))
        # A quarter start from the runner-up, which may be near another optimum.
        key, neighbours = 2 * self._batches, self._space.neighbours
        wider = self._new(neighbours(others[0].setting, key + 1), eta, size // 4) if others else []
        return self._new(neighbours(best.setting, key), eta, size - len(wider)) + wider

    def _new(self, settings: Iterable[Setting], eta: float, count: int) -> list[Trial]:
        def is_new(trial: Trial) -> bool:
            if (key := trial.params | {"eta": 0}) in self._seen:
                return False
            self._seen.append(key)
            return True

        trials = (Trial(setting, self._space.params(setting, self._scales, eta)) for setting in settings)
        return list(islice(filter(is_new, trials), count))

    def _job(self, params: dict[str, Any], fold: int) -> Job:
        return Job(self._space.fixed.updated(params, warn=False), fold)

    def _fit(self, jobs: Sequence[Job], deadline: float) -> list[Fit | None]:
        """None for a job that there was no time to begin."""
        found = [self._store.get(job) for job in jobs]
        if missing := [job for job, fit in zip(jobs, found, strict=True) if fit is None]:
            for job, fit in self._fitter.run(missing, deadline):
                found[jobs.index(job)] = fit
                self._store.add(job, fit)
        return found


def _lowest(curves: np.ndarray) -> tuple[float, int]:
    means = sum(curves) / len(curves)  # fold by fold, since numpy's own order of addition may vary
    return float(np.min(means)), int(np.argmin(means)) + 1
