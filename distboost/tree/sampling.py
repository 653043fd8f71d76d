"""Row sampling and column sampling. Every draw is a pure function of a key, and so the same on any worker.

Rows are drawn uniformly by their number in the whole data set (`subsample`), or in proportion to the size of their
gradients (`sampling_method=gradient_based`). Columns are drawn for each tree, each level and each node
(`colsample_bytree`, `colsample_bylevel`, `colsample_bynode`), each time from those of the step before.
"""

import math
import operator
from typing import Any, NamedTuple, Protocol

import numpy as np

from distboost.distributed.cluster import Cluster, Ref
from distboost.distributed.shard import Shard, TreeInput
from distboost.errors import DataError
from distboost.jit import device_function, formula, kernel
from distboost.numerics.elementary import FLOAT32_MAX, log
from distboost.numerics.randomness import derive, uniform
from distboost.numerics.sorting import limit_of_smallest
from distboost.tree.fixed_point import Magnitudes, combine_measures, measure_gradients
from distboost.tree.frontier import FEATURE, Nodes
from distboost.tree.gain import TreeParams

_HESSIAN_SHARE = 0.1
_SMALLEST_SIZE = float(np.finfo(np.float32).smallest_subnormal)
# The sizes of gradients are counted in buckets by their leading bits, sixteen for each power of two.
BUCKET_SHIFT = 19
BUCKETS = 2**31 >> BUCKET_SHIFT

_TREE, _LEVEL, _NODE = 0, 1, 2
_LEAST_WEIGHT = 1e-6


# Uniform row sampling


class RowSample(NamedTuple):
    key: np.uint64
    rate: float


ALL_ROWS = RowSample(np.uint64(0), 1.0)


@formula
def is_sampled(sample: RowSample, row_number: int) -> bool:
    return uniform(sample.key, row_number) < sample.rate


def sampled_rows(shard: Shard, sample: RowSample) -> np.ndarray:
    """bool[rows of the training data]: those that a tree with this sample is grown on."""
    block = shard.training.binned.block
    chosen = np.ones(block.rows, np.bool_)
    if sample.rate < 1:
        _mark_sample(sample, block.first_row, chosen)
    return chosen if shard.mask is None else chosen & shard.mask


@kernel
def _mark_sample(sample: RowSample, first_row: int, chosen: np.ndarray) -> None:
    for row in range(len(chosen)):
        chosen[row] = is_sampled(sample, first_row + row)


# Gradient-based row sampling: rows with large gradients are likelier to be drawn, and are scaled up less.


class GradientSampler(Protocol):
    def count_sizes(self, outputs: slice) -> np.ndarray:
        """int64[BUCKETS, 2]: how many rows have a size in each bucket, and the sum of those sizes' bits."""

    def draw(self, outputs: slice, key: np.uint64, threshold: float) -> np.ndarray:
        """Draw each row with the probability `size / threshold`, and divide its gradients by that probability.

        Returns `measure_gradients` of the result.
        """


class ShardSampler:
    """The `GradientSampler` for rows in a worker's own memory."""

    def __init__(self, tree_input: TreeInput) -> None:
        tree_input.detach_gradients()
        self._input, self._block = tree_input, tree_input.binned.block
        self._sizes = np.zeros(self._block.rows, np.float32)

    def count_sizes(self, outputs: slice) -> np.ndarray:
        gradients, counts = self._input.shard.gradients[outputs], np.zeros((BUCKETS, 2), np.int64)
        _count_sizes(gradients.reshape(len(gradients), -1), self._sizes, counts)
        return counts

    def draw(self, outputs: slice, key: np.uint64, threshold: float) -> np.ndarray:
        gradients, scaled = self._input.shard.gradients[outputs], self._input.gradients[outputs]
        chosen, flat = np.empty(self._block.rows, np.bool_), (len(gradients), -1)
        _draw(key, self._block.first_row, threshold, self._sizes, chosen, gradients.reshape(flat), scaled.reshape(flat))
        self._input.mask = chosen
        return measure_gradients(scaled)


def sample_by_gradient(
    cluster: Cluster, samplers: Ref[Any], outputs: slice, sample: RowSample, rows: int
) -> Magnitudes:
    """Draw the next tree's rows through objects that are `GradientSampler`."""
    counts = np.sum(cluster.map(samplers, operator.methodcaller("count_sizes", outputs)), axis=0)
    threshold = size_threshold(counts, max(int(rows * sample.rate), 1))
    magnitudes = combine_measures(cluster.map(samplers, operator.methodcaller("draw", outputs, sample.key, threshold)))
    if not magnitudes.largest.max() < np.inf:
        raise DataError("The gradients are too large for sampling_method=gradient_based. Scale down the labels.")
    return magnitudes


def size_threshold(buckets: np.ndarray, wanted: int) -> float:
    """The size from which a row is always drawn, such that the rows' probabilities add up to `wanted`.

    All rows of a bucket count as having its mean size. That changes the expected count slightly, and biases nothing.
    """
    counts, bit_sums = buckets[buckets[:, 0] > 0].T
    if counts.sum() <= wanted:
        return _SMALLEST_SIZE
    means = (bit_sums // counts).astype(np.uint32).view(np.float32).astype(np.float64)
    # For each bucket, suppose that all larger ones are always drawn, and solve for the threshold at which the others
    # supply the remaining rows. No such guess is too low, so the least of them is right.
    supplied, rest = np.cumsum(means * counts), wanted - (counts.sum() - np.cumsum(counts))
    return float((supplied[rest > 0] / rest[rest > 0]).min())


@formula
def gradient_size(g: float, h: float, earlier: float) -> float:
    return min(math.sqrt(earlier * earlier + g * g + _HESSIAN_SHARE * h * h), FLOAT32_MAX)


@kernel
def _count_sizes(gradients: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> None:
    for output in range(len(gradients)):
        pairs = gradients[output]
        for row in range(len(sizes)):
            earlier = np.float64(sizes[row]) if output else 0.0
            sizes[row] = gradient_size(np.float64(pairs[2 * row]), np.float64(pairs[2 * row + 1]), earlier)
    for row in range(len(sizes)):
        bits = np.float32(sizes[row]).view(np.uint32)
        counts[np.uint32(bits >> BUCKET_SHIFT), 0] += bits != 0
        counts[np.uint32(bits >> BUCKET_SHIFT), 1] += bits


@kernel
def _draw(
    key: np.uint64,
    first_row: int,
    threshold: float,
    sizes: np.ndarray,
    chosen: np.ndarray,
    gradients: np.ndarray,
    scaled: np.ndarray,
) -> None:
    for row in range(len(sizes)):
        chosen[row] = is_sampled(RowSample(key, sizes[row] / threshold), first_row + row)
    for output in range(len(gradients)):
        pairs, target = gradients[output], scaled[output]
        for row in range(len(sizes)):
            factor = max(threshold / sizes[row], 1.0) if chosen[row] else 0.0
            target[2 * row], target[2 * row + 1] = pairs[2 * row] * factor, pairs[2 * row + 1] * factor


# Column sampling, and the interaction constraints that narrow it


class FeatureBuffers(NamedTuple):
    """Memory in which to sample features."""

    allowed: np.ndarray  # bool[features]
    keys: np.ndarray  # float64[features]: the smallest are kept
    reachable: np.ndarray  # bool[features]: under interaction constraints


def make_feature_buffers(features: int) -> FeatureBuffers:
    return FeatureBuffers(np.ones(features, np.bool_), np.zeros(features), np.zeros(features, np.bool_))


def sample_tree_features(params: TreeParams, key: np.uint64) -> np.ndarray:
    """bool[features]: those that a tree may split on."""
    buffers = make_feature_buffers(len(params.feature_weights))
    if params.colsample_bytree < 1:
        _sample_for_tree(buffers, params.colsample_bytree, key, params.feature_weights)
    return buffers.allowed


@kernel
def _sample_for_tree(buffers: FeatureBuffers, rate: float, key: np.uint64, weights: np.ndarray) -> None:
    _keep_share(buffers, rate, derive(key, _TREE), weights)


@device_function
def sample_node_features(
    buffers: FeatureBuffers, in_tree: np.ndarray, nodes: Nodes, node: int, params: TreeParams, key: np.uint64
) -> None:
    """Set `buffers.allowed` to the features that a node may split on."""
    allowed, info = buffers.allowed, nodes.info
    for feature in range(len(allowed)):
        allowed[feature] = in_tree[feature]
    if params.colsample_bylevel < 1.0:
        _keep_share(
            buffers, params.colsample_bylevel, derive(derive(key, _LEVEL), info[node]["depth"]), params.feature_weights
        )
    if params.colsample_bynode < 1.0:
        _keep_share(
            buffers, params.colsample_bynode, derive(derive(key, _NODE), info[node]["path"]), params.feature_weights
        )
    if len(params.groups) and node > 0:
        _apply_interaction_constraints(buffers, nodes, node, params.groups)


@device_function
def _keep_share(buffers: FeatureBuffers, rate: float, key: np.uint64, weights: np.ndarray) -> None:
    """Keep a share of the allowed features, drawn without replacement and in proportion to their weights."""
    allowed, keys = buffers.allowed, buffers.keys
    count = 0
    for feature in range(np.uint64(len(allowed))):
        draw = -log(1.0 - uniform(key, feature)) / max(weights[feature], _LEAST_WEIGHT)
        keys[feature] = draw if allowed[feature] else np.inf
        count += allowed[feature]
    limit = limit_of_smallest(keys, max(1, int(np.float32(rate) * np.float32(count))))
    for feature in range(np.uint64(len(allowed))):
        allowed[feature] = keys[feature] <= limit


@device_function
def _apply_interaction_constraints(buffers: FeatureBuffers, nodes: Nodes, node: int, groups: np.ndarray) -> None:
    """Keep only the features on the node's path, and those of any group that holds the whole path."""
    allowed, reachable = buffers.allowed, buffers.reachable
    for feature in range(len(allowed)):
        reachable[feature] = False
    for group in range(len(groups)):
        holds_path = True
        ancestor = nodes.info[node]["parent"]
        while ancestor >= 0:
            reachable[nodes.splits[ancestor, FEATURE]] = True
            holds_path &= groups[group, nodes.splits[ancestor, FEATURE]]
            ancestor = nodes.info[ancestor]["parent"]
        if holds_path:
            for feature in range(len(allowed)):
                reachable[feature] |= groups[group, feature]
    for feature in range(len(allowed)):
        allowed[feature] &= reachable[feature]
