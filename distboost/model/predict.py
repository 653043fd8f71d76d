"""Margins and leaves for one batch of rows, on the calling thread."""

import numpy as np

from distboost.model.forest import packed_forest
from distboost.model.linear import add_linear_margins
from distboost.model.model import Model
from distboost.model.rows import Values, check_width, row_count
from distboost.model.walking import add_values, note_leaves, walk


def add_margins(
    model: Model, values: Values, margins: np.ndarray, first_tree: int = 0, last_tree: int | None = None
) -> None:
    """Add the trees' leaves, in float64 and in tree order, or else the linear model, to `margins[outputs, rows]`."""
    check_width(values, model.schema.feature_count)
    if margins.shape != (model.outputs, row_count(values)):
        raise ValueError(f"Margins of shape {margins.shape} do not fit the model and the rows.")
    last_tree = len(model.trees) if last_tree is None else min(last_tree, len(model.trees))
    sums = np.ascontiguousarray(margins)
    if model.linear_weights is not None:
        add_linear_margins(model.linear_weights, values, sums)
    elif first_tree < last_tree:
        walk(packed_forest(model, first_tree, last_tree), values, add_values, sums)
    if sums is not margins:
        margins[...] = sums


def find_leaves(model: Model, values: Values, first_tree: int, last_tree: int) -> np.ndarray:
    """float32[rows, trees]: the number of the node where each row ends in each tree."""
    check_width(values, model.schema.feature_count)
    leaves = np.empty((row_count(values), last_tree - first_tree), np.float32)
    if first_tree < last_tree:
        walk(packed_forest(model, first_tree, last_tree), values, note_leaves, leaves)
    return leaves
