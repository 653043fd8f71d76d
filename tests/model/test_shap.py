"""Contributions and interactions, against their definition and against XGBoost."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost

import distboost as db
from distboost.model import shap
from distboost.model.forest import packed_forest
from distboost.model.joined_trees import JoinedTrees
from tests.model.peers import assert_close, cases, peer
from tests.model.reference import (
    as_sparse,
    child_of,
    expected_value,
    model_of,
    random_rows,
    random_tree,
    shapley_by_definition,
)

TREES = ("plain", "no splits", "deep", "leaf-wise", "pruned", "forest", "dart", "categories", "sparse", "two targets")


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(4))
def test_they_are_the_shapley_values(seed):
    rng = np.random.default_rng(seed)
    tree, x = random_tree(rng, 5, 14, width=2, categorical=0.3, chain=seed == 0), random_rows(rng, 4, 5)
    if seed == 1:  # a leaf that no row reached
        cover, leaf = tree.cover.copy(), len(tree.left) - 1
        cover[leaf - 1 :] = cover[JoinedTrees.of([tree]).parents()[leaf]], 0
        tree = replace(tree, cover=cover)
    ours = db.Booster.from_model(model_of([tree], 5, 2))
    contributions, interactions = ours.predict(x, pred_contribs=True), ours.predict(x, pred_interactions=True)
    for row, found, found_pairs in zip(x, contributions, interactions, strict=True):
        expected, pairs = shapley_by_definition(tree, row)
        assert_close(found[:, :-1].T, expected)
        assert_close((found_pairs[:, :-1, :-1] * (1 - np.eye(5))).T, pairs)
    assert_close(interactions.sum(axis=-1), contributions)
    assert_close(contributions.sum(axis=-1), ours.predict(x))


@pytest.mark.kernel
def test_a_row_has_the_same_values_in_any_batch_of_dense_or_sparse_rows():
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 5, splits, categorical=0.3) for splits in (0, 3, 14)], 5)
    x, start = random_rows(rng, 300, 5), np.zeros((1, 1))
    assert shap._ROWS_AT_ONCE < packed_forest(model, 0, 3).block_rows < len(x)

    def explained(values):
        return shap.explain(model, values, range(3), start, pairs=True, exact=True)

    one_by_one = np.concatenate([explained(row[None]) for row in x])
    np.testing.assert_array_equal(explained(x), one_by_one)
    np.testing.assert_array_equal(explained(as_sparse(x)), one_by_one)


@pytest.mark.kernel
def test_approximate_values_are_the_changes_in_the_mean_leaf_along_the_path():
    rng = np.random.default_rng(0)
    tree, x = random_tree(rng, 5, 14, width=2, categorical=0.3), random_rows(rng, 20, 5)
    expected = np.zeros((len(x), 6, 2))
    for row, contributions in zip(x, expected, strict=True):
        node, contributions[-1] = 0, expected_value(tree, row, ())
        while tree.left[node] >= 0:
            parent, node = node, child_of(tree, node, row)
            change = expected_value(tree, row, (), node) - expected_value(tree, row, (), parent)
            contributions[tree.feature[parent]] += change
    found = shap.explain(model_of([tree], 5, 2), x, range(1), np.zeros((2, 1)), pairs=False, exact=False)
    assert_close(found, expected.transpose(0, 2, 1))


@pytest.mark.parametrize("name", cases(*TREES, "linear classes", "vector leaves", newer=["vector leaves"]))
def test_contributions_are_xgboosts(name):
    theirs, x, _, matrix = peer(name)
    requests = [{}, {"strict_shape": True}]
    requests += [{"iteration_range": (0, 2)}, {"approx_contribs": True}] if name in TREES else []
    for request in requests:
        expected = theirs.predict(matrix, pred_contribs=True, **request)
        assert_close(peer(name).ours().predict(x, pred_contribs=True, **request), expected, 1e-4)


@pytest.mark.parametrize("name", cases(*TREES, "vector leaves", newer=["vector leaves"]))
def test_interactions_are_xgboosts(name):
    theirs, x, _, _ = peer(name)
    expected = theirs.predict(xgboost.DMatrix(x[:30], enable_categorical=True), pred_interactions=True)
    assert_close(peer(name).ours().predict(x[:30], pred_interactions=True), expected, 1e-4)


@pytest.mark.parametrize("name", ["forest", "linear classes"])
@pytest.mark.parametrize("approximate", [False, True])
def test_they_add_up_to_the_margins_from_a_base_margin(name, approximate):
    ours, x = peer(name).ours(), peer(name).x
    matrix = db.DMatrix(x, base_margin=np.random.default_rng(0).standard_normal((len(x), 3)))
    margins = ours.predict(matrix, output_margin=True)
    assert_close(ours.predict(matrix, pred_contribs=True, approx_contribs=approximate).sum(axis=2), margins)
    assert_close(ours.predict(matrix, pred_interactions=True, approx_contribs=approximate).sum(axis=(2, 3)), margins)


def test_a_path_of_hundreds_of_features_still_adds_up():
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 300, 200, chain=True)
    tree = replace(tree, threshold=np.zeros_like(tree.threshold), default_left=np.zeros_like(tree.default_left))
    ours, x = db.Booster.from_model(model_of([tree], 300)), rng.random((20, 300), np.float32) - 0.004
    assert_close(ours.predict(x, pred_contribs=True).sum(axis=1), ours.predict(x))
