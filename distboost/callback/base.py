"""What a callback can do."""

from abc import abstractmethod
from typing import Any, TypeAlias

# By set and metric, a value for each round of this run. In cross-validation a value is (mean, standard deviation).
EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]


class TrainingCallback:
    """Override any of the four methods. `epoch` counts this run's rounds from 0, and carries on after a resume.

    A callback that also has `get_state()` and `set_state(state)` has that state, which must be JSON, kept in
    checkpoints. It comes back after `before_training`.
    """

    EvalsLog: TypeAlias = EvalsLog

    def before_training(self, model: Any) -> Any:
        """Returns the model."""
        return model

    def after_training(self, model: Any) -> Any:
        """Returns the model that training is to give."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Returns True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Returns True to stop, which skips the later callbacks."""
        return False


class SettlingCallback(TrainingCallback):
    """One whose work on a round is part of a checkpoint, and so is done even if a stop or a signal skips it."""

    @abstractmethod
    def settle(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        """Take in the round just finished. A second call for the same round changes nothing."""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self.settle(model, epoch, evals_log)
        return False
