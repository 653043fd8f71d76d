"""Stopping when a metric no longer improves, or when time is up."""

import base64
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from distboost.booster import Booster
from distboost.callback.base import (
    CheckpointedCallback,
    EvalsLog,
    Scores,
    StartObserver,
    TrainingCallback,
    as_one_round,
    booster_of,
)
from distboost.errors import CheckpointError, ParameterError, suggestion
from distboost.metrics.registry import is_maximized
from distboost.params.value_types import NOT_NEGATIVE, integer, parse_value


class _Best(NamedTuple):
    epoch: int  # -1 for the model that the run began with
    iteration: int  # counts the rounds of `xgb_model` too
    score: float
    weights: np.ndarray | None  # `Model.mutable_weights`


class _Series(NamedTuple):
    set_name: str
    metric: str
    values: list[Any]
    maximize: bool


class EarlyStopping(CheckpointedCallback, StartObserver):
    """Stops after `rounds` rounds in which the metric has not beaten its best by more than `min_delta`.

    It watches the last metric on the last set unless others are named, and sets the model's `best_iteration` and
    `best_score`. With `save_best`, training returns the model as it was at the best round. With `include_start`, the
    new rounds have to beat `xgb_model` too.
    """

    starting_round = 0  # the rounds of `xgb_model`
    _watched: _Series | None = None

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
        *,
        include_start: bool = False,
    ) -> None:
        self.rounds = parse_value("early_stopping_rounds", integer(1), rounds)
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = parse_value("min_delta", NOT_NEGATIVE, min_delta)
        self.include_start = include_start
        self._best: _Best | None = None
        self.current_rounds = 0  # since the best one

    @property
    def stopping_history(self) -> EvalsLog:
        """The values of the watched metric."""
        watched = self._watched
        return {watched.set_name: {watched.metric: list(watched.values)}} if watched else {}

    @property
    def best_scores(self) -> EvalsLog:
        """Those of the values that improved on the ones before."""
        if not self._watched:
            return {}
        set_name, metric, values, maximize = self._watched
        records = values[:1]
        for value in values[1:]:
            if self._improves(_mean(value), _mean(records[-1]), maximize):
                records.append(value)
        return {set_name: {metric: records}}

    def before_training(self, model: Any) -> Any:
        if self.save_best and not isinstance(model, Booster):
            raise ParameterError("save_best does not apply to cross-validation. Give cv save_models=True instead.")
        self._best, self._watched, self.current_rounds = None, None, 0
        return model

    def note_start(self, model: Any, scores: Scores) -> None:
        if self.include_start:
            self.finish_round(model, -1, as_one_round(scores))

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Stop at once if the run that is being resumed had already stopped early."""
        return self._best is not None and epoch - 1 - self._best.epoch >= self.rounds

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self.finish_round(model, epoch, evals_log)
        return self.current_rounds >= self.rounds

    def finish_round(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        set_name = self.monitored_set(evals_log)
        metric = _pick("metric", self.metric_name, evals_log[set_name])
        maximize = self.maximize
        if maximize is None:
            maximize = is_maximized(metric, booster_of(model).model.params.eval_metric)
        self._watched = _Series(set_name, metric, evals_log[set_name][metric], maximize)
        self.starting_round = model.num_boosted_rounds() - 1 - epoch
        score = _mean(self._watched.values[-1])
        if self._best is None or self._improves(score, self._best.score, maximize):
            self._best = _Best(epoch, model.num_boosted_rounds() - 1, score, _mutable_weights(model))
        self.current_rounds = epoch - self._best.epoch
        if not self.current_rounds:
            model.set_attr(best_score=str(score), best_iteration=str(self._best.iteration))

    def monitored_set(self, names: Collection[str]) -> str:
        return _pick("evaluation set", self.data, names)

    def after_training(self, model: Any) -> Any:
        return _best_model(model, self._best) if self.save_best and self._best else model

    def get_state(self) -> dict[str, Any]:
        if self._best is None:
            return {"rule": self._criterion()}
        weights = self._best.weights
        text = None if weights is None else base64.b64encode(weights.astype("<f4").tobytes()).decode()
        return {"rule": self._criterion(), "best": self._best._asdict() | {"weights": text}}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, now in self._criterion().items():
            if state["rule"][name] != now:
                raise CheckpointError(f"Cannot resume: early stopping's {name} was {state['rule'][name]}, now {now}.")
        if best := state.get("best"):
            text = best["weights"]
            weights = None if text is None else np.frombuffer(base64.b64decode(text), "<f4").astype(np.float32)
            self._best = _Best(**best | {"weights": weights})

    def _criterion(self) -> dict[str, Any]:
        """The options that decide which round is best. `rounds` is not one of them, so a resumed run may change it."""
        maximize = None if self.maximize is None else bool(self.maximize)
        return {
            "data_name": self.data,
            "metric_name": self.metric_name,
            "maximize": maximize,
            "min_delta": self.min_delta,
        }

    def _improves(self, score: float, best: float, maximize: bool) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        return score - self.min_delta > best if maximize else best - self.min_delta > score


def _mean(value: Any) -> float:
    return float(value[0] if isinstance(value, tuple) else value)


def _pick(what: str, name: str | None, known: Collection[str]) -> str:
    if not known:
        raise ParameterError("Early stopping has nothing to watch: it needs a set in evals, and a metric.")
    if name is None:
        return list(known)[-1]
    if name not in known:
        raise ParameterError(
            f"Early stopping wants the {what} {name!r}, but finds only {', '.join(known)}.{suggestion(name, known)}"
        )
    return name


def _mutable_weights(booster: Any) -> np.ndarray | None:
    return booster.model.mutable_weights if isinstance(booster, Booster) else None


def _best_model(booster: Booster, best: _Best) -> Booster:
    whole = booster.model
    model = whole.as_it_was(best.iteration + 1, best.weights)
    result = Booster.from_model(model)
    later = whole.rounds - model.rounds
    result.evaluation_log = {
        set_name: {metric: values[: len(values) - later] for metric, values in metrics.items()}
        for set_name, metrics in booster.evaluation_log.items()
    }
    return result


class TimeLimit(TrainingCallback):
    """Stops once `time.monotonic()` has passed the deadline, but only after one round, so that retries progress."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._started = False

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        started, self._started = self._started, True
        return started and time.monotonic() >= self._deadline
