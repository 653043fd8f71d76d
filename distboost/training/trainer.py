"""The boosting loop of `train`, with what surrounds it: resuming, loading the data, callbacks and signals."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from distboost.booster import Booster
from distboost.callback.base import CallbackContainer, EvalsLog, Scores
from distboost.callback.stopping import TimeLimit
from distboost.checkpoint.history import EvalHistory
from distboost.checkpoint.manager import CheckpointManager
from distboost.checkpoint.saver import CheckpointSaver, SaveBarrier
from distboost.checkpoint.state import Checkpoint, RunState
from distboost.data.dataset import describe
from distboost.distributed.bin_cache import CachedSource
from distboost.distributed.cluster import Cluster
from distboost.engine.run import Run
from distboost.errors import CheckpointError, ClusterError, ParameterError
from distboost.model import format as model_format
from distboost.model.model import Model
from distboost.objective import for_round
from distboost.storage import files
from distboost.storage.outputs import exit_on_sigterm, save_to_fallback
from distboost.training import diagnostics, records
from distboost.training.arguments import TrainingArguments
from distboost.training.event_log import RoundLogger
from distboost.training.new_categories import new_categories
from distboost.training.progress import Console, ProgressBar, ProgressLines, RayMetrics, scores_at
from distboost.training.summary import SummaryWriter
from distboost.workers import or_local_threads

_logger = logging.getLogger("distboost")


class Trainer:
    """One call of `train`."""

    _run: Run
    _booster: Booster
    _history: EvalHistory
    _callbacks: CallbackContainer

    def __init__(
        self,
        arguments: TrainingArguments,
        checkpoints: CheckpointManager | None,
        console: Console,
        summary: SummaryWriter,
    ) -> None:
        self._arguments = arguments
        self._checkpoints = checkpoints
        self._console = console
        self._summary = summary
        self._saver: CheckpointSaver | None = None

    def train(self, evals_log: EvalsLog) -> Booster:
        arguments = self._arguments
        with ExitStack() as stack:
            self._start(evals_log, stack)
            with self._saving_on_error():
                for epoch in range(self._history.epochs, arguments.rounds):
                    if self._callbacks.before_iteration(self._booster, epoch):
                        break
                    self._run.boost(for_round(arguments.objective, epoch))
                    scores = self._run.evaluate(arguments.metric)
                    self._history.record(scores)
                    if self._callbacks.after_iteration(self._booster, epoch, scores):
                        break
                if self._saver:
                    self._saver.save_now()
                self._diagnose()
        self._history.store(self._run.model)
        return self._callbacks.after_training(
            self._booster, lambda kept: records.store_later_history(kept.model, self._run.model)
        )

    def _start(self, evals_log: EvalsLog, stack: ExitStack) -> None:
        """Everything before the first round. `stack` gets what must be closed after the last."""
        checkpoints = self._checkpoints
        self._handle_sigterm(stack)
        if checkpoints:
            checkpoints.acquire_lock()
        self._summary.open()
        checkpoint = self._find_checkpoint(checkpoints) if checkpoints else None
        self._run = stack.enter_context(self._load(checkpoint))
        self._handle_sigterm(stack)  # again, since starting Ray installs its own handler
        if checkpoint:
            checkpoint.check_data(self._run.fingerprint, self._run.rows)
        self._start_callbacks(checkpoint, evals_log, stack)
        if checkpoints:
            checkpoints.begin()  # last, so that a run that fails a check leaves the earlier run's files alone

    def _handle_sigterm(self, stack: ExitStack) -> None:
        """Only a run that writes files needs to. A handler of the user's is left in place."""
        handler = signal.getsignal(signal.SIGTERM)
        is_default = handler == signal.SIG_DFL or getattr(handler, "__module__", "").startswith("ray.")
        if is_default and (self._checkpoints or self._summary.writes_files):
            stack.enter_context(exit_on_sigterm())

    def _find_checkpoint(self, checkpoints: CheckpointManager) -> Checkpoint | None:
        arguments = self._arguments
        checkpoint = checkpoints.open()
        if checkpoint is None:
            if checkpoints.config.resume:
                _logger.info("There is no checkpoint to resume from, so training starts afresh.")
            return None
        self._arguments = arguments = _at_versions(arguments, checkpoint.state.table_versions)
        model = checkpoint.model
        checkpoint.check_config(arguments.run_config(model.schema), arguments.params.given(), arguments.rounds)
        CallbackContainer(arguments.callbacks).check_states(checkpoint.state.callbacks)
        if arguments.base is None:  # otherwise `xgb_model` decides the features, and it was just found unchanged
            with or_local_threads(arguments.workers, arguments.params.nthread) as workers:
                cluster, names = Cluster(workers), model.schema.feature_names or ()
                if not (workers.settings.cache_dir and CachedSource(cluster, arguments.data).is_known_as(model.schema)):
                    now = describe(arguments.data, cluster.scan, labelled=False, resumed=names)
                    checkpoint.check_features(now.schema)
                    checkpoint = checkpoint.upgraded(now.schema)
        if arguments.params.process_type == "update":
            return None  # only `xgb_model` has the trees that are still to be updated, so the update starts again
        _logger.info("Resuming from %s, which has %d rounds.", files.redacted(checkpoint.path), model.rounds)
        return checkpoint

    def _load(self, checkpoint: Checkpoint | None) -> Run:
        arguments = self._arguments
        params, model = arguments.params, arguments.base and arguments.base.copy()
        if checkpoint:
            # The checkpoint's parameters include a schedule's changes and whatever was inferred from the data.
            params, model = checkpoint.model.params.updated(params.runtime(), warn=False), checkpoint.model
        custom, updating = arguments.objective is not None, None
        if model is not None and params.process_type == "update":
            model, updating = model.select_rounds(range(0)), model
        data = arguments.data, arguments.evals
        return Run(arguments.workers, params, *data, model, custom_objective=custom, updating=updating)

    def _start_callbacks(self, checkpoint: Checkpoint | None, evals_log: EvalsLog, stack: ExitStack) -> None:
        model = self._run.model
        records.drop_records(model)
        self._booster = Booster.from_model(model)
        self._history = EvalHistory(model, checkpoint.state.first_round if checkpoint else model.rounds)
        self._callbacks = CallbackContainer([], evals_log)
        self._callbacks.set_log(self._history.evals_log())
        stack.push(lambda kind, error, traceback: self._summarize(error))
        last_round = self._run.last_round = self._history.first_round + self._arguments.rounds
        start_scores = checkpoint.state.start_scores if checkpoint else self._score_base_model()
        self._summary.record_start(self._run, last_round, start_scores, resumed=checkpoint is not None)
        if base := self._arguments.base:
            self._summary.record_new_categories(new_categories(base.schema, model.schema))
        names = [name for _, name in self._arguments.evals]
        self._summary.warn(diagnostics.stopping_on_training_rows(self._run, self._arguments.callbacks, names))
        if self._checkpoints:
            self._saver = stack.enter_context(self._make_saver(self._checkpoints, checkpoint, start_scores))
        # The reporters come first, since a callback that stops the run skips the later ones.
        reporters = map(stack.enter_context, self._reporters(last_round))
        self._callbacks.callbacks = [*reporters, *self._training_callbacks()]
        params = model.params
        if self._callbacks.before_training(self._booster).model is not model:
            raise ParameterError(
                "before_training must return the model that it was given. To start from another, pass it as xgb_model."
            )
        if checkpoint:
            model.params = params  # what `before_training` sets applies to the first round, not to a resumed one
            self._callbacks.set_states(checkpoint.state.callbacks)
        elif start_scores:
            self._callbacks.note_start(self._booster, start_scores)

    def _score_base_model(self) -> Scores:
        """A custom metric is left out, since it may count on one call a round."""
        scores: Scores = {}
        for name, metric, value in self._run.evaluate() if self._run.model.rounds else ():
            scores.setdefault(name, {})[metric] = value
        return scores

    def _diagnose(self) -> None:
        model, history = self._run.model, self._history
        if not history.epochs:
            return
        epoch = int(model.attributes.get("best_iteration", model.rounds - 1)) - history.first_round
        if 0 <= epoch < history.epochs and self._arguments.metric is None:  # a custom metric may take a built-in name
            self._summary.warn(diagnostics.no_better_than_constant(self._run, scores_at(history.evals_log(), epoch)))
        self._summary.warn(diagnostics.dominant_feature(model))

    def _reporters(self, last_round: int) -> list[Any]:
        reporters: list[Any] = [RayMetrics(self._run)]
        if self._console.shows_bar:
            reporters.append(ProgressBar(self._run, last_round))
        elif _logger.isEnabledFor(logging.INFO):
            reporters.append(ProgressLines(self._run, last_round))
        if self._summary.event_log:
            reporters.append(RoundLogger(self._run, self._summary.event_log))
        return reporters

    def _training_callbacks(self) -> list[Any]:
        """The saver comes last, so that a checkpoint includes what the other callbacks did in its round."""
        callbacks = list(self._arguments.callbacks)
        if self._arguments.deadline is not None:
            callbacks.append(TimeLimit(self._arguments.deadline))
        if self._saver is None:
            return callbacks
        if any(not type(callback).__module__.startswith("distboost.") for callback in callbacks):
            callbacks.insert(0, SaveBarrier(self._saver))
        return [*callbacks, self._saver]

    def _make_saver(
        self, checkpoints: CheckpointManager, checkpoint: Checkpoint | None, scores: Scores
    ) -> CheckpointSaver:
        run = self._run
        config = checkpoint.state.config if checkpoint else self._arguments.run_config(run.model.schema)
        versions = _table_versions(self._arguments)
        state = RunState(config, self._history.first_round, run.rows, run.fingerprint, {}, versions, scores)

        def snapshot() -> Model:
            model = run.model.copy()
            self._history.store(model)
            replace(state, callbacks=self._callbacks.get_states()).store(model)
            return model

        return CheckpointSaver(checkpoints, snapshot, run.model.rounds, checkpoint.path if checkpoint else None)

    def _summarize(self, error: BaseException | None) -> None:
        stopped_by = self._callbacks.stopped_by
        self._summary.record_end(self._run, self._history, stopped_by, self._saver, self._arguments.rounds)
        if error is not None:
            self._summary.close(error)  # now, since SIGKILL may come while the workers are being released

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Save the finished rounds, whatever ends the loop."""
        pid, history = os.getpid(), self._history
        try:
            yield
        except BaseException as error:
            if os.getpid() != pid:  # a child that a callback has forked
                raise
            history.drop_unfinished()
            self._callbacks.set_log(history.evals_log())
            if history.epochs and not isinstance(error, CheckpointError):  # a save that fails keeps the model itself
                self._save_after(error)
            raise

    def _save_after(self, error: BaseException) -> None:
        model = self._run.model
        if self._saver:
            self._callbacks.finish_round(self._booster, self._history.epochs - 1)
            try:
                self._saver.save_now()
            except CheckpointError as failure:  # it says where the model is, and must not hide why the run ended
                _logger.error("%s", failure)
            else:
                path = files.redacted(self._saver.path or "")
                _logger.warning("Stopped after %d rounds, which are saved in %s.", model.rounds, path)
        elif isinstance(error, ClusterError) or (self._run.restarts and isinstance(error, Exception)):
            # Without checkpoints, only what the cluster has cost is kept: tuners stop trials by raising errors.
            kept = save_to_fallback("model.ubj", model_format.dump_chunks(model, model_format.format_for("model.ubj")))
            _logger.warning("Stopped after %d rounds. %s", model.rounds, kept)


def _table_versions(arguments: TrainingArguments) -> dict[str, Any]:
    sets = [(arguments.data, ""), *arguments.evals]
    return {name: version for matrix, name in sets if (version := matrix.table_version())}


def _at_versions(arguments: TrainingArguments, versions: dict[str, Any]) -> TrainingArguments:
    """A resumed run reads the versions of Delta tables that it began with, whatever has been written since."""
    if not versions:
        return arguments
    data = arguments.data.at_version(versions.get(""))
    evals = [
        (data if each is arguments.data else each.at_version(versions.get(name)), name)
        for each, name in arguments.evals
    ]
    return replace(arguments, data=data, evals=evals)
