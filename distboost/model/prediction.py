"""Predictions of each kind, in XGBoost's shapes: for one batch of rows, or for a data set on several threads."""

import math
import operator
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distboost.data.arguments import missing_value
from distboost.data.batch import Batch, Targets
from distboost.data.dataset import describe
from distboost.data.decoding.base import NeedsInspection
from distboost.data.decoding.positional import array_markers, check_seconds
from distboost.data.matrix import DMatrix
from distboost.data.sources.base import is_dict_of_columns, is_instance, is_keyed
from distboost.errors import ModelError, ParameterError
from distboost.model.model import Model
from distboost.model.predictor import (
    FeatureValues,
    add_margins,
    check_feature_count,
    check_margin_columns,
    find_leaves,
    row_count,
    slice_rows,
)
from distboost.objectives.base import Objective
from distboost.objectives.registry import make_objective
from distboost.params import Params
from distboost_actors import usable_cores
from distboost_actors.thread_pool import ThreadPool

_PREDICTION_TYPES = ("value", "margin", "leaf", "contribs", "interactions")

_CELLS_AT_ONCE = 1 << 20  # of input or output: bounds the working memory, and the wait for Ctrl-C
_WORK_FOR_A_THREAD = 200_000  # rows times trees; less would not pay for starting a thread
_WORK_OF_EXPLAINING = 50
_FEATURES_OF_A_TREE = 64  # roughly


class PredictionOptions(NamedTuple):
    kind: str = "value"
    iteration_range: tuple[int, int] = (0, 0)  # half-open, in rounds; an end of 0 means the last
    strict_shape: bool = False
    approximate: bool = False  # for contributions and interactions


def predict_batch(model: Model, batch: Batch, request: PredictionOptions) -> np.ndarray:
    """float32, in XGBoost's shapes, with rows on the first axis. It runs on the calling thread."""
    return predict_values(model, batch.values, batch.targets.base_margin, request)


def predict_values(
    model: Model, values: FeatureValues, base_margin: np.ndarray | None, request: PredictionOptions
) -> np.ndarray:
    if request.kind not in _PREDICTION_TYPES:
        raise ParameterError(
            f"The kind of prediction must be one of {', '.join(_PREDICTION_TYPES)}, not {request.kind!r}."
        )
    trees = _chosen_trees(model, request.iteration_range)
    if request.kind == "leaf":
        return _predict_leaves(model, values, trees, request)
    cached = _objective_of(model)
    if base_margin is not None:
        check_margin_columns(len(base_margin), model.outputs)
    start = cached.start if base_margin is None else base_margin
    if request.kind in ("value", "margin"):
        margins = np.empty((model.outputs, row_count(values)))
        margins[...] = start
        add_margins(model, values, margins, trees.start, trees.stop)
        out = cached.objective.transform(margins.T) if request.kind == "value" else margins.T.astype(np.float32, "C")
    else:
        from distboost.model.shap import explain

        out = explain(model, values, trees, start, pairs=request.kind == "interactions", exact=not request.approximate)
    return out[:, 0] if out.shape[1] == 1 and not request.strict_shape else out


def _chosen_trees(model: Model, iteration_range: Any) -> range:
    try:
        first, last = map(operator.index, iteration_range)
    except (TypeError, ValueError):
        raise ParameterError(f"iteration_range must be two whole numbers, not {iteration_range!r}.") from None
    last = last or model.rounds
    if not 0 <= first <= last <= model.rounds:
        raise ParameterError(f"iteration_range ({first}, {last}) is not within the model's {model.rounds} rounds.")
    if last - first < model.rounds and model.is_linear:
        warnings.warn("iteration_range is not used: a gblinear model keeps only its last weights.", stacklevel=2)
    return range(model.trees_before(first), model.trees_before(last))


def _predict_leaves(model: Model, values: FeatureValues, trees: range, request: PredictionOptions) -> np.ndarray:
    if model.is_linear:
        raise ModelError("A gblinear model has no leaves.")
    leaves = find_leaves(model, values, trees.start, trees.stop)
    if not request.strict_shape:
        return leaves[:, 0] if len(trees) == 1 else leaves
    first, last = request.iteration_range
    sizes = np.diff([0, *model.round_ends])[first : last or None]
    groups = len(set(model.tree_outputs[trees.start : trees.stop])) or 1
    if len(set(sizes)) > 1 or (sizes % groups).any():
        raise ModelError("strict_shape needs the same number of trees in every round.")
    return leaves.reshape(len(leaves), len(sizes), groups, sizes[0] // groups if len(sizes) else 1)


class _CachedObjective(NamedTuple):
    params: Params
    base_score: bytes
    objective: Objective
    start: np.ndarray  # float64[outputs, 1]


# Making these takes longer than predicting a row.
_cached_objectives: weakref.WeakKeyDictionary[Model, _CachedObjective] = weakref.WeakKeyDictionary()


def _objective_of(model: Model) -> _CachedObjective:
    cached = _cached_objectives.get(model)
    if cached is None or cached.params is not model.params or cached.base_score != model.base_score.tobytes():
        start = model.start_margins().astype(np.float64)[:, None]
        cached = _cached_objectives[model] = _CachedObjective(
            model.params, model.base_score.tobytes(), make_objective(model.params), start
        )
    return cached


def predict_data(
    model: Model, data: Any, request: PredictionOptions, *, by_name: bool = True, **options: Any
) -> np.ndarray:
    """`data` is a DMatrix, or anything that one takes, along with its `options`."""
    missing = missing_value(options.get("missing"))
    has_shortcuts = options.get("base_margin") is None and options.get("feature_types") is None
    if is_keyed(data):
        from distboost.data.decoding.records import unambiguous  # imports pyarrow
        from distboost.model.records import RecordReader

        data = unambiguous(data, model.schema)
        by_name = by_name or not is_dict_of_columns(data)  # the keys of records have no positions
        if has_shortcuts and by_name and missing in (None, model.schema.missing):
            with suppress(NeedsInspection):
                values = RecordReader.of(model).read(data)
                return _predict_rows(model, request, len(values), lambda start, stop: values[start:stop])
    elif has_shortcuts:
        if _is_plain_array(model, data, missing):
            if model.schema.time_kinds:
                check_seconds(model.schema, data)
            marker = model.schema.missing if missing is None else None
            return _predict_rows(
                model, request, len(data), lambda start, stop: _decoded(model, data[start:stop], marker)
            )
        if is_instance(data, "pandas", "DataFrame"):
            from distboost.model.frames import FrameReader  # imports pandas and pyarrow

            with suppress(NeedsInspection):
                reader = FrameReader(model, data, by_name=by_name, missing=missing)
                return _predict_rows(model, request, len(data), reader.between, reader.batch_rows)
    if is_instance(data, "scipy.sparse", "spmatrix", "sparray") and data.ndim == 2:
        # A DMatrix is allowed too few columns, as when a LIBSVM file lacks the last feature.
        check_feature_count(data.shape[1], model.schema.feature_count)
    matrix = data if isinstance(data, DMatrix) else DMatrix.borrowing(data, **options)
    reference = model.schema if by_name else replace(model.schema, feature_names=None)
    dataset = describe(matrix, reference=reference, labelled=False)
    return _predict_on_threads(
        model, request, dataset.rows, lambda count: [block.batches() for block in dataset.blocks(count)]
    )


def _is_plain_array(model: Model, data: Any, missing: float | None) -> bool:
    """Whether the data needs no matching, decoding or checks. Skipping those makes a single row fast."""
    return (
        type(data) is np.ndarray
        and data.shape[1:] == (model.schema.feature_count,)
        and data.dtype.kind in "fiub"
        and (not model.schema.sparse if missing is None else missing != missing)
        and not (model.schema.value_coded or model.schema.ambiguous_codes)
    )


def _predict_rows(
    model: Model,
    request: PredictionOptions,
    rows: int,
    between: Callable[[int, int], np.ndarray],
    fewest_rows: int = 1024,
) -> np.ndarray:
    """`between` decodes a range of the rows. `fewest_rows` pay for a call of it."""
    step = max(_CELLS_AT_ONCE // max(model.schema.feature_count, 1), fewest_rows)
    if rows <= step and _thread_count(model, request, rows) == 1:
        return predict_values(model, between(0, rows), None, request)

    def batches(first: int, last: int) -> Iterator[Batch]:
        for start in range(first, last, step):
            values = between(start, min(start + step, last))
            yield Batch(start, values, Targets(len(values)))

    def divide(count: int) -> list[Iterator[Batch]]:
        return [batches(rows * thread // count, rows * (thread + 1) // count) for thread in range(count)]

    return _predict_on_threads(model, request, rows, divide)


def _decoded(model: Model, array: np.ndarray, missing: float | None) -> np.ndarray:
    values = array
    if array.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = array.astype(np.float32)
    if missing is None:
        return values
    return np.where(values == array_markers(model.schema, np.float32(missing)), np.float32(np.nan), values)


def _predict_on_threads(
    model: Model, request: PredictionOptions, rows: int, divide: Callable[[int], Iterable[Iterator[Batch]]]
) -> np.ndarray:
    # Predicting no rows checks the request, packs the trees before the threads need them, and gives the shape.
    shape = predict_values(model, np.empty((0, model.schema.feature_count), np.float32), None, request).shape[1:]
    out = np.empty((rows, *shape), np.float32)
    step = max(_CELLS_AT_ONCE // max(math.prod(shape), model.outputs), 1)

    def fill(batches: Iterator[Batch]) -> None:
        for batch in batches:
            first_row, values, base_margin = batch.first_row, batch.values, batch.targets.base_margin
            for start in range(0, row_count(values), step):
                margins = None if base_margin is None else base_margin[:, start : start + step]
                part = predict_values(model, slice_rows(values, start, start + step), margins, request)
                out[first_row + start : first_row + start + len(part)] = part

    with closing(ThreadPool()) as pool:
        pool.map(fill, list(divide(_thread_count(model, request, rows))))
    return out


def _thread_count(model: Model, request: PredictionOptions, rows: int) -> int:
    explaining = request.kind in ("contribs", "interactions")
    read = model.schema.feature_count
    if model.trees and not explaining:
        read = min(read, _FEATURES_OF_A_TREE * len(model.trees))
    work = rows * (len(model.trees) * (_WORK_OF_EXPLAINING if explaining else 1) + read // 8)
    useful = min(work // _WORK_FOR_A_THREAD, rows)
    return 1 if useful < 2 else min(useful, model.params.nthread if model.params.nthread > 0 else usable_cores())
