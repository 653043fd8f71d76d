"""Seeded combinations of parameters: XGBoost's trees or weights where nothing is random, and its quality elsewhere."""

import json

import numpy as np
import pytest
import scipy.sparse
import xgboost

import distboost as db
from tests.oracle import XGBOOST_34, assert_same_trees, needs_xgboost_34, train_both, trees_of
from tests.samples import base, few_valued

pytestmark = pytest.mark.filterwarnings(r"ignore:.*\] WARNING")


def draw(rng, **choices):
    """About half of the parameters, each with one of its values."""
    return {name: values[rng.integers(len(values))] for name, values in choices.items() if rng.random() < 0.5}


def draw_task(rng, x, y):
    """Parameters, features, labels and the options of a DMatrix."""
    params, labels = [
        ({}, y),
        ({"objective": "binary:logistic"}, y > 0),
        ({"objective": "multi:softprob", "num_class": 3, "base_score": 0.5}, np.digitize(y, [-1, 1])),
        ({"base_score": 0.5}, np.stack([y, np.nan_to_num(x[:, 2]) / 4 - y / 2], axis=1)),
    ][rng.integers(4)]
    x = scipy.sparse.csr_array(np.nan_to_num(x)) if rng.random() < 0.3 else x
    return params, x, labels, draw(rng, weight=[rng.uniform(0.5, 2, len(y))])


def draw_tree_params(rng, method):
    params = {"tree_method": method, "max_depth": 3, "min_child_weight": 25}
    params |= draw(rng, eta=[0.1, 0.8], reg_lambda=[0, 20], gamma=[10, 40], num_parallel_tree=[2])
    params |= draw(rng, interaction_constraints=["[[0,1],[1,2,3]]"], max_depth=[2, 4])
    clipping = draw(rng, max_delta_step=[1.5], monotone_constraints=["(1,-1)", "(0,0,1)"])
    params |= clipping | (draw(rng, reg_alpha=[3]) if XGBOOST_34 or not clipping else {})
    if method == "exact":
        params |= draw(rng, default_direction=["left", "right"])
    else:
        params |= draw(rng, grow_policy=["lossguide"], max_leaves=[5, 7])
    if rng.random() < 0.3 and XGBOOST_34:
        params |= {"booster": "dart", "rate_drop": 1} | draw(rng, normalize_type=["forest"], one_drop=[True])
    return params


def assert_same_model(ours, theirs, x):
    assert_same_trees(reachable(ours), reachable(theirs))
    np.testing.assert_allclose(ours.predict(db.DMatrix(x)), theirs.predict(xgboost.DMatrix(x)), atol=2e-5)


def reachable(booster):
    """Through our reader, which clears what XGBoost leaves behind in the nodes that it prunes."""
    return db.Booster(model_file=booster.save_raw())


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
@pytest.mark.parametrize("seed", range(20))
def test_the_same_trees(seed, method):
    rng = np.random.default_rng(seed)
    task, x, y, options = draw_task(rng, *few_valued(3000, missing=0.15 * (seed % 2), seed=seed))
    params = task | draw_tree_params(rng, method)
    if method == "hist" and XGBOOST_34 and y.ndim == 2:
        params |= draw(rng, multi_strategy=["multi_output_tree"])
    assert_same_model(*train_both(params, x, y, **options), x)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_exact_on_continuous_values(missing):
    x, y = base(1500, 5)
    x[np.random.default_rng(1).random(x.shape) < missing] = np.nan
    y += 2 * np.isnan(x[:, 3])
    x[:, 4] = np.where(y > 0.5, 1, np.nan)
    assert_same_model(*train_both({"tree_method": "exact", "max_depth": 4, "min_child_weight": 30}, x, y), x)


def test_exact_keeps_a_weak_split_above_strong_ones():
    x = np.random.default_rng(0).integers(0, 2, (400, 2)).astype(np.float32)
    y, params = x[:, 0] != x[:, 1], {"gamma": 10, "max_depth": 2}
    ours, theirs = train_both(params | {"tree_method": "exact"}, x, y, rounds=1)
    assert_same_model(ours, theirs, x)
    assert ours.model.trees[0].gain[0] < 10 < ours.model.trees[0].gain[1]


@pytest.mark.parametrize("seed", range(12))
def test_the_same_update(seed):
    rng = np.random.default_rng(seed)
    x, y = few_valued(4000, missing=0.1, seed=seed)
    task, x, y, _ = draw_task(rng, x, y)
    task |= {"min_child_weight": 25, "nthread": 1} | draw(rng, num_parallel_tree=[2])
    method = ["hist", "exact"][seed % 2]
    old = xgboost.train(
        task | {"max_depth": 3, "tree_method": method}, xgboost.DMatrix(x[:2000], y[:2000]), 4
    ).save_raw()
    task.pop("base_score", None)
    params = task | {"process_type": "update", "updater": ["refresh", "prune", "refresh,prune"][seed % 3]}
    params |= {"min_child_weight": 0} | draw(
        rng, gamma=[10, 30], max_depth=[2], eta=[0.6], reg_lambda=[9], reg_alpha=[2]
    )
    params |= draw(rng, refresh_leaf=[False]) if "refresh" in params["updater"] else {}
    ours, theirs = (
        library.train(params, library.DMatrix(x[2000:], y[2000:]), 3, xgb_model=old) for library in (db, xgboost)
    )
    assert_same_model(ours, theirs, x)
    for mine, other in zip(trees_of(ours), trees_of(reachable(theirs)), strict=True):
        np.testing.assert_allclose(mine["loss_changes"], other["loss_changes"], rtol=1e-3, atol=1e-3)


@needs_xgboost_34
def test_dart_with_one_drop():
    x, y = few_valued()
    params = {"booster": "dart", "one_drop": True, "max_depth": 3}
    assert_same_model(*train_both(params, x, y, rounds=2), x)


def weights_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["weights"]


@pytest.mark.parametrize("seed", range(30))
def test_the_same_linear_weights(seed):
    rng = np.random.default_rng(seed)
    x, y = base(1000, [5, 40, 150][seed % 3], seed)
    x = (x + x[:, :1] / 2) * rng.uniform(0.2, 5, x.shape[1]).astype(np.float32)
    x[rng.random(x.shape) < [0, 0.8][seed % 2]] = np.nan
    task, x, y, options = draw_task(rng, x, y)
    params = {"booster": "gblinear"} | task | draw(rng, eta=[0.2, 1], reg_lambda=[0.1], reg_alpha=[0.01, 0.1])
    params |= draw(rng, updater=["coord_descent"], tolerance=[0.05])
    if "updater" in params and rng.random() < 0.8:
        params |= {"feature_selector": rng.choice(["greedy", "thrifty"]), "top_k": int(rng.choice([1, 4]))}
    ours, theirs = train_both(params, x, y, rounds=6, **options)
    np.testing.assert_allclose(weights_of(ours), weights_of(theirs), atol=2e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5, "colsample_bytree": 0.8, "colsample_bynode": 0.7},
        {"num_parallel_tree": 3, "subsample": 0.5, "colsample_bylevel": 0.6},
        {"tree_method": "approx", "max_bin": 12, "subsample": 0.8},
        {"tree_method": "exact", "subsample": 0.5, "colsample_bylevel": 0.7},
        pytest.param({"sampling_method": "gradient_based", "subsample": 0.2}, marks=needs_xgboost_34),
        {"booster": "dart", "rate_drop": 0.2, "skip_drop": 0.3},
        {"booster": "dart", "rate_drop": 0.1, "one_drop": True, "sample_type": "weighted", "normalize_type": "forest"},
        {"booster": "gblinear", "feature_selector": "shuffle", "eta": 0.05},
        {"booster": "gblinear", "feature_selector": "random", "updater": "coord_descent", "eta": 0.05},
    ],
    ids=str,
)
def test_random_settings_reach_the_same_quality(params):
    x, _ = base(4000)
    y = np.sin(2 * x[:, :4]).sum(axis=1) + x[:, 4:].sum(axis=1) / 2 + np.random.default_rng(1).logistic(size=len(x))
    params = {"objective": "binary:logistic", "nthread": 1} | ({} if "eta" in params else {"max_depth": 4}) | params

    def loss(library, seed):
        model = library.train(params | {"seed": seed}, library.DMatrix(x[:2000], y[:2000] > 0), 20)
        chance = model.predict(library.DMatrix(x[2000:]))
        return -np.log(np.where(y[2000:] > 0, chance, 1 - chance)).mean()

    ours, theirs = ([loss(library, seed) for seed in range(8)] for library in (db, xgboost))
    assert len(set(ours)) == 8
    assert np.mean(ours) == pytest.approx(np.mean(theirs), rel=0.01)
