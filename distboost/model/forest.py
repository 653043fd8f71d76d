"""Trees packed for prediction, so that one step down a tree is a few integer instructions and no branch.

A block of rows is first converted to *keys*: 32-bit integers that sort as the values do. A feature has up to three
columns of keys: one in which missing values are highest, one in which they are lowest, and one of category codes. A
split reads the column that sends missing values its way, so a step is `node = left[node] + (key > limit[node])`.
A leaf is its own left child, and has the highest limit. Keys have a sign, since most CPUs' vector comparisons do.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np

from distboost.errors import ModelError
from distboost.jit import formula
from distboost.model.category_bits import mark_right
from distboost.model.joined_trees import JoinedTrees
from distboost.model.model import Model
from distboost.model.simd_traversal import SIMD_ROWS, SIMD_USE
from distboost.model.top_levels import top_levels
from distboost.model.tree import Tree
from distboost.numerics.simd import LANES
from distboost.numerics.sorting import sort_key

# What a column of keys holds. A column's number is three times its feature, plus one of these.
MISSING_RIGHT, MISSING_LEFT, CODES = 0, 1, 2
LOWEST_KEY, HIGHEST_KEY = np.int32(-(2**31)), np.int32(2**31 - 1)

# All rows go down to `simd_depth` with SIMD instructions, and then to `common_depth` a few rows at a time. Only
# those that have not reached a leaf by then go on to `depth`.
_DEPTHS = ("simd_depth", "common_depth", "depth")
_TEST_BOUNDS = ("comparisons", "small_look_ups", "large_look_ups", "end_of_tests")
_TREE = np.dtype(
    [(name, np.int64) for name in ("root", "output", "width", "value_base", *_DEPTHS, *_TEST_BOUNDS, "exits")]
)
_BLOCK_BYTES, _LARGE_BLOCK_BYTES = 256 << 10, 1 << 20
_CACHED_RANGES = 4


class PackedForest(NamedTuple):
    trees: np.ndarray  # records; a node's values start at `value_base + node * width`
    tests: np.ndarray  # these two are those of `TopLevels`
    tables: np.ndarray
    left: np.ndarray  # uint32[nodes]
    key_start: np.ndarray  # uint32[nodes]: where the node's column starts among the keys
    # int64[nodes]: a step in one addition. The high half is `left`, and a key above the limit carries into it.
    successor: np.ndarray
    first_bit: np.ndarray  # uint32[nodes]: where a categorical split's set starts in `bits`
    last_bit: np.ndarray  # uint32[nodes]: the last position within that set, or 0 at other nodes
    bits: np.ndarray  # uint32
    values: np.ndarray  # float64, times DART's weights
    cover: np.ndarray  # float32[nodes]
    columns: np.ndarray  # int64[columns], ascending
    column_groups: np.ndarray  # int64: bounds in `columns`, of those whose features are in one run of `LANES`
    feature_rank: np.ndarray  # uint32[highest feature + 2]: from 1 among the features that splits read, or else 0
    column_starts: np.ndarray  # uint32[ranks, 3]: where a feature's columns start, or else where a spare column does
    block_rows: int
    categorical: bool
    permutes: bool  # as in `SimdUse`

    def new_keys(self) -> np.ndarray:
        """A buffer for one block. It need not be cleared: any key that an unused lane reads leads to a leaf."""
        return np.empty((len(self.columns) + 2) * self.block_rows, np.uint32)


@formula
def number_key(value: Any) -> Any:
    """Of a value that is not missing. Outside kernels it also takes an array."""
    return np.int32(np.uint32(sort_key(value)).view(np.int32) ^ LOWEST_KEY)


class _CachedForest(NamedTuple):
    trees: list[Tree]
    weights: np.ndarray | None
    forest: PackedForest


_cached_forests: weakref.WeakKeyDictionary[Model, dict[tuple[int, int], _CachedForest]] = weakref.WeakKeyDictionary()


def packed_forest(model: Model, first_tree: int, last_tree: int) -> PackedForest:
    """A range of a model's trees, which must not be empty. The last few ranges are cached until their trees change."""
    trees = model.trees[first_tree:last_tree]
    ranges = _cached_forests.get(model, {})
    cached = ranges.get((first_tree, last_tree))
    if cached is None or cached.weights is not model.tree_weights or cached.trees != trees:
        weights = np.ones(len(trees)) if model.tree_weights is None else model.tree_weights[first_tree:last_tree]
        cached = _CachedForest(
            trees, model.tree_weights, _pack(trees, model.tree_outputs[first_tree:last_tree], weights)
        )
        # Replaced rather than changed, since other threads may be reading it.
        _cached_forests[model] = dict([*ranges.items(), ((first_tree, last_tree), cached)][-_CACHED_RANGES:])
    return cached.forest


def _pack(trees: list[Tree], outputs: list[int], weights: np.ndarray) -> PackedForest:
    joined = JoinedTrees.of(trees)
    sizes, widths, roots, set_sizes = joined.sizes, joined.widths, joined.roots, joined.set_sizes
    split = joined.left >= 0
    left = np.where(split, joined.left + joined.root_of_node, np.arange(len(split)))
    kinds = np.where(set_sizes > 0, CODES, joined.default_left)
    columns, column_of_split = np.unique((joined.feature.astype(np.int64) * 3 + kinds)[split], return_inverse=True)
    first_bit, last_bit, bits = _category_sets(joined)
    block_rows = _block_rows(len(columns), bits.nbytes // len(trees))
    key_start = np.zeros(len(left), np.uint32)
    key_start[split] = column_of_split * block_rows
    records = np.zeros(len(trees), _TREE)
    records["root"], records["output"], records["width"] = roots, outputs, widths
    records["value_base"] = np.cumsum(sizes * widths) - (sizes + roots) * widths
    records["depth"] = np.maximum.reduceat(_node_depths(left, roots), roots)
    records["common_depth"] = _common_depths(records["depth"], np.where(split, joined.cover, 0), roots)
    highest_left = number_key(joined.threshold) - np.int32(1)
    limit = np.where(split & (set_sizes == 0), highest_left, HIGHEST_KEY)
    top = top_levels(joined, left, key_start, limit, last_bit, SIMD_USE)
    records["simd_depth"], records["exits"] = SIMD_USE.levels * top.tested, np.arange(len(trees)) << SIMD_USE.levels
    for offset, name in enumerate(_TEST_BOUNDS):
        records[name] = top.bounds[offset::3][: len(trees)]
    feature_rank, column_starts = _columns_by_feature(columns, block_rows)
    return PackedForest(
        trees=records,
        tests=top.tests,
        tables=top.tables,
        left=left.astype(np.uint32),
        key_start=key_start,
        successor=((left + 1) << 32) - 1 - limit,
        first_bit=first_bit,
        last_bit=last_bit,
        bits=bits,
        values=joined.value * np.repeat(weights.astype(np.float64), sizes * widths),
        cover=joined.cover,
        columns=columns,
        column_groups=np.flatnonzero(np.diff(columns // (3 * LANES), prepend=-1, append=-2)),
        feature_rank=feature_rank,
        column_starts=column_starts,
        block_rows=block_rows,
        categorical=bool(set_sizes.any()),
        permutes=SIMD_USE.permutes,
    )


def _columns_by_feature(columns: np.ndarray, block_rows: int) -> tuple[np.ndarray, np.ndarray]:
    features, ranks = np.unique(columns // 3, return_inverse=True)
    feature_rank = np.zeros(features.max(initial=0) + 2, np.uint32)
    feature_rank[features] = np.arange(1, len(features) + 1)
    starts = np.full((len(features) + 1, 3), len(columns) * block_rows, np.uint32)
    starts[ranks + 1, columns % 3] = np.arange(len(columns)) * block_rows
    return feature_rank, starts


def _block_rows(columns: int, set_bytes: int) -> int:
    """As many rows as keep the keys in the cache. An odd number of lines per column avoids cache conflicts.

    `set_bytes` is the size of a tree's sets of categories. Large ones leave the cache between two blocks, so they need
    more rows to pay for loading them.
    """
    step_bytes = 4 * SIMD_ROWS * max(columns, 1)
    usual, large = (
        min(_BLOCK_BYTES // step_bytes, 3),
        min(_LARGE_BLOCK_BYTES // step_bytes, set_bytes // 2 // SIMD_ROWS),
    )
    return SIMD_ROWS * (max(usual, large) | 1)


def _node_depths(left: np.ndarray, roots: np.ndarray) -> np.ndarray:
    depths = np.zeros(len(left), np.int32)
    level, depth = roots, 0
    while len(level):
        depths[level] = depth
        children = left[level][left[level] != level]
        level, depth = np.concatenate([children, children + 1]), depth + 1
    return depths


def _common_depths(depths: np.ndarray, split_cover: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The depth to which all rows are taken: a little more than the mean depth of a leaf, weighted by cover."""
    with np.errstate(all="ignore"):
        mean_depths = np.nan_to_num(np.add.reduceat(split_cover, roots) / split_cover[roots])
    common = np.clip(np.rint(mean_depths) + 1, 0, depths)
    return np.where(depths - common <= 2, depths, common)


def _category_sets(trees: JoinedTrees) -> tuple[np.ndarray, ...]:
    """A categorical split's bits say what goes right: a missing value, then each code up to its highest, then a zero.

    That last bit stands for all higher codes. All other nodes share bit 0, which is clear.
    """
    nodes = np.flatnonzero(trees.set_sizes)
    last_bits = trees.categories[np.cumsum(trees.set_sizes[nodes]) - 1].astype(np.int64) + 2
    starts = np.cumsum(last_bits + 1) - last_bits
    total = 1 + int((last_bits + 1).sum())
    if total >= 2**32:
        raise ModelError("The model's categorical splits span more than four billion codes in all, which is too many.")
    bits = np.zeros(total // 32 + 1, np.uint32)
    mark_right(trees, nodes, starts, bits)
    first_bit, last_bit = np.zeros((2, len(trees.left)), np.uint32)
    first_bit[nodes], last_bit[nodes] = starts, last_bits
    return first_bit, last_bit, bits
