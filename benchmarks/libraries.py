"""distboost and its peers behind one interface, set to grow trees of the same size."""

import importlib
import time

import numpy as np

from benchmarks.datasets import QUERY_ROWS
from benchmarks.generators import documents, sparse_one_hot, tf_idf

OURS = "distboost"
PEERS = ("xgboost", "lightgbm", "lightgbm-quantized")

_LIGHTGBM_OBJECTIVES = {
    "binary": {"objective": "binary"},
    "regression": {"objective": "regression"},
    "multiclass": {"objective": "multiclass"},
    "ranking": {"objective": "lambdarank"},
}


def make_library(name, workload, threads, **train_options):
    """After `train` or `fit`, a library's `first_round` is the time at which the first round began."""
    kind = LightGbm if name.startswith("lightgbm") else XgboostLike
    return kind(name, workload, threads, train_options)


def _groups(workload, rows):
    return np.full(len(rows.y) // QUERY_ROWS, QUERY_ROWS) if workload.data.task == "ranking" else None


class _Library:
    first_round = None

    def fit(self, train, test, rounds):
        """From arrays to a model, through the workload's interface."""
        evals = [{"train": train, "test": test}[part] for part in self.workload.evals]
        if self.workload.estimator:
            return self._fit_estimator(train, rounds, evals)
        matrix = self.matrix(train)
        return self.train(matrix, rounds, [matrix if rows is train else self.matrix(rows, matrix) for rows in evals])


class XgboostLike(_Library):
    def __init__(self, name, workload, threads, train_options):
        self.module, self.workload = importlib.import_module(name), workload
        self.params, self.train_options = workload.params | {"nthread": threads}, train_options

    def matrix(self, rows, reference=None):
        options = {"group": _groups(self.workload, rows), "nthread": self.params["nthread"], "enable_categorical": True}
        if rows.categorical.any():
            options["feature_types"] = np.where(rows.categorical, "c", "q").tolist()
        if "tree_method" in self.params or "booster" in self.params:
            return self.module.DMatrix(rows.x, rows.y, **options)
        return self.module.QuantileDMatrix(rows.x, rows.y, ref=reference, max_bin=self.params.get("max_bin"), **options)

    def train(self, matrix, rounds, valid=()):
        evals = [(each, f"valid_{index}") for index, each in enumerate(valid)]
        return self.module.train(
            self.params, matrix, rounds, evals=evals, verbose_eval=False, callbacks=self._clock(), **self.train_options
        )

    def _fit_estimator(self, rows, rounds, evals):
        kind = self.module.XGBRegressor if self.workload.data.task == "regression" else self.module.XGBClassifier
        names = {"eta": "learning_rate", "nthread": "n_jobs"}
        params = {names.get(name, name): value for name, value in self.params.items()} | self.train_options
        estimator = kind(n_estimators=rounds, enable_categorical=True, callbacks=self._clock(), **params)
        eval_set = [(each.x, each.y) for each in evals] or None
        return estimator.fit(rows.x, rows.y, eval_set=eval_set, verbose=False).get_booster()

    def _clock(self):
        """It is not called for each round, since that could keep a library from running several rounds at once."""
        library = self

        class Clock(self.module.callback.TrainingCallback):
            def before_training(self, model):
                library.first_round = time.perf_counter()
                return model

        return [Clock()]

    def predict(self, model, rows):
        options = {"feature_types": model.feature_types, "feature_names": model.feature_names}
        return model.predict(self.module.DMatrix(rows.x, enable_categorical=True, **options))

    def leaves(self, model):
        return np.mean([tree.count("leaf=") for tree in model.get_dump()])


class LightGbm(_Library):
    def __init__(self, name, workload, threads, train_options):
        self.module, self.workload, self.train_options = importlib.import_module("lightgbm"), workload, train_options
        self.params = _lightgbm_params(workload) | {"num_threads": threads, "use_quantized_grad": name != "lightgbm"}

    def matrix(self, rows, reference=None):
        options = {
            "group": _groups(self.workload, rows),
            "categorical_feature": np.flatnonzero(rows.categorical).tolist() or "auto",
        }
        return self.module.Dataset(rows.x, rows.y, reference=reference, **options)

    def train(self, matrix, rounds, valid=()):
        return self.module.train(
            self.params, matrix, rounds, valid or None, callbacks=[self._clock], **self.train_options
        )

    def _fit_estimator(self, rows, rounds, evals):
        kind = self.module.LGBMRegressor if self.workload.data.task == "regression" else self.module.LGBMClassifier
        estimator = kind(n_estimators=rounds, **self.params)
        valid = {"eval_X": tuple(each.x for each in evals), "eval_y": tuple(each.y for each in evals)} if evals else {}
        return estimator.fit(rows.x, rows.y, callbacks=[self._clock], **valid).booster_

    def _clock(self, state):
        if state.iteration == 0:
            self.first_round = time.perf_counter()

    _clock.before_iteration = True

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
        "max_bin": params.get("max_bin", 256) - 1,  # LightGBM's default of 255 is the most that fits a byte
        "max_cat_threshold": 64,
        "min_data_per_group": 1,
        "cat_l2": 0,
        "cat_smooth": 1,  # orders the categories by their leaf weights, as XGBoost does
        "bagging_fraction": params.get("subsample", 1),
        "bagging_freq": int("subsample" in params),
        "feature_fraction": params.get("colsample_bytree", 1),
        "feature_fraction_bynode": params.get("colsample_bylevel", 1) * params.get("colsample_bynode", 1),
        # To choose a layout, LightGBM would build both. On sparse rows that doubles its set-up, and they are as fast.
        "force_row_wise": workload.data.generator in (documents, sparse_one_hot, tf_idf),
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
    return metrics.log_loss(labels, predictions, labels=range(predictions.shape[1] if predictions.ndim > 1 else 2))
