"""Turning rows into a table of predictions: values, probabilities, classes, margins, leaves or SHAP values."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distboost.data.batch import Batch, Block, Targets
from distboost.errors import ModelError, ParameterError
from distboost.model.model import Model
from distboost.model.prediction import PredictionOptions, predict_batch
from distboost.objectives.registry import make_objective
from distboost.scoring.reasons import Reasons, top_reasons

KINDS = ("value", "probability", "class", "margin", "leaf", "contribution", "interaction")
MAX_COLUMNS = 100_000
PREDICTION = "prediction"

_OUTPUT_KINDS = {"contribution": "contribs", "interaction": "interactions", "probability": "value"}
_WITH_PROBABILITIES = {"multi:softmax": "multi:softprob", "binary:logitraw": "binary:logistic"}
_WITHOUT_REASONS = ("leaf", "contribution", "interaction")
_PREDICTING_CLASSES = ("multi:softmax", "binary:hinge")


@dataclass(frozen=True)
class Scorer:
    """Turns blocks of rows into tables. It is pickled and sent to the workers."""

    model: Model
    kind: str
    iteration_range: tuple[int, int]
    reasons: int = 0

    def width(self) -> int:
        """The number of predicted columns. Raises if the model cannot give this kind of prediction."""
        model, features = self.model, self.model.schema.feature_count
        if self.kind not in KINDS:
            raise ParameterError(f"kind must be one of {', '.join(KINDS)}, not {self.kind!r}.")
        if self.kind in ("probability", "class") and not is_classifier(model):
            raise ModelError(f"A {model.params.objective} model predicts no {self.kind}.")
        if self.kind == "probability" and model.params.objective == "binary:hinge":
            raise ModelError("A binary:hinge model predicts no probability.")
        width = self._predict(Batch(0, np.empty((0, features), np.float32), Targets(0))).shape[1]
        if not width:
            raise ModelError("There are no trees, and so no leaves.")
        if self.reasons:
            if self.kind in _WITHOUT_REASONS:
                raise ParameterError(f"reasons go with a value, probability, class or margin, not with a {self.kind}.")
            model.check_statistics("Explaining a prediction")
            width += 3 * min(self.reasons, features) * len(self._reason_prefixes())
        if width > MAX_COLUMNS:
            raise ParameterError(
                f"That would be {width:,} columns, and a file of predictions holds at most {MAX_COLUMNS:,}. "
                "Booster.predict returns them as an array."
            )
        return width

    def __call__(self, block: Block) -> pa.Table:
        parts, reasons = [], []
        for batch in block.batches():
            parts.append((batch.carried, numbers := self._predict(batch)))
            if self.reasons:
                reasons.append(self._explain(batch, numbers))
        predicted = self._columns(np.concatenate([numbers for _, numbers in parts]))
        if reasons:
            predicted += Reasons.concatenate(reasons).columns(self.model.schema, self._reason_prefixes())
        carried = pa.table({}) if parts[0][0] is None else pa.Table.from_batches([each for each, _ in parts])
        # Pickling a slice would send the whole buffer that it was cut from.
        kept = [column.combine_chunks() for column in carried.columns]
        return pa.table(
            kept + [values for _, values in predicted], carried.column_names + [name for name, _ in predicted]
        )

    def table_of(self, values: np.ndarray) -> pa.Table:
        """From what `Booster.predict` returns, with no NaN. The columns are named as in other tables."""
        model, numbers = self.model, values.reshape(len(values), -1)
        if self._is_class() and is_multiclass(model):
            numbers = numbers == np.arange(model.outputs)
        return pa.table(dict(self._columns(numbers)))

    def _predict(self, batch: Batch) -> np.ndarray:
        """[rows, columns]. For classes, these are the probabilities."""
        kind = "probability" if self._is_class() else self.kind
        from_margins = kind == "probability" and not has_own_probabilities(self.model)
        request = PredictionOptions("margin" if from_margins else _OUTPUT_KINDS.get(kind, kind), self.iteration_range)
        values = predict_batch(self.model, batch, request)
        if kind == "interaction":
            # The bias interacts with nothing, so of its row and column only the corner is kept.
            pairs = values[..., :-1, :-1]
            values = np.concatenate([pairs.reshape(*pairs.shape[:-2], pairs.shape[-1] ** 2), values[..., -1, -1:]], -1)
        values = values.reshape(len(values), math.prod(values.shape[1:]))
        return probabilities(self.model, values) if from_margins else values

    def _explain(self, batch: Batch, numbers: np.ndarray) -> Reasons:
        """Of several classes, the predicted one is explained."""
        model, count = self.model, min(self.reasons, self.model.schema.feature_count)
        classes = numbers.argmax(axis=1) if is_multiclass(model) else None
        return top_reasons(model, batch, self.iteration_range, count, classes)

    def _reason_prefixes(self) -> list[str]:
        outputs = self._output_names(1 if is_multiclass(self.model) else self.model.outputs)
        return ["reason" + name.removeprefix(PREDICTION) for name in outputs]

    def _is_class(self) -> bool:
        return self.kind == "class" or (self.kind == "value" and self.model.params.objective in _PREDICTING_CLASSES)

    def _columns(self, numbers: np.ndarray) -> list[tuple[str, pa.Array]]:
        if self._is_class():
            chosen = self._classes(numbers)
            return list(zip(self._output_names(len(chosen)), chosen, strict=True))
        values = np.ascontiguousarray(numbers.T, np.int32 if self.kind == "leaf" else np.float32)
        columns = list(zip(self._names(len(values)), map(pa.array, values), strict=True))
        if self.reasons and is_multiclass(self.model):  # the class that they are for
            columns += [("predicted_class", self._classes(numbers)[0])]
        elif self.kind == "value" and self.model.schema.class_names:
            own = has_own_probabilities(self.model)
            columns += [("predicted_class", self._classes(numbers if own else probabilities(self.model, numbers))[0])]
        return columns

    def _classes(self, proba: np.ndarray) -> list[pa.Array]:
        codes = np.ascontiguousarray(predicted_classes(self.model, proba).T)
        names = self.model.schema.class_names and pa.array(class_names(self.model))
        return [names.take(column) if names else pa.array(column) for column in codes]

    def _names(self, width: int) -> list[str]:
        model = self.model
        if self.kind == "leaf":
            first = model.trees_before(self.iteration_range[0])
            return [f"leaf_{tree}" for tree in range(first, first + width)]
        if self.kind not in ("contribution", "interaction"):
            return self._output_names(width)
        terms = features = [model.feature_name(feature) for feature in range(model.schema.feature_count)]
        if self.kind == "interaction":
            terms = [f"{first}:{second}" for first in features for second in features]
        suffixes = [name.removeprefix(PREDICTION) for name in self._output_names(model.outputs)]
        return [name for each in suffixes for name in (*(f"{self.kind}{each}_{term}" for term in terms), f"bias{each}")]

    def _output_names(self, count: int) -> list[str]:
        return [PREDICTION] if count == 1 else [f"{PREDICTION}_{name}" for name in output_names(self.model, count)]


def output_names(model: Model, count: int) -> list[str]:
    """Those of the classes or of the label columns, or else numbers."""
    names = class_names(model) if is_multiclass(model) else model.schema.label_names or ()
    return list(names if len(names) == count else map(str, range(count)))


def class_names(model: Model) -> list[str]:
    """`num_class` may exceed the classes that the label had; the extra ones are named by their numbers."""
    named = model.schema.class_names or ()
    return [*named, *map(str, range(len(named), max(model.outputs, 2)))]


def is_classifier(model: Model) -> bool:
    return model.params.objective.startswith(("binary:", "multi:", "reg:logistic")) or bool(model.schema.class_names)


def is_multiclass(model: Model) -> bool:
    return model.params.objective.startswith("multi:")


def has_own_probabilities(model: Model) -> bool:
    return model.params.objective not in _WITH_PROBABILITIES


def probabilities(model: Model, margins: np.ndarray) -> np.ndarray:
    """[rows, outputs], from margins of that shape, for an objective that does not predict probabilities itself."""
    params = model.params.updated({"objective": _WITH_PROBABILITIES[model.params.objective]}, warn=False)
    return make_objective(params).transform(margins.astype(np.float64))


def predicted_classes(model: Model, proba: np.ndarray) -> np.ndarray:
    """The class codes: one column, or one for each label of a multi-label model."""
    return proba.argmax(axis=1, keepdims=True) if is_multiclass(model) else (proba > 0.5).astype(np.int64)
