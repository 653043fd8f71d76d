"""What a model's file records of the work that led to it: the rounds that were cut off, and the trials of a search."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from distboost.booster import Booster, EvaluationLog
from distboost.model.model import HISTORY, OWN_PREFIX, Model

_LATER_HISTORY, _TRIALS = OWN_PREFIX + "later_history", OWN_PREFIX + "trials"


class Trials(NamedTuple):
    metric: str
    columns: dict[str, list[Any]]  # trial, status, score, rounds, and each parameter that was searched


def store_trials(model: Model, metric: str, columns: Mapping[str, Sequence[Any]]) -> None:
    """They become part of the model's bytes, so they must hold no times, and nothing about the workers."""
    model.attributes[_TRIALS] = _encode({"metric": metric, "columns": columns})


def read_trials(model: Model) -> Trials | None:
    return Trials(**json.loads(model.attributes[_TRIALS])) if _TRIALS in model.attributes else None


def store_later_history(kept: Model, whole: Model) -> None:
    """Give a model that was cut back to its best round the metrics of the rounds that it has lost."""
    if (lost := whole.rounds - kept.rounds) > 0 and HISTORY in kept.attributes:
        log = Booster.from_model(whole).evaluation_log
        later = {name: {metric: values[-lost:] for metric, values in metrics.items()} for name, metrics in log.items()}
        kept.attributes[_LATER_HISTORY] = _encode(later)


def read_later_history(model: Model) -> EvaluationLog:
    return json.loads(model.attributes.get(_LATER_HISTORY, "{}"))


def drop_records(model: Model) -> None:
    """They do not describe a model that is trained further."""
    for name in (_LATER_HISTORY, _TRIALS):
        model.attributes.pop(name, None)


def _encode(record: object) -> str:
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False)
