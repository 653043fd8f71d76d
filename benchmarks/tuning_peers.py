"""What people use in place of `tune`. Each function takes a table's training rows, and returns one that predicts."""

import time

import numpy as np

_HOLDOUT, _MOST_ROUNDS, _PATIENCE = 0.2, 5000, 50


def fit_catboost(table, x, y):
    """At its defaults. It takes no missing category, so those get a name."""
    import catboost

    categories = list(x.select_dtypes("category"))

    def named(frame):
        return frame.astype(dict.fromkeys(categories, object)).fillna(dict.fromkeys(categories, "missing"))

    kind = catboost.CatBoostRegressor if table.task == "regression" else catboost.CatBoostClassifier
    model = kind(verbose=0, allow_writing_files=False).fit(named(x), y, cat_features=categories)
    return lambda frame: (model.predict if table.task == "regression" else model.predict_proba)(named(frame))


def fit_flaml(table, x, y, seconds):
    """With LightGBM and XGBoost, and its own choice between folds and a holdout."""
    from flaml import AutoML

    task, metric = ("regression", "mse") if table.task == "regression" else ("classification", "log_loss")
    rows = np.argsort(x[table.time].to_numpy(), kind="stable") if table.time else np.arange(len(x))
    model = AutoML(estimator_list=["lgbm", "xgboost"], split_type="time" if table.time else "auto", verbose=0, seed=0)
    model.fit(x.iloc[rows].reset_index(drop=True), y[rows], task=task, metric=metric, time_budget=seconds)
    return model.predict if table.task == "regression" else model.predict_proba


def fit_optuna(table, x, y, seconds):
    """Its default sampler on LightGBM, with early stopping on a holdout. The refit on all rows comes on top."""
    import lightgbm
    import optuna

    began = time.perf_counter()
    fixed = {"objective": table.task, "verbosity": -1, "feature_pre_filter": False, "bagging_freq": 1}
    fixed |= {"num_class": int(y.max()) + 1} if table.task == "multiclass" else {}
    key = x[table.time].to_numpy() if table.time else np.random.default_rng(1).random(len(x))
    is_held = key > np.quantile(key, 1 - _HOLDOUT)
    train = lightgbm.Dataset(x[~is_held], y[~is_held], params=fixed)
    valid = train.create_valid(x[is_held], y[is_held])

    def loss(trial):
        params = {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 200, log=True),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
            "lambda_l1": trial.suggest_float("lambda_l1", 1e-3, 10, log=True),
            "lambda_l2": trial.suggest_float("lambda_l2", 1e-3, 100, log=True),
            "max_cat_threshold": trial.suggest_int("max_cat_threshold", 2, 256, log=True),
            "cat_smooth": trial.suggest_float("cat_smooth", 1, 100, log=True),
        }
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        model = lightgbm.train(fixed | params, train, _MOST_ROUNDS, [valid], callbacks=[stopping])
        trial.set_user_attr("rounds", model.best_iteration)
        return next(iter(model.best_score["valid_0"].values()))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(loss, timeout=seconds - (time.perf_counter() - began))
    best = study.best_trial
    return lightgbm.train(fixed | best.params, lightgbm.Dataset(x, y), best.user_attrs["rounds"]).predict
