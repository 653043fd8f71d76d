"""Each way down a tree, against a plain traversal. Counting the scalar steps at each node shows which way was taken."""

from dataclasses import replace

import numpy as np
import pytest

from distboost.jit import formula
from distboost.model import forest as packing
from distboost.model import predictor, top_levels
from distboost.model.forest import packed_forest
from distboost.model.joined_trees import JoinedTrees
from distboost.model.keys import DenseRows, dense_keys
from distboost.model.predictor import find_leaves, key_blocks, mixed_step
from distboost.model.simd_traversal import SimdUse
from tests.guards import guarded
from tests.model.reference import as_sparse, child_of, leaf_of, model_of, random_rows, random_tree

pytestmark = pytest.mark.kernel

FEATURES = 5


@pytest.fixture(params=[SimdUse(5, True), SimdUse(5, False), SimdUse(4, False)], ids=["avx512", "avx2", "narrower"])
def simd_levels(request, monkeypatch):
    """Packs forests as for each kind of CPU. The kernels are the same for all."""
    monkeypatch.setattr(packing, "SIMD_USE", request.param)
    return request.param.levels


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
    traverse = predictor._traversal_kernel(dense_keys, counted_step, predictor._store_leaves)
    with (
        guarded(len(forest.new_keys()) + 1, np.uint32, 2**32 - 1) as keys,
        guarded(2 * forest.block_rows, np.uint32, 2**32 - 1) as scratch,
        guarded((len(x), 1), np.float32, -1) as leaves,
    ):
        traverse(forest, DenseRows.of(x), len(x), keys[1:], scratch, leaves)  # as far from a cache line as can be
    np.testing.assert_array_equal(leaves[:, 0], expected)
    return forest.cover, visits


def depths(tree):
    found = np.zeros(len(tree.left), int)
    for node, parent in enumerate(JoinedTrees.of([tree]).parents()[1:], 1):
        found[node] = found[parent] + 1
    return found


@pytest.mark.parametrize("rows", [4, 16, 81, 600])
@pytest.mark.parametrize("splits", [0, 1, 5])
@pytest.mark.parametrize("categorical", [0, 0.5])
def test_a_shallow_tree_takes_simd_instructions_alone(simd_levels, categorical, splits, rows):
    rng = np.random.default_rng(rows)
    tree = random_tree(rng, FEATURES, min(splits, simd_levels), categorical=categorical, chain=True)
    steps, _ = scalar_steps_and_visits(tree, random_rows(rng, rows, FEATURES))
    assert not steps.any()


@pytest.mark.parametrize(("table_entries", "tables_fit"), [(10**6, True), (10, False)])
def test_scalar_steps_go_on_where_simd_ends_or_its_tables_would_be_too_large(
    monkeypatch, simd_levels, table_entries, tables_fit
):
    monkeypatch.setattr(top_levels, "_TABLE_ENTRIES", table_entries)
    rng = np.random.default_rng(0)
    tree = random_tree(rng, FEATURES, 60, categorical=0.7)
    steps, visits = scalar_steps_and_visits(tree, random_rows(rng, 608, FEATURES))
    split, scalar = tree.left >= 0, depths(tree) >= simd_levels * tables_fit
    np.testing.assert_array_equal(steps[split], (visits * scalar)[split])
    assert steps[split].any()


@pytest.mark.parametrize("levels", [2, 15, 16, 29, 30, 31, 32, 100, 20_000])
def test_tables_of_any_size_send_every_code_its_way(simd_levels, levels):
    rng = np.random.default_rng(levels)
    trees = [random_tree(rng, FEATURES, 25, categorical=0.8, levels=levels) for _ in range(3)]
    codes = np.concatenate(
        [tree.categories for tree in trees] + [[levels - 1, levels, levels + 1, -1, 2**24, np.nan] * 9]
    )
    x = rng.choice(codes, (300, FEATURES)).astype(np.float32)
    expected = [[leaf_of(tree, row) for tree in trees] for row in x]
    np.testing.assert_array_equal(find_leaves(model_of(trees, FEATURES), x, 0, 3), expected)


@pytest.mark.parametrize(("features", "splits"), [(1, 5), (15, 60), (16, 60), (17, 60), (50, 200), (300, 30)])
@pytest.mark.parametrize("rows", [1, 15, 16, 259])
def test_arrays_of_any_order_and_shape_reach_the_same_leaves(features, splits, rows):
    rng = np.random.default_rng(features)
    tree, x = random_tree(rng, features, splits, categorical=0.2), random_rows(rng, rows, features)
    model, expected = model_of([tree], features), [leaf_of(tree, row) for row in x]
    for values in (x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x[::-1].copy()[::-1], as_sparse(x)):
        np.testing.assert_array_equal(find_leaves(model, values, 0, 1)[:, 0], expected)


def test_only_the_rows_that_have_not_reached_a_leaf_go_on_down_a_long_branch():
    rng = np.random.default_rng(0)
    tree = random_tree(rng, FEATURES, 40, chain=True)
    tree = replace(tree, threshold=np.full_like(tree.threshold, -2), default_left=np.zeros_like(tree.default_left))
    steps, visits = scalar_steps_and_visits(tree, random_rows(rng, 608, FEATURES))
    common_depth = packed_forest(model_of([tree], FEATURES), 0, 1).trees["common_depth"][0]
    deep = (tree.left >= 0) & (depths(tree) >= common_depth)
    np.testing.assert_array_equal(steps[deep], visits[deep])
    # A row that ends at the root's left child is not stepped again after the levels that all rows take.
    assert steps[deep].any() and visits[1] and steps[1] == visits[1] * max(common_depth - packing.SIMD_USE.levels, 0)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_rows_go_down_one_by_one(rows):
    rng = np.random.default_rng(rows)
    steps, visits = scalar_steps_and_visits(random_tree(rng, FEATURES, 20), random_rows(rng, rows, FEATURES))
    np.testing.assert_array_equal(steps, visits)
    assert steps[0] == rows


@pytest.mark.parametrize("present", [1, 0.02])
def test_sparse_rows_get_the_keys_of_dense_ones_in_every_block(present):
    rng = np.random.default_rng(0)
    forest = packed_forest(model_of([random_tree(rng, FEATURES, 40, categorical=0.3)], FEATURES + 2), 0, 1)
    x = random_rows(rng, 2 * forest.block_rows + 5, FEATURES + 2)
    x[rng.random(x.shape) > present] = np.nan

    def columns(values):
        shape = len(forest.columns) + 2, forest.block_rows
        return np.hstack([keys.reshape(shape)[:-2, : len(rows)].copy() for rows, keys in key_blocks(forest, values)])

    np.testing.assert_array_equal(columns(as_sparse(x)), columns(x))
