"""Categorical features that training got as plain numbers, such as flight numbers.

XGBoost takes a plain number as the code of its category. So in a file the code of such a category is its number, while
in memory the codes are consecutive, which keeps histograms and sets of categories small. A number that training never
saw is missing here and goes left in XGBoost, so the splits of these features send missing values left.
"""

import weakref
from dataclasses import replace

import numpy as np

from distboost.data.schema import Category, Schema
from distboost.errors import ModelError
from distboost.model.columns import Ragged
from distboost.model.joined_trees import JoinedTrees
from distboost.model.tree import Tree

# Added to a feature's name if its numbers cannot be codes, so that XGBoost refuses a table of plain numbers.
CATEGORY_SUFFIX = " (as category)"

# Each tree's stored form is cached, so that the next save finds its encoded bytes again.
_stored: weakref.WeakKeyDictionary[Tree, tuple[list[int], Tree]] = weakref.WeakKeyDictionary()


def values_in_file(schema: Schema) -> dict[int, tuple[Category, ...]]:
    """For each feature whose numbers are its codes in the file: the number that each code in memory stands for."""
    return {f: schema.categories[f] for f in sorted(schema.value_coded) if schema.value_is_code(f)}


def stored_schema(schema: Schema) -> Schema:
    """The schema as XGBoost must see it."""
    if not schema.value_coded:
        return schema
    values = values_in_file(schema)
    categories = {feature: names for feature, names in schema.categories.items() if feature not in values}
    if not any(categories.values()):
        # With no names at all, XGBoost would read a category column of these numbers by the column's own codes.
        categories |= {feature: tuple(range(int(max(numbers)) + 1)) for feature, numbers in values.items()}
    renamed = schema.value_coded - values.keys()
    names = schema.feature_names and tuple(
        name + CATEGORY_SUFFIX * (feature in renamed) for feature, name in enumerate(schema.feature_names)
    )
    return replace(schema, feature_names=names, categories=categories)


def stored_trees(schema: Schema, trees: list[Tree]) -> list[Tree]:
    if not (values := values_in_file(schema)):
        return trees
    features, numbers = list(values), {feature: np.array(names) for feature, names in values.items()}
    new = [tree for tree in trees if tree not in _stored or _stored[tree][0] != features]
    for tree, stored in zip(new, _recoded(new, numbers), strict=True):
        _stored[tree] = features, stored
    return [_stored[tree][1] for tree in trees]


def restored_trees(schema: Schema, trees: list[Tree]) -> list[Tree]:
    """The inverse of `stored_trees`."""
    codes = {}
    for feature, numbers in values_in_file(schema).items():
        codes[feature] = np.full(int(max(numbers)) + 1, -1)
        codes[feature][np.array(numbers)] = np.arange(len(numbers))
    return _recoded(trees, codes, missing_left=True) if codes else trees


def with_missing_left(schema: Schema, tree: Tree) -> Tree:
    """The same tree, with the children exchanged where a value-coded feature's missing values went right."""
    if not schema.value_coded:
        return tree
    flipped = np.isin(tree.feature, list(schema.value_coded)) & (np.diff(tree.category_starts) > 0) & ~tree.default_left
    if not flipped.any():
        return tree
    categories = [tree.right_categories(node) for node in range(len(tree.left))]
    for node in np.flatnonzero(flipped).tolist():
        went_left = np.ones(len(schema.categories[tree.feature[node]]), bool)
        went_left[categories[node]] = False
        categories[node] = np.flatnonzero(went_left).astype(np.int32)
    order = np.arange(len(tree.left))
    order[tree.left[flipped]] += 1
    order[tree.left[flipped] + 1] -= 1
    return replace(tree, default_left=tree.default_left | flipped).reordered(order, categories)


def _recoded(trees: list[Tree], tables: dict[int, np.ndarray], *, missing_left: bool = False) -> list[Tree]:
    """With each category of these features replaced by its entry in the feature's table."""
    if not trees:
        return []
    joined = JoinedTrees.of(trees)
    splits = np.flatnonzero(joined.set_sizes)
    features, sizes, categories = joined.feature[splits], joined.set_sizes[splits], joined.categories.copy()
    if missing_left and not joined.default_left[splits[np.isin(features, list(tables))]].all():
        raise ModelError("a split of a value-coded feature sends missing values right")
    for feature, table in tables.items():
        if not len(sets := np.flatnonzero(features == feature)):
            continue
        entries = joined.category_positions(splits[sets])
        if (codes := categories[entries]).max() >= len(table) or (recoded := table[codes]).min() < 0:
            raise ModelError("a split lists a category that its feature does not have")
        if (np.diff(table[table >= 0]) < 0).any():  # numbers that a later run added need not ascend
            recoded = recoded[np.lexsort((recoded, np.repeat(sets, sizes[sets])))]
        categories[entries] = recoded
    if (joined.widths == joined.width).all():
        return replace(joined, categories=categories).trees()
    by_tree = Ragged(categories, joined.sum_by_tree(joined.set_sizes))
    return [replace(tree, categories=codes) for tree, codes in zip(trees, by_tree, strict=True)]
