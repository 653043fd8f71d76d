"""Every feature of the boosters as a case to train, and what the tests share."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse

import distboost as db
from tests.samples import base, mixed_table

ROUNDS = 6


def dense(rows, seed):
    x, y = base(rows, 20, seed)
    x[np.random.default_rng(seed).random(x.shape) < 0.1] = np.nan
    return x, y


def sparse(rows, seed):
    x, y = base(rows, 40, seed)
    x[:, 1:][np.random.default_rng(seed).random((rows, 39)) < 0.85] = 0
    return scipy.sparse.csr_array(x), y


def categorical(rows, seed):
    table = mixed_table(rows, seed)
    return table.drop_columns(["y", "positive"]), table["y"].to_numpy()


LABELS = {
    "reg:squarederror": lambda y: np.stack([y, np.abs(y)], axis=1),
    "binary:logistic": lambda y: y > 0,
    "multi:softprob": lambda y: np.digitize(y, [-1, 1]),
    "reg:gamma": lambda y: np.exp(y / 2),
    "reg:quantileerror": lambda y: y,
}


@dataclass
class Case:
    settings: dict
    source: object = dense
    options: dict = field(default_factory=dict)

    @property
    def params(self):
        trees = {} if self.settings.get("booster") == "gblinear" else {"max_depth": 4}
        return {"objective": "binary:logistic", "seed": 7} | trees | self.settings

    def matrix(self, rows=900, seed=0):
        x, y = self.source(rows, seed)
        weight = np.random.default_rng(seed).uniform(0.5, 2, rows)
        return db.DMatrix(x, LABELS[self.params["objective"]](y), weight=weight, **self.options)

    def earlier_model(self):
        if self.settings.get("process_type") != "update":
            return None
        return db.train({"objective": self.params["objective"], "max_depth": 5}, self.matrix(seed=2), ROUNDS)

    def train(self, workers, rounds=ROUNDS, **options):
        evals = [(self.matrix(200, seed=1), "valid")]
        options |= {"xgb_model": self.earlier_model(), "verbose_eval": False, "workers": workers}
        return db.train(self.params, self.matrix(), rounds, evals, **options)


CLASSES = {"objective": "multi:softprob", "num_class": 3}
VECTORS = {"objective": "reg:squarederror", "multi_strategy": "multi_output_tree"}
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bylevel": 0.8}
BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.4}
LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0}
CONSTRAINED = {"monotone_constraints": [1], "interaction_constraints": [[1, 2]]}
APPROX = {"tree_method": "approx", "max_bin": 16}
DART = {"booster": "dart", "rate_drop": 0.4}
MART = {"boosting_step": "gradient"}
LINEAR = {"booster": "gblinear", "lambda": 0.01, "alpha": 0.001}
DESCENT = LINEAR | {"updater": "coord_descent"}

CASES = {
    "lossguide, constraints, two labels": Case(LOSSGUIDE | CONSTRAINED | {"objective": "reg:squarederror"}),
    "forest of vector leaves": Case(
        VECTORS | SAMPLED | {"num_parallel_tree": 2, "colsample_bynode": 0.5, "seed_per_iteration": True},
        options={"feature_weights": np.arange(20, 0, -1)},
    ),
    "counted rows": Case(
        CLASSES | {"min_child_samples": 25, "min_data_per_group": 40, "cat_smooth": 5, "cat_l2": 5, "subsample": 0.8},
        categorical,
    ),
    "approx": Case({"tree_method": "approx", "max_leaves": 9}, categorical),
    "exact": Case(SAMPLED | {"tree_method": "exact", "gamma": 2}),
    "exact, sparse": Case(DART | MART | {"tree_method": "exact", "default_direction": "right"}, sparse),
    "refresh and prune": Case(
        {"updater": "grow_quantile_histmaker,refresh,prune,sync", "refresh_leaf": False, "subsample": 0.5, "gamma": 2},
        categorical,
    ),
    "update": Case({"process_type": "update", "updater": "refresh,prune", "gamma": 1}, categorical),
    "dart, mart": Case(DART | MART | CLASSES | {"skip_drop": 0.3, "sample_type": "weighted"}, categorical),
    "dart, one drop": Case(
        VECTORS | BY_GRADIENT | {"booster": "dart", "one_drop": True, "normalize_type": "forest"}, sparse
    ),
    "dart, approx": Case(DART | APPROX | BY_GRADIENT | {"num_parallel_tree": 2}, sparse),
    "mart, smooth": Case(MART | APPROX | {"objective": "reg:gamma"}),
    "mart, quantiles": Case(MART | {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "subsample": 0.8}),
    "linear": Case(LINEAR | CLASSES | {"feature_selector": "shuffle"}),
    "linear, sparse": Case(LINEAR | {"tolerance": 0.1}, sparse),
    "random": Case(DESCENT | {"feature_selector": "random"}, sparse),
    "greedy": Case(DESCENT | {"feature_selector": "greedy"}, sparse),
    "greedy, few": Case(DESCENT | CLASSES | {"feature_selector": "greedy", "top_k": 2, "base_score": [1, 0, -1]}),
    "thrifty": Case(DESCENT | {"feature_selector": "thrifty", "top_k": 9}, sparse),
}
