"""Classification, with the conversion between a model's class codes and scikit-learn's sorted `classes_`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from distboost.booster import Booster
from distboost.data.labels import class_name
from distboost.data.matrix import DMatrix
from distboost.errors import DataError
from distboost.objectives.links import LOGISTIC
from distboost.objectives.registry import make_objective
from distboost.params.lightgbm import objective_of
from distboost.scoring.scorer import has_own_probabilities, is_multiclass, predicted_classes, probabilities
from distboost.sklearn.base import IterationRange, XGBModel, read_metadata
from distboost.sklearn.imbalance import ClassWeight, class_weights, stratified_holdout, with_class_weights
from distboost.sklearn.inputs import FitData, plain_array


def _parse_class_names(names: Sequence[str]) -> np.ndarray:
    """Convert the names back to booleans or numbers if that is what the labels were."""
    if set(names) <= {"false", "true"}:
        return np.array(names) == "true"
    for kind in (int, float):
        try:
            numbers = np.array([kind(name) for name in names])
        except ValueError:
            continue
        if list(map(class_name, numbers.tolist())) == list(names) and not {"nan", "inf", "-inf"} & set(names):
            return numbers
    return np.array(names)


class ClassOrder(NamedTuple):
    """Converts between sorted order and the order of a model's codes, in which the positive class is last."""

    codes: np.ndarray | None = None  # the code of each sorted class, or None if the orders are the same
    outputs: int = 1  # the model's margins for each row

    @staticmethod
    def of(by_code: np.ndarray, outputs: int) -> "ClassOrder":
        codes = np.append(by_code.argsort(), np.arange(len(by_code), outputs))  # num_class may add unnamed ones
        return ClassOrder(None if (np.diff(codes) > 0).all() else codes, outputs)

    @property
    def is_reversed(self) -> bool:
        """Whether the model's only margin is for the class that sorts first."""
        return self.outputs == 1 and self.codes is not None

    def sorted_indices(self, codes: np.ndarray) -> np.ndarray:
        return codes if self.codes is None else self.codes.argsort()[codes]

    def sorted_columns(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.codes is None else columns.take(self.codes, axis=1)

    def sorted_margins(self, margins: np.ndarray) -> np.ndarray:
        return -margins if self.is_reversed else self.sorted_columns(margins)

    def margins_by_code(self, margins: Any) -> Any:
        if margins is None or self.codes is None:
            return margins
        margins = np.asarray(plain_array(margins, "base_margin"), np.float32)
        if self.is_reversed:
            return -margins
        # Any other shape is left for the matrix to refuse.
        fits = margins.shape[1:] == (self.outputs,) or (margins.ndim == 1 and not margins.size % self.outputs)
        return margins.reshape(-1, self.outputs).take(self.codes.argsort(), axis=1) if fits else margins


class XGBClassifier(ClassifierMixin, XGBModel):
    """Gradient boosting for classes of any type, text included. A y with several columns of 0 and 1 is multi-label."""

    _kind = "classifier"
    _default_objective = "binary:logistic"
    _chosen_objective: str | None = None
    _order = ClassOrder()
    class_weight: ClassWeight | None = None

    def __init__(
        self, *, objective: Any = _default_objective, class_weight: ClassWeight | None = None, **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)
        self.class_weight = class_weight

    @property
    def objective(self) -> Any:
        """multi:softprob after a fit on several classes. Clones and later fits start from the one that was given."""
        return self._chosen_objective or vars(self)["objective"]

    @objective.setter
    def objective(self, objective: Any) -> None:
        self.__dict__["objective"] = objective
        self.__dict__.pop("_chosen_objective", None)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"objective": vars(self)["objective"]}

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> np.ndarray:
        """The most probable class of each row."""
        options: dict[str, Any] = {"validate_features": validate_features, "iteration_range": iteration_range}
        if output_margin:
            start = self._order.margins_by_code(base_margin)
            return self._in_class_order(super().predict(X, output_margin=True, base_margin=start, **options))
        proba = self._probabilities(X, base_margin=base_margin, **options)
        codes = predicted_classes(self.get_booster().model, proba)
        return self.classes_[self._order.sorted_indices(codes[:, 0])] if codes.shape[1] == 1 else codes

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: IterationRange = None
    ) -> np.ndarray:
        """A column for each of `classes_`; for a multi-label model, a column for each label."""
        proba = self._probabilities(X, validate_features, base_margin, iteration_range)
        return self._order.sorted_columns(np.concatenate([1 - proba, proba], axis=1) if proba.shape[1] == 1 else proba)

    @property
    def n_classes_(self) -> int:
        """2 for a multi-label model, whose `classes_` number its labels, as scikit-learn's scorers expect."""
        return len(self.classes_) if is_multiclass(self.get_booster().model) else 2

    @property
    def intercept_(self) -> np.ndarray:
        model = self.get_booster().model
        is_probability = not model.is_linear and make_objective(model.params).link is LOGISTIC
        return 1 - model.base_score if is_probability and self._order.is_reversed else super().intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _in_class_order(self, margins: np.ndarray) -> np.ndarray:
        return self._order.sorted_margins(margins)

    def _probabilities(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: IterationRange = None
    ) -> np.ndarray:
        """In the order of the model's codes."""
        base_margin = self._order.margins_by_code(base_margin)
        model = self.get_booster().model
        own = has_own_probabilities(model)
        values = self._predict(
            X, iteration_range, base_margin, validate_features, "value" if own else "margin", strict_shape=True
        )
        return values if own else probabilities(model, values)

    def _read_target(self, y: Any, base_model: Booster | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_classification_targets(y)
        if y.ndim == 2 and y.shape[1] > 1:
            return y, None
        y = column_or_1d(y, warn=True)
        if base_model is not None:
            classes = _stored_classes(base_model)
            _set_class_names(base_model, None)  # training gets codes
            return y, classes
        classes = np.unique(y)
        if len(classes) < 2 and classes[0] not in (0, 1):
            raise DataError(f"y holds only one class, {classes[0]}, and the other cannot be told from it.")
        return y, classes if len(classes) > 1 else np.arange(2).astype(y.dtype)

    def _reweighted(self, training: FitData, eval_sets: list[FitData], y: np.ndarray) -> tuple[FitData, list[FitData]]:
        if self.class_weight is None:
            return training, eval_sets
        weights = class_weights(self.class_weight, y, training.meta_info["weight"])
        weighted = with_class_weights(training, weights)
        return weighted, [
            weighted if rows.is_same(training) else with_class_weights(rows, weights) for rows in eval_sets
        ]

    def _hold_out(self, matrix: DMatrix, fraction: float) -> tuple[DMatrix, DMatrix]:
        codes = matrix.get_label()
        if codes.ndim > 1:
            return matrix.holdout(fraction)
        held_out = stratified_holdout(codes.astype(np.int64), fraction)
        return matrix.slice(np.flatnonzero(~held_out)), matrix.slice(np.flatnonzero(held_out))

    def _labelled_matrix(self, rows: FitData, classes: np.ndarray | None, **more: Any) -> DMatrix:
        if classes is not None:
            one_margin = len(classes) <= 2 and not str(objective_of(vars(self)["objective"])).startswith("multi:")
            order = ClassOrder.of(classes, 1 if one_margin else len(classes))
            meta_info = rows.meta_info | {"base_margin": order.margins_by_code(rows.meta_info["base_margin"])}
            rows = rows._replace(y=self._encode(plain_array(rows.y, "y"), classes), meta_info=meta_info)
        return super()._labelled_matrix(rows, classes, **more)

    def _encode(self, y: Any, classes: np.ndarray) -> np.ndarray:
        codes = {key: code for code, each in enumerate(classes.tolist()) for key in (each, class_name(each))}
        distinct, places = np.unique(column_or_1d(y), return_inverse=True)
        found = [codes.get(each, codes.get(class_name(each))) for each in distinct.tolist()]
        if None in found:
            unknown = distinct.tolist()[found.index(None)]
            raise DataError(f"y has the class {unknown!r}, but the model's classes are {classes.tolist()}.")
        return np.array(found)[places]

    def _training_arguments(self, classes: np.ndarray | None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.objective = vars(self)["objective"]  # forget what an earlier fit chose
        params, functions = super()._training_arguments(classes)
        if classes is not None and len(classes) > 2 and not params["objective"].startswith("multi:"):
            params["objective"] = "multi:softprob"
            self._chosen_objective = None if "obj" in functions else params["objective"]
        if classes is not None and params["objective"].startswith("multi:"):
            params["num_class"] = len(classes)
        return params, functions

    def _set_booster(self, booster: Booster, classes: np.ndarray | None = None) -> None:
        super()._set_booster(booster)
        by_code = _stored_classes(booster) if classes is None else classes
        self.classes_, self._order = np.sort(by_code), ClassOrder.of(by_code, booster.model.outputs)
        if not np.array_equal(by_code, np.arange(len(by_code))):
            # Stored in the model, so that a Booster and the command report the class names too.
            _set_class_names(booster, tuple(map(class_name, by_code)))


def _stored_classes(booster: Booster) -> np.ndarray:
    """The classes in the order of the model's codes."""
    model, stored = booster.model, read_metadata(booster).get("classes")
    if stored is None and model.schema.class_names:
        return _parse_class_names(model.schema.class_names)
    return np.array(stored or range(max(model.outputs, 2)))


def _set_class_names(booster: Booster, names: tuple[str, ...] | None) -> None:
    booster.model.schema = replace(booster.model.schema, class_names=names)
