"""Large data with gradients of like size is summed at a coarser scale, and must lose nothing that matters by it."""

import numpy as np
import pytest

import distboost as db
from distboost.shard.gradients import combine, measure
from distboost.tree import task
from tests.oracle import assert_same_trees, train_both
from tests.samples import base, few_valued

ROWS = 60_000


def is_narrow(gradients, hessians):
    pairs = np.stack(np.broadcast_arrays(gradients, hessians), axis=1).astype(np.float32)[None]
    largest, typical = combine([measure(pairs[:, :100].copy()), measure(pairs[:, 100:].copy())])
    return task.make_task(largest, ROWS, np.uint64(0), typical).narrow


def test_only_gradients_of_like_size_are_narrow():
    residuals, first = np.random.default_rng(0).normal(size=ROWS), np.arange(ROWS) == 0
    assert is_narrow(residuals, 1)
    assert is_narrow(residuals * 1e20 * (residuals > 0), 1e-9)
    assert not is_narrow(residuals + 1e4 * first, 1)
    assert not is_narrow(residuals, 1 + 1e3 * first)
    assert not is_narrow(1e-4 - first, 1e-4)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_the_trees_are_still_xgboosts(objective):
    x, y = few_valued(ROWS, features=13, values=200, missing=0.1)
    params = {"objective": objective, "max_depth": 3, "min_child_weight": 50}
    assert_same_trees(*train_both(params, x, y > 0 if objective == "binary:logistic" else y))


def test_one_model_for_any_layout(process_workers):
    data, params = db.DMatrix(*base(ROWS, 70)), {"colsample_bytree": 0.97, "subsample": 0.9}
    expected = db.train(params, data, 2, workers=db.Workers("threads", 1, 1)).save_raw()
    assert db.train(params, data, 2, workers=process_workers).save_raw() == expected


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_gradients_all_in_one_bin_do_not_overflow(sign):
    largest = np.nextafter(np.float32(2), np.float32(0))
    x = (np.arange(ROWS) >= 50_000).astype(np.float32)[:, None]
    pairs = sign * largest * (1 - 2 * x[:, 0]), np.full(ROWS, largest)
    params = {"max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0, "nthread": 1}
    model = db.train(params, db.DMatrix(x, x[:, 0]), 1, obj=lambda margins, rows: pairs)
    assert model.inplace_predict(x[[0, -1]]).tolist() == [-sign, sign]
