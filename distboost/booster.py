"""`Booster`: a model behind XGBoost's interface."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distboost.data.category_lists import Categories
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.errors import ModelError, ParameterError, require
from distboost.model import dump, editing, importance
from distboost.model.config import read_config, write_config
from distboost.model.format import CHECKSUM, dump_chunks, dumps, format_for, loads, read
from distboost.model.model import HISTORY, Model
from distboost.model.node_table import node_table
from distboost.model.prediction import PredictionOptions, predict_data
from distboost.model.preparation import prepare
from distboost.model.value_codes import stored_schema
from distboost.objective import for_round
from distboost.params import GivenParams, Params
from distboost.storage import files

if TYPE_CHECKING:
    from distboost.engine.stepping import Stepper

ModelSource = files.AnyPath | bytes | bytearray | memoryview
EvaluationLog = dict[str, dict[str, list[float]]]

# `load_model` takes these from the file, even if the booster was given other values before.
_PARAMS_FROM_FILE = ("base_score", "booster", "num_class", "num_parallel_tree", "num_target", "objective")


class Booster:
    """A trained model, or one to train with `update`.

    `model_file` is a path, a URI, the bytes of a file or a Booster, XGBoost's too; `params` then override its own.
    `cache` lets an untrained booster predict its starting score, which a custom training loop needs in its first round.
    """

    def __init__(
        self,
        params: GivenParams = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "ModelSource | Booster | None" = None,
    ) -> None:
        self._cache = list(cache or ())
        self._stepper: Stepper | None = None
        self._untrained = model_file is None
        if model_file is None:
            self.model = Model(Schema(0), Params.parse(params), np.zeros(1, np.float32))
        else:
            self.model = model_file._trained().copy() if isinstance(model_file, Booster) else _load(model_file)
            self.set_param(params)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """A view of `model`, which follows its changes."""
        booster = cls.__new__(cls)
        booster.model, booster._cache, booster._stepper, booster._untrained = model, [], None, False
        return booster

    def _trained(self) -> Model:
        if not self._untrained:
            return self.model
        if not self._cache:
            raise ModelError("This Booster has no model yet: train it with update, or call load_model.")
        return self._stepping().untrained(self.model.params, self._cache[0])

    # Prediction

    def predict(
        self,
        data: Any,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predict for a DMatrix, or for any data that one takes. Columns are matched by name where there are names."""
        model = self._trained()
        asked = {"leaf": pred_leaf, "contribs": pred_contribs, "interactions": pred_interactions}
        kinds = [kind for kind, wanted in asked.items() if wanted] or ["margin" if output_margin else "value"]
        if len(kinds) > 1:
            raise ParameterError("Only one of pred_leaf, pred_contribs and pred_interactions can be set.")
        if approx_contribs and not (pred_contribs or pred_interactions):
            raise ParameterError("approx_contribs needs pred_contribs or pred_interactions.")
        if training and model.params.booster == "dart":
            from distboost.boosters.dart import without_dropped  # imports numba

            model = without_dropped(model)
        request = PredictionOptions(kinds[0], iteration_range, strict_shape, approx_contribs)
        return predict_data(model, data, request, by_name=validate_features)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float | None = None,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predict values or margins. Several threads may call this at once."""
        if predict_type not in ("value", "margin"):
            raise ParameterError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        request = PredictionOptions(predict_type, iteration_range, strict_shape)
        return predict_data(
            self._trained(), data, request, by_name=validate_features, missing=missing, base_margin=base_margin
        )

    def prepare(self, data: Any) -> Any:
        """The pandas frame from which XGBoost predicts, with this model's file, what `predict` does from `data`."""
        return prepare(self._trained().schema, data)

    # Training one round at a time

    def update(self, dtrain: DMatrix, iteration: int = 0, fobj: Callable[..., Any] | None = None) -> None:
        """Add one round. Sampling depends on the number of rounds in the model, not on `iteration`."""
        self._add_round(dtrain, for_round(fobj, iteration))

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int = 0,
        grad: Any = None,
        hess: Any = None,
        *,
        fobj: Callable[..., Any] | None = None,
    ) -> None:
        """Add one round from the given gradients and hessians, or from those of a custom objective."""
        from distboost.engine.custom import GivenGradients  # prediction does not need the engine

        if (grad is None, hess is None) != (fobj is not None,) * 2:
            raise ParameterError("boost needs grad and hess, or else fobj: call boost(dtrain, iteration, grad, hess).")
        self._add_round(dtrain, for_round(fobj, iteration) or GivenGradients(grad, hess))

    def _add_round(self, dtrain: DMatrix, objective: Any) -> None:
        from distboost.engine.checks import on_available_device  # prediction does not need the engine

        self.model.params = on_available_device(self.model.params, None)
        trained = self._stepping().boost(None if self._untrained else self.model, self.model.params, dtrain, objective)
        trained.attributes = self.model.user_attributes()  # a history would no longer end at the last round
        self.model, self._untrained, self._cache = trained, False, []

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """XGBoost's line of "set-metric:value" fields. `feval` gets margins unless `output_margin` is false."""
        results = self._stepping().evaluate(self._trained(), [matrix for matrix, _ in evals]) if evals else []
        fields = [f"[{iteration}]"]
        for (matrix, name), values in zip(evals, results, strict=True):
            rows = matrix.as_trained(self.model.schema) if feval else matrix
            custom = feval(self.predict(rows, output_margin), rows) if feval else []
            custom = custom if isinstance(custom, list) else [custom]
            fields += [f"{name}-{metric}:{float(value)!r}" for metric, value in values + custom]
        return "\t".join(fields)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Free the rows that `update` and `eval` keep."""
        self._stepper, self._cache = None, []
        return self

    def _stepping(self) -> "Stepper":
        from distboost.engine.stepping import Stepper  # prediction does not need the engine

        if self._stepper is None or self._stepper.nthread != self.model.params.nthread:
            self._stepper = Stepper(self.model.params.nthread)
        return self._stepper

    # Parameters and attributes

    def set_param(self, params: GivenParams | str, value: Any = None) -> None:
        """Takes a dict, a list of pairs, or a name and its value."""
        self._set_params(self.model.params.updated({params: value} if isinstance(params, str) else params))

    def save_config(self) -> str:
        return write_config(self.model)

    def load_config(self, config: str) -> None:
        self._set_params(self.model.params.updated(read_config(config), warn=False))

    def _set_params(self, params: Params) -> None:
        if self._untrained:
            self.model.params = params
        else:
            editing.set_params(self.model, params)

    def attr(self, key: str) -> str | None:
        return self.attributes().get(key)

    def attributes(self) -> dict[str, str]:
        return self.model.user_attributes()

    def set_attr(self, **attributes: object) -> None:
        """Store each value as text, or remove the attribute if it is None."""
        editing.set_attributes(self.model, attributes)

    @property
    def best_iteration(self) -> int:
        return int(self._early_stopping_attr("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int | None) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._early_stopping_attr("best_score"))

    @best_score.setter
    def best_score(self, score: float | None) -> None:
        self.set_attr(best_score=score)

    def _early_stopping_attr(self, name: str) -> str:
        if name not in self.model.attributes:
            raise AttributeError(f"`{name}` is only defined when early stopping is used.")
        return self.model.attributes[name]

    @property
    def evaluation_log(self) -> EvaluationLog:
        """`{set: {metric: [values]}}`, ending at the model's last round. It is saved with the model."""
        return json.loads(self.model.attributes.get(HISTORY, "{}"))

    @evaluation_log.setter
    def evaluation_log(self, log: EvaluationLog) -> None:
        self.model.attributes.pop(HISTORY, None)
        if log:
            self.model.attributes[HISTORY] = json.dumps(log, separators=(",", ":"), ensure_ascii=False)

    # Features, importances and dumps

    def num_boosted_rounds(self) -> int:
        return self.model.rounds

    def num_features(self) -> int:
        return self._trained().schema.feature_count

    @property
    def feature_names(self) -> list[str] | None:
        return _as_list(self.model.schema.feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        editing.set_feature_names(self.model, names)

    @property
    def feature_types(self) -> list[str] | None:
        return _as_list(self.model.schema.feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        editing.set_feature_types(self.model, types)

    @property
    def class_names(self) -> list[str] | None:
        """The classes of a text label, by code. With two, predictions are the probability of the second."""
        return _as_list(self.model.schema.class_names)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The names of the codes in dumps. Unlike in XGBoost, `to_arrow` works without `export_to_arrow`."""
        return Categories(stored_schema(self._trained().schema))

    def get_score(self, fmap: files.AnyPath = "", importance_type: str = "weight") -> dict[str, Any]:
        """Each used feature's weight (number of splits), gain, cover, total_gain or total_cover."""
        return importance.importances(self._with_feature_map(fmap), importance_type)

    def get_fscore(self, fmap: files.AnyPath = "") -> dict[str, Any]:
        return self.get_score(fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: files.AnyPath = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        table = importance.split_value_histogram(self._with_feature_map(fmap), feature, bins)
        if not as_pandas:
            return table
        return require("pandas", purpose="as_pandas=True").DataFrame(table, columns=["SplitValue", "Count"])

    def get_dump(self, fmap: files.AnyPath = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree as "text", "json" or "dot". Dumps cannot be loaded."""
        return dump.dump(self._with_feature_map(fmap), dump_format, with_stats)

    def dump_model(
        self, fout: Any, fmap: files.AnyPath = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write the dump to a path or to an open text file."""
        text = dump.dump_file(self._with_feature_map(fmap), dump_format, with_stats)
        if isinstance(fout, str | os.PathLike):
            files.write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: files.AnyPath = "") -> Any:
        return node_table(self._with_feature_map(fmap))

    def _with_feature_map(self, fmap: files.AnyPath) -> Model:
        return dump.with_feature_map(self._trained(), fmap)

    # Files, copies and slices

    def save_model(self, fname: files.AnyPath) -> None:
        """Write JSON if the name ends in .json, else UBJSON. The file is replaced atomically."""
        files.write_atomically(fname, *dump_chunks(self._trained(), format_for(files.split(fname)[1])))

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        return bytearray().join(dump_chunks(self._trained(), raw_format))

    def load_model(self, fname: ModelSource) -> None:
        """Replace the model. Threads and device stay, and so do the parameters given to a booster that had no model."""
        model, mine = _load(fname), self.model.params
        given = {
            name: value for name, value in mine.given().items() if self._untrained and name not in _PARAMS_FROM_FILE
        }
        editing.set_params(model, model.params.updated(given | mine.runtime(), warn=False))
        self.model, self._untrained = model, False
        self.reset()

    def to_xgboost(self, *, names: bool = True) -> Any:
        """A copy as an `xgboost.Booster`, for tools that insist on one. `prepare` gives the input that it needs.

        Without `names`, it knows features by position and categories by code, as ONNX and Treelite need.
        """
        xgboost, model = require("xgboost", purpose="to_xgboost"), self._trained()
        file = dumps(model if names else editing.without_names(model), "ubj")
        booster = xgboost.Booster({"nthread": model.params.nthread}, model_file=bytearray(file))
        booster.set_attr(**{CHECKSUM: None})  # it would not match a file that XGBoost writes
        return booster

    def copy(self) -> Self:
        other = self.from_model(self.model.copy())
        other._untrained, other._cache = self._untrained, self._cache
        return other

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        if self._untrained:
            return {"params": self.model.params.given(), "attributes": self.attributes()}
        return {"params": self.model.params.runtime(), "file": dumps(self.model, "ubj")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Booster.__init__(self, model_file=state.get("file"))
        self._set_params(self.model.params.updated(state["params"], warn=False))
        self.set_attr(**state.get("attributes", {}))

    def __getitem__(self, rounds: Any) -> Self:
        """A model of one round or a slice of rounds, without `best_iteration` and the history."""
        return self.from_model(editing.sliced(self._trained(), rounds))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.model.rounds))

    def __repr__(self) -> str:
        params = self.model.params
        return f"<Booster: {params.booster}, {params.objective}, {self.model.rounds} rounds>"


def _load(source: ModelSource) -> Model:
    if hasattr(source, "save_raw"):  # XGBoost's own Booster. It writes the file anew, so no checksum can match
        return read(source.save_raw()).model
    if isinstance(source, bytes | bytearray | memoryview):
        return loads(bytes(source) if isinstance(source, memoryview) else source)
    if not isinstance(source, str | os.PathLike):
        raise ParameterError(f"A model must be a path, a URI or bytes, not a {type(source).__name__}.")
    try:
        return loads(files.read_bytes(source))
    except OSError as error:
        raise ModelError(f"Cannot read the model {files.redacted(source)}: {error.strerror or error}") from error
    except ModelError as error:
        raise type(error)(f"{files.redacted(source)}: {error}") from None


def _as_list(texts: tuple[str, ...] | None) -> list[str] | None:
    return None if texts is None else list(texts)
