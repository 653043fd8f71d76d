"""Optuna's pruning callback for XGBoost, unchanged."""

import optuna
import pytest
from optuna_integration import XGBoostPruningCallback

import distboost as db

ROUNDS = 8
PARAMS = {"objective": "binary:logistic", "eval_metric": "logloss", "max_depth": 3}


def with_train(trial, birds, eta):
    train, valid = birds.matrices()
    pruning = XGBoostPruningCallback(trial, "valid-logloss")
    model = db.train(PARAMS | {"eta": eta}, train, ROUNDS, [(valid, "valid")], callbacks=[pruning], verbose_eval=False)
    assert type(model) is db.Booster
    return model.evaluation_log["valid"]["logloss"]


def with_cv(trial, birds, eta):
    pruning = XGBoostPruningCallback(trial, "test-logloss")
    return db.cv(PARAMS | {"eta": eta}, birds.matrices()[0], ROUNDS, callbacks=[pruning])["test-logloss-mean"].tolist()


def with_an_estimator(trial, birds, eta):
    pruning = XGBoostPruningCallback(trial, "validation_0-logloss")
    model = db.XGBClassifier(n_estimators=ROUNDS, learning_rate=eta, callbacks=[pruning], **PARAMS)
    model.fit(birds.x, birds.y, eval_set=[(birds.x_test, birds.y_test)], verbose=False)
    return model.evals_result()["validation_0"]["logloss"]


@pytest.mark.parametrize("fit", [with_train, with_cv, with_an_estimator])
def test_a_poor_trial_is_pruned_and_a_good_one_reports_every_round(fit, birds):
    curves = []

    def objective(trial):
        curves.append(fit(trial, birds, trial.suggest_float("eta", 1e-4, 0.3)))
        return curves[-1][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2))
    for eta in (0.3, 1e-4):
        study.enqueue_trial({"eta": eta})
    study.optimize(objective, n_trials=2)
    good, poor = study.trials
    assert [list(good.intermediate_values.values())] == curves
    assert (good.state.name, poor.state.name, poor.last_step) == ("COMPLETE", "PRUNED", 2)
