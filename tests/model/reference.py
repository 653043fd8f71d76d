"""Random trees, and slow, obvious ways to predict from them."""

import itertools
import math

import numpy as np

from distboost.data.batch import SparseRows
from distboost.data.schema import Schema
from distboost.model.model import Model
from distboost.model.tree import Tree
from distboost.params import Params

EDGE_VALUES = np.array([-np.inf, -3e38, -2, -1, -0.5, -1e-45, -0.0, 0, 1e-45, 0.5, 1, 2, 31, 32, 70, 3e38], np.float32)


def random_tree(rng, features, splits, width=1, categorical=0.0, chain=False, levels=71):
    nodes = 2 * splits + 1
    left, leaves, cover = np.full(nodes, -1, np.int32), [0], np.full(nodes, 1000, np.float32)
    for child in range(1, nodes, 2):
        parent = leaves.pop(-1 if chain else rng.integers(len(leaves)))
        left[parent] = child
        cover[child : child + 2] = cover[parent] * (np.array([0, 1]) + rng.uniform(0.05, 0.5) * np.array([1, -1]))
        leaves += [child, child + 1]
    split = left >= 0
    most = min(40, levels + 1)
    listed = [rng.choice(levels, rng.integers(1, most) * (s and rng.random() < categorical), False) for s in split]
    sizes = np.array([len(codes) for codes in listed])
    value = np.where(split[:, None], 0, rng.standard_normal((nodes, width))).astype(np.float32)
    return Tree(
        left=left,
        feature=(rng.integers(features, size=nodes) * split).astype(np.int32),
        threshold=np.where(split & (sizes == 0), rng.choice([*EDGE_VALUES, np.inf], nodes), 0).astype(np.float32),
        default_left=split & (rng.random(nodes) < 0.5),
        value=value,
        weight=value,
        gain=split.astype(np.float32),
        cover=cover,
        category_starts=np.cumsum([0, *sizes], dtype=np.int32),
        categories=np.concatenate([np.sort(codes) for codes in listed]).astype(np.int32),
    )


def model_of(trees, features, outputs=1):
    model = Model(Schema(features), Params.parse({}), np.full(outputs, 0.25, np.float32))
    for position, tree in enumerate(trees):
        model.add_round([tree], [position % outputs if tree.width == 1 else 0])
    return model


def random_rows(rng, rows, features):
    return rng.choice([*EDGE_VALUES[1:], np.nan, np.nan, np.nan], (rows, features)).astype(np.float32)


def as_sparse(x):
    present = ~np.isnan(x)
    return SparseRows(np.cumsum([0, *present.sum(axis=1)]), np.nonzero(present)[1].astype(np.int32), x[present])


def child_of(tree, node, row):
    value = row[tree.feature[node]]
    if np.isnan(value):
        right = not tree.default_left[node]
    elif len(tree.right_categories(node)):
        right = value >= 0 and int(value) in tree.right_categories(node).tolist()
    else:
        right = value >= tree.threshold[node]
    return tree.left[node] + right


def leaf_of(tree, row):
    node = 0
    while tree.left[node] >= 0:
        node = child_of(tree, node, row)
    return node


def expected_value(tree, row, known, node=0):
    """The mean leaf when only the `known` features follow the row, and the others follow the cover."""
    if tree.left[node] < 0:
        return tree.value[node].astype(np.float64)
    if tree.feature[node] in known:
        return expected_value(tree, row, known, child_of(tree, node, row))
    children = tree.left[node], tree.left[node] + 1
    return sum(expected_value(tree, row, known, c) * tree.cover[c] for c in children) / tree.cover[node]


def shapley_by_definition(tree, row):
    """Contributions [features, width] and, off the diagonal, interactions [features, features, width]."""
    count = len(row)
    sets = [frozenset(s) for size in range(count + 1) for s in itertools.combinations(range(count), size)]
    worth = {known: expected_value(tree, row, known) for known in sets}
    singles, pairs = np.zeros((count, tree.width)), np.zeros((count, count, tree.width))
    for known in sets:
        others = set(range(count)) - known
        for i in others:
            singles[i] += (worth[known | {i}] - worth[known]) / (count * math.comb(count - 1, len(known)))
        for i, j in itertools.permutations(others, 2):
            effect = worth[known | {i, j}] - worth[known | {i}] - worth[known | {j}] + worth[known]
            pairs[i, j] += effect / (2 * (count - 1) * math.comb(count - 2, len(known)))
    return singles, pairs
