"""Binned rows of every kind of store, and slow, obvious versions of what the kernels do with them."""

import functools
import math

import numpy as np
import scipy.sparse

import distboost as db
from distboost.data.binned import BYTE, SPARSE, WIDE
from distboost.distributed.cluster import Cluster
from distboost.distributed.loading import DatasetCache
from distboost.tree.occupancy import WORD_BINS, mark_words

ROWS = 5000
KINDS = ["bytes", "many columns", "bundled", "wide", "sparse", "categories", "mostly zeros"]


def draw_values(kind, rows=ROWS):
    rng = np.random.default_rng(KINDS.index(kind))
    x = rng.standard_normal((rows, 75 if kind == "many columns" else 13)).astype(np.float32)
    if kind in ("bundled", "categories"):
        x = rng.integers(0, [2, 3, 3, 5, 2, 9, 40, 4, 2, 7, 3, 2, 300], x.shape).astype(np.float32)
    x[:, 1:][rng.random((rows, x.shape[1] - 1)) < (0.97 if kind == "sparse" else 0.1)] = np.nan
    if kind == "mostly zeros":  # or mostly another value, or mostly missing
        x[:, 2:5] = rng.integers(0, [2, 9, 30], (rows, 3))
        x[:, 5] = np.abs(x[:, 5])
        common = np.float32([0, 0, 0, 7, 0, -9, 9, np.nan, 0.5, 0, 0, 0])
        x[:, 1:] = np.where(rng.random((rows, 12)) < 0.9, common, x[:, 1:])
    return x


def as_matrix(kind, x, **options):
    if kind == "sparse":
        return db.DMatrix(scipy.sparse.csr_array((x[x == x], (x == x).nonzero()), x.shape), **options)
    if kind == "mostly zeros":
        return db.DMatrix(x, feature_types=["c" if feature == 4 else "q" for feature in range(x.shape[1])], **options)
    return db.DMatrix(x, feature_types=["c"] * x.shape[1] if kind == "categories" else None, **options)


def bin_matrix(matrix, max_bin):
    cluster = Cluster(db.Workers("threads", 1, 1))
    cached = DatasetCache(cluster, True).training_set(matrix, max_bin, None)
    cached.load(cluster)
    return cluster.map(cached.shards, lambda shard: shard)[0]


@functools.cache
def binned_rows(kind):
    """A `BinnedShard`, its values, and int[rows, features]: each value's bin by the definition of the cuts."""
    x = draw_values(kind)
    binned = bin_matrix(as_matrix(kind, x), 700 if kind == "wide" else 256)
    assert {"wide": WIDE, "sparse": SPARSE, "mostly zeros": SPARSE}.get(kind, BYTE) in binned.bundling.store
    assert (binned.bundling.stride > 1).any() == (kind in ("bundled", "categories"))
    edges = np.split(binned.cuts.edges, binned.cuts.starts[1:-1])
    return (
        binned,
        x,
        np.stack([np.searchsorted(own, column, "right") for own, column in zip(edges, x.T, strict=True)], 1),
    )


def marked_lines(histogram):
    marks = histogram[WORD_BINS * mark_words(len(histogram)) :]
    return np.unpackbits(marks.view(np.uint8), bitorder="little").astype(bool)


def draw_gradients(rows=ROWS):
    rng = np.random.default_rng(9)
    return np.stack([rng.uniform(-1, 1, rows), rng.uniform(0, 1, rows)], axis=1).astype(np.float32)


def in_fixed_point(pairs, units):
    return np.array(
        [
            (math.floor(g / units[0] + 0.5), max(math.floor(h / units[1] + 0.5), int(h > 0)))
            for g, h in pairs.astype(float).tolist()
        ]
    )


def best_gain(values, pairs, categorical=False, reg_lambda=1.0, min_child_weight=1.0):
    """Of any split of one feature, with the rows that it sends left. Categories are in the order of their weights."""
    present, pairs = values == values, pairs.astype(float)
    levels = np.unique(values[present])
    if categorical:
        weights = [
            -pairs[values == level, 0].sum() / (pairs[values == level, 1].sum() + reg_lambda) for level in levels
        ]
        levels = levels[np.argsort(weights)]

    def score(g, h):
        return g**2 / (h + reg_lambda)

    best, below = (0.0, None), np.zeros(len(values), bool)
    for level in levels:
        below = below | (values == level)
        for left in (below, below | ~present):
            sides = left @ pairs, ~left @ pairs
            if min(sides[0][1], sides[1][1]) >= min_child_weight:
                gain = score(*sides[0]) + score(*sides[1]) - score(*sum(sides))
                best = (gain, left) if gain > best[0] else best
    return best


def tree_predictions(x, y, depth):
    """Of one tree for squared error, with a learning rate and a penalty of 1, from margins of 0."""
    pairs = np.stack([-y, np.ones(len(y))], axis=1)
    gain, left = max((best_gain(column, pairs) for column in x.T), key=lambda split: split[0]) if depth else (0, None)
    predictions = np.full(len(y), y.sum() / (len(y) + 1))
    for side in (left, ~left) if gain > 1e-6 else ():
        predictions[side] = tree_predictions(x[side], y[side], depth - 1)
    return predictions


def leaves_of(tree, x):
    leaves = []
    for row in x:
        node = 0
        while tree.left[node] >= 0:
            value, listed = row[tree.feature[node]], tree.right_categories(node)
            goes_left = value not in listed if len(listed) else value < tree.threshold[node]
            node = tree.left[node] + (not (goes_left if value == value else tree.default_left[node]))
        leaves.append(node)
    return np.array(leaves)
