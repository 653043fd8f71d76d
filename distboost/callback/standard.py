"""Printing metrics, scheduling the learning rate, and saving plain models."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from distboost.callback.base import (
    CheckpointedCallback,
    EvalsLog,
    Scores,
    StartObserver,
    TrainingCallback,
    as_one_round,
)
from distboost.errors import ParameterError
from distboost.params.value_types import NOT_NEGATIVE, integer, parse_value
from distboost.storage import files


def _print_now(line: str) -> None:
    with files.ignoring_full_disk():
        print(line, flush=True)


class EvaluationMonitor(StartObserver):
    """Prints the metrics every `period` rounds, and after the last. Callbacks run on the driver, which is rank 0."""

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], None] = _print_now
    ) -> None:
        self.printer_rank = rank
        self.period = parse_value("period", integer(1), period)
        self.show_stdv = show_stdv
        self._print = logger
        self._unprinted: tuple[int, EvalsLog] | None = None

    def note_start(self, model: Any, scores: Scores) -> None:
        if self.printer_rank == 0:
            self._print("\t".join(["[start]", *format_scores(as_one_round(scores), 0)]))

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self._unprinted = (epoch, evals_log)
        if epoch % self.period == 0:
            self._flush()
        return False

    def after_training(self, model: Any) -> Any:
        self._flush()
        return model

    def _flush(self) -> None:
        if self._unprinted is None:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        if evals_log and self.printer_rank == 0:
            self._print("\t".join([f"[{epoch}]", *format_scores(evals_log, epoch, self.show_stdv)]))


def format_scores(evals_log: EvalsLog, epoch: int, show_stdv: bool = False) -> list[str]:
    """Each metric of one round, as in "valid-auc:0.91234"."""
    texts = []
    for set_name, metrics in evals_log.items():
        for metric, values in metrics.items():
            value = values[min(epoch, len(values) - 1)]  # a series that a callback adds may have started late
            mean, *std = value if isinstance(value, tuple) else (value,)
            texts.append(f"{set_name}-{metric}:{mean:.5f}" + (f"+{std[0]:.5f}" if std and show_stdv else ""))
    return texts


class LearningRateScheduler(CheckpointedCallback):
    """Sets `eta` after each round from a list or a function of the epoch, so the first round uses `eta` as given."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates):
            if not hasattr(learning_rates, "__len__"):
                raise ParameterError(f"learning_rates must be a function or a list, not {learning_rates!r}.")
            learning_rates = [parse_value("A learning rate", NOT_NEGATIVE, rate) for rate in learning_rates]
        self.learning_rates = learning_rates

    def finish_round(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        rates = self.learning_rates
        if callable(rates):
            model.set_param("eta", rates(epoch))
        elif epoch < len(rates):
            model.set_param("eta", rates[epoch])

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not callable(self.learning_rates) and epoch > len(self.learning_rates):
            raise ParameterError(f"The {len(self.learning_rates)} learning rates have run out before epoch {epoch}.")
        return False


class TrainingCheckPoint(TrainingCallback):
    """Saves the model as `directory/name_N.ubj` every `interval` epochs. As in XGBoost, it has N + 1 rounds.

    These are plain models. For checkpoints to resume from, give `train` a `save_period`.
    """

    default_format = "ubj"

    def __init__(
        self, directory: files.AnyPath, name: str = "model", as_pickle: bool = False, interval: int = 100
    ) -> None:
        self._directory = directory
        self._name = name
        self._as_pickle = as_pickle
        self._interval = parse_value("interval", integer(1), interval)

    def before_training(self, model: Any) -> Any:
        files.check_writable(self._path(0))
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._interval == 0:
            content = pickle.dumps(model) if self._as_pickle else model.save_raw(self.default_format)
            files.write_atomically(self._path(model.num_boosted_rounds() - 1), content)
        return False

    def _path(self, number: int) -> str:
        extension = "pkl" if self._as_pickle else self.default_format
        return files.join(self._directory, f"{self._name}_{number}.{extension}")
