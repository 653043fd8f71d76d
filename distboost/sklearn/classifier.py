"""Classification."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from distboost.booster import Booster
from distboost.data.labels import class_name
from distboost.errors import DataError
from distboost.scoring.classes import has_own_probabilities, likeliest, probabilities
from distboost.sklearn.base import Rounds, XGBModel, read_notes


class XGBClassifier(ClassifierMixin, XGBModel):
    """Gradient boosting for classes of any type, text included. A y with several columns of 0 and 1 is multi-label."""

    _kind = "classifier"
    _default_objective = "binary:logistic"

    def __init__(self, *, objective: Any = _default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> np.ndarray:
        """The likeliest class of each row. The options are those of `predict_proba`."""
        if output_margin:
            return super().predict(X, output_margin=True, **options)
        codes = likeliest(self.get_booster().model, self._probabilities(X, **options))
        return self.classes_[codes[:, 0]] if codes.shape[1] == 1 else codes

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """A column for each of `classes_`; for a multi-label model, a column for each label."""
        chances = self._probabilities(X, validate_features, base_margin, iteration_range)
        return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _probabilities(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        model = self.get_booster().model
        own = has_own_probabilities(model)
        values = self._predict(
            X, iteration_range, base_margin, validate_features, output_margin=not own, strict_shape=True
        )
        return values if own else probabilities(model, values)

    def _read_target(self, y: Any, earlier: Booster | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_classification_targets(y)
        if y.ndim == 2 and y.shape[1] > 1:
            return y, None
        y = column_or_1d(y, warn=True)
        if earlier is not None:
            classes = _stored_classes(earlier)
            _name_classes(earlier, None)  # training gets codes
            return y, classes
        classes = np.unique(y)
        if len(classes) < 2 and classes[0] not in (0, 1):
            raise DataError(f"y holds only one class, {classes[0]}, and the other cannot be told from it.")
        return y, classes if len(classes) > 1 else np.arange(2).astype(y.dtype)

    def _encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        if classes is None:
            return np.asarray(y)
        codes = {each: code for code, each in enumerate(classes.tolist())}
        distinct, places = np.unique(column_or_1d(y), return_inverse=True)
        found = [codes.get(each, codes.get(class_name(each))) for each in distinct.tolist()]
        if None in found:
            unknown = distinct.tolist()[found.index(None)]
            raise DataError(f"y has the class {unknown!r}, but the model's classes are {classes.tolist()}.")
        return np.array(found)[places]

    def _training_arguments(self, classes: np.ndarray | None) -> tuple[dict[str, Any], dict[str, Any]]:
        params, functions = super()._training_arguments(classes)
        if classes is not None and len(classes) > 2 and not params["objective"].startswith("multi:"):
            params["objective"] = "multi:softprob"
        if classes is not None and params["objective"].startswith("multi:"):
            params["num_class"] = len(classes)
        return params, functions

    def _adopt(self, booster: Booster, classes: np.ndarray | None = None) -> None:
        super()._adopt(booster)
        self.classes_ = _stored_classes(booster) if classes is None else classes
        if not np.array_equal(self.classes_, np.arange(self.n_classes_)):
            # The names then come back wherever the model goes, the command line included.
            _name_classes(booster, tuple(map(class_name, self.classes_)))


def _stored_classes(booster: Booster) -> np.ndarray:
    model = booster.model
    return np.array(read_notes(booster).get("classes") or model.schema.class_names or range(max(model.outputs, 2)))


def _name_classes(booster: Booster, names: tuple[str, ...] | None) -> None:
    booster.model.schema = replace(booster.model.schema, class_names=names)
