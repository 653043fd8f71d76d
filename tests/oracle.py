"""Comparing our models with XGBoost's."""

import json

import numpy as np
import pytest
import xgboost

import distboost as db

XGBOOST_34 = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)
needs_xgboost_34 = pytest.mark.skipif(not XGBOOST_34, reason="XGBoost 3.2 does this another way")


def trees_of(booster):
    booster_part = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    return booster_part.get("gbtree", booster_part)["model"]["trees"]


def assert_same_trees(ours, theirs):
    for mine, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        for name in ("left_children", "split_indices", "default_left", "split_type", "categories"):
            assert mine[name] == other[name], f"{name} of tree {mine['id']}"
        inner, numeric = np.array(mine["left_children"]) >= 0, np.array(mine["split_type"]) == 0
        # XGBoost 3.2 has another stand-in for the threshold that sends only missing values left.
        compared = (
            numeric & (inner | ("leaf_weights" not in mine)) & (XGBOOST_34 | np.isfinite(mine["split_conditions"]))
        )
        conditions = [np.array(tree["split_conditions"])[compared] for tree in (mine, other)]
        np.testing.assert_allclose(*conditions, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(mine.get("leaf_weights", []), other.get("leaf_weights", []), rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(mine["sum_hessian"], other["sum_hessian"], rtol=1e-4)


def train_both(params, x, y, rounds=3, **options):
    ours = db.train(params, db.DMatrix(x, y, **options), rounds)
    theirs = xgboost.train({**params, "nthread": 1}, xgboost.DMatrix(x, y, enable_categorical=True, **options), rounds)
    return ours, theirs
