"""Each row's top reasons: the features whose SHAP contributions to its margin are the largest in size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distboost.data.batch import Batch
from distboost.data.schema import Schema
from distboost.model.model import Model
from distboost.model.prediction import PredictionOptions, predict_batch

_CELLS = 1 << 21  # contributions at a time, so that wide models need little memory
_LATEST_SECOND = 6e10  # of the times that are written as dates: their years have up to four digits


class Explained(NamedTuple):
    values: np.ndarray  # float32[rows, features]
    contributions: np.ndarray  # float32[rows, outputs, features]


def explain_in_parts(model: Model, batch: Batch, iteration_range: tuple[int, int] = (0, 0)) -> Iterator[Explained]:
    """The rows in order. A batch without rows yields one empty part."""
    features, rows = model.schema.feature_count, batch.targets.rows
    request = PredictionOptions("contribs", iteration_range, strict_shape=True)
    for first in range(0, max(rows, 1), step := max(_CELLS // (model.outputs * (features + 1)), 1)):
        part = batch.take(np.arange(first, min(first + step, rows)))
        yield Explained(part.dense(features), predict_batch(model, part, request)[..., :-1])


class Reasons(NamedTuple):
    """Arrays of [explained outputs, reasons, rows], from the largest reason down."""

    features: np.ndarray
    values: np.ndarray
    contributions: np.ndarray  # 0 where a row has no further reason

    @staticmethod
    def concatenate(parts: "list[Reasons]") -> "Reasons":
        return Reasons(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def columns(self, schema: Schema, prefixes: list[str]) -> list[tuple[str, pa.Array]]:
        """Three for each reason: the feature's name, its value as text, and its contribution."""
        columns = []
        for prefix, *arrays in zip(prefixes, *self, strict=True):
            for rank, (features, values, contributions) in enumerate(zip(*arrays, strict=True), 1):
                used, places = np.unique(features, return_inverse=True)
                absent = contributions == 0
                names = pa.array(map(schema.name, used.tolist()), pa.string()).take(pa.array(places, mask=absent))
                columns += [
                    (f"{prefix}_{rank}", names),
                    (f"{prefix}_{rank}_value", _as_text(schema, features, np.where(absent, np.nan, values))),
                    (f"{prefix}_{rank}_contribution", pa.array(contributions, mask=absent)),
                ]
        return columns


def top_reasons(
    model: Model, batch: Batch, iteration_range: tuple[int, int], count: int, classes: np.ndarray | None
) -> Reasons:
    """For every output or, given a class for each row, for that one. Of equal contributions, the first comes first."""
    parts, done = [], 0
    for values, contributions in explain_in_parts(model, batch, iteration_range):
        rows = np.arange(len(values))
        if classes is not None:
            contributions = contributions[rows, classes[done : done + len(rows)]][:, None]
        sizes = np.abs(contributions)
        top = np.empty((*sizes.shape[:2], count), np.intp)
        for rank in range(count):
            top[..., rank] = sizes.argmax(axis=-1)
            np.put_along_axis(sizes, top[..., rank, None], -1, axis=-1)
        found = top, values[rows[:, None, None], top], np.take_along_axis(contributions, top, axis=-1)
        parts.append(Reasons(*(array.transpose(1, 2, 0) for array in found)))
        done += len(rows)
    return Reasons.concatenate(parts)


def _as_text(schema: Schema, features: np.ndarray, values: np.ndarray) -> pa.Array:
    """Each row's value of its feature, as the model saw it. A missing value is null."""
    text = pa.array(values, from_pandas=True).cast(pa.string())
    for feature in np.unique(features).tolist():
        if names := schema.categories.get(feature):
            own = (features == feature) & (values >= 0) & (values < len(names))
            codes, places = np.unique(values[own].astype(np.int64), return_inverse=True)
            written = pa.array([str(names[code]) for code in codes.tolist()], pa.string()).take(places)
        elif schema.time_kinds.get(feature) == "date":
            own = (features == feature) & (np.abs(values) < _LATEST_SECOND)
            times = pa.array(values[own].astype(np.int64), pa.timestamp("s")).cast(pa.string())
            written = pc.replace_substring(times, " 00:00:00", "")
        else:
            continue
        text = pc.replace_with_mask(text, pa.array(own), written)
    return text
