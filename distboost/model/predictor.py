"""The predictor: margins and leaves for one batch of rows, on the calling thread. `forest.py` explains the keys."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import uint32, uint64

from distboost.data.batch import SparseRows, read_only
from distboost.errors import DataError
from distboost.jit import formula, kernel, kernel_factory
from distboost.model.forest import PackedForest, packed_forest
from distboost.model.keys import DenseRows, dense_keys, sparse_keys
from distboost.model.model import Model
from distboost.model.simd_traversal import traverse_simd

_FEW_ROWS = 4  # a block with fewer interleaves trees instead of rows
_UNROLLED = uint64(8)  # rows in one turn of a loop. The last turn may take spare ones: any key leads to a leaf

_Step = Callable[..., uint32]
LeafVisitor = Callable[..., None]
_MakeKeys = Callable[..., None]

FeatureValues = np.ndarray | SparseRows


def add_margins(
    model: Model, values: FeatureValues, margins: np.ndarray, first_tree: int = 0, last_tree: int | None = None
) -> None:
    """Add the linear model or the trees' leaves to `margins[outputs, rows]`, in float64 and in tree order."""
    check_width(values, model.schema.feature_count)
    if margins.shape != (model.outputs, row_count(values)):
        raise ValueError(f"Margins of shape {margins.shape} do not fit the model and the rows.")
    last_tree = len(model.trees) if last_tree is None else min(last_tree, len(model.trees))
    sums = np.ascontiguousarray(margins)
    if model.linear_weights is not None:
        if isinstance(values, SparseRows):
            _add_linear_sparse(model.linear_weights, read_only(values), sums)
        else:
            _add_linear_dense(model.linear_weights, read_only(np.ascontiguousarray(values)), sums)
    elif first_tree < last_tree:
        traverse(packed_forest(model, first_tree, last_tree), values, _add_leaf_values, sums)
    if sums is not margins:
        margins[...] = sums


def find_leaves(model: Model, values: FeatureValues, first_tree: int, last_tree: int) -> np.ndarray:
    """float32[rows, trees]: the number of the node where each row ends in each tree."""
    check_width(values, model.schema.feature_count)
    leaves = np.empty((row_count(values), last_tree - first_tree), np.float32)
    if first_tree < last_tree:
        traverse(packed_forest(model, first_tree, last_tree), values, _store_leaves, leaves)
    return leaves


def row_count(values: FeatureValues) -> int:
    return len(values.starts) - 1 if isinstance(values, SparseRows) else len(values)


def slice_rows(values: FeatureValues, first: int, last: int) -> FeatureValues:
    if not isinstance(values, SparseRows):
        return values[first:last]
    starts = values.starts[first : last + 1]
    entries = slice(starts[0], starts[-1])
    return SparseRows(starts - starts[0], values.features[entries], values.values[entries])


def check_width(values: FeatureValues, feature_count: int) -> None:
    """This must come first, since the kernels index by feature without bounds checks."""
    if isinstance(values, SparseRows):
        width = max(feature_count, int(values.features.max(initial=-1)) + 1)
    else:
        width = values.shape[1]
    check_feature_count(width, feature_count)


def check_feature_count(width: int, feature_count: int) -> None:
    if width != feature_count:
        raise DataError(f"The data has {width:,} features, but the model has {feature_count:,}.")


def check_margin_columns(columns: int, outputs: int) -> None:
    """No columns means no base margin."""
    if columns not in (0, outputs):
        raise DataError(f"base_margin has {columns} columns, but the model has {outputs} outputs.")


@formula
def _numeric_step(forest: PackedForest, keys: np.ndarray, row: uint64, node: uint32) -> uint32:
    return uint32((forest.successor[node] + np.int32(keys[forest.key_start[node] + row])) >> 32)


@formula
def mixed_step(forest: PackedForest, keys: np.ndarray, row: uint64, node: uint32) -> uint32:
    bit = uint64(forest.first_bit[node]) + min(keys[forest.key_start[node] + row], forest.last_bit[node])
    in_set = (forest.bits[bit >> uint64(5)] >> (bit & uint64(31))) & uint64(1)
    return uint32(_numeric_step(forest, keys, row, node) + in_set)


@formula
def _step_together(step: _Step, forest: PackedForest, keys: np.ndarray, nodes: tuple[Any, ...]) -> tuple[Any, ...]:
    """`_UNROLLED` rows, whose nodes stay in registers, and whose loads overlap."""
    return (
        step(forest, keys, uint64(0), nodes[0]),
        step(forest, keys, uint64(1), nodes[1]),
        step(forest, keys, uint64(2), nodes[2]),
        step(forest, keys, uint64(3), nodes[3]),
        step(forest, keys, uint64(4), nodes[4]),
        step(forest, keys, uint64(5), nodes[5]),
        step(forest, keys, uint64(6), nodes[6]),
        step(forest, keys, uint64(7), nodes[7]),
    )


@formula
def _take(table: np.ndarray, places: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d, e, f, g, h = places
    return table[a], table[b], table[c], table[d], table[e], table[f], table[g], table[h]


@formula
def _traverse_tree(
    step: _Step, forest: PackedForest, tree: Any, keys: np.ndarray, rows: int, scratch: np.ndarray
) -> None:
    """Write each row's leaf at the start of `scratch`, which has room for two blocks."""
    start = uint32(0 if tree.simd_depth else tree.root)
    turns = (uint64(rows) + _UNROLLED - uint64(1)) // _UNROLLED
    for row in range(turns * _UNROLLED):
        scratch[row] = start
    if tree.simd_depth:
        for test in range(tree.large_look_ups, tree.end_of_tests):
            column, last, table = (
                keys[forest.tests[test, 0] :],
                forest.tests[test, 1],
                forest.tables[forest.tests[test, 2] :],
            )
            for row in range(uint64(rows)):
                scratch[row] |= table[min(column[row], last)]
        bounds = tree.comparisons, tree.small_look_ups, tree.large_look_ups, tree.exits if forest.permutes else -1
        traverse_simd(forest.tests, bounds, forest.tables, keys, scratch, rows)
    exits, at_exits = forest.tables[tree.exits :], tree.simd_depth > 0 and not forest.permutes
    for turn in range(turns if at_exits or tree.common_depth > tree.simd_depth else uint64(0)):
        at, own_keys = scratch[turn * _UNROLLED :], keys[turn * _UNROLLED :]
        nodes = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
        if at_exits:
            nodes = _take(exits, nodes)
        for _ in range(tree.simd_depth, tree.common_depth):
            nodes = _step_together(step, forest, own_keys, nodes)
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = nodes
    if max(tree.common_depth, tree.simd_depth) >= tree.depth:
        return
    unfinished, count = scratch[forest.block_rows :], uint64(0)
    for row in range(uint64(rows)):
        unfinished[count] = row
        count += uint64(forest.left[scratch[row]] != scratch[row])
    while count:
        waiting, count = count, uint64(0)
        for position in range(waiting):
            late_row = uint64(unfinished[position])
            node = step(forest, keys, late_row, step(forest, keys, late_row, scratch[late_row]))
            scratch[late_row] = node
            unfinished[count] = late_row
            count += uint64(forest.left[node] != node)


@formula
def _traverse_by_row(
    step: _Step, visit: LeafVisitor, forest: PackedForest, keys: np.ndarray, rows: range, nodes: np.ndarray, out: Any
) -> None:
    """Take each row down many trees together, for when there are too few rows to interleave."""
    for lane, row in enumerate(rows):
        for first_tree in range(0, len(forest.trees), len(nodes)):
            count = min(len(nodes), len(forest.trees) - first_tree)
            for i in range(count):
                nodes[i] = forest.trees[first_tree + i].root
            moved = True
            while moved:
                moved = False
                for i in range(count):
                    node = step(forest, keys, uint64(lane), nodes[i])
                    moved |= node != nodes[i]
                    nodes[i] = node
            for i in range(count):
                visit(forest, first_tree + i, nodes[i : i + 1], row, out)


@formula
def _add_leaf_values(forest: PackedForest, position: int, leaves: np.ndarray, first: int, margins: np.ndarray) -> None:
    tree = forest.trees[position]
    for column in range(tree.width):
        sums, base, width = margins[tree.output + column, first:], uint64(tree.value_base + column), uint64(tree.width)
        turns = uint64(len(leaves) if tree.width == 1 else 0) // _UNROLLED
        for turn in range(turns):
            for lane in range(_UNROLLED):
                row = turn * _UNROLLED + lane
                sums[row] += forest.values[base + leaves[row]]
        for rest in range(turns * _UNROLLED, uint64(len(leaves))):
            sums[rest] += forest.values[base + leaves[rest] * width]


@formula
def _store_leaves(forest: PackedForest, position: int, leaves: np.ndarray, first: int, found: np.ndarray) -> None:
    for row in range(len(leaves)):
        found[first + row, position] = leaves[row] - forest.trees[position].root


@kernel_factory
def _traversal_kernel(make_keys: _MakeKeys, step: _Step, visit: LeafVisitor) -> Callable[..., None]:
    def traverse_blocks(
        forest: PackedForest, values: Any, rows: int, keys: np.ndarray, scratch: np.ndarray, out: Any
    ) -> None:
        keys = keys[-np.int64(keys.ctypes.data) % 64 // 4 :]  # so that no vector straddles two cache lines
        for first in range(0, rows, forest.block_rows):
            block_rows = min(forest.block_rows, rows - first)
            make_keys(forest, values, first, block_rows, keys)
            if block_rows < _FEW_ROWS:
                _traverse_by_row(step, visit, forest, keys, range(first, first + block_rows), scratch, out)
                continue
            for position in range(len(forest.trees)):
                _traverse_tree(step, forest, forest.trees[position], keys, block_rows, scratch)
                visit(forest, position, scratch[:block_rows], first, out)

    return kernel(traverse_blocks)


def traverse(forest: PackedForest, values: FeatureValues, visit: LeafVisitor, out: Any) -> None:
    """Call the formula `visit(forest, tree, leaves, first row, out)` for each block of rows and each tree, in order."""
    make_keys, source = _key_maker(values)
    traverse_blocks = _traversal_kernel(make_keys, mixed_step if forest.categorical else _numeric_step, visit)
    traverse_blocks(forest, source, row_count(values), forest.new_keys(), np.empty(2 * forest.block_rows, uint32), out)


def key_blocks(forest: PackedForest, values: FeatureValues) -> Iterator[tuple[range, np.ndarray]]:
    """Yields the rows of each block and its keys, which the next block overwrites."""
    make_keys, source = _key_maker(values)
    keys = forest.new_keys()
    for first in range(0, row_count(values), forest.block_rows):
        rows = range(first, min(first + forest.block_rows, row_count(values)))
        _key_kernel(make_keys)(forest, source, first, len(rows), keys)
        yield rows, keys


_key_kernel = functools.cache(kernel)


def _key_maker(values: FeatureValues) -> tuple[_MakeKeys, DenseRows | SparseRows]:
    return (sparse_keys, read_only(values)) if isinstance(values, SparseRows) else (dense_keys, DenseRows.of(values))


@kernel
def _add_linear_dense(weights: np.ndarray, values: np.ndarray, margins: np.ndarray) -> None:
    """Add the bias and then each term in order, so that sparse rows give the same bits. NaN counts as 0."""
    for row in range(len(values)):
        for output in range(len(margins)):
            total = margins[output, row] + weights[-1, output]
            for feature in range(values.shape[1]):
                value = np.float64(values[row, feature])
                total += (value if value == value else 0.0) * weights[feature, output]
            margins[output, row] = total


@kernel
def _add_linear_sparse(weights: np.ndarray, values: SparseRows, margins: np.ndarray) -> None:
    for row in range(len(values.starts) - 1):
        for output in range(len(margins)):
            total = margins[output, row] + weights[-1, output]
            for entry in range(values.starts[row], values.starts[row + 1]):
                total += np.float64(values.values[entry]) * weights[values.features[entry], output]
            margins[output, row] = total
