"""XGBoost's table of nodes, which `trees_to_dataframe` returns."""

from typing import Any

import numpy as np

from distboost.data.batch import starts_of
from distboost.errors import ModelError, require
from distboost.model.columns import Ragged
from distboost.model.joined_trees import JoinedTrees
from distboost.model.model import Model
from distboost.model.value_codes import stored_trees

_COLUMNS = {
    **dict.fromkeys(["Tree", "Target", "Node"], "Int64"),
    **dict.fromkeys(["ID", "Feature"], "string"),
    "Split": "Float64",
    **dict.fromkeys(["Yes", "No", "Missing"], "string"),
    **dict.fromkeys(["Gain", "Cover"], "Float64"),
    "Category": "object",
}


def node_table(model: Model) -> Any:
    """A pandas row for each split and each value of a leaf. As in XGBoost, a leaf's value stands under "Gain"."""
    pandas = require("pandas", purpose="trees_to_dataframe")
    if model.is_linear:
        raise ModelError("A gblinear model has no trees.")
    if not model.trees:
        return pandas.DataFrame([], columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    trees = JoinedTrees.of(stored_trees(model.schema, model.trees))
    numbers, widths = np.arange(len(trees.left)) - trees.root_of_node, np.repeat(trees.widths, trees.sizes)
    rows_per_node = np.where(trees.left < 0, widths, 1) * ((trees.parents() >= 0) | (numbers == 0))
    # From here on, arrays have an entry for each row.
    node = np.repeat(np.arange(len(numbers)), rows_per_node)
    tree = np.repeat(np.arange(len(trees.sizes)), trees.sizes)[node]
    place = np.arange(len(node)) - starts_of(rows_per_node)[node]  # among a leaf's values
    split, categorical = trees.left[node] >= 0, trees.set_sizes[node] > 0
    left = (trees.left + trees.root_of_node)[node]
    ids = pandas.array(_node_ids(trees.sizes), "string")
    feature, used = pandas.factorize(trees.feature[node])
    names = pandas.array([*map(model.feature_name, used.tolist() if split.any() else ()), "Leaf"], "string")
    threshold = trees.threshold[node].astype(np.float64)
    if (types := model.schema.feature_types) and split.any():
        whole = np.array([types[each] == "int" for each in used.tolist()])[feature]
        threshold[whole] = np.ceil(threshold[whole]) + 0.0  # not -0.0
    categories = np.full(len(node), None)
    sets = Ragged(trees.categories, trees.set_sizes[node[categorical]])
    categories[categorical] = np.fromiter(map(np.ndarray.tolist, sets), object)

    def child(is_right: np.ndarray) -> Any:
        return ids.take(np.where(split, left + is_right, -1), allow_fill=True)

    columns = [
        tree,
        pandas.arrays.IntegerArray(np.array(model.tree_outputs, np.int64)[tree] + place, split & (widths[node] > 1)),
        numbers[node],
        ids.take(node),
        names.take(np.where(split, feature, -1)),
        np.where(split & ~categorical, threshold, np.nan),
        child(categorical),
        child(~categorical),
        child(~trees.default_left[node]),
        np.where(split, trees.gain[node], trees.value[starts_of(widths)[node] + place]),
        trees.cover[node],
        categories,
    ]
    return pandas.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).astype(_COLUMNS)


def _node_ids(sizes: np.ndarray) -> list[str]:
    suffixes = [f"-{number}" for number in range(sizes.max())]
    return [
        tree + suffix
        for tree, size in zip(map(str, range(len(sizes))), sizes, strict=True)
        for suffix in suffixes[:size]
    ]
