"""Runs a list of callbacks, for training and for cross-validation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from distboost.callback.base import EvalsLog, SettlingCallback
from distboost.callback.standard import EvaluationMonitor
from distboost.callback.stopping import EarlyStopping
from distboost.errors import CheckpointError, ParameterError

_PROTOCOL = ("before_training", "after_training", "before_iteration", "after_iteration")


def with_standard_callbacks(
    callbacks: Iterable[Any] | None,
    *,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    **monitor_options: Any,
) -> list[Any]:
    """The user's callbacks, then logging, then early stopping. Any object with the four methods will do."""
    if not isinstance(callbacks, Iterable | None):
        raise ParameterError(f"callbacks must be a list, not {callbacks!r}.")
    chain = list(callbacks or ())
    for callback in chain:
        if isinstance(callback, type) or not all(hasattr(callback, method) for method in _PROTOCOL):
            raise ParameterError(f"A callback must be an instance of a TrainingCallback, not {callback!r}.")
    if verbose_eval:
        chain.append(EvaluationMonitor(period=1 if verbose_eval is True else verbose_eval, **monitor_options))
    if early_stopping_rounds:
        chain.append(EarlyStopping(early_stopping_rounds, maximize=maximize))
    return chain


class CallbackRunner:
    def __init__(self, callbacks: Sequence[Any], log: EvalsLog | None = None) -> None:
        self.callbacks = callbacks
        self.log: EvalsLog = {} if log is None else log
        self.stopped_by: Any = None
        self._reached = (-1, 0)  # the latest epoch, and how many callbacks have dealt with it

    def before_training(self, model: Any) -> Any:
        return self._pass_along("before_training", model)

    def after_training(self, model: Any) -> Any:
        return self._pass_along("after_training", model)

    def before_iteration(self, model: Any, epoch: int) -> bool:
        for callback in self.callbacks:
            if callback.before_iteration(model, epoch, self.log):
                self.stopped_by = callback
                return True
        return False

    def after_iteration(self, model: Any, epoch: int, scores: Iterable[tuple[str, str, Any]]) -> bool:
        """Log the round's (set, metric, value) triples, and tell whether to stop."""
        for (set_name, metric), value in by_series(scores).items():
            self.log.setdefault(set_name, {}).setdefault(metric, []).append(value)
        for count, callback in enumerate(self.callbacks, 1):
            stops = callback.after_iteration(model, epoch, self.log)
            self._reached = (epoch, count)
            if stops:
                self.stopped_by = callback
                self.settle(model, epoch)
                return True
        return False

    def settle(self, model: Any, epoch: int) -> None:
        """Complete what a checkpoint needs of a round whose callbacks were cut short."""
        reached_epoch, count = self._reached
        for callback in self.callbacks[count if reached_epoch == epoch else 0 :]:
            if isinstance(callback, SettlingCallback):
                callback.settle(model, epoch, self.log)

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

    def _pass_along(self, method: str, model: Any) -> Any:
        for callback in self.callbacks:
            result = getattr(callback, method)(model)
            if not isinstance(result, type(model)):
                raise ParameterError(f"{type(callback).__name__}.{method} must return the model, not {result!r}.")
            model = result
        return model


def by_series(scores: Iterable[tuple[str, str, Any]]) -> dict[tuple[str, str], Any]:
    """A custom metric that has a built-in one's name takes its place."""
    return {(set_name, metric): value for set_name, metric, value in scores}
