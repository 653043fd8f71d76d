"""A model's or checkpoint's main properties."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypedDict

from distboost.booster import Booster
from distboost.checkpoint.state import ATTRIBUTE as CHECKPOINT
from distboost.data.schema import Category
from distboost.errors import ModelError
from distboost.model.format import ModelFile, read
from distboost.model.importance import IMPORTANCE_TYPES, importances
from distboost.model.model import Model
from distboost.model.preparation import level_type
from distboost.model.value_codes import stored_schema
from distboost.storage import files

_CHECKSUMS = {
    "sound": "sound",
    "absent": "none, as in any file that XGBoost wrote",
    "bad": "BAD: the file was damaged, or changed by another program",
}


class FeatureInfo(TypedDict):
    """How a column becomes the feature: docs/serving.md explains each field."""

    name: str
    type: str
    categories: int | None
    levels: tuple[Category, ...] | None
    codes: tuple[Category, ...] | None
    level_type: str | None
    xgboost_name: str | None


class ModelInfo(TypedDict):
    """What `distboost inspect --json` prints."""

    checkpoint: bool
    checksum: str
    rounds: int
    trees: int
    outputs: int
    best_iteration: int | None
    best_score: float | None
    metrics: dict[str, dict[str, float]]
    labels: tuple[str, ...] | None
    classes: tuple[str, ...] | None
    params: dict[str, Any]
    features: list[FeatureInfo]
    missing: float | str | None  # JSON has no infinity, so that is text
    sparse: bool
    base_margin: tuple[str, ...] | None
    importances: dict[str, dict[str, Any]]
    attributes: dict[str, str]


def read_model_file(path: files.AnyPath) -> ModelFile:
    try:
        return read(files.read_bytes(path))
    except ModelError as error:
        raise ModelError(f"{files.redacted(path)}: {error}") from None


def model_info(model: Model, checksum: str) -> ModelInfo:
    booster, schema = Booster.from_model(model), model.schema
    return {
        "checkpoint": CHECKPOINT in model.attributes,
        "checksum": checksum,
        "rounds": model.rounds,
        "trees": len(model.trees),
        "outputs": model.outputs,
        "best_iteration": getattr(booster, "best_iteration", None),
        "best_score": getattr(booster, "best_score", None),
        "metrics": {
            name: {metric: values[-1] for metric, values in metrics.items() if values}
            for name, metrics in booster.evaluation_log.items()
        },
        "labels": schema.label_names,
        "classes": schema.class_names,
        "params": model.params.stored(),
        "features": list(_features(model)),
        "missing": schema.missing if math.isfinite(schema.missing or 0) else str(schema.missing),
        "sparse": schema.sparse,
        "base_margin": schema.margin_names,
        "importances": _importances(model),
        "attributes": booster.attributes(),
    }


def overview(info: ModelInfo) -> list[tuple[str, str]]:
    """The main properties, as (label, text) pairs."""
    best, classes = info["best_iteration"], info["classes"] or ()
    lines = {
        "File": "a checkpoint, which training can resume from" if info["checkpoint"] else "a model",
        "Checksum": _CHECKSUMS[info["checksum"]],
        "Objective": info["params"]["objective"],
        "Rounds": f"{info['rounds']:,}",
        "Trees": f"{info['trees']:,}",
        "Features": f"{len(info['features']):,}",
        "Label": ", ".join(info["labels"] or ()),
        "Classes": ", ".join(classes) + " (positive)" * (len(classes) == 2 and info["outputs"] == 1),
        "Missing marker": "" if info["missing"] is None else f"{float(info['missing']):g}",
        "Base margin": ", ".join(info["base_margin"] or ()),
        "Best round": "" if best is None else f"{best + 1:,} (best_iteration {best})",
        "Best score": "" if info["best_score"] is None else f"{info['best_score']:.6g}",
    }
    for name, metrics in info["metrics"].items():
        lines |= {f"Last {name}-{metric}": f"{value:.6g}" for metric, value in metrics.items()}
    return [(name, text) for name, text in lines.items() if text]


def _features(model: Model) -> Iterator[FeatureInfo]:
    schema, stored = model.schema, stored_schema(model.schema)
    for index in range(schema.feature_count):
        levels = schema.categories.get(index)
        yield {
            "name": model.feature_name(index),
            "type": "category" if schema.is_categorical(index) else schema.time_kinds.get(index, "number"),
            "categories": len(levels or ()) or None,
            "levels": levels,
            "codes": levels if levels is None or schema.value_is_code(index) else tuple(range(len(levels))),
            "level_type": level_type(stored, index),
            "xgboost_name": stored.feature_names[index] if stored.feature_names else None,
        }


def _importances(model: Model) -> dict[str, dict[str, Any]]:
    found = {}
    for kind in IMPORTANCE_TYPES:
        with suppress(ModelError):  # linear models, and old files with vector leaves, have only weights
            found[kind] = importances(model, kind)
    return found
