"""The callback protocol, and the container that runs a list of callbacks."""

from abc import abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeAlias

from distboost.booster import Booster
from distboost.data.sources.base import is_instance
from distboost.errors import CheckpointError, ParameterError

# By set and metric, a value for each round of this run. In cross-validation a value is (mean, standard deviation).
EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]
Scores: TypeAlias = dict[str, dict[str, Any]]  # by set and metric


class TrainingCallback:
    """Override any of the four methods. `epoch` counts this run's rounds from 0, and continues after a resume.

    If a callback also defines `get_state()` and `set_state(state)`, checkpoints store its state, which must be
    JSON-serializable. A resumed run restores the state after `before_training`.
    """

    EvalsLog: TypeAlias = EvalsLog

    def before_training(self, model: Any) -> Any:
        """Returns the model."""
        return model

    def after_training(self, model: Any) -> Any:
        """Returns the model that `train` will return."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Returns True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Returns True to stop, which skips the later callbacks."""
        return False


class CheckpointedCallback(TrainingCallback):
    """Its effect on each round goes into checkpoints, so it runs even if a stop or a signal skips `after_iteration`."""

    @abstractmethod
    def finish_round(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        """Process the round that has just ended. A second call for the same round changes nothing."""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self.finish_round(model, epoch, evals_log)
        return False


class StartObserver(TrainingCallback):
    @abstractmethod
    def note_start(self, model: Any, scores: Scores) -> None:
        """Gets the built-in metrics of `xgb_model`, after `before_training`. A resumed run does not call it."""


class RunObserver(TrainingCallback):
    """It holds something open for the whole run. Its `after_training` comes last, and so gets the final model."""

    @abstractmethod
    def observing(self) -> AbstractContextManager[None]:
        """Entered before any data is read, and left however the run ends."""


def enter_observers(callbacks: Iterable[Any], stack: ExitStack) -> None:
    for callback in callbacks:
        if isinstance(callback, RunObserver):
            stack.enter_context(callback.observing())


class CallbackContainer:
    """Runs callbacks in order, for `train` and for `cv`."""

    def __init__(self, callbacks: Sequence[Any], result: EvalsLog | None = None) -> None:
        """`result` is the user's dict, which is kept equal to the log."""
        self.callbacks = callbacks
        self.log: EvalsLog = OrderedDict()  # Ray's callbacks find no metrics in a plain dict
        self._result = {} if result is None else result
        self.stopped_by: Any = None
        self._completed = (-1, 0)  # the latest epoch, and how many callbacks have run for it

    def set_log(self, log: EvalsLog) -> None:
        for each in (self.log, self._result):
            each.clear()
            each.update(log)

    def before_training(self, model: Any) -> Any:
        return _chain(self.callbacks, "before_training", model)

    def after_training(self, model: Any, complete: Callable[[Any], None] | None = None) -> Any:
        """`complete` gets the model that the callbacks keep, before the observers see it."""
        self._result.update(self.log)  # with the sets that callbacks added in the last round
        observers = [each for each in self.callbacks if isinstance(each, RunObserver)]
        model = _chain([each for each in self.callbacks if not isinstance(each, RunObserver)], "after_training", model)
        if complete:
            complete(model)
        return _chain(observers, "after_training", model)

    def note_start(self, model: Any, scores: Scores) -> None:
        for callback in self.callbacks:
            if isinstance(callback, StartObserver):
                callback.note_start(model, scores)

    def before_iteration(self, model: Any, epoch: int) -> bool:
        for callback in self.callbacks:
            if callback.before_iteration(_as_seen_by(callback, model), epoch, self.log):
                self.stopped_by = callback
                return True
        return False

    def after_iteration(self, model: Any, epoch: int, scores: Iterable[tuple[str, str, Any]]) -> bool:
        """Log the round's (set, metric, value) triples, and return whether to stop."""
        for (set_name, metric), value in scores_by_metric(scores).items():
            self.log.setdefault(set_name, {}).setdefault(metric, []).append(value)
        self._result.update(self.log)
        for count, callback in enumerate(self.callbacks, 1):
            stops = callback.after_iteration(_as_seen_by(callback, model), epoch, self.log)
            self._completed = (epoch, count)
            if stops:
                self.stopped_by = callback
                self.finish_round(model, epoch)
                return True
        return False

    def finish_round(self, model: Any, epoch: int) -> None:
        """Run the checkpointed callbacks that a stop or a signal skipped in this round."""
        completed_epoch, count = self._completed
        for callback in self.callbacks[count if completed_epoch == epoch else 0 :]:
            if isinstance(callback, CheckpointedCallback):
                callback.finish_round(model, epoch, self.log)

    def get_states(self) -> dict[str, Any]:
        return {name: callback.get_state() for name, callback in self._stateful().items()}

    def set_states(self, states: dict[str, Any]) -> None:
        for name, callback in self._stateful().items():
            callback.set_state(states[name])

    def check_states(self, states: dict[str, Any]) -> None:
        """Refuse states that were saved with other callbacks."""
        for name in sorted(states.keys() ^ self._stateful().keys()):
            then, now = ("with", "without") if name in states else ("without", "with")
            raise CheckpointError(f"Cannot resume: the run was started {then} {name}, and is now {now} it.")

    def _stateful(self) -> dict[str, Any]:
        named = {}
        seen: Counter[str] = Counter()
        for callback in self.callbacks:
            if hasattr(callback, "get_state") and hasattr(callback, "set_state"):
                name = type(callback).__name__
                seen[name] += 1
                named[name if seen[name] == 1 else f"{name} {seen[name]}"] = callback
        return named


def _chain(callbacks: Iterable[Any], method: str, model: Any) -> Any:
    for callback in callbacks:
        result = getattr(callback, method)(_as_seen_by(callback, model))
        if not isinstance(result, type(model)):
            raise ParameterError(f"{type(callback).__name__}.{method} must return the model, not {result!r}.")
        model = result.unwrapped() if is_instance(result, "xgboost.core", "Booster") else result
    return model


def _as_seen_by(callback: Any, model: Any) -> Any:
    if not (is_instance(callback, "xgboost.callback", "TrainingCallback") and isinstance(model, Booster)):
        return model
    from distboost.callback.xgboost_view import BoosterView

    return BoosterView.of(model)


def booster_of(model: Any) -> Booster:
    """The model that a callback gets, or in cross-validation that of the first fold."""
    return model if isinstance(model, Booster) else model.cvfolds[0].bst


def as_one_round(scores: Scores) -> EvalsLog:
    return {name: {metric: [value] for metric, value in metrics.items()} for name, metrics in scores.items()}


def scores_by_metric(scores: Iterable[tuple[str, str, Any]]) -> dict[tuple[str, str], Any]:
    """Keyed by set and metric. A custom metric replaces a built-in one of the same name."""
    return {(set_name, metric): value for set_name, metric, value in scores}
