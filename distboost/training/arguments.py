"""The arguments of `train` and `cv`, normalized and checked before any data is read."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from distboost.booster import Booster
from distboost.boosters.gbtree import check_update
from distboost.callback.standard import EvaluationMonitor
from distboost.callback.stopping import EarlyStopping
from distboost.checkpoint.state import ATTRIBUTE, RunConfig
from distboost.data.from_xgboost import is_xgboost_matrix
from distboost.data.matrix import DMatrix, check_matrix
from distboost.data.schema import Schema
from distboost.errors import ParameterError
from distboost.metrics.registry import check_metrics
from distboost.model.format import dumps
from distboost.model.model import CONVERGED, Model
from distboost.params import GivenParams, Params
from distboost.params.value_types import integer, parse_value
from distboost.storage import files
from distboost.workers import Workers

Evals = Iterable[tuple[DMatrix, str]] | Mapping[str, DMatrix]

DEFAULT_ROUNDS = 10

_CALLBACK_METHODS = ("before_training", "after_training", "before_iteration", "after_iteration")


@dataclass(frozen=True)
class TrainingArguments:
    params: Params
    data: DMatrix
    rounds: int
    evals: list[tuple[DMatrix, str]]
    objective: Callable[..., Any] | None
    metric: Callable[..., Any] | None
    callbacks: list[Any]
    workers: Workers | None
    base: Model | None = None  # a copy of `xgb_model`
    deadline: float | None = None  # on the clock of `time.monotonic`

    def __post_init__(self) -> None:
        params = self.params
        check_matrix("dtrain", self.data)
        _refuse_collective()
        if not isinstance(self.workers, Workers | None):
            raise ParameterError(f"workers must be a Workers, as in Workers('processes', 4), not {self.workers!r}.")
        for name, function in (("obj", self.objective), ("custom_metric", self.metric)):
            if function is not None and not callable(function):
                raise ParameterError(f"{name} must be a function, not {function!r}.")
        if params.num_class > 1 and not params.objective.startswith("multi:") and self.objective is None:
            raise ParameterError(f"num_class={params.num_class} needs a multi: objective, not {params.objective}.")
        if params.process_type == "update":
            check_update(self.base, self.rounds)
        check_metrics(params)
        self._check_stopping()

    def run_config(self, schema: Schema) -> RunConfig:
        weights = self.data.feature_weights
        return RunConfig(
            params=self.params.for_features(schema.feature_names, schema.feature_count).stored(),
            base_model=None if self.base is None else xxhash.xxh3_64_hexdigest(dumps(self.base, "ubj")),
            feature_weights=None if weights is None else xxhash.xxh3_64_hexdigest(np.asarray(weights, "<f4").tobytes()),
            evals=[name for _, name in self.evals],
            custom_objective=self.objective is not None,
            custom_metric=self.metric is not None,
        )

    def _check_stopping(self) -> None:
        has_metric = self.params.eval_metric or self.metric or not self.params.disable_default_eval_metric
        sets = [name for _, name in self.evals] if has_metric else []
        for callback in self.callbacks:
            if isinstance(callback, EarlyStopping):
                callback.monitored_set(sets)
                if callback.include_start and self.metric is not None:
                    raise ParameterError("include_start compares built-in metrics, so it takes no custom_metric.")


def _refuse_collective() -> None:
    """Inside XGBoost's own distributed training, each process would silently learn from its part of the rows alone."""
    collective = sys.modules.get("xgboost.collective")
    if collective and (size := collective.get_world_size()) > 1:
        raise ParameterError(
            f"This is one of {size} processes of XGBoost's distributed training, which distboost does not take part "
            "in. Train in one process (num_workers=1 in Ray Train), with all the rows and workers=Workers('ray')."
        )


def as_own_matrix(data: Any) -> Any:
    return DMatrix(data) if is_xgboost_matrix(data) else data


def one_of(**aliases: Any) -> Any:
    """The value of an argument that has several names."""
    given = [name for name, value in aliases.items() if value is not None]
    if len(given) > 1:
        raise ParameterError(f"{' and '.join(given)} are the same argument: give only one.")
    return aliases[given[0]] if given else None


def read_rounds(rounds: int | None) -> int:
    return DEFAULT_ROUNDS if rounds is None else parse_value("num_boost_round", integer(0), rounds)


def print_period(verbose_eval: bool | int | None, verbose: bool | int | None, print_every_n: int | None) -> int:
    if not verbose_eval or not (verbose is None or verbose):
        return 0
    if print_every_n is not None:
        return parse_value("print_every_n", integer(1), print_every_n)
    return 1 if verbose_eval is True else parse_value("verbose_eval", integer(1), verbose_eval)


def read_evals(evals: Evals | None, converted: Mapping[int, DMatrix] | None = None) -> list[tuple[DMatrix, str]]:
    """A dict from name to data is accepted too, like the named list of the R package.

    `converted` has, by their ids, the matrices of XGBoost that have been copied already.
    """
    entries: Any = [(data, name) for name, data in evals.items()] if isinstance(evals, Mapping) else evals or []
    sets: dict[str, DMatrix] = {}
    for entry in entries if isinstance(entries, Iterable) else [entries]:
        match entry:
            case (data, str(name)) if name and (isinstance(data, DMatrix) or is_xgboost_matrix(data)):
                if name in sets:
                    raise ParameterError(f"Two evaluation sets are named {name!r}.")
                sets[name] = (converted or {}).get(id(data)) or as_own_matrix(data)
            case _:
                raise ParameterError("evals must be a list of (DMatrix, name) pairs, as in [(valid, 'valid')].")
    return [(data, name) for name, data in sets.items()]


def load_base_model(xgb_model: Any) -> tuple[Model | None, files.AnyPath | None]:
    """A copy of the model to continue, and the path that it came from."""
    if xgb_model is None:
        return None, None
    model = Booster(model_file=xgb_model).model
    # These describe the run that made the model. An old best round would hide the new ones from prediction.
    for name in (ATTRIBUTE, CONVERGED, "best_iteration", "best_score"):
        model.attributes.pop(name, None)
    return model, xgb_model if isinstance(xgb_model, str | os.PathLike) else None


def inherit_params(base: Model | None, given: GivenParams) -> Params:
    """The given parameters, on top of those of the model to continue."""
    if base is None:
        return Params.parse(given)
    inherited = base.params.given()
    if base.params.process_type == "update":  # that revised the existing trees, and does not apply to new rounds
        del inherited["process_type"], inherited["updater"]
    return Params.parse(inherited, warn=False).updated(given)


def with_standard_callbacks(
    callbacks: Iterable[Any] | None,
    *,
    period: int,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    **monitor_options: Any,
) -> list[Any]:
    """The user's callbacks, then logging, then early stopping. Any object with the four methods is a callback."""
    if not isinstance(callbacks, Iterable | None):
        raise ParameterError(f"callbacks must be a list, not {callbacks!r}.")
    chain = list(callbacks or ())
    for callback in chain:
        if isinstance(callback, type) or not all(hasattr(callback, method) for method in _CALLBACK_METHODS):
            raise ParameterError(f"A callback must be an instance of a TrainingCallback, not {callback!r}.")
    if period:
        chain.append(EvaluationMonitor(period=period, **monitor_options))
    if early_stopping_rounds:
        chain.append(EarlyStopping(early_stopping_rounds, maximize=maximize))
    return chain
