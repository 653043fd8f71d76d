"""`min_child_samples`, and the parameters that keep categories from overfitting."""

import numpy as np
import pytest

import distboost as db
from distboost.tree import fixed_point
from tests.samples import few_valued
from tests.tree.references import KINDS, ROWS, as_matrix, draw_values

STUMP = {"max_depth": 1, "eta": 1, "base_score": 0, "min_child_weight": 0, "verbosity": 0}


def leaf_sizes(model, data, rows=slice(None)):
    leaves = model.predict(data, pred_leaf=True).reshape(data.num_row(), -1)[rows].T
    return np.concatenate([np.unique(each, return_counts=True)[1] for each in leaves])


def gain(y, weight, side, more_lambda=0):
    def score(rows, reg_lambda):
        return (y * weight)[rows].sum() ** 2 / (weight[rows].sum() + reg_lambda)

    return score(side, 1 + more_lambda) + score(~side, 1 + more_lambda) - score(slice(None), 1)


def assert_is_best(model, data, sides, gains):
    best = int(np.argmax(gains))
    leaves = model.predict(data, pred_leaf=True).ravel()
    assert (leaves == leaves[sides[best]][0]).tolist() == sides[best].tolist()
    assert model.get_score(importance_type="gain")["f0"] == pytest.approx(gains[best], 1e-5)


@pytest.mark.parametrize("least", [2, 37, 38, 200])
def test_the_split_is_the_best_that_leaves_enough_rows(least):
    rng = np.random.default_rng(0)
    x, weight = np.repeat(np.arange(100.0), 5)[3:], rng.lognormal(0, 2, 497).astype(np.float32)
    y = (rng.normal(0, 0.1, 497) + 50 / (1 + x)).astype(np.float32)
    data = db.DMatrix(x[:, None], y, weight=weight)
    sides = [x < cut for cut in range(1, 100) if least <= (x < cut).sum() <= len(x) - least]
    model = db.train(STUMP | {"min_child_samples": least}, data, 1)
    assert_is_best(model, data, sides, [gain(y.astype(float), weight.astype(float), side) for side in sides])


@pytest.mark.parametrize("kind", KINDS)
def test_with_equal_hessians_it_is_min_child_weight(kind):
    x = draw_values(kind)
    data = as_matrix(kind, x, label=np.random.default_rng(0).standard_cauchy(ROWS))
    by_rows, by_weight = (
        db.train({name: 23, "verbosity": 0}, data, 3) for name in ("min_child_samples", "min_child_weight")
    )
    np.testing.assert_array_equal(by_rows.predict(data, pred_leaf=True), by_weight.predict(data, pred_leaf=True))
    np.testing.assert_allclose(by_rows.predict(data), by_weight.predict(data), 1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic"},
        {"objective": "binary:logistic", "tree_method": "approx", "grow_policy": "lossguide"},
        {"objective": "multi:softprob", "num_class": 2, "multi_strategy": "multi_output_tree"},
        {"objective": "reg:absoluteerror", "boosting_step": "gradient"},
    ],
    ids=str,
)
def test_no_leaf_is_smaller_and_rows_of_weight_zero_do_not_count(params):
    rng = np.random.default_rng(1)
    x, weight = rng.standard_normal((3000, 4)), rng.lognormal(0, 2, 3000) * (rng.random(3000) < 0.7)
    data = db.DMatrix(x, x[:, 0] + rng.standard_normal(3000) > 0, weight=weight)
    model = db.train(params | {"min_child_samples": 20, "min_child_weight": 0, "max_depth": 8}, data, 8)
    assert leaf_sizes(model, data, weight > 0).min() == 20


def test_duplicates_count_in_data_that_would_have_packed_gradients():
    x, signal = few_valued(60_000, 3)
    data = db.DMatrix(x, signal)
    by_rows, by_weight = (db.train({name: 900}, data, 1) for name in ("min_child_samples", "min_child_weight"))
    assert leaf_sizes(by_rows, data).tolist() == leaf_sizes(by_weight, data).tolist()
    assert leaf_sizes(db.train({}, data, 1), data).min() < 900


def test_a_counter_that_wraps_round_gives_the_same_trees(monkeypatch):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((20_001, 3))
    data, params = (
        db.DMatrix(x, rng.standard_cauchy(len(x)), weight=rng.uniform(1, 2, len(x))),
        {"min_child_samples": 7},
    )
    expected = leaf_sizes(db.train(params, data, 3), data).tolist()
    monkeypatch.setattr(fixed_point, "_COUNT_BITS", 0)
    monkeypatch.setattr(fixed_point, "_SPARE_COUNT_BITS", 2)
    monkeypatch.setattr(fixed_point, "_make_counter", fixed_point._make_counter.__wrapped__)
    assert fixed_point.choose_scale(np.ones((1, 2)), len(x), counted=7).counter.bits == 5
    assert leaf_sizes(db.train(params, data, 3), data).tolist() == expected


def test_more_rows_than_there_are_allow_no_split():
    x, signal = few_valued(300, 3)
    data = db.DMatrix(x, signal)
    with pytest.warns(UserWarning, match="No tree has a split.*min_child_samples"):
        model = db.train({"min_child_samples": 2**31 - 1}, data, 1)
    assert leaf_sizes(model, data).tolist() == [300]


@pytest.mark.parametrize("smooth, l2, group", [(40, 0, 0), (0, 300, 0), (0, 0, 90), (10, 10, 45)])
@pytest.mark.parametrize("seed", range(3))
def test_the_split_of_categories_is_the_best_that_the_penalties_allow(smooth, l2, group, seed):
    rng = np.random.default_rng(seed)
    codes = np.concatenate([np.arange(60), rng.geometric(0.06, 900) % 60])
    sizes, weight = np.bincount(codes), rng.uniform(0.5, 2, len(codes)).astype(np.float32).astype(float)
    y = (rng.normal(0, 9 / sizes)[codes] + rng.standard_normal(len(codes))).astype(np.float32).astype(float)
    order = np.argsort(np.bincount(codes, y * weight) / (np.bincount(codes, weight) + 1 + smooth))
    sides = []
    for end in (order, order[::-1]):
        grouped = 0
        for side in (np.isin(codes, end[:length]) for length in range(1, 60)):
            if min(side.sum() - grouped, (~side).sum()) >= group:
                sides.append(side)
                grouped = side.sum()
    data = db.DMatrix(codes[:, None], y, weight=weight, feature_types=["c"])
    model = db.train(STUMP | {"cat_smooth": smooth, "cat_l2": l2, "min_data_per_group": group}, data, 1)
    assert_is_best(model, data, sides, [gain(y, weight, side, l2) for side in sides])
    assert model.get_dump(with_stats=True) != db.train(STUMP, data, 1).get_dump(with_stats=True)
