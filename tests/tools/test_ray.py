"""The XGBoost callbacks of Ray Tune and Ray Train, unchanged."""

import numpy as np
import pytest
import ray.train
import ray.tune
import xgboost
from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer
from ray.tune.integration.xgboost import TuneReportCheckpointCallback

import distboost as db
from distboost_actors.ray_session import Session

PARAMS = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": 3, "nthread": 1}


@pytest.fixture(scope="module", autouse=True)
def ray_on_loopback():
    session = Session.acquire()
    yield
    session.release()


@pytest.fixture
def fit(birds):
    """A function that Ray can send to its workers whole."""
    x, y, x_test, y_test = birds

    def fit(params, rounds, **options):
        evals = [(db.DMatrix(x_test, y_test), "valid")]
        return db.train(params, db.DMatrix(x, y), rounds, evals, verbose_eval=False, **options)

    return fit


def assert_checkpoint_holds(checkpoint, callback, model, birds):
    with checkpoint.as_directory() as folder:
        saved = db.Booster(model_file=f"{folder}/model.ubj")
    assert np.array_equal(saved.predict(birds.x_test), model.predict(birds.x_test))
    theirs = callback.get_model(checkpoint).predict(xgboost.DMatrix(model.prepare(birds.x_test)))
    assert theirs == pytest.approx(model.predict(birds.x_test), abs=1e-6)


def test_tune_gets_each_rounds_metrics_and_the_checkpoints(fit, birds, tmp_path):
    def trial(params):
        fit(params, 6, callbacks=[TuneReportCheckpointCallback(frequency=4)])

    results = ray.tune.Tuner(
        trial,
        param_space=PARAMS | {"max_depth": ray.tune.grid_search([1, 3])},
        tune_config=ray.tune.TuneConfig(metric="valid-auc", mode="max"),
        run_config=ray.tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert not results.errors
    best = results.get_best_result()
    model = fit(best.config, 6)
    assert best.metrics_dataframe["valid-auc"].tolist()[:6] == pytest.approx(model.evaluation_log["valid"]["auc"])
    (earlier, _), (last, _) = best.best_checkpoints
    assert_checkpoint_holds(earlier, TuneReportCheckpointCallback, model[:4], birds)
    assert_checkpoint_holds(last, TuneReportCheckpointCallback, model, birds)


def test_train_resumes_from_its_checkpoint_after_a_failure(fit, birds, tmp_path):
    class Failure(db.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            assert epoch < 5

    def train_loop():
        checkpoint = ray.train.get_checkpoint()
        start = checkpoint and RayTrainReportCallback.get_model(checkpoint)
        rounds = 8 - (start.num_boosted_rounds() if start else 0)
        fit(PARAMS, rounds, xgb_model=start, callbacks=[RayTrainReportCallback(frequency=2), Failure()])

    run = ray.train.RunConfig(storage_path=str(tmp_path), failure_config=ray.train.FailureConfig(max_failures=1))
    result = XGBoostTrainer(train_loop, scaling_config=ray.train.ScalingConfig(num_workers=1), run_config=run).fit()
    model = fit(PARAMS, 8)
    assert result.metrics["valid-auc"] == model.evaluation_log["valid"]["auc"][-1]
    assert_checkpoint_holds(result.checkpoint, RayTrainReportCallback, model, birds)


def test_several_train_workers_are_refused_since_each_would_learn_alone(fit, tmp_path):
    scaling = ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5})
    run = ray.train.RunConfig(storage_path=str(tmp_path))
    with pytest.raises(ray.train.TrainingFailedError, match="one of 2 processes of XGBoost's distributed training"):
        XGBoostTrainer(lambda: fit(PARAMS, 1), scaling_config=scaling, run_config=run).fit()
