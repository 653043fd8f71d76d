"""Several workers with GPUs, their loss, and what is refused."""

import importlib.util
import os
import signal
import subprocess
import sys

import numba
import pytest
from pyarrow import parquet

import distboost as db
from distboost.device import devices
from distboost.errors import ClusterError, DataError, ParameterError
from tests.cuda.conftest import has_card
from tests.samples import few_valued, mixed_table
from tests.tree.test_allreduce import WAYS, use_way

pytestmark = pytest.mark.slow


@pytest.fixture
def data():
    return db.DMatrix(*few_valued(40, 2))


@pytest.fixture
def simulated_workers():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda: patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    numba.config.reload_config()


class KillLastWorker(db.callback.TrainingCallback):
    def __init__(self, workers):
        self.workers = workers

    def after_iteration(self, model, epoch, log):
        if epoch == 0:
            os.kill(self.workers.group().pids()[-1], signal.SIGKILL)
        return False


@pytest.mark.skipif(not has_card(), reason="needs a GPU")
@pytest.mark.parametrize("count, gpus", [(1, 0), (2, 0.5)])
def test_ray_actors_train_on_the_gpu_and_are_replaced(count, gpus, tmp_path):
    parquet.write_table(mixed_table(300_000, 0).drop_columns("positive"), tmp_path / "rows.parquet")
    data, summary = db.DMatrix(tmp_path / "rows.parquet", label="y"), {}
    params, options = {"subsample": 0.8}, {"evals": [(data, "train")], "verbose_eval": False}
    expected = db.train(params, data, 5, **options)
    with db.Workers("ray", count, 2, gpus=gpus) as workers:
        options |= {"workers": workers, "callbacks": [KillLastWorker(workers)], "summary": summary}
        found = db.train(params | {"device": "cuda"}, data, 5, **options)
        assert all(workers.group().call(lambda worker: ("gpu", "cuda") in worker.state))
    assert (found.save_raw(), summary["restarts"]) == (expected.save_raw(), 1)


def test_a_lost_worker_is_replaced(trial, simulated_workers):
    data, summary = db.DMatrix(*few_valued(trial.size(60, 200_000), 3)), {}
    params, evals = {"subsample": 0.8}, [(data, "train")]
    expected = trial.train(params, data, "cpu", evals=evals)
    if trial.simulated:
        simulated_workers()
    with db.Workers("processes", 2, 2) as workers:
        kill = [KillLastWorker(workers)]
        found = trial.train(params, data, "cuda", evals=evals, workers=workers, callbacks=kill, summary=summary)
    assert (found, summary["restarts"]) == (expected, 1)


def test_every_allreduce_gives_the_same_model(trial, simulated_workers):
    data, params = db.DMatrix(*few_valued(trial.size(60, 200_000), 3)), {"num_parallel_tree": 2, "subsample": 0.8}
    expected = trial.train(params, data, "cpu", rounds=1)
    if trial.simulated:
        simulated_workers()
    with db.Workers("processes", 3, 2) as workers:
        for way in WAYS:
            with pytest.MonkeyPatch.context() as patch:
                name, summary = use_way(way, workers, patch), {}
                found = trial.train(params, data, "cuda", rounds=1, workers=workers, summary=summary)
            assert (found, summary["allreduce"]) == (expected, name)


def test_a_survivor_numbers_the_rows_that_it_took_over(trial, monkeypatch):
    from distboost.distributed.cluster import Cluster

    data, params = db.DMatrix(*few_valued(trial.size(60, 200_000), 3)), {"subsample": 0.5}
    expected = trial.train(params, data, "cpu")
    with db.Workers(threads=3) as workers:
        vars(Cluster(workers).placement.layout)["shards"] = [[0, 2, 1]]  # as if another's shard lay between
        monkeypatch.setattr(Cluster, "in_shard_order", lambda _, by_rank: [by_rank[0][i] for i in (0, 2, 1)])
        assert trial.train(params, data, "cuda", workers=workers) == expected


def test_each_ray_actor_asks_for_a_gpu(data, monkeypatch):
    def refuse(workers):
        raise ClusterError(f"{workers.settings.gpus:g} each")

    monkeypatch.setattr(db.Workers, "_start", refuse)
    for given, asked in [(0, "1 each"), (0.5, "0.5 each")]:
        with pytest.raises(ClusterError, match=asked):
            db.train({"device": "cuda"}, data, workers=db.Workers("ray", 2, gpus=given))


def test_workers_name_a_missing_gpu_before_the_data_is_read(tmp_path):
    (tmp_path / "broken.parquet").write_text("not a table")
    message = "no device cuda:99" if has_card() else "needs a GPU"
    with pytest.raises(ParameterError, match=message), db.Workers("processes", count=1) as workers:
        db.train({"device": "cuda:99"}, db.DMatrix(tmp_path / "broken.parquet", label="y"), workers=workers)


@pytest.mark.skipif(has_card(), reason="needs a machine without a GPU")
def test_a_process_without_a_gpu_warns_and_trains_on_the_cpu(data):
    wanted, by_hand = db.train({}, data, 1), db.Booster({"device": "cuda"})
    with pytest.warns(UserWarning, match="Training on the CPU.*needs a GPU") as warned:
        assert db.train({"device": "cuda"}, data, 1).save_raw() == wanted.save_raw()
        assert db.cv({"device": "cuda"}, data, 1).equals(db.cv({}, data, 1))
        by_hand.update(data)
    assert (len(warned), by_hand.save_raw()) == (3, wanted.save_raw())


def test_a_missing_extra_is_named(data, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "numba_cuda" else find(name))
    with pytest.warns(UserWarning, match=r"Training on the CPU.*distboost\[cuda\]"):
        db.train({"tree_method": "gpu_hist"}, data)


def test_workers_take_the_cards_in_turn_unless_one_is_named():
    assert [devices._ordinal("cuda", rank, 2) for rank in range(3)] == [0, 1, 0]
    assert [devices._ordinal("cuda:0", rank, 2) for rank in range(3)] == [0, 0, 0]
    with pytest.raises(ParameterError, match="sees 2 GPUs"):
        devices._ordinal("cuda:2", 0, 2)


def test_too_little_memory_is_refused_before_binning(data, simulator, monkeypatch):
    monkeypatch.setattr(simulator, "free_bytes", lambda: 100)
    monkeypatch.delattr("distboost.distributed.loading.CachedDataset.load")
    with pytest.raises(DataError, match="GB of GPU memory"):
        db.train({"device": "cuda"}, data)


@pytest.mark.skipif(not has_card(), reason="needs a GPU")
def test_a_card_runs_out_of_memory_and_gets_it_back():
    gpu = devices._card(0)
    with pytest.raises(DataError, match="run out of memory"):
        gpu.empty((2**42,), "uint8")
    assert gpu.read(gpu.copy_of(few_valued(5)[1])).tolist() == few_valued(5)[1].tolist()


@pytest.mark.parametrize("name, value", [("booster", "gblinear"), ("tree_method", "exact")])
def test_methods_without_histograms_are_refused_by_name(data, name, value):
    with pytest.raises(ParameterError, match=f"{name}={value}"):
        db.train({"device": "cuda", name: value}, data)


def test_rounds_move_no_rows_across_the_bus(simulator, monkeypatch):
    def moved_in_a_round(rows):
        class Watch(db.callback.TrainingCallback):
            def before_iteration(self, model, epoch, log):
                sizes.clear()
                return False

        data = db.DMatrix(*few_valued(rows, 2))
        params = {"device": "cuda", "max_depth": 1, "objective": "reg:absoluteerror", "subsample": 0.9}
        db.train(params, data, 2, evals=[(data, "train")], verbose_eval=False, callbacks=[Watch()])
        return sum(sizes)

    sizes, copy = [], simulator.upload
    for direction in ("upload", "download"):
        monkeypatch.setattr(simulator, direction, lambda to, source: (sizes.append(to.nbytes), copy(to, source)))
    assert 0 < moved_in_a_round(100) == moved_in_a_round(200)


def test_the_cpu_imports_nothing_of_the_gpu():
    script = (
        "import sys, distboost as db; db.train({}, db.DMatrix([[0], [1], [2]], [0, 1, 2]), 1);"
        "names = 'distboost.cuda', 'distboost.device', 'numba.cuda', 'cuda';"
        "assert not [name for name in sys.modules if name.startswith(names)]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
