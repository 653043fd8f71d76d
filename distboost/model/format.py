"""Model files: XGBoost's JSON and UBJSON, whose string attributes hold a checksum and what XGBoost has no field for."""

import codecs
import contextlib
import json
import os
import warnings
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import xxhash

from distboost.data.schema import MAX_FEATURES
from distboost.errors import ModelError, ParameterError
from distboost.model.booster_format import StoredBooster, write_booster
from distboost.model.document import ENCODINGS, Document, count, decode, decode_file, floats, integers, is_text, member
from distboost.model.model import OWN_PREFIX, Model
from distboost.model.objective_format import (
    parameter_text,
    read_objective_params,
    read_objective_state,
    write_objective,
)
from distboost.model.schema_format import read_extras, read_schema, write_extras
from distboost.model.tree_format import encode_trees
from distboost.model.ubjson import Bytes
from distboost.model.value_codes import restored_trees, stored_schema, stored_trees
from distboost.params import Params

FORMAT_VERSION = 2
_READABLE_VERSIONS = ("1", "2")
XGBOOST_VERSION = [3, 4, 0]  # the fields mean what they do in this version
MAX_OUTPUTS = 100_000

CHECKSUM, _FORMAT, _PARAMS, _SCHEMA = (OWN_PREFIX + name for name in ("checksum", "format", "params", "schema"))
_BLANK_CHECKSUM = "0" * 32
# Marks the place of the trees while the rest is encoded. No other part of a file can contain it.
_TREES = os.urandom(16)


class FormatVersionError(ModelError):
    """The file is valid, but from a later distboost."""


Checksum = Literal["sound", "absent", "bad"]  # as `inspect --json` prints it; "sound" means valid


class ModelFile(NamedTuple):
    model: Model
    checksum: Checksum


def format_for(path: str | os.PathLike[str]) -> str:
    return "json" if os.fspath(path).lower().endswith(".json") else "ubj"


def dumps(model: Model, file_format: str) -> bytes:
    return b"".join(dump_chunks(model, file_format))


def dump_chunks(model: Model, file_format: str) -> list[bytes]:
    """The file in chunks. Each tree is encoded only once, however often a growing model is saved."""
    if file_format not in ENCODINGS:
        raise ParameterError(f"The format of a model must be 'json' or 'ubj', not {file_format!r}.")
    extras = write_extras(model.schema)
    model = replace(model, schema=stored_schema(model.schema), trees=stored_trees(model.schema, model.trees))
    head, has_trees, tail = ENCODINGS[file_format].encode(_write_document(model, extras)).partition(_TREES)
    trees = encode_trees(model.trees, file_format, _tree_feature_count(model)) if has_trees else []
    chunks = [head, *trees, tail]
    checksum = xxhash.xxh3_128()
    for chunk in chunks:
        checksum.update(chunk)
    chunks[0] = head.replace(_BLANK_CHECKSUM.encode(), checksum.hexdigest().encode(), 1)
    return chunks


def _tree_feature_count(model: Model) -> str:
    """Before 3.1, XGBoost silently reads a list of base scores as 0.5. This field makes it refuse the file instead.

    Those versions reject text after a tree's `num_feature`, and quote it in their error. Later ones read the number.
    """
    return f"{model.schema.feature_count}{'' if model.has_one_base_score else ' (needs XGBoost 3.1 or later)'}"


def _write_document(model: Model, schema_extras: str) -> Document:
    own = {
        _FORMAT: str(FORMAT_VERSION),
        _PARAMS: json.dumps(model.params.stored(), sort_keys=True, ensure_ascii=False),
        _SCHEMA: schema_extras,
    }
    sizes = write_sizes(model)
    if model.is_linear or model.has_one_base_score:
        sizes["base_score"] = _scientific(model.base_score[0])  # the form that every XGBoost reads
    learner = {
        # The checksum comes first, so that no other text can be mistaken for it.
        "attributes": {CHECKSUM: _BLANK_CHECKSUM, **dict(sorted((model.attributes | own).items()))},
        "feature_names": list(model.schema.feature_names or ()),
        "feature_types": list(model.schema.feature_types or ()),
        "gradient_booster": write_booster(model, _TREES),
        "learner_model_param": sizes,
        "objective": write_objective(model.params, model.objective_state),
    }
    return {"learner": learner, "version": XGBOOST_VERSION}


def write_sizes(model: Model) -> dict[str, str]:
    scores = np.full_like(model.base_score, model.base_score[0]) if model.is_linear else model.base_score
    classes = model.params.num_class == model.outputs
    return {
        "base_score": parameter_text([_scientific(score) for score in scores]),
        "boost_from_average": "0",
        "num_class": str(model.outputs if classes else 0),
        "num_feature": str(model.schema.feature_count),
        "num_target": str(1 if classes else model.outputs),
    }


def _scientific(number: np.float32) -> str:
    return np.format_float_scientific(number, trim="-", exp_digits=1).upper().replace("+", "")


def loads(data: Bytes) -> Model:
    model, checksum = read(data)
    if checksum == "bad":
        warnings.warn(
            "The model file's checksum does not match: it was damaged, or another program has changed it since "
            "distboost saved it. Its stored parameters and training history are ignored.",
            stacklevel=2,
        )
    return model


def read(data: Bytes) -> ModelFile:
    """A model, and whether its file is as distboost saved it. If it is not, only XGBoost's fields are used."""
    _refuse_other_files(data)
    try:
        document = decode_file(data)
        attributes = member(member(document, "learner", dict), "attributes", dict)
        if not all(map(is_text, [*attributes, *attributes.values()])):
            raise ModelError("an attribute is not text")
        checksum = _verify(data, attributes.get(CHECKSUM))
    except ModelError as error:
        raise _damaged(error) from None
    if checksum == "sound" and attributes.get(_FORMAT) not in _READABLE_VERSIONS:
        raise FormatVersionError(
            f"The model file has format version {attributes.get(_FORMAT)}, but this distboost reads up to version "
            f"{FORMAT_VERSION}. Upgrade distboost."
        )
    try:
        return ModelFile(_read_model(document, attributes, checksum == "sound"), checksum)
    except (ModelError, ParameterError) as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> ModelError:
    return ModelError(f"The model file is damaged or inconsistent: {str(error).rstrip('.')}.")


def _refuse_other_files(data: Bytes) -> None:
    if not data:
        raise ModelError("The model file is empty.")
    if data.startswith(b"\x80"):
        raise ModelError("This looks like a pickle, which distboost never loads as a model. Save it with save_model.")
    if b"{" not in data[:16]:
        raise ModelError(
            "This is not a model in XGBoost's JSON or UBJSON format. If it is in the binary format of XGBoost before "
            "2.1, load it with XGBoost 3.0 or earlier and save it under a name that ends in .json."
        )


def _verify(data: Bytes, stored: str | None) -> Checksum:
    if stored is None:
        return "absent"
    if (place := data.find(stored.encode())) < 0:
        return "bad"
    # Editors add a byte-order mark and a last newline. A view leaves them out without a copy of the file.
    end = len(data.rstrip()) if data[-1:].isspace() else len(data)
    checksum = xxhash.xxh3_128(data[:place].removeprefix(codecs.BOM_UTF8) + _BLANK_CHECKSUM.encode())
    checksum.update(memoryview(data)[place + len(_BLANK_CHECKSUM) : end])
    return "sound" if checksum.hexdigest() == stored else "bad"


def _read_model(document: Document, attributes: dict[str, str], trusted: bool) -> Model:
    learner = document["learner"]
    sizes, objective = member(learner, "learner_model_param", dict), member(learner, "objective", dict)
    booster = StoredBooster(member(learner, "gradient_booster", dict))
    classes, targets = count(sizes, "num_class", 0, MAX_OUTPUTS), count(sizes, "num_target", 1, MAX_OUTPUTS)
    features = count(sizes, "num_feature", most=MAX_FEATURES)
    if classes > 1 and targets > 1:
        raise ModelError("it has several classes and several targets")
    given: dict[str, Any] = read_objective_params(objective) | booster.params()
    if classes > 1:
        given.setdefault("num_class", classes)
    model = Model(
        read_schema(learner, booster.categories, features, integers(document, "version").tolist()),
        Params.parse(decode(member(attributes, _PARAMS, str).encode()) if trusted else given, warn=False),
        _read_base_score(member(sizes, "base_score", str), max(classes, targets, 1)),
        objective_state=read_objective_state(objective),
        attributes={key: text for key, text in attributes.items() if key not in (CHECKSUM, _FORMAT, _PARAMS, _SCHEMA)},
    )
    model.check_outputs(model.params)
    booster.fill(model)
    if trusted and attributes[_FORMAT] == "1":
        model.starts_from_gaps = model.is_linear and model.params.objective == "reg:expectileerror"
    if not trusted:
        model.attributes = model.user_attributes()
    # The labels still mean the same after XGBoost has edited a model, so their names stay if they still fit.
    # If it has added splits that do not fit a value-coded feature, that feature's numbers stay its codes.
    for by_value in (True, False):
        with contextlib.suppress(ModelError):
            extras, format_1 = member(attributes, _SCHEMA, str), attributes.get(_FORMAT) == "1"
            schema = read_extras(model.schema, extras, model.outputs, format_1=format_1, by_value=by_value)
            model.schema, model.trees = schema, restored_trees(schema, model.trees)
            break
    return model


def _read_base_score(text: str, outputs: int) -> np.ndarray:
    try:
        scores = [float(score) for score in text.strip("[]").split(",")]
    except ValueError:
        raise ModelError(f"'base_score' is {text[:40]!r}") from None
    return floats({"base_score": scores * outputs if len(scores) == 1 else scores}, "base_score", outputs, finite=True)
