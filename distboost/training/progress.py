"""What a run shows while it trains: log messages, progress lines or a bar, and metrics for Ray's dashboard."""

import logging
import sys
import threading
import time
from abc import abstractmethod
from contextlib import AbstractContextManager, ExitStack
from typing import IO, Any, Self

from distboost.callback.base import EvalsLog, Scores, TrainingCallback
from distboost.callback.standard import format_scores
from distboost.engine.run import Run
from distboost.storage.files import ignoring_full_disk
from distboost_actors.ray_metrics import MetricsPublisher

_logger = logging.getLogger("distboost")

SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_BARS = 0.1
_SECONDS_BETWEEN_METRICS = 0.5  # Ray exports metrics only every ten seconds


class Console(ExitStack):
    """Applies `verbosity` and `progress` to the "distboost" logger while a run lasts.

    At the default verbosity, without `progress`, logging stays as the application has set it up.
    """

    def __init__(self, verbosity: int, progress: bool | None) -> None:
        super().__init__()
        self._verbosity = verbosity
        self._shows_progress = verbosity > 0 and (verbosity >= 2 if progress is None else progress)
        self.shows_bar = self._shows_progress and sys.stderr.isatty()

    def print(self, line: str, stream: IO[str] | None = None) -> None:
        """Write a line, by default to stdout, above the progress bar if there is one."""
        if self.shows_bar:
            from tqdm import tqdm

            tqdm.write(line, stream)
        else:
            with ignoring_full_disk():
                print(line, file=stream, flush=True)

    def __enter__(self) -> Self:
        if self._verbosity == 0:
            self._silence()
        elif self._shows_progress or self._verbosity >= 2:
            self._show(logging.DEBUG if self._verbosity == 3 else logging.INFO)
        return self

    def _silence(self) -> None:
        """Uses a filter rather than a level, so that runs on other threads still log."""
        thread = threading.get_ident()

        def passes(record: logging.LogRecord) -> bool:
            return record.levelno >= logging.ERROR or record.thread != thread

        _logger.addFilter(passes)
        self.callback(_logger.removeFilter, passes)

    def _show(self, level: int) -> None:
        if not _logger.isEnabledFor(level):
            self.callback(_logger.setLevel, _logger.level)
            _logger.setLevel(level)
        if not _logger.hasHandlers():
            handler = _StderrHandler(self)
            _logger.addHandler(handler)
            self.callback(_logger.removeHandler, handler)


class _StderrHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(self.format(record), sys.stderr)


def scores_at(evals_log: EvalsLog, epoch: int = -1) -> Scores:
    return {name: {metric: values[epoch] for metric, values in metrics.items()} for name, metrics in evals_log.items()}


class Reporter(TrainingCallback, AbstractContextManager):
    """Reports the latest round at intervals, and the last round however the run ends."""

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

    @abstractmethod
    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None: ...


def progress_line(rounds: int, last_round: int, evals_log: EvalsLog, epoch: int) -> str:
    return ", ".join([f"Round {rounds:,} of {last_round:,}", *format_scores(evals_log, epoch)])


class ProgressLines(Reporter):
    def __init__(self, run: Run, last_round: int) -> None:
        super().__init__(run, SECONDS_BETWEEN_LINES)
        self._last_round = last_round
        self._first: tuple[int, float] | None = None

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        line = progress_line(rounds, self._last_round, evals_log, epoch)
        # The first round may have compiled kernels, so the speed is measured from its end.
        first_round, first_time = self._first = self._first or (rounds, time.monotonic())
        if first_round < rounds < self._last_round and time.monotonic() - first_time >= self._seconds_between:
            seconds = round((time.monotonic() - first_time) / (rounds - first_round) * (self._last_round - rounds))
            line += f", {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"
        _logger.info("%s", line)


class ProgressBar(Reporter):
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
        self._bar.set_postfix_str("".join(format_scores(evals_log, epoch)[-1:]), refresh=False)
        self._bar.update(rounds - self._bar.n)


class RayMetrics(Reporter):
    def __init__(self, run: Run) -> None:
        super().__init__(run, _SECONDS_BETWEEN_METRICS)
        self._metrics = MetricsPublisher()
        self._restarts = 0

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        self._metrics.gauge("distboost_round", "Rounds in the model", rounds)
        for name, scores in scores_at(evals_log).items():
            for metric, value in scores.items():
                self._metrics.gauge("distboost_metric", "The latest evaluation", value, set=name, metric=metric)
        self._metrics.count("distboost_restarts", "Losses of workers", self._run.restarts - self._restarts)
        self._restarts = self._run.restarts
