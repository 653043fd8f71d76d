"""Logging a run to MLflow, whose own `autolog` patches only XGBoost."""

import re
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distboost.booster import Booster
from distboost.callback.base import EvalsLog, RunObserver, booster_of
from distboost.errors import require
from distboost.version import __version__

_SECONDS_BETWEEN_REQUESTS = 2.0
_PAUSE_PER_REQUEST_SECOND = 10  # so that a slow or absent server takes little of the training's time


class MLflowLogger(RunObserver):
    """Logs the parameters, each round's metrics, the best round, the importances and the model.

    They go to the active MLflow run. If there is none, it starts one, and ends it with the training. Once
    training has begun, a failure to log is only a warning.
    """

    def __init__(self, log_model: bool = True) -> None:
        self.log_model = log_model
        self._run: _LoggedRun | None = None

    @contextmanager
    def observing(self) -> Iterator[None]:
        mlflow = require("mlflow", purpose="MLflowLogger")
        if self.log_model:
            require("xgboost", purpose="MLflowLogger with log_model=True")
        users_run, status = mlflow.active_run(), "FAILED"
        self._run = run = _LoggedRun(mlflow, (users_run or mlflow.start_run()).info.run_id)
        try:
            yield
            status = "FINISHED"
        finally:
            self._run = None  # estimators copy and pickle their callbacks
            run.log_new_metrics()
            if users_run is None:
                with _warning_on_failure("the end of the run"):
                    mlflow.end_run(status)

    def before_training(self, model: Any) -> Any:
        assert self._run
        self._run.log_params(booster_of(model))
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        assert self._run
        self._run.follow(model, epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        assert self._run
        self._run.log_best_round(model)
        if isinstance(model, Booster):  # `cv` has no one model
            self._run.log_importances(model)
            if self.log_model:
                self._run.log_model(model)
        return model


@contextmanager
def _warning_on_failure(subject: str) -> Iterator[None]:
    """Trouble with the tracking server must not cost the model. Each kind of store has errors of its own."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"MLflow could not log {subject}: {error}", stacklevel=2)


class _LoggedRun:
    def __init__(self, mlflow: Any, run_id: str) -> None:
        self._mlflow, self._client, self._id = mlflow, mlflow.MlflowClient(), run_id
        self._evals_log: EvalsLog | None = None
        self._first_round = 0
        self._logged: Counter[tuple[str, str]] = Counter()  # the number of values, by set and metric
        self._next_request = 0.0

    def follow(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        """The metrics are read from `evals_log` later, since a callback that stops the run skips the others."""
        if self._evals_log is None:
            self._evals_log, self._first_round = evals_log, model.num_boosted_rounds() - epoch
        elif time.monotonic() >= self._next_request:
            self.log_new_metrics()

    def log_new_metrics(self) -> None:
        began = time.monotonic()
        self._send_new_metrics()
        ended = time.monotonic()
        self._next_request = ended + max(_SECONDS_BETWEEN_REQUESTS, _PAUSE_PER_REQUEST_SECOND * (ended - began))

    @_warning_on_failure("the metrics")
    def _send_new_metrics(self) -> None:
        now, entries, logged = int(time.time() * 1000), [], self._logged.copy()
        for set_name, metrics in (self._evals_log or {}).items():
            for metric, values in metrics.items():
                name = re.sub(r"[^\w\-. ]", "_", f"{set_name}-{metric}".replace("@", "_at_"))  # all that MLflow allows
                done, logged[set_name, metric] = logged[set_name, metric], len(values)
                for step, value in enumerate(values[done:], self._first_round + done):
                    parts = zip(("-mean", "-std"), value, strict=True) if isinstance(value, tuple) else [("", value)]
                    entries += [self._mlflow.entities.Metric(name + end, number, now, step) for end, number in parts]
        self._client.log_batch(self._id, metrics=entries)
        self._logged = logged

    @_warning_on_failure("the best round")
    def log_best_round(self, model: Any) -> None:
        for name in ("best_iteration", "best_score"):
            if model.attr(name) is not None:
                self._client.log_metric(self._id, name, getattr(model, name))

    @_warning_on_failure("the importances")
    def log_importances(self, booster: Booster) -> None:
        for kind in ["weight"] if booster.model.is_linear else ["weight", "gain"]:
            self._client.log_dict(self._id, booster.get_score(importance_type=kind), f"feature_importance_{kind}.json")

    @_warning_on_failure("the model")
    def log_model(self, booster: Booster) -> None:
        flavor = self._mlflow.xgboost
        # Left to itself, MLflow finds the requirements by loading the model in a new process.
        requirements = [f"distboost=={__version__}", *flavor.get_default_pip_requirements()]
        flavor.log_model(booster, name="model", pip_requirements=requirements)

    @_warning_on_failure("the parameters")
    def log_params(self, booster: Booster) -> None:
        """MLflow refuses to change a parameter, which a second model in the same run must not fail on."""
        params = {name: str(value) for name, value in booster.model.params.stored().items()}
        earlier = self._client.get_run(self._id).data.params
        if changed := [name for name, value in params.items() if earlier.get(name, value) != value]:
            warnings.warn(
                f"The MLflow run keeps its earlier values of {', '.join(changed)}. Start a run for each model.",
                stacklevel=2,
            )
        new = [self._mlflow.entities.Param(name, value) for name, value in params.items() if name not in earlier]
        self._client.log_batch(self._id, params=new)
