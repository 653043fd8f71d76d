"""MLflow's XGBoost flavor, and `MLflowLogger`, with a store on disk."""

import pickle

import mlflow
import numpy as np
import pytest
import xgboost
from sklearn.base import clone

import distboost as db
from distboost.callback import EarlyStopping, MLflowLogger

PARAMS = {"objective": "binary:logistic", "eval_metric": ["error@0.3", "logloss"], "max_depth": 3}

pytestmark = pytest.mark.usefixtures("mlflow_store")


def curve(run, key):
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, key)
    return sorted((entry.step, entry.value) for entry in history)


def train(birds, rounds, params=PARAMS, **options):
    rows, valid = birds.matrices()
    return db.train(params, rows, rounds, [(valid, "valid")], verbose_eval=False, **options)


def test_a_logged_booster_scores_the_raw_table(booster, birds):
    with mlflow.start_run():
        logged = mlflow.xgboost.log_model(booster, name="model", input_example=birds.x[:50])
    assert mlflow.xgboost.load_model(logged.model_uri).save_raw() == booster.save_raw()
    served = mlflow.pyfunc.load_model(logged.model_uri)
    assert np.array_equal(served.predict(birds.x_test), booster.predict(birds.x_test))


def test_a_logged_estimator_keeps_its_classes(estimator, birds):
    with mlflow.start_run():
        uri = mlflow.xgboost.log_model(estimator, name="model", pip_requirements=[]).model_uri
    assert type(mlflow.xgboost.load_model(uri)) is type(estimator)
    assert np.array_equal(mlflow.pyfunc.load_model(uri).predict(birds.x_test), estimator.predict(birds.x_test))


def test_a_converted_booster_is_loaded_as_xgboosts(booster, birds):
    with mlflow.start_run():
        uri = mlflow.xgboost.log_model(booster.to_xgboost(), name="model", pip_requirements=[]).model_uri
    assert type(mlflow.xgboost.load_model(uri)) is xgboost.Booster
    found = mlflow.pyfunc.load_model(uri).predict(booster.prepare(birds.x_test))
    assert found == pytest.approx(booster.predict(birds.x_test), abs=1e-6)


def test_the_callback_logs_a_whole_run_and_the_model_that_train_returns(birds):
    result = {}
    model = train(birds, 200, callbacks=[MLflowLogger(), EarlyStopping(3, save_best=True)], evals_result=result)
    run = mlflow.last_active_run()
    assert (mlflow.active_run(), run.info.status) == (None, "FINISHED")
    assert (run.data.params["max_depth"], run.data.params["objective"]) == ("3", "binary:logistic")
    assert curve(run, "valid-logloss") == list(enumerate(result["valid"]["logloss"]))
    assert curve(run, "valid-error_at_0.3") == list(enumerate(result["valid"]["error@0.3"]))
    assert run.data.metrics["best_iteration"] == model.best_iteration == len(result["valid"]["logloss"]) - 4
    gains = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/feature_importance_gain.json")
    assert gains == model.get_score(importance_type="gain")
    assert mlflow.xgboost.load_model(mlflow.last_logged_model().model_uri).save_raw() == model.save_raw()


def test_a_run_that_fails_is_ended_and_keeps_its_metrics(birds):
    class Failure(db.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert epoch < 2

    with pytest.raises(AssertionError):
        train(birds, 5, callbacks=[Failure(), MLflowLogger()])
    run = mlflow.last_active_run()
    assert (mlflow.active_run(), run.info.status) == (None, "FAILED")
    assert [step for step, _ in curve(run, "valid-logloss")] == [0, 1, 2]


def test_a_store_that_fails_costs_neither_the_model_nor_the_metrics(birds, monkeypatch):
    def down(*arguments, **options):
        raise OSError("the server is down")

    class Outage(db.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                monkeypatch.setattr(mlflow.MlflowClient, "log_batch", down)
            elif epoch == 2:
                monkeypatch.undo()
                monkeypatch.setattr(mlflow.xgboost, "log_model", down)

    with pytest.warns(UserWarning, match="MLflow could not log") as warned:
        model = train(birds, 4, callbacks=[Outage(), MLflowLogger()])
    failures = [str(each.message) for each in warned if "MLflow" in str(each.message)]
    assert failures == [f"MLflow could not log the {what}: the server is down" for what in ("metrics", "model")]
    assert curve(mlflow.last_active_run(), "valid-logloss") == list(enumerate(model.evaluation_log["valid"]["logloss"]))


def test_a_continued_model_goes_on_in_the_users_run(birds):
    callbacks = [MLflowLogger(log_model=False)]
    with mlflow.start_run() as run:
        first = train(birds, 2, callbacks=callbacks)
        with pytest.warns(UserWarning, match="keeps its earlier values of max_depth"):
            train(birds, 3, PARAMS | {"max_depth": 2}, xgb_model=first, callbacks=callbacks)
        assert mlflow.active_run() is run
    assert [step for step, _ in curve(run, "valid-logloss")] == [0, 1, 2, 3, 4]
    assert not mlflow.get_run(run.info.run_id).outputs.model_outputs


def test_cross_validation_logs_means_and_deviations(birds):
    table = db.cv(PARAMS, birds.matrices()[0], 3, callbacks=[MLflowLogger()])
    for key in ("test-logloss-mean", "train-logloss-std"):
        assert curve(mlflow.last_active_run(), key) == list(enumerate(table[key]))


def test_an_estimator_with_the_callback_can_be_cloned_and_pickled(birds):
    model = db.XGBClassifier(n_estimators=3, validation_fraction=0.2, callbacks=[MLflowLogger(log_model=False)])
    copied = clone(pickle.loads(pickle.dumps(model.fit(birds.x, birds.y, verbose=False))))
    first = mlflow.last_active_run()
    copied.fit(birds.x, birds.y, verbose=False)
    assert mlflow.last_active_run().info.run_id != first.info.run_id
    assert curve(first, "validation_0-logloss") == list(enumerate(model.evals_result()["validation_0"]["logloss"]))
