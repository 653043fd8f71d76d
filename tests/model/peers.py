"""Models that XGBoost trains, to read, predict from and write back."""

import functools
import json
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
import xgboost
from scipy import sparse

import distboost as db
from tests.oracle import needs_xgboost_34
from tests.samples import base, mixed_table

ROWS = 400
SETTINGS = {
    "plain": {},
    "stumps": {"max_depth": 1},
    "no splits": {"gamma": 1e9},
    "deep": {"max_depth": 12, "min_child_weight": 0},
    "leaf-wise": {"max_depth": 0, "max_leaves": 60, "grow_policy": "lossguide"},
    "pruned": {"tree_method": "exact", "gamma": 4},
    "forest": {"num_parallel_tree": 3, "subsample": 0.7, "objective": "multi:softprob", "num_class": 3},
    "dart": {"booster": "dart", "rate_drop": 0.5, "objective": "binary:logistic"},
    "linear": {"booster": "gblinear"},
    "linear classes": {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
    "two targets": {},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
    "categories": {},
    "sparse": {},
    "softmax": {"objective": "multi:softmax", "num_class": 3},
    "logitraw": {"objective": "binary:logitraw", "scale_pos_weight": 2},
    "hinge": {"objective": "binary:hinge"},
    "squared log": {"objective": "reg:squaredlogerror"},
    "huber": {"objective": "reg:pseudohubererror", "huber_slope": 2.5},
    "absolute": {"objective": "reg:absoluteerror"},
    "poisson": {"objective": "count:poisson"},
    "gamma": {"objective": "reg:gamma"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    "expectiles": {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]},
    "cox": {"objective": "survival:cox"},
    "aft": {"objective": "survival:aft", "aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.2},
    "ranking": {"objective": "rank:ndcg", "lambdarank_unbiased": True, "lambdarank_num_pair_per_sample": 4},
}


def cases(*names, newer=("expectiles",)):
    """`newer` are those that need XGBoost 3.4."""
    return [pytest.param(name, marks=[needs_xgboost_34] * (name in newer)) for name in names or SETTINGS]


class Peer(NamedTuple):
    theirs: xgboost.Booster
    x: Any
    y: np.ndarray
    matrix: xgboost.DMatrix

    def ours(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*gblinear. is deprecated")
            return db.Booster(model_file=self.theirs)

    def document(self):
        return json.loads(self.theirs.save_raw("json"))


@functools.cache
def peer(name):
    params = {"max_depth": 4} if "linear" not in name else {}
    params |= {"nthread": 1, **SETTINGS[name]}
    x, y = _rows(name)
    y = _labels(name, params.get("objective", ""), y)
    matrix = xgboost.DMatrix(x, y, enable_categorical=True, label_lower_bound=np.linspace(1, 2, ROWS))
    matrix.set_info(label_upper_bound=np.linspace(1, 9, ROWS))
    if name == "ranking":
        matrix.set_group([20] * (ROWS // 20))
    with warnings.catch_warnings(action="ignore"):
        return Peer(xgboost.train(params, matrix, 5), x, y, matrix)


def _rows(name):
    x, y = base(ROWS, 6)
    rng = np.random.default_rng(5)
    if name == "categories":
        frame = mixed_table(ROWS).to_pandas()
        frame["code"] = rng.choice([-4, 7, 300, 2**40], ROWS)
        y = (frame.pop("y") + (frame["code"] == 7)).to_numpy()
        return frame.drop(columns="positive").astype(dict.fromkeys(["town", "size", "code"], "category")), y
    if name == "sparse":
        return sparse.csr_matrix(x * (rng.random(x.shape) < 0.4)), y
    x[rng.random(x.shape) < 0.1] = np.nan
    return x, y


def _labels(name, objective, y):
    if name in ("two targets", "vector leaves"):
        return np.column_stack([y, y**2])
    if objective.startswith(("multi", "rank")):
        return np.digitize(y, [-0.5, 0.5])
    return y > 0 if objective.startswith("binary") else np.exp(y / 2) if objective else y


def load_document(document):
    return db.Booster(model_file=json.dumps(document).encode())


def booster_part(document):
    part = document["learner"]["gradient_booster"]
    return part.get("gbtree", part)["model"]


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
