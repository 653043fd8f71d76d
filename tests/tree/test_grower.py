"""Whole trees against a slow recursive one, by each way of growing them."""

import numpy as np
import pytest

import distboost as db
from distboost.boosters.exact import ExactBuilder
from distboost.tree import planning
from distboost.tree.builder import TreeBuilder
from distboost.tree.feature_parallel import FeatureParallelBuilder, PanelBuilder
from distboost.tree.rounds import RoundBuilder
from tests.tree.references import tree_predictions

pytestmark = pytest.mark.kernel

ONE_TREE = {"eta": 1, "base_score": 0, "max_depth": 3}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 20, (4000, 9)).astype(np.float32)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 8] / 100 + rng.normal(size=len(x))
    x[rng.random(x.shape) < 0.1] = np.nan
    return x, y, tree_predictions(x, y, 3)


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


@pytest.mark.parametrize(
    "params, threads, limits, path",
    [
        ({}, 3, {}, (TreeBuilder, "grow_on_thread")),
        ({"grow_policy": "lossguide", "max_leaves": 8}, 3, {}, (TreeBuilder, "grow_on_thread")),
        ({}, 3, {"_MOST_CELLS_IN_ONE_CALL": 0}, (TreeBuilder, "build_level")),
        ({"nthread": 2}, None, {}, (FeatureParallelBuilder, "view_of")),
        ({"tree_method": "approx"}, 2, {}, (TreeBuilder, "grow_on_thread")),
        ({"tree_method": "exact"}, 3, {}, (ExactBuilder, "grow")),
    ],
    ids=["one call", "leaf-wise", "level by level", "feature parallel", "approx", "exact"],
)
def test_the_tree_is_the_greedy_one(rows, params, threads, limits, path, monkeypatch):
    x, y, expected = rows
    for name, value in limits.items():
        monkeypatch.setattr(planning, name, value)
    calls, workers = count_calls(monkeypatch, *path), threads and db.Workers("threads", threads=threads)
    model = db.train(ONE_TREE | params, db.DMatrix(x, y), 1, workers=workers)
    assert calls
    np.testing.assert_allclose(model.inplace_predict(x), expected, rtol=1e-5, atol=1e-6)


def mixed_columns(rows, dense, sparse):
    """Columns of every store: continuous, few-valued, a category of many levels, and mostly zeros."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((rows, dense + sparse)).astype(np.float32)
    x[:, 1:9], x[:, 0] = np.rint(x[:, 1:9]), rng.integers(0, 400, rows)
    x[:, dense:] *= rng.random((rows, sparse)) < 0.1
    y = np.sin(x[:, :dense:7]).sum(axis=1) + 3 * x[:, dense::50].sum(axis=1)
    x[:, ::5][rng.random((rows, len(x[0, ::5]))) < 0.03] = np.nan
    return db.DMatrix(x, np.stack([y, -y * y], axis=1), feature_types=["c"] + ["q"] * (x.shape[1] - 1))


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.7, "colsample_bytree": 0.9, "colsample_bynode": 0.5},
        {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0},
        {"multi_strategy": "multi_output_tree", "max_depth": 4},
    ],
    ids=["sampled", "leaf-wise", "vector leaves"],
)
@pytest.mark.parametrize(
    "shape, builder",
    [((300, 330, 40), PanelBuilder), ((2500, 12, 330), FeatureParallelBuilder)],
    ids=["panels", "sparse columns"],
)
def test_dividing_the_features_gives_the_model_of_dividing_the_rows(shape, builder, params, monkeypatch):
    matrix, calls = mixed_columns(*shape), count_calls(monkeypatch, builder, "view_of")
    monkeypatch.setattr(RoundBuilder, "_lone_builders", [])
    by_feature = db.train(params | {"nthread": 2}, matrix, 2)
    assert {type(args[0]) for args in calls} == {builder}
    assert by_feature.save_raw() == db.train(params, matrix, 2, workers=db.Workers("threads", threads=3)).save_raw()
