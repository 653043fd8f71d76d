"""Each way down a tree, against a plain traversal. Counting the scalar steps at each node shows which way was taken."""

from dataclasses import replace

import numpy as np
import pytest

from distboost.data.batch import read_only
from distboost.jit import formula
from distboost.model import predictor
from distboost.model.forest import packed_forest
from distboost.model.joined_trees import JoinedTrees
from distboost.model.predictor import key_blocks, mixed_step
from distboost.model.simd_traversal import SIMD_LEVELS
from tests.guards import guarded
from tests.model.reference import as_sparse, child_of, model_of, random_rows, random_tree

pytestmark = pytest.mark.kernel

FEATURES = 5


@formula
def counted_step(forest, keys, row, node):
    forest.cover[node] += 1  # a traversal does not read the cover
    return mixed_step(forest, keys, row, node)


def scalar_steps_and_visits(tree, x):
    """After checking the leaves: for each node, the scalar steps taken from it, and the rows that pass through it."""
    visits, expected = np.zeros(len(tree.left)), []
    for row in x:
        path = [0]
        while tree.left[path[-1]] >= 0:
            path.append(child_of(tree, path[-1], row))
        visits[path] += 1
        expected.append(path[-1])
    forest = packed_forest(model_of([tree], FEATURES), 0, 1)._replace(cover=np.zeros_like(tree.cover))
    traverse = predictor._traversal_kernel(predictor._dense_keys, counted_step, predictor._store_leaves)
    with (
        guarded(len(forest.new_keys()) + 1, np.uint32, 2**32 - 1) as keys,
        guarded(2 * forest.block_rows, np.uint32, 2**32 - 1) as scratch,
        guarded((len(x), 1), np.float32, -1) as leaves,
    ):
        traverse(forest, read_only(x), len(x), keys[1:], scratch, leaves)  # as far from a cache line as can be
    np.testing.assert_array_equal(leaves[:, 0], expected)
    return forest.cover, visits


def depths(tree):
    found = np.zeros(len(tree.left), int)
    for node, parent in enumerate(JoinedTrees.of([tree]).parents()[1:], 1):
        found[node] = found[parent] + 1
    return found


@pytest.mark.parametrize("rows", [4, 16, 17, 600])
@pytest.mark.parametrize("splits", [0, 1, SIMD_LEVELS])
def test_a_shallow_numeric_tree_takes_simd_instructions_alone(splits, rows):
    rng = np.random.default_rng(rows)
    steps, _ = scalar_steps_and_visits(random_tree(rng, FEATURES, splits, chain=True), random_rows(rng, rows, FEATURES))
    assert not steps.any()


@pytest.mark.parametrize(("categorical", "first_scalar_level"), [(0, SIMD_LEVELS), (1, 0)])
def test_interleaved_rows_go_on_where_simd_ends_or_a_categorical_split_rules_it_out(categorical, first_scalar_level):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, FEATURES, 60, categorical=categorical)
    steps, visits = scalar_steps_and_visits(tree, random_rows(rng, 608, FEATURES))
    split, scalar = tree.left >= 0, depths(tree) >= first_scalar_level
    np.testing.assert_array_equal(steps[split], (visits * scalar)[split])
    assert steps[split].any()


def test_only_the_rows_that_have_not_reached_a_leaf_go_on_down_a_long_branch():
    rng = np.random.default_rng(0)
    tree = random_tree(rng, FEATURES, 40, chain=True)
    tree = replace(tree, threshold=np.full_like(tree.threshold, -2), default_left=np.zeros_like(tree.default_left))
    steps, visits = scalar_steps_and_visits(tree, random_rows(rng, 608, FEATURES))
    common_depth = packed_forest(model_of([tree], FEATURES), 0, 1).trees["common_depth"][0]
    deep = (tree.left >= 0) & (depths(tree) >= common_depth)
    np.testing.assert_array_equal(steps[deep], visits[deep])
    # A row that ends at the root's left child is not stepped again after the levels that all rows take.
    assert steps[deep].any() and visits[1] and steps[1] == visits[1] * max(common_depth - SIMD_LEVELS, 0)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_rows_go_down_one_by_one(rows):
    rng = np.random.default_rng(rows)
    steps, visits = scalar_steps_and_visits(random_tree(rng, FEATURES, 20), random_rows(rng, rows, FEATURES))
    np.testing.assert_array_equal(steps, visits)
    assert steps[0] == rows


def test_sparse_rows_get_the_keys_of_dense_ones_in_every_block():
    rng = np.random.default_rng(0)
    forest = packed_forest(model_of([random_tree(rng, FEATURES, 40, categorical=0.3)], FEATURES + 2), 0, 1)
    x = random_rows(rng, 2 * forest.block_rows + 5, FEATURES + 2)

    def columns(values):
        shape = len(forest.columns) + 2, forest.block_rows
        return np.hstack([keys.reshape(shape)[:-2, : len(rows)].copy() for rows, keys in key_blocks(forest, values)])

    np.testing.assert_array_equal(columns(as_sparse(x)), columns(x))
