"""distboost and its peers behind one interface, set to grow trees of the same size."""

import importlib
import time

import numpy as np

from benchmarks.datasets import QUERY_ROWS

OURS = "distboost"
PEERS = ("xgboost", "lightgbm", "lightgbm-quantized")

_LIGHTGBM_OBJECTIVES = {
    "binary": {"objective": "binary"},
    "regression": {"objective": "regression"},
    "multiclass": {"objective": "multiclass"},
    "ranking": {"objective": "lambdarank"},
}


def make_library(name, workload, threads, **train_options):
    """After `train`, a library's `round_starts` holds the time at which each round began."""
    kind = LightGbm if name.startswith("lightgbm") else XgboostLike
    return kind(name, workload, threads, train_options)


def _groups(workload, rows):
    return np.full(len(rows.y) // QUERY_ROWS, QUERY_ROWS) if workload.data.task == "ranking" else None


class XgboostLike:
    def __init__(self, name, workload, threads, train_options):
        self.module, self.workload = importlib.import_module(name), workload
        self.params, self.train_options = workload.params | {"nthread": threads}, train_options
        self.round_starts = []

    def matrix(self, rows, reference=None):
        options = {"group": _groups(self.workload, rows), "nthread": self.params["nthread"]}
        if rows.categorical.any():
            options |= {"feature_types": np.where(rows.categorical, "c", "q").tolist(), "enable_categorical": True}
        if "tree_method" in self.params or "booster" in self.params:
            return self.module.DMatrix(rows.x, rows.y, **options)
        return self.module.QuantileDMatrix(rows.x, rows.y, ref=reference, **options)

    def train(self, matrix, rounds, valid=None):
        starts = self.round_starts = []

        class Clock(self.module.callback.TrainingCallback):
            def before_iteration(self, model, epoch, evals_log):
                starts.append(time.perf_counter())
                return False

        evals = [] if valid is None else [(valid, "valid")]
        return self.module.train(
            self.params, matrix, rounds, evals=evals, verbose_eval=False, callbacks=[Clock()], **self.train_options
        )

    def predict(self, model, rows):
        options = {"feature_types": model.feature_types, "feature_names": model.feature_names}
        return model.predict(self.module.DMatrix(rows.x, enable_categorical=True, **options))

    def leaves(self, model):
        return np.mean([tree.count("leaf=") for tree in model.get_dump()])


class LightGbm:
    def __init__(self, name, workload, threads, train_options):
        self.module, self.workload, self.train_options = importlib.import_module("lightgbm"), workload, train_options
        self.params = _lightgbm_params(workload) | {"num_threads": threads, "use_quantized_grad": name != "lightgbm"}
        self.round_starts = []

    def matrix(self, rows, reference=None):
        options = {
            "group": _groups(self.workload, rows),
            "categorical_feature": np.flatnonzero(rows.categorical).tolist(),
        }
        return self.module.Dataset(rows.x, rows.y, reference=reference, **options)

    def train(self, matrix, rounds, valid=None):
        self.round_starts = []

        def clock(_):
            self.round_starts.append(time.perf_counter())

        clock.before_iteration = True
        valid_sets = None if valid is None else [valid]
        return self.module.train(self.params, matrix, rounds, valid_sets, callbacks=[clock], **self.train_options)

    def predict(self, model, rows):
        return model.predict(rows.x)

    def leaves(self, model):
        return np.mean([tree["num_leaves"] for tree in model.dump_model()["tree_info"]])


def _lightgbm_params(workload):
    """XGBoost's limits on a tree, in place of LightGBM's own."""
    params = workload.params
    return _LIGHTGBM_OBJECTIVES[workload.data.task] | {
        "num_class": workload.data.outputs,
        "lambdarank_truncation_level": params.get("lambdarank_num_pair_per_sample", 30),
        "learning_rate": params["eta"],
        "max_depth": params["max_depth"] or -1,
        "num_leaves": params.get("max_leaves") or 2 ** params["max_depth"],
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 1,
        "lambda_l2": 1,
        "bagging_fraction": params.get("subsample", 1),
        "bagging_freq": int("subsample" in params),
        "feature_fraction": params.get("colsample_bytree", 1),
        "feature_fraction_bynode": params.get("colsample_bylevel", 1) * params.get("colsample_bynode", 1),
        "metric": params.get("eval_metric", "None"),
        "verbosity": -1,
    }


def held_out_loss(task, labels, predictions):
    """Log loss, RMSE, or 1 - NDCG@10, computed the same way for every library."""
    from sklearn import metrics

    if task == "regression":
        return metrics.root_mean_squared_error(labels, predictions)
    if task == "ranking":
        return 1 - metrics.ndcg_score(
            (2**labels - 1).reshape(-1, QUERY_ROWS), predictions.reshape(-1, QUERY_ROWS), k=10
        )
    return metrics.log_loss(labels, predictions)
