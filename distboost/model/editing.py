"""Changes that users make to a model, checked so that its file still loads."""

from collections.abc import Sequence
from dataclasses import replace
from types import EllipsisType

import numpy as np

from distboost.data.schema import FEATURE_TYPES, Schema
from distboost.errors import ModelError, ParameterError
from distboost.model.model import OWN_PREFIX, Model
from distboost.model.value_codes import stored_trees
from distboost.params import Params


def set_params(model: Model, params: Params) -> None:
    """As in XGBoost, a new `base_score` replaces the model's own."""
    model.check_outputs(params)
    if model.rounds and (params.booster == "gblinear") != model.is_linear:
        raise ModelError(f"A {model.params.booster} model cannot become a {params.booster} model.")
    if params.base_score is not None and params.base_score != model.params.base_score:
        if len(params.base_score) not in (1, model.outputs):
            raise ParameterError(f"base_score needs one value, or one for each of {model.outputs} outputs.")
        model.base_score = np.full(model.outputs, params.base_score, np.float32)
    model.params = params


def set_attributes(model: Model, attributes: dict[str, object]) -> None:
    """None removes an attribute."""
    if own := [key for key in attributes if key.startswith(OWN_PREFIX)]:
        raise ParameterError(
            f"The attribute {own[0]!r} cannot be set: names that start with {OWN_PREFIX!r} are reserved."
        )
    for key, value in attributes.items():
        if value is None:
            model.attributes.pop(key, None)
        else:
            model.attributes[key] = str(value)


def set_feature_names(model: Model, names: Sequence[str] | None) -> None:
    checked = _one_for_each_feature(model, "feature_names", names)
    if checked and len(set(checked)) < len(checked):
        raise ParameterError("feature_names must all differ.")
    model.schema = replace(model.schema, feature_names=checked)


def set_feature_types(model: Model, types: Sequence[str] | None) -> None:
    checked = _one_for_each_feature(model, "feature_types", types)
    if checked and not set(checked) <= set(FEATURE_TYPES):
        raise ParameterError(f"feature_types must be among {', '.join(FEATURE_TYPES)}.")
    schema = replace(model.schema, feature_types=checked)
    if lost := [feature for feature in schema.categories if not schema.is_categorical(feature)]:
        raise ParameterError(f"{model.feature_name(lost[0])!r} has named categories, so its type must stay 'c'.")
    model.schema = schema


def _one_for_each_feature(model: Model, what: str, texts: Sequence[str] | None) -> tuple[str, ...] | None:
    if texts is None:
        return None
    if isinstance(texts, str) or len(texts) != model.schema.feature_count or not all(isinstance(t, str) for t in texts):
        raise ParameterError(f"{what} must be a list of {model.schema.feature_count} strings, one for each feature.")
    return tuple(map(str, texts))


def without_names(model: Model) -> Model:
    """The model for an array that has the codes of its file. Booleans are numbers, so that dumps keep their splits."""
    schema = model.schema
    types = tuple("c" if schema.is_categorical(feature) else "q" for feature in range(schema.feature_count))
    plain = Schema(schema.feature_count, feature_types=types, class_names=schema.class_names)
    return replace(model, schema=plain, trees=stored_trees(schema, model.trees))


def sliced(model: Model, rounds: int | slice | EllipsisType) -> Model:
    if model.is_linear:
        raise ModelError("A gblinear model cannot be sliced: it keeps only its last weights.")
    rounds = slice(None) if isinstance(rounds, EllipsisType) else rounds
    if not isinstance(rounds, slice):
        if not -model.rounds <= rounds < model.rounds:
            raise IndexError(f"There is no round {rounds}: the model has {model.rounds}, numbered from 0.")
        return model.select_rounds(range(model.rounds)[rounds:][:1])
    if (rounds.stop or 0) > model.rounds:
        raise IndexError(f"The slice ends at round {rounds.stop}, but the model has {model.rounds}.")
    # As in XGBoost and in `iteration_range`, an end of 0 means the last round.
    chosen = range(model.rounds)[rounds.start : rounds.stop or None : rounds.step]
    if not chosen or chosen.step < 0:
        raise ParameterError("A slice must hold at least one round, in ascending order.")
    return model.select_rounds(chosen)
