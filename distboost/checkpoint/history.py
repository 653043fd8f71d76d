"""The rounds that a run has finished, and their metrics."""

import json
from collections.abc import Iterable
from typing import Any

from distboost.callback.base import EvalsLog
from distboost.callback.runner import by_series
from distboost.errors import CheckpointError
from distboost.model.model import HISTORY, Model

_Series = tuple[str, str]  # set and metric


class History:
    """Takes over the model's stored history, which would otherwise go stale as the model grows."""

    def __init__(self, model: Model, first_round: int) -> None:
        text = model.attributes.pop(HISTORY, "{}")
        stored = json.loads(text) if model.rounds else {}
        self._model = model
        self.first_round = first_round  # the rounds that the run began with
        self._values: dict[_Series, list[float]] = {
            (name, metric): values for name, metrics in stored.items() for metric, values in metrics.items()
        }
        self._texts: dict[_Series, tuple[int, str]] = {}  # how many values are encoded, and their text
        self._mark(len(next(iter(self._values.values()), ())))

    @property
    def epochs(self) -> int:
        return self._finished[0] - self.first_round

    def record(self, scores: Iterable[tuple[str, str, float]]) -> None:
        """Count the model's last round as finished."""
        latest = by_series(scores)
        length = self._finished[1]
        if latest.keys() != self._values.keys() or (not self.epochs and list(latest) != list(self._values)):
            if self.epochs:
                raise CheckpointError(f"The metrics were {_names(self._values)}, but are now {_names(latest)}.")
            # The curves of the model that this run continues are about something else.
            self._values, self._texts, length = {series: [] for series in latest}, {}, 0
        for series, value in latest.items():
            self._values[series].append(float(value))
        self._mark(length + 1)

    def drop_unfinished(self) -> None:
        """Take back a round that was interrupted after its trees were added, but before it was recorded."""
        model = self._model
        rounds, length, model.tree_weights, model.linear_weights, model.objective_state = self._finished
        del model.round_ends[rounds:]
        trees = model.trees_before(rounds)
        del model.trees[trees:], model.tree_outputs[trees:]
        for values in self._values.values():
            del values[length:]

    def evals_log(self) -> EvalsLog:
        """The values of this run's own rounds."""
        return _nested({series: values[-self.epochs :] for series, values in self._values.items() if self.epochs})

    def store(self, model: Model) -> None:
        """Put the history into a model's attributes. Each value is encoded only once, however often this is called."""
        for series, values in self._values.items():
            done, text = self._texts.get(series, (0, ""))
            if done < len(values):
                new = json.dumps(values[done:], separators=(",", ":"))[1:-1]
                self._texts[series] = (len(values), f"{text},{new}" if done else new)
        if self._texts:
            sets = _nested({series: f"[{text}]" for series, (_, text) in self._texts.items()})
            model.attributes[HISTORY] = _json_object({name: _json_object(texts) for name, texts in sets.items()})

    def _mark(self, length: int) -> None:
        # One assignment, so that a signal cannot split it.
        model = self._model
        self._finished = (model.rounds, length, model.tree_weights, model.linear_weights, dict(model.objective_state))


def _nested(flat: dict[_Series, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for (name, metric), value in flat.items():
        nested.setdefault(name, {})[metric] = value
    return nested


def _json_object(encoded: dict[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(key)}:{text}" for key, text in encoded.items()) + "}"


def _names(series: Iterable[_Series]) -> str:
    return ", ".join(f"{name}-{metric}" for name, metric in series) or "none"
