"""What a prediction returns for one batch of rows: which numbers, from which rounds, in which shape."""

import operator
import warnings
import weakref
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import Batch
from distboost.errors import ModelError, ParameterError
from distboost.model.model import Model
from distboost.model.predict import add_margins, find_leaves
from distboost.model.rows import Values, check_margin_columns, row_count
from distboost.objectives.base import Objective
from distboost.objectives.registry import make_objective
from distboost.params import Params

KINDS = ("value", "margin", "leaf", "contribs", "interactions")


class Request(NamedTuple):
    kind: str = "value"
    iteration_range: tuple[int, int] = (0, 0)  # half-open, in rounds; an end of 0 means the last
    strict_shape: bool = False
    approximate: bool = False  # for contributions and interactions


def predict_batch(model: Model, batch: Batch, request: Request) -> np.ndarray:
    """float32, in XGBoost's shapes, with rows on the first axis. It runs on the calling thread."""
    return predict_values(model, batch.values, batch.targets.base_margin, request)


def predict_values(model: Model, values: Values, base_margin: np.ndarray | None, request: Request) -> np.ndarray:
    if request.kind not in KINDS:
        raise ParameterError(f"The kind of prediction must be one of {', '.join(KINDS)}, not {request.kind!r}.")
    trees = _chosen_trees(model, request.iteration_range)
    if request.kind == "leaf":
        return _leaves(model, values, trees, request)
    link = _link(model)
    if base_margin is not None:
        check_margin_columns(len(base_margin), model.outputs)
    start = link.start if base_margin is None else base_margin
    if request.kind in ("value", "margin"):
        margins = np.empty((model.outputs, row_count(values)))
        margins[...] = start
        add_margins(model, values, margins, trees.start, trees.stop)
        out = link.objective.transform(margins.T) if request.kind == "value" else margins.T.astype(np.float32, "C")
    else:
        from distboost.model.explain import explain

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


def _leaves(model: Model, values: Values, trees: range, request: Request) -> np.ndarray:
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


class _Link(NamedTuple):
    params: Params
    base_score: bytes
    objective: Objective
    start: np.ndarray  # float64[outputs, 1]


# Working these out takes longer than predicting a row.
_links: weakref.WeakKeyDictionary[Model, _Link] = weakref.WeakKeyDictionary()


def _link(model: Model) -> _Link:
    link = _links.get(model)
    if link is None or link.params is not model.params or link.base_score != model.base_score.tobytes():
        start = model.start_margins().astype(np.float64)[:, None]
        link = _links[model] = _Link(model.params, model.base_score.tobytes(), make_objective(model.params), start)
    return link
