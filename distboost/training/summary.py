"""The summary of a run: why it stopped, its best round and its times."""

import logging
import math
import os
import time
from collections import Counter
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, TypedDict, cast

import orjson

from distboost.callback.base import EvalsLog, Scores, as_one_round
from distboost.callback.standard import format_scores
from distboost.callback.stopping import EarlyStopping, TimeLimit
from distboost.checkpoint.history import EvalHistory
from distboost.checkpoint.lock import LockHeldError, LockLostError
from distboost.checkpoint.saver import CheckpointSaver
from distboost.engine.run import Run
from distboost.errors import ParameterError, counted
from distboost.metrics.registry import is_maximized
from distboost.model.model import Model
from distboost.storage import files
from distboost.training.event_log import EventLog
from distboost.training.new_categories import describe_new_categories
from distboost.training.progress import scores_at

_logger = logging.getLogger("distboost")

_MOST_NODES_NAMED = 16


class RunSummary(TypedDict):
    """The keys of `summary` and `summary_file`, which docs/checkpoints.md explains."""

    stopped: str
    error: str | None
    rounds: int | None
    resumed_from: int | None
    best_iteration: int | None
    best_score: float | None
    best_metrics: Scores
    metrics: Scores
    start_metrics: Scores
    new_categories: dict[str, list[str]]
    warnings: list[str]
    checkpoint: str | None
    restarts: int
    backend: str | None
    allreduce: str | None
    workers: list[dict[str, Any]]
    events: list[dict[str, Any]]
    seconds: dict[str, float]


class SummaryWriter(AbstractContextManager):
    """Writes the summary however the run ends, so that a pipeline never reads that of an earlier attempt.

    It also writes the first and last events of the log.
    """

    def __init__(self, target: dict[str, Any] | None, path: files.AnyPath | None, log: files.AnyPath | None) -> None:
        self.writes_files = path is not None or log is not None
        self.event_log = None if log is None else EventLog(log)
        self._path = path
        self._began = time.perf_counter()
        self._is_closed = False
        self._pid = os.getpid()
        target = {} if target is None else target
        target.clear()
        target.update(dict.fromkeys(RunSummary.__annotations__))
        self._summary = cast(RunSummary, target)
        self._summary.update({"stopped": "running", "best_metrics": {}, "metrics": {}, "restarts": 0, "seconds": {}})
        self._summary.update({"workers": [], "events": [], "start_metrics": {}, "new_categories": {}, "warnings": []})

    def open(self) -> None:
        """Call this after locking `save_name`, since another job that holds the lock may be using the same files."""
        try:
            self._write()  # a run that is killed outright leaves "running"
            if self.event_log:
                self.event_log.open()
        except OSError as error:
            raise ParameterError(f"Cannot write the run's summary or log: {error}") from None

    def record_start(self, run: Run, last_round: int, scores: Scores, *, resumed: bool) -> None:
        """`scores` are those of `xgb_model`."""
        self._summary["start_metrics"] = scores
        self._summary["resumed_from"] = run.model.rounds if resumed else None
        self._summary.update({"backend": run.backend, "workers": _describe_workers(run)})
        features, workers = run.model.schema.feature_count, len(run.members)
        size = f"{run.rows:,} rows and {features:,} features on {counted(workers, 'worker')}"
        megabytes = f"{math.ceil(run.estimated_bytes / 1e6):,}"
        _logger.info("Training on %s, in about %s MB if all is in memory.", size, megabytes)
        _logger.info("The backend is %s, with %s.", run.backend, _describe_nodes(run))
        if scores:
            _logger.info("The model to continue has %s.", ", ".join(format_scores(as_one_round(scores), 0)))
        if self.event_log:
            fields = {"rows": run.rows, "features": features, "workers": workers, "bytes": run.estimated_bytes}
            nodes = {"backend": run.backend, "nodes": self._summary["workers"]}
            rounds = {"round": run.model.rounds, "last_round": last_round, "seconds": dict(run.seconds)}
            self.event_log.write(
                "start", fields | nodes | rounds | {"params": run.model.params.stored(), "start_metrics": scores}
            )

    def record_new_categories(self, by_feature: dict[str, list[str]]) -> None:
        self._summary["new_categories"] = by_feature
        self.warn(describe_new_categories(by_feature))

    def warn(self, line: str | None) -> None:
        if line:
            self._summary["warnings"].append(line)
            _logger.warning("%s", line)

    def record_end(
        self, run: Run, history: EvalHistory, stopped_by: object, saver: CheckpointSaver | None, rounds: int
    ) -> None:
        summary, log = self._summary, history.evals_log()
        summary["stopped"] = _stop_reason(stopped_by, history.epochs == rounds)
        summary["rounds"] = history.first_round + history.epochs
        summary["metrics"] = scores_at(log)
        summary["checkpoint"] = files.redacted(saver.path) if saver and saver.path else None
        summary["restarts"], summary["allreduce"] = run.restarts, run.allreduce
        summary["workers"], summary["events"] = _describe_workers(run), [event._asdict() for event in run.events]
        summary["seconds"] = run.seconds | {"save": saver.seconds if saver else 0.0}
        if best := _best_epoch(log, run.model, history.first_round):
            epoch, summary["best_score"] = best
            summary["best_iteration"] = history.first_round + epoch
            summary["best_metrics"] = scores_at(log, epoch) if epoch >= 0 else summary["start_metrics"]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def close(self, error: BaseException | None) -> None:
        """Write the final summary. A second call, or one in a forked child, does nothing."""
        if self._is_closed or os.getpid() != self._pid:
            return
        self._is_closed, summary = True, self._summary
        if isinstance(error, KeyboardInterrupt | SystemExit):
            summary["stopped"] = "interrupted"
        elif error is not None:
            summary.update({"stopped": "failed", "error": str(error) or type(error).__name__})
        seconds = summary["seconds"] | {"total": time.perf_counter() - self._began}
        summary["seconds"] = {phase: round(spent, 6) for phase, spent in seconds.items()}
        if self.event_log:
            with closing(self.event_log), suppress(OSError):  # it cannot be opened; `error` is the one to report
                if not isinstance(error, LockHeldError | LockLostError):
                    self.event_log.open()
                    self.event_log.write("end", summary)
        if isinstance(error, LockLostError) or (
            isinstance(error, LockHeldError) and read_status(self._path) == "running"
        ):
            return  # the file belongs to the run that holds the lock
        try:
            self._write()
        except OSError as failure:  # raising would lose the model, or hide the error that ended the run
            _logger.error("Cannot write the summary to %s: %s.", failure.filename, failure.strerror)

    def _write(self) -> None:
        if self._path is None:
            return
        content = orjson.dumps(self._summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        try:
            files.write_atomically(self._path, content)
        except OSError as error:
            if error.errno not in files.NO_SPACE or not files.exists(self._path):
                raise
            files.remove(self._path)  # it is out of date, and deleting it may free enough space
            files.write_atomically(self._path, content)


def read_status(path: files.AnyPath | None) -> str | None:
    """What a summary file has under "stopped", or None if there is no such file."""
    try:
        return orjson.loads(files.read_bytes(path))["stopped"] if path and files.exists(path) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _describe_workers(run: Run) -> list[dict[str, Any]]:
    return [
        {"worker": slot, "host": address[0], "node": node or None, "pid": pid, "threads": threads}
        for slot, _, threads, address, pid, node in run.members
    ]


def _describe_nodes(run: Run) -> str:
    threads = Counter[str]()
    for member in run.members:
        threads[member.place if member.node else "this machine"] += member.threads
    nodes = [f"{counted(count, 'thread')} on {place}" for place, count in threads.items()]
    more = f"; and {counted(len(nodes) - _MOST_NODES_NAMED, 'more node')}" if len(nodes) > _MOST_NODES_NAMED else ""
    return "; ".join(nodes[:_MOST_NODES_NAMED]) + more


def _stop_reason(stopped_by: object, has_all_rounds: bool) -> str:
    if isinstance(stopped_by, EarlyStopping):
        return "early_stopping"
    if has_all_rounds:
        return "completed"
    return "max_time" if isinstance(stopped_by, TimeLimit) else "callback"


def _best_epoch(log: EvalsLog, model: Model, first_round: int) -> tuple[int, float] | None:
    """The epoch and score that early stopping chose or, without it, would choose. -1 is the model to continue."""
    if not log:
        return None
    metric, values = list(list(log.values())[-1].items())[-1]
    attributes = model.attributes
    if "best_iteration" in attributes and "best_score" in attributes:
        epoch = int(attributes["best_iteration"]) - first_round
        if -1 <= epoch < len(values):
            return epoch, float(attributes["best_score"])
    choose = max if is_maximized(metric, model.params.eval_metric) else min
    numbers = [(epoch, value) for epoch, value in enumerate(values) if not math.isnan(value)]
    return choose(numbers, key=lambda pair: pair[1], default=None)
