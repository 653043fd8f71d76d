"""What all the estimators share: checking input, fitting, predicting and describing the fitted model."""

import json
from collections.abc import Sequence
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from distboost.booster import Booster
from distboost.callback import EarlyStopping
from distboost.config import get_config
from distboost.data.arguments import column_names
from distboost.data.batch import is_on_gpu
from distboost.data.decoding.positional import markers_that_are_codes
from distboost.data.matrix import DMatrix
from distboost.data.sources.base import is_keyed
from distboost.errors import DataError, ModelError, ParameterError, require
from distboost.model.prediction import PredictionOptions, predict_data
from distboost.objective import takes_iteration
from distboost.params import Params
from distboost.params.lightgbm import objective_of, parameter_of
from distboost.params.value_types import PROPER_FRACTION, parse_value
from distboost.sklearn.custom import adapt_metrics, adapt_objective
from distboost.sklearn.inputs import FitData, NamedArray, evaluation_sets, plain_array
from distboost.sklearn.parameters import ParameterizedEstimator
from distboost.training import train

IterationRange = tuple[int, int] | None
MatrixArguments = tuple[Any, dict[str, Any]]  # the data, and the keywords

ATTRIBUTE = "scikit_learn"  # the model attribute in which XGBoost's estimators store their type
# These serve only training. XGBoost's estimators lack them, or may not know our values.
_NOT_FOR_XGBOOST = ("callbacks", "class_weight", "eval_metric", "validation_fraction", "workers")


class XGBModel(ParameterizedEstimator):
    _kind: ClassVar[str] = "regressor"
    _default_objective: ClassVar[str] = "reg:squarederror"  # also gives a custom objective its link
    # `feature_types`, if `load_model` set it. It then describes the model, and is not applied to later input.
    _loaded_types: Sequence[str] | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on X and y. The sets in `eval_set` are reported as validation_0, validation_1 and so on."""
        training = FitData(X, y, {"weight": sample_weight, "base_margin": base_margin}, feature_weights)
        eval_sets = evaluation_sets(eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set)
        return self._fit(training, eval_sets, verbose, xgb_model)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> np.ndarray:
        """Predict with the rounds up to the best, if early stopping found one."""
        return self._predict(X, iteration_range, base_margin, validate_features, "margin" if output_margin else "value")

    def apply(self, X: Any, iteration_range: IterationRange = None) -> np.ndarray:
        """The leaf that each row reaches in each tree."""
        return self._predict(X, iteration_range, kind="leaf")

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        if self.__sklearn_is_fitted__():  # prediction uses these too
            if params.keys() & {"n_jobs", "nthread"}:
                self._booster.set_param("nthread", params.get("nthread") or params.get("n_jobs") or self._threads())
            for name in params.keys() & {"device", "verbosity"}:
                self._booster.set_param(name, getattr(Params(), name) if params[name] is None else params[name])
        return self

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check takes longer than predicting a row
            check_is_fitted(self)
        return self._booster

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        check_is_fitted(self)
        return self.evals_result_

    def save_model(self, fname: str | PathLike[str]) -> None:
        self.get_booster().save_model(fname)

    def load_model(self, fname: str | PathLike[str] | bytes | bytearray) -> None:
        booster = Booster({"nthread": self._threads()}, model_file=fname)
        kind = read_metadata(booster).get("_estimator_type", self._kind)
        if kind != self._kind:
            raise ModelError(f"This model was saved by a {kind}, and {type(self).__name__} is a {self._kind}.")
        params = booster.model.params
        self.objective, self.booster = params.objective, params.booster
        if self.feature_types is None or self.feature_types is self._loaded_types:
            self.feature_types = self._loaded_types = booster.feature_types
        self._set_booster(booster)
        self.evals_result_ = booster.evaluation_log

    def to_xgboost(self, *, names: bool = True) -> Any:
        """A copy as XGBoost's fitted estimator of the same name. See `Booster.to_xgboost`.

        XGBoost's classifiers know classes only by their numbers.
        """
        xgboost, booster = require("xgboost", purpose="to_xgboost"), self.get_booster()
        own_classes = (each.__name__ for each in type(self).__mro__ if each.__module__.startswith("distboost."))
        name = next(name for name in own_classes if hasattr(xgboost, name))
        params = {key: value for key, value in self.get_params(deep=False).items() if key not in _NOT_FOR_XGBOOST}
        if self.scale_pos_weight == "auto":
            params["scale_pos_weight"] = booster.model.params.scale_pos_weight
        if markers_that_are_codes(booster.model.schema, np.float32(self.missing)):
            params["missing"] = np.nan  # XGBoost would lose that category, and `prepare` has applied the marker
        estimator = getattr(xgboost, name)(**params)
        estimator.load_model(booster.to_xgboost(names=names).save_raw())
        estimator.evals_result_ = self.evals_result_
        return estimator

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after fitting on named columns.")
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of `importance_type`: by default the gain, or the linear booster's coefficients."""
        booster = self.get_booster()
        kind = self.importance_type or ("weight" if booster.model.is_linear else "gain")
        scores = booster.get_score(importance_type=kind)
        names = map(booster.model.feature_name, range(self.n_features_in_))
        values = np.array([scores.get(name, 0.0) for name in names], dtype=np.float32)
        return values / (values.sum() or 1)

    @property
    def coef_(self) -> np.ndarray:
        model = self.get_booster().model
        if not model.is_linear:
            raise AttributeError("coef_ exists only for booster='gblinear'.")
        weights = self._in_class_order(model.coefficients()[:-1]).T.copy()
        return weights[0] if model.outputs == 1 else weights

    @property
    def intercept_(self) -> np.ndarray:
        """As in XGBoost: the biases of the linear booster, and `base_score` for trees."""
        model = self.get_booster().model
        intercept = model.coefficients()[-1] if model.is_linear else model.base_score
        return self._in_class_order(intercept[None])[0].copy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_booster")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _threads(self) -> int:
        return self._unnamed.get("nthread") or self.n_jobs or get_config()["nthread"]

    def _fit(self, training: FitData, eval_sets: list[FitData], verbose: bool | int | None, xgb_model: Any) -> Self:
        if training.y is None:
            raise ParameterError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        weight = training.meta_info["weight"]
        if weight is not None and not np.any(plain_array(weight, "weight")):
            raise DataError("Every sample weight is zero, so there is nothing to learn from.")
        source = xgb_model.get_booster() if hasattr(xgb_model, "get_booster") else xgb_model  # XGBoost's too
        base_model = None if source is None else Booster(model_file=source)  # a copy, which fitting may change
        if base_model is None:
            self._loaded_types = None  # a new model treats `feature_types` as the user's
        y, classes = self._read_target(plain_array(training.y, "y"), base_model)
        training, eval_sets = self._reweighted(training, eval_sets, y)
        feature_weights = self.feature_weights if training.feature_weights is None else training.feature_weights
        more = {"feature_weights": feature_weights, "label_names": column_names(training.y)}
        matrix = self._labelled_matrix(training._replace(y=y), classes, **more)
        matrices = [matrix if rows.is_same(training) else self._labelled_matrix(rows, classes) for rows in eval_sets]
        if self.validation_fraction is not None:
            kept, held_out = self._hold_out(
                matrix, parse_value("validation_fraction", PROPER_FRACTION, self.validation_fraction)
            )
            if not (kept.num_row() and held_out.num_row()):
                raise DataError(f"{matrix.num_row():,} rows are too few to split by validation_fraction.")
            matrix, matrices = kept, [*(kept if each is matrix else each for each in matrices), held_out]
        elif self.early_stopping_rounds is not None and not matrices:
            raise ParameterError("Early stopping has nothing to watch: give eval_set, or set validation_fraction.")
        params, functions = self._training_arguments(classes)
        history: dict[str, dict[str, list[float]]] = {}
        booster = train(
            params,
            matrix,
            self.get_num_boosting_rounds(),
            evals=[(each, f"validation_{index}") for index, each in enumerate(matrices)],
            evals_result=history,
            verbose_eval=verbose,
            callbacks=self._callbacks(),
            xgb_model=base_model,
            workers=self.workers,
            **functions,
        )
        metadata = {"_estimator_type": self._kind} | ({} if classes is None else {"classes": classes.tolist()})
        booster.set_attr(**{ATTRIBUTE: json.dumps(metadata, default=str)})
        self._set_booster(booster, classes)
        self.evals_result_ = history
        return self

    def _hold_out(self, matrix: DMatrix, fraction: float) -> tuple[DMatrix, DMatrix]:
        return matrix.holdout(fraction)

    def _training_arguments(self, classes: np.ndarray | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters, and separately the custom objective and metric, which `train` takes as arguments."""
        params = {name: value for name, value in self.get_xgb_params().items() if value is not None}
        functions: dict[str, Any] = {}
        if callable(self.objective):
            objective = params.pop("objective")
            functions["obj"] = objective if takes_iteration(objective) else adapt_objective(objective)
        params["objective"] = objective_of(params.get("objective", self._default_objective))
        metrics = params.pop("eval_metric", [])
        metrics = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
        if named := [metric for metric in metrics if not callable(metric)]:
            params["eval_metric"] = named
        if custom := [metric for metric in metrics if callable(metric)]:
            functions["custom_metric"] = adapt_metrics(custom, by_query=self._kind == "ranker")
        return params, functions

    def _callbacks(self) -> list[Any]:
        if self.early_stopping_rounds is None:
            return list(self.callbacks or ())
        # Later rounds change these boosters' earlier ones, so the best model cannot be sliced out afterwards.
        boosters = [value for name, value in self.get_params(deep=False).items() if parameter_of(name) == "booster"]
        save_best = "dart" in boosters or "gblinear" in boosters
        return [*(self.callbacks or ()), EarlyStopping(self.early_stopping_rounds, save_best=save_best)]

    def _read_target(self, y: Any, base_model: Booster | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The checked target, and its classes if it has any."""
        return check_array(y, ensure_2d=False, input_name="y", estimator=self), None

    def _reweighted(self, training: FitData, eval_sets: list[FitData], y: np.ndarray) -> tuple[FitData, list[FitData]]:
        return training, eval_sets

    def _labelled_matrix(self, rows: FitData, classes: np.ndarray | None, **more: Any) -> DMatrix:
        return self._matrix(rows.X, label=rows.y, **rows.meta_info, **more)

    def _in_class_order(self, margins: np.ndarray) -> np.ndarray:
        """Margins or coefficients, with their columns in the order of `classes_` for a classifier."""
        return margins

    def _set_booster(self, booster: Booster, classes: np.ndarray | None = None) -> None:
        self._booster = booster

    def _matrix(self, X: Any, **meta_info: Any) -> DMatrix:
        """The matrix refers to X without a copy, so it must not outlive the call that makes it."""
        data, options = self._matrix_arguments(X, **meta_info)
        return DMatrix.borrowing(data, **options)

    def _matrix_arguments(self, X: Any, label_names: tuple[str, ...] = (), **meta_info: Any) -> MatrixArguments:
        given: dict[str, Any] = {
            name: np.asarray(plain_array(each, name)) for name, each in meta_info.items() if each is not None
        }
        if label_names:
            given["label"] = NamedArray(given["label"], label_names)
        # NaN is only the default here. Passing it on would disable the check for zeros that were missing in training.
        missing = None if self.missing != self.missing else self.missing
        feature_types = None if self.feature_types is self._loaded_types else self.feature_types
        given |= {"missing": missing, "feature_types": feature_types, "enable_categorical": self.enable_categorical}
        return self._check_features(X, labelled="label" in given), given

    def _check_features(self, X: Any, labelled: bool) -> Any:
        """Data frames pass unchanged: an array could hold neither their categories nor their names."""
        if hasattr(X, "__arrow_c_stream__") or hasattr(X, "iloc") or is_on_gpu(X) or is_keyed(X):
            return X
        if np.ma.is_masked(X):
            X = X.astype(np.float64).filled(np.nan)
        if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"):  # it would pass, but slowly
            X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X", estimator=self)
        if not labelled and X.shape[1] != self.n_features_in_:
            name, expected = type(self).__name__, self.n_features_in_
            raise DataError(f"X has {X.shape[1]} features, but {name} is expecting {expected} features as input.")
        return X

    def _rounds_to_use(self) -> int:
        booster = self.get_booster()
        best = None if booster.model.is_linear else booster.attr("best_iteration")
        return booster.num_boosted_rounds() if best is None else int(best) + 1

    def _contributions(self, X: Any, rounds: IterationRange, validate_features: bool) -> np.ndarray:
        request = PredictionOptions("contribs", rounds or (0, self._rounds_to_use()))
        matrix = X if isinstance(X, DMatrix) else self._matrix(X)
        return self._in_class_order(predict_data(self.get_booster().model, matrix, request, by_name=validate_features))

    def _predict(
        self,
        X: Any,
        rounds: IterationRange,
        base_margin: Any = None,
        validate_features: bool = True,
        kind: str = "value",
        strict_shape: bool = False,
    ) -> np.ndarray:
        model = self.get_booster().model
        data, options = self._matrix_arguments(X, base_margin=base_margin)
        request = PredictionOptions(kind, rounds or (0, self._rounds_to_use()), strict_shape)
        return predict_data(model, data, request, by_name=validate_features, **options)


def read_metadata(booster: Booster) -> dict[str, Any]:
    return json.loads(booster.attr(ATTRIBUTE) or "{}")
