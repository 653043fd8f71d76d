"""What `tune` returns."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distboost.booster import Booster
from distboost.storage import files
from distboost.tuning.search import Trial


@dataclass(frozen=True)
class TuneResult:
    """`train(params, dtrain, rounds)` grows the trees of `model` again or, if that is an average, a model like it."""

    model: Booster
    params: dict[str, Any]
    rounds: int
    score: float  # an estimate of `metric` on new rows
    metric: str
    method: str  # how that estimate was made, in a sentence
    trials: Any  # a pandas DataFrame or, without pandas, a dict of lists

    def save_config(self, path: files.AnyPath) -> None:
        """Write the parameters and the rounds for `distboost train --config`."""
        values = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in self.params.items())
        files.write_atomically(path, "\n".join([f"rounds = {self.rounds}", "", "[params]", *values, ""]).encode())


def trials_table(trials: Sequence[Trial], used: Sequence[Trial], sign: int) -> dict[str, list[Any]]:
    """`used` are those in the model, from the best. A trial that was stopped early has the score of its one fit."""
    scores, rounds = zip(*(trial.best for trial in trials), strict=True)
    columns: dict[str, list[Any]] = {
        "trial": list(range(len(trials))),
        "status": [_status(trial, used) for trial in trials],
        "score": [sign * score for score in scores],
        "rounds": list(rounds),
    }
    return columns | {name: [trial.params[name] for trial in trials] for name in used[0].params}


def _status(trial: Trial, used: Sequence[Trial]) -> str:
    if trial in used:
        return "best" if trial is used[0] else "averaged"
    return "finished" if trial.is_finished else "stopped early"
