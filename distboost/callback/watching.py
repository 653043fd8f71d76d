"""Watching a run: progress for people, and metrics for Ray's dashboard."""

import logging
import sys
import time
from contextlib import AbstractContextManager
from typing import Any

from distboost.callback.base import EvalsLog, TrainingCallback
from distboost.callback.standard import score_texts
from distboost.engine.run import Run
from distboost_actors.metrics import Metrics

_logger = logging.getLogger("distboost")

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_BARS = 0.1
_SECONDS_BETWEEN_METRICS = 0.5  # Ray exports only every ten


def latest_scores(evals_log: EvalsLog, epoch: int = -1) -> dict[str, dict[str, Any]]:
    return {name: {metric: values[epoch] for metric, values in metrics.items()} for name, metrics in evals_log.items()}


class Watcher(TrainingCallback, AbstractContextManager):
    """Reports on a round every so often, and on the last one however the run ends."""

    def __init__(self, run: Run, seconds_between: float) -> None:
        self._run = run
        self._seconds_between = seconds_between
        self._due = 0.0
        self._unreported: tuple[int, int, EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self._unreported = (self._run.model.rounds, epoch, evals_log)
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._seconds_between
            self._flush()
        return False

    def __exit__(self, *exception: object) -> None:
        self._flush()

    def _flush(self) -> None:
        if unreported := self._unreported:
            self._unreported = None
            self._report(*unreported)

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        raise NotImplementedError


class ProgressLines(Watcher):
    def __init__(self, run: Run, last_round: int) -> None:
        super().__init__(run, _SECONDS_BETWEEN_LINES)
        self._last_round = last_round
        self._first: tuple[int, float] | None = None

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        parts = [f"Round {rounds:,} of {self._last_round:,}", *score_texts(evals_log, epoch)]
        # The first round may have compiled kernels, so the pace is measured from its end.
        first_round, first_time = self._first = self._first or (rounds, time.monotonic())
        if first_round < rounds < self._last_round and time.monotonic() - first_time >= self._seconds_between:
            seconds = round((time.monotonic() - first_time) / (rounds - first_round) * (self._last_round - rounds))
            parts.append(f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left")
        _logger.info("%s", ", ".join(parts))


class ProgressBar(Watcher):
    def __init__(self, run: Run, last_round: int) -> None:
        from tqdm import tqdm

        super().__init__(run, _SECONDS_BETWEEN_BARS)
        self._bar = tqdm(
            total=last_round,
            initial=run.model.rounds,
            file=sys.stderr,
            dynamic_ncols=True,
            mininterval=0,
            miniters=1,
            bar_format="{percentage:3.0f}%|{bar}| round {n_fmt} of {total_fmt}, {remaining} left{postfix}",
        )

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self._bar.close()

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        self._bar.set_postfix_str("".join(score_texts(evals_log, epoch)[-1:]), refresh=False)
        self._bar.update(rounds - self._bar.n)


class RayMetrics(Watcher):
    def __init__(self, run: Run) -> None:
        super().__init__(run, _SECONDS_BETWEEN_METRICS)
        self._metrics = Metrics()
        self._restarts = 0

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        self._metrics.gauge("distboost_round", "Rounds in the model", rounds)
        for name, scores in latest_scores(evals_log).items():
            for metric, value in scores.items():
                self._metrics.gauge("distboost_metric", "The latest evaluation", value, set=name, metric=metric)
        self._metrics.count("distboost_restarts", "Losses of workers", self._run.restarts - self._restarts)
        self._restarts = self._run.restarts
