"""With `trials`, the result is the same on any workers, after a lost worker, and after a resume."""

import os
import signal
import subprocess
import sys

import pytest
from pyarrow import parquet

import distboost as db
from distboost.distributed import loading
from distboost.tuning import checkpoint, fitting
from tests.samples import mixed_table

pytestmark = pytest.mark.slow

PARAMS, TRIALS = {"eta": 0.5}, 10


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tuning") / "rows.parquet"
    parquet.write_table(mixed_table(700).drop_columns("y"), path)
    return path


def outcome(path, params=PARAMS, evaluated=False, **options):
    evals = [(db.DMatrix(mixed_table(300, 1), label="positive", drop="y"), "valid")] * evaluated
    result = db.tune(params, db.DMatrix(path, label="positive"), evals, **{"trials": TRIALS} | options)
    return result.model.save_raw(), result.rounds, result.score, result.trials.to_dict()


@pytest.fixture(scope="module")
def expected(path):
    return {evaluated: outcome(path, PARAMS | {"nthread": 1}, evaluated) for evaluated in (False, True)}


@pytest.fixture(params=["side by side", "on all workers"])
def either_way(request, monkeypatch):
    if request.param == "on all workers":
        monkeypatch.setattr(fitting, "_MOST_REPLICATED_CELLS", 0)


@pytest.mark.parametrize("evaluated", [False, True])
def test_on_any_workers(path, expected, workers, evaluated, either_way):
    assert outcome(path, evaluated=evaluated, workers=workers) == expected[evaluated]


def test_an_average_on_any_workers(path, process_workers):
    on_one_thread = outcome(path, {"nthread": 1})
    assert "averaged" in on_one_thread[3]["status"].values()
    assert outcome(path, {}, workers=process_workers) == on_one_thread


def test_from_a_ray_dataset(path, expected, ray_workers):
    import ray.data

    ray_workers.group()
    rows = db.DMatrix(ray.data.from_arrow(parquet.read_table(path)), label="positive")
    assert db.tune(PARAMS, rows, trials=TRIALS, workers=ray_workers).model.save_raw() == expected[False][0]


def test_a_slice_does_not_send_its_whole_table_to_every_worker(process_workers, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_REPLICATED_CELLS", 5000)
    monkeypatch.delattr(fitting, "ParallelFitter")
    rows = db.DMatrix(mixed_table(2000), label="positive", drop="y").slice(range(200))
    assert db.tune(PARAMS, rows, trials=1, workers=process_workers).rounds > 0


def test_the_rows_are_binned_once(path, monkeypatch):
    rows, bin_shard = [], loading.bin_shard
    monkeypatch.setattr(loading, "bin_shard", lambda block, *rest: rows.append(block.rows) or bin_shard(block, *rest))
    outcome(path, PARAMS | {"nthread": 3})
    assert sum(rows) == 700


def test_after_a_lost_worker(path, expected, either_way, monkeypatch, caplog):
    def add_and_kill(store, job, fit):
        add(store, job, fit)
        if len(store._fits) == 3:
            os.kill(workers.group().pids()[-1], signal.SIGKILL)

    add = checkpoint.FitStore.add
    monkeypatch.setattr(checkpoint.FitStore, "add", add_and_kill)
    with db.Workers("processes", 2, 1) as workers:
        assert outcome(path, workers=workers) == expected[False]
    assert any("Recovering" in line for line in caplog.messages)


KILLED = """
import os, sys, distboost as db
from distboost.tuning import checkpoint
checkpoint._SECONDS_BETWEEN_SAVES, save = 0, checkpoint.FitStore._save
def save_and_die(store):
    save(store)
    store._due = 0
    if len(store._fits) == 8:
        os.kill(os.getpid(), 9)
checkpoint.FitStore._save = save_and_die
db.tune({"eta": 0.5}, db.DMatrix(sys.argv[1], label="positive"), trials=10, save_name=sys.argv[2], resume=True)
"""


def test_after_a_kill_only_the_missing_fits_are_run(path, expected, tmp_path, monkeypatch):
    options = {"save_name": tmp_path / "search.json", "resume": True}
    assert subprocess.run([sys.executable, "-c", KILLED, path, options["save_name"]]).returncode == -signal.SIGKILL
    jobs, run_job = [], fitting.run_job
    monkeypatch.setattr(fitting, "run_job", lambda *args: jobs.append(args[2]) or run_job(*args))
    assert outcome(path, **options) == expected[False]
    assert len(jobs) == TRIALS + 4 * 3 - 8  # a first fit each, and three more for each of four finalists
    jobs.clear()
    assert outcome(path, **options) == expected[False] and not jobs


def test_another_search_is_neither_resumed_nor_replaced_unasked(path, tmp_path):
    saved = {"save_name": tmp_path / "search.json", "trials": 1}
    outcome(path, **saved)
    before = saved["save_name"].read_bytes()
    for options, message in [
        ({}, "exists already"),
        ({"resume": True, "nfold": 3}, "the folds changed"),
        ({"resume": True, "params": {"eta": 0.4}}, "the parameters changed"),
    ]:
        with pytest.raises(db.CheckpointError, match=message):
            outcome(path, **saved, **options)
    with pytest.raises(db.CheckpointError, match="the data changed"):
        db.tune(PARAMS, db.DMatrix(path, label="positive", drop="x0"), resume=True, **saved)
    assert saved["save_name"].read_bytes() == before
    outcome(path, **saved, nfold=3, overwrite=True)
    saved["save_name"].write_bytes(before[:100])
    with pytest.raises(db.CheckpointError, match="damaged"):
        outcome(path, **saved, resume=True)
