"""The constructor arguments of the estimators, and how they become training parameters."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from distboost.workers import Workers

DEFAULT_ESTIMATORS = 100

# These configure the estimator or describe the data. All other arguments go to `train` as parameters.
_NOT_PARAMETERS = {
    "callbacks",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "missing",
    "n_estimators",
    "validation_fraction",
    "workers",
}


@dataclass(eq=False, repr=False, kw_only=True)
class NamedParameters(BaseEstimator):
    """None leaves a parameter at its default."""

    n_estimators: int | None = None
    objective: str | Callable[..., Any] | None = None
    booster: str | None = None
    tree_method: str | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    num_parallel_tree: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    multi_strategy: str | None = None
    scale_pos_weight: float | str | None = None
    base_score: float | Sequence[float] | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    validation_fraction: float | None = None
    callbacks: Sequence[Any] | None = None
    missing: float = np.nan
    enable_categorical: bool = True
    feature_types: Sequence[str] | None = None
    feature_weights: Any = None
    importance_type: str | None = None
    n_jobs: int | None = None
    device: str | None = None
    verbosity: int | None = None
    validate_parameters: bool | None = None
    workers: Workers | None = None


class ParameterizedEstimator(NamedParameters):
    """Takes any other training parameter by keyword too, and lets `clone` and searches treat it like the named ones."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(
            **{field.name: kwargs.pop(field.name) for field in fields(NamedParameters) if field.name in kwargs}
        )
        self._unnamed = kwargs

    @property
    def kwargs(self) -> dict[str, Any]:
        """The parameters that the constructor does not name."""
        return self._unnamed

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Read from the constructors of all base classes. scikit-learn would read only that of the class itself."""
        constructors = [vars(parent)["__init__"] for parent in reversed(cls.__mro__) if "__init__" in vars(parent)]
        arguments = [each for init in constructors for each in list(inspect.signature(init).parameters.values())[1:]]
        return {
            each.name: each.default for each in arguments if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(cls._defaults())

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults, params = self._defaults(), self.get_params(deep=False)
        changed = [f"{name}={value!r}" for name, value in params.items() if repr(value) != repr(defaults.get(name))]
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._unnamed}

    def set_params(self, **params: Any) -> Self:
        named = self._get_param_names()
        self._unnamed = self._unnamed | {name: value for name, value in params.items() if name not in named}
        return super().set_params(**{name: value for name, value in params.items() if name in named})

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters, in the form that `train` and `cv` take."""
        params = {field.name: getattr(self, field.name) for field in fields(NamedParameters)} | self._unnamed
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(self.random_state.bytes(4), "little") >> 1
        return {name: value for name, value in params.items() if name not in _NOT_PARAMETERS}

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_ESTIMATORS if self.n_estimators is None else self.n_estimators
