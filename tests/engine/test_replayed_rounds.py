"""Rounds that replay recorded kernel calls, against rounds that go through Python."""

import numpy as np
import pytest

import distboost as db
from distboost.boosters import row_passes
from distboost.distributed import replay
from distboost.distributed.replay import Replays
from distboost.tree import planning, rounds
from tests.samples import few_valued

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 9)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=len(X))
CLASSES = np.digitize(SIGNAL, [-1.5, -0.5, 0, 0.5, 1.5])
MULTICLASS = {"objective": "multi:softprob", "num_class": 6, "eval_metric": ["mlogloss", "merror", "auc"]}
CASES = {
    "binary": ({"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "ams@0.2", "error"]}, SIGNAL > 0),
    "mixed metrics": ({"objective": "binary:logistic", "eval_metric": ["logloss", "aucpr", "rmse"]}, CLASSES / 5),
    "sampled": ({"subsample": 0.6, "colsample_bynode": 0.5, "num_parallel_tree": 2}, SIGNAL),
    "columns by tree": ({"colsample_bytree": 0.6}, SIGNAL),
    "by gradient": ({"subsample": 0.5, "sampling_method": "gradient_based"}, SIGNAL),
    "classes": (MULTICLASS | {"subsample": 0.8}, CLASSES),
    "classes, columns by tree": (MULTICLASS | {"colsample_bytree": 0.6}, CLASSES),
    "vector leaves": (MULTICLASS | {"multi_strategy": "multi_output_tree"}, CLASSES),
}


def train(params, label, **options):
    weight, log = np.abs(X[:, 3]), {}
    data, held_out = db.DMatrix(X[:1000], label[:1000], weight=weight[:1000]), db.DMatrix(X[1000:], label[1000:])
    options["callbacks"] = [db.callback.LearningRateScheduler([0.5, 0.5, 0.3, 0.1, 0.1]), *options.get("callbacks", [])]
    evals = [(data, "train"), (held_out, "test")]
    return db.train(params, data, 5, evals, evals_result=log, verbose_eval=False, **options).save_raw(), log


@pytest.mark.parametrize("case", CASES)
def test_replaying_changes_neither_the_model_nor_the_metrics(case, monkeypatch):
    params, label = CASES[case]
    with db.Workers("threads", threads=3) as workers:
        replayed = [train(params | {"nthread": 2}, label), train(params, label, workers=workers)]
    record = Replays.map
    monkeypatch.setattr(Replays, "map", lambda replays, key, *args: record(replays, None, *args))
    assert replayed == [train(params | {"nthread": 1}, label)] * 2


def test_replaying_does_not_change_cross_validation(monkeypatch):
    def scores():
        return db.cv(MULTICLASS | {"nthread": 2}, db.DMatrix(X, CLASSES), 4, nfold=3, as_pandas=False)

    replayed, record = scores(), Replays.map
    monkeypatch.setattr(Replays, "map", lambda replays, key, *args: record(replays, None, *args))
    assert replayed == scores()


def test_trees_that_grow_side_by_side_get_more_nodes_and_keep_their_categories(monkeypatch):
    monkeypatch.setattr(planning, "_FIRST_NODES", 8)
    monkeypatch.setattr(rounds, "_TREES_FOR_A_THREAD", 2)
    monkeypatch.setattr(row_passes, "_THREAD_CELLS", 100)
    # The first class is too rare to need more nodes when the others do.
    label = np.where(CLASSES == 0, np.arange(len(X)) % 40 > 0, CLASSES)
    values = np.column_stack([X, (SIGNAL * 3).astype(int) % 12])
    data = db.DMatrix(values, label, feature_types=["q"] * 9 + ["c"], enable_categorical=True)
    sizes, grow = [], rounds.RoundBuilder._grow_side_by_side
    monkeypatch.setattr(
        rounds.RoundBuilder, "_grow_side_by_side", lambda self, batch: sizes.append(len(batch)) or grow(self, batch)
    )
    alone, side_by_side = (db.train(MULTICLASS | {"nthread": threads}, data, 3) for threads in (1, 2))
    assert side_by_side.save_raw() == alone.save_raw()
    assert sizes[-2:] == [4, 2] and len(sizes) > 6
    assert any(len(tree.categories) for tree in alone.model.trees)


def test_gradients_that_were_computed_ahead_are_dropped_if_another_run_has_used_the_rows():
    data = db.DMatrix(X, SIGNAL)

    class TrainAnother(db.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            db.train({"base_score": 9}, data, 1, workers=workers)
            return False

    options = {"evals": [(data, "train")], "verbose_eval": False}
    with db.Workers("processes", count=1, threads=1) as workers:
        interrupted = db.train({}, data, 3, workers=workers, callbacks=[TrainAnother()], **options)
    assert interrupted.save_raw() == db.train({}, data, 3, **options).save_raw()


@pytest.mark.parametrize("values", [3, 250], ids=["many duplicates", "few"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_step_repeats_only_the_kernels_of_a_round(values, classes, monkeypatch):
    """What the first tree prepares, such as the table of distinct rows, must not be prepared again over its remains."""
    names, pack = set(), replay._Step._pack

    def note(step, packer):
        names.update(kernel.py_func.__name__ for calls in step.calls for kernel, _ in calls)
        assert "_number_rows" not in names
        return pack(step, packer)

    monkeypatch.setattr(replay._Step, "_pack", note)
    x, y = few_valued(30_000, 5, values=values)
    data = db.DMatrix(x, np.digitize(y, np.quantile(y, [0.3, 0.6])[: classes - 1]))
    params = {"objective": "multi:softprob", "num_class": classes, "max_depth": 2}
    models = [db.train(params | {"nthread": threads}, data, 6).save_raw() for threads in (1, classes)]
    assert models[0] == models[1] and "_add_leaves" in names
