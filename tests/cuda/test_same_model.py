"""The GPU gives the CPU's model and history, byte for byte."""

import numpy as np
import pytest
from scipy import sparse

import distboost as db
from tests.objectives.tasks import TASKS
from tests.samples import base, few_valued, mixed_table

SETTINGS = {
    "depth-wise": {"max_depth": 3, "min_child_weight": 0},
    "best-first": {"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0},
    "sampled": {"subsample": 0.6, "colsample_bytree": 0.6, "colsample_bylevel": 0.8, "colsample_bynode": 0.8},
    "by-gradient": {"subsample": 0.5, "sampling_method": "gradient_based"},
    "constrained": {"monotone_constraints": {"x0": 1}, "interaction_constraints": [["x0", "town"], ["x1", "x2"]]},
    "counted": {
        "min_child_samples": 20,
        "min_data_per_group": 25,
        "cat_smooth": 5,
        "cat_l2": 5,
        "max_cat_to_onehot": 1,
    },
    "dart": {"booster": "dart", "rate_drop": 0.6, "one_drop": 1, "max_depth": 1},
    "approx": {"tree_method": "approx", "max_bin": 8, "objective": "reg:pseudohubererror"},
}
LARGE_SETTINGS = {
    "deep": {"max_depth": 14, "min_child_weight": 0},
    "many-leaves": {"grow_policy": "lossguide", "max_leaves": 1500, "max_depth": 0},
    "forest": {"num_parallel_tree": 3, "subsample": 0.7, "colsample_bytree": 0.5},
    "wide-bins": {"max_bin": 1000, "colsample_bytree": 0.7},
    "mart": {"boosting_step": "gradient", "subsample": 0.8},
    "pruned": {"updater": "grow_gpu_hist,prune", "gamma": 5},
    "dart-by-gradient": {"booster": "dart", "rate_drop": 0.3, "subsample": 0.4, "sampling_method": "gradient_based"},
}


def tables(rows):
    """With missing values and categories. The second has values that the first lacks."""
    train, valid = (
        db.DMatrix(mixed_table(count, seed).drop_columns("positive"), label="y") for count, seed in [(rows, 0), (60, 5)]
    )
    return train, [(train, "train"), (valid, "valid")]


@pytest.mark.parametrize("name", [*SETTINGS, *LARGE_SETTINGS])
def test_ways_of_growing(trial, name):
    if trial.simulated and name in LARGE_SETTINGS:
        pytest.skip("too slow to simulate")
    train, evals = tables(trial.size(90, 200_000))
    params = (SETTINGS | LARGE_SETTINGS)[name]
    on_cpu = {
        key: str(value).replace("gpu_hist", "quantile_histmaker") for key, value in params.items() if key == "updater"
    }
    assert trial.train(params, train, "cuda", evals=evals) == trial.train(params | on_cpu, train, "cpu", evals=evals)


@pytest.mark.parametrize("task", [task for task in TASKS if task.name != "rank:ndcg"], ids=str)
def test_objectives_and_their_metrics(trial, task):
    x, signal = few_valued(trial.size(30, 60_000), 2)
    data = task.matrix(db, x, signal.clip(-3, 3))
    params = task.all_params | {"max_depth": trial.size(1, 4), "min_child_weight": 0}
    trial.assert_same(params, data, rounds=trial.size(1, 5), evals=[(data, "train")])


@pytest.mark.parametrize(
    "params",
    [
        {
            "objective": "binary:logistic",
            "eval_metric": ["auc", "error@0.4", "rmse", "aucpr", "mape", "logloss", "brier", "f1"],
        },
        {"objective": "multi:softprob", "num_class": 2, "eval_metric": ["merror", "auc", "mlogloss", "brier", "f1"]},
    ],
)
def test_metrics_of_the_gpu_and_of_the_host_together(trial, params):
    x, y = few_valued(trial.size(300, 100_000), 2)
    data = db.DMatrix(x, y > 0, base_margin=x[:, : params.get("num_class", 1)] / 9)
    trial.assert_same(params | {"max_depth": 1}, data, evals=[(data, "train")])


@pytest.mark.parametrize("packed", [False, True])
def test_several_panels_and_vector_leaves(trial, packed, any_rows_are_packed):
    x, y = base(trial.size(20, 300_000), trial.size(35, 70))
    weight = np.ones(len(y))
    weight[0] = 1 if packed else 1e6
    data = db.DMatrix(x, np.stack([y, x[:, -1]], axis=1), weight=weight)
    trial.assert_same({"multi_strategy": "multi_output_tree"}, data, rounds=trial.size(1, 4))


@pytest.mark.parametrize("packed", [False, True])
def test_sparse_and_wide_columns(trial, packed, any_rows_are_packed):
    rows, rng = trial.size(280, 100_000), np.random.default_rng(0)
    x = rng.standard_normal((rows, 5)) * (rng.random((rows, 5)) < [0.1, 1, 0.15, 0.1, 0])
    weight = np.ones(rows)
    weight[0] = 1 if packed else 1e6
    data, other = (db.DMatrix(sparse.csr_matrix(each), x @ [9, 1, 9, 9, 0], weight=weight) for each in (x, 2 * x))
    trial.assert_same({"max_bin": 400, "max_depth": 3}, data, rounds=trial.size(1, 4), evals=[(other, "other")])


def test_packed_sums_leave_shared_memory_before_they_overflow(trial, any_rows_are_packed):
    x = np.zeros((trial.size(9000, 3_000_000), 1))
    x[::100] = 1
    data = db.DMatrix(x, 1 - x[:, 0] / 2, weight=np.full(len(x), 1.999))
    trial.assert_same({"base_score": 0, "max_depth": 1}, data, rounds=1)


def test_nodes_whose_parent_kept_no_histogram(trial, monkeypatch):
    monkeypatch.setattr("distboost.tree.planning.MOST_KEPT_BYTES", 0)
    data = db.DMatrix(*few_valued(trial.size(100, 100_000), 2))
    trial.assert_same({"max_depth": trial.size(5, 8), "min_child_weight": 0}, data, rounds=1)


def test_no_feature_varies(trial):
    with pytest.warns(UserWarning, match="No tree has a split"):
        trial.assert_same({}, db.DMatrix(np.ones((3, 2)), [1, 2, 6]))


def test_custom_functions(trial):
    def objective(margins, data):
        return margins - data.get_label(), 1 + margins**2

    def metric(margins, data):
        return "largest", margins.max()

    data = db.DMatrix(*few_valued(trial.size(50, 100_000), 2))
    params = {"subsample": 0.7, "sampling_method": "gradient_based"}
    trial.assert_same(params, data, obj=objective, custom_metric=metric, evals=[(data, "train")])


def test_folds(trial):
    data = db.DMatrix(*few_valued(trial.size(50, 100_000), 2))
    params, options = {"max_depth": 2, "subsample": 0.8}, {"nfold": 2, "as_pandas": False, "verbose_eval": False}
    assert db.cv(params | {"device": "cuda"}, data, 2, **options) == db.cv(params, data, 2, **options)


def test_the_method_changes_between_rounds(trial):
    class Switch(db.callback.TrainingCallback):
        def before_iteration(self, model, epoch, log):
            model.set_param("boosting_step", ["newton", "gradient", "newton"][epoch])
            return False

    data = db.DMatrix(*few_valued(trial.size(40, 100_000), 2))
    trial.assert_same({"max_depth": 1}, data, rounds=3, callbacks=[Switch()], evals=[(data, "train")])


def test_a_checkpoint_moves_between_devices(trial, tmp_path):
    data, params = db.DMatrix(*few_valued(trial.size(40, 100_000), 2)), {"subsample": 0.8}
    options = {"evals": [(data, "train")], "resume": True}
    for rounds, device in enumerate(["cuda", "cpu", "cuda"], 1):
        moved = trial.train(params, data, device, rounds, save_name=str(tmp_path / "moved.ubj"), **options)
    assert moved == trial.train(params, data, "cpu", 3, save_name=str(tmp_path / "plain.ubj"), **options)


def test_runs_on_either_device_share_the_loaded_data(trial):
    data = db.DMatrix(*few_valued(trial.size(40, 100_000), 2))
    with db.Workers(threads=3) as workers:
        models = [trial.train({}, data, device, 1, workers=workers) for device in ("cuda", "cpu", "cuda")]
    assert models[0] == models[1] == models[2]


def test_stores_that_leave_out_the_commonest_bins_serve_the_gpu_too(trial):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (trial.size(200, 100_000), 6)).astype(np.float32)
    x[x == 2] = np.nan
    x = np.where(rng.random(x.shape) < 0.88, [0, -3, 3, 1, np.nan, 0], x)
    data = db.DMatrix(x, np.nansum(x, axis=1) + np.isnan(x[:, 0]))
    with db.Workers(threads=2) as workers:
        models = [trial.train({"max_depth": 3}, data, device, workers=workers) for device in ("cpu", "cuda")]
        assert workers.datasets[0].bundling.default.tolist() == [3, 0, 5, 4, 6, 3]
    assert models[0] == models[1]
