"""The result of `evaluate` as plain data, which is also what `distboost eval --json` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distboost.engine.evaluation import Scores, Segment
from distboost.model.model import Model
from distboost.scoring.scorer import class_names, output_names


def plain_scores(model: Model, scores: Scores, *, weighted: bool) -> dict[str, Any]:
    """A model of several label columns has a confusion matrix for each, as in "confusion:label"."""
    plain: dict[str, Any] = {}
    for name, value in scores.items():
        if not isinstance(value, np.ndarray):
            plain[name] = value
            continue
        names = [name] if len(value) == 1 else [f"{name}:{label}" for label in output_names(model, len(value))]
        for each, matrix in zip(names, value if weighted else value.astype(np.int64), strict=True):
            classes = class_names(model)[: len(matrix)]
            rows = (dict(zip(classes, row, strict=True)) for row in matrix.tolist())
            plain[each] = dict(zip(classes, rows, strict=True))
    return plain


def plain_segments(model: Model, segments: Sequence[Segment], *, weighted: bool) -> list[dict[str, Any]]:
    return [
        {"segment": each.values, "rows": each.rows} | plain_scores(model, each.scores, weighted=weighted)
        for each in segments
    ]


def segment_names(values: dict[str, str | None]) -> list[str]:
    """For people to read."""
    return ["(missing)" if value is None else value for value in values.values()]


def segments_table(segments: Sequence[dict[str, Any]]) -> pa.Table:
    """From `plain_segments`. Each cell of a confusion matrix is a column, as in "confusion:actual:predicted"."""
    names, _ = zip(*_cells(segments[0]), strict=True)
    columns = zip(*([value for _, value in _cells(each)] for each in segments), strict=True)
    return pa.table([pa.array(column) for column in columns], list(names))


def _cells(nested: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from _cells(value, "" if prefix + name == "segment" else f"{prefix}{name}:")
        else:
            yield prefix + name, value
