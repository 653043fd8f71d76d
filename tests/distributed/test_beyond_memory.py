"""Training with a memory limit gives the model that training without one gives."""

import errno
import gc
import io
import logging
import os
import re
import signal
import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import distboost as db
from distboost.distributed import budget, loading, memory
from distboost.distributed.memory import WorkerMemory, budget_of, memory_limits
from distboost.engine.run import Run
from distboost.params import Params
from distboost.storage.disk import disk_folder
from tests.boosters import features
from tests.boosters.features import CASES, Case
from tests.samples import base
from tests.tree.references import as_matrix, draw_values

pytestmark = pytest.mark.skipif(disk_folder() is None, reason="the temporary folder is not on a disk")

NEED_MEMORY = ("approx", "exact", "gblinear")
HIST = {name: case for name, case in CASES.items() if not set(NEED_MEMORY) & {*map(str, case.settings.values())}} | {
    "sparse, sampled": Case(features.SAMPLED | features.CLASSES, features.sparse),
    "wide": Case({"max_bin": 700}),
    "categories": Case({"max_depth": 7}, features.categorical),
}
SHALLOW = {"max_depth": 3, "max_bin": 16}


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(budget, "_LEAST_PAGE_BYTES", 2000)
    monkeypatch.setattr(budget, "_MOST_PAGE_BYTES", 2000)


@pytest.fixture(autouse=True)
def buffers_follow_small_limits(monkeypatch):
    monkeypatch.setattr(memory, "sample_bytes", lambda *_: 0)


def places(worker):
    """Of the training pages and the evaluation pages: the numbers of copies in memory that occur."""
    found = {True: set(), False: set()}
    for bins in budget_of(worker).all_bins():
        for page in bins.pages:
            found[bins.histograms].add(0 if page.bins is None else 1 + (page.held > page.size))
    return found[True], found[False]


def large(rows=20_000, seed=0):
    return db.DMatrix(*base(rows, 100, seed))


@pytest.mark.parametrize("name", HIST)
def test_every_kind_of_hist_training_gives_the_same_model_from_disk(name, small_pages):
    with db.Workers(threads=2, max_memory=1) as workers:
        results = {}, {}
        model = HIST[name].train(workers, 3, evals_result=results[0])
        assert workers.group().call(places) == [({0}, {0})]
    assert model.save_raw() == HIST[name].train(None, 3, evals_result=results[1]).save_raw()
    assert results[0] == results[1]


def test_features_without_their_commonest_bin_give_the_same_model_from_disk(small_pages):
    x = draw_values("mostly zeros")
    data = as_matrix("mostly zeros", x, label=np.nansum(x.clip(-2, 2), axis=1))
    with db.Workers(threads=2, max_memory=1) as workers:
        model = db.train({"max_bin": 700}, data, 3, workers=workers)
        assert workers.group().call(places) == [({0}, set())]
        assert workers.datasets[0].bundling.row_entries > 0
    assert model.save_raw() == db.train({"max_bin": 700}, data, 3).save_raw()


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("5MB", ({0, 1}, {0})),
        ("10.5MB", ({1}, {0, 1})),
        ("12MB", ({1, 2}, {1})),
        ("20MB", ({2}, {1})),
    ],
)
def test_the_second_copy_goes_first_and_then_the_evaluation_rows(limit, expected, caplog):
    train, evals = large(), [(large(10_000, 1), "valid")]
    with db.Workers(threads=1, max_memory=limit) as workers, caplog.at_level(logging.INFO, "distboost"):
        model = db.train({"max_depth": 3}, train, 2, evals, workers=workers, verbose_eval=False)
        assert workers.group().call(places) == [expected]
        (own,) = workers.group().call(budget_of)
        assert own.bin_bytes + own.essential_bytes <= own.limit
    in_memory, on_disk = map(float, re.search(r"Bins: (\S+) MB in memory.* (\S+) MB on disk", caplog.text).groups())
    assert in_memory + on_disk >= 3 and (on_disk > 0) == (0 in expected[1])
    assert model.save_raw() == db.train({"max_depth": 3}, train, 2, evals, verbose_eval=False).save_raw()


@pytest.mark.parametrize("limit", ["2MB", "9MB"])
def test_later_folds_take_memory_from_the_bins(limit):
    data, options = large(), {"nfold": 10, "as_pandas": False}
    with db.Workers(threads=2, max_memory=limit) as workers:
        assert db.cv({"max_depth": 2}, data, 2, workers=workers, **options) == db.cv(
            {"max_depth": 2}, data, 2, **options
        )
        assert workers.group().call(places) != [({2}, set())]


def test_bins_move_between_rounds_and_even_before_a_tree_is_added(small_pages):
    data, params = db.DMatrix(*base(2000)), Params.parse({"subsample": 0.8})
    with db.Workers(threads=2, max_memory="1GB") as workers, Run(workers, params, data) as run:
        (own,) = workers.group().call(budget_of)
        for limit, expected in [(1, {0}), (10**9, {2}), (1, {0})]:
            run.boost()
            own.limit = limit
            memory.settle_memory(workers.group())
            assert workers.group().call(places) == [(expected, set())]
        run.boost()
    assert db.Booster.from_model(run.model).save_raw() == db.train({"subsample": 0.8}, data, 4).save_raw()


@pytest.mark.parametrize("backend", ["processes", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_lost_worker_is_replaced_and_streams_again(backend):
    class Kill(db.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                os.kill(workers.group().pids()[1], signal.SIGKILL)

    data = large()
    with db.Workers(backend, 2, 1, max_memory="1MB") as workers:
        model = db.train({"max_depth": 3}, data, 4, workers=workers, callbacks=[Kill()])
        assert all(0 in training for training, _ in workers.group().call(places))
    assert model.save_raw() == db.train({"max_depth": 3}, data, 4).save_raw()


def test_state_that_cannot_fit_is_mapped_from_disk_with_a_warning(caplog):
    data = db.DMatrix(*base(50_000))
    with db.Workers(threads=1, max_memory="100kB") as workers:
        model = db.train({}, data, 2, workers=workers)
        assert workers.group().call(budget_of)[0].mapped_bytes >= 50_000 * 16
    assert "may use 0.1 MB, but needs about" in caplog.text
    assert model.save_raw() == db.train({}, data, 2).save_raw()


def test_files_have_no_names_and_go_with_the_shards(monkeypatch, tmp_path):
    def used_descriptors():
        return psutil.Process().num_fds()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.collect()
    with db.Workers(threads=2, max_memory="2MB") as workers:
        before = used_descriptors()
        db.train({"max_depth": 2}, large(), 1, workers=workers)
        (own,) = workers.group().call(budget_of)
        assert own.folder == str(tmp_path) and used_descriptors() > before and not list(tmp_path.iterdir())
        db.train({}, db.DMatrix(*base(100)), 1, workers=workers)
        assert used_descriptors() == before and own.state_bytes + own.bin_bytes < 10_000


@pytest.fixture
def nothing_is_binned(monkeypatch):
    monkeypatch.delattr(loading, "bin_shard")
    monkeypatch.delattr(loading, "plan_binning")


@pytest.mark.parametrize("params", [{"tree_method": "approx"}, {"tree_method": "exact"}, {"booster": "gblinear"}])
def test_a_method_that_needs_all_rows_in_memory_says_so(params, nothing_is_binned):
    with pytest.raises(db.DataError, match="{}={} needs all rows in memory".format(*params, *params.values())):
        db.train(params, large(), 1, workers=db.Workers(max_memory="2MB"))


def test_too_little_disk_is_an_error_before_binning(monkeypatch, nothing_is_binned):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=500_000))
    with pytest.raises(db.DataError, match=r"must go to disk, but .* has only 0\.5 MB free"):
        db.train({}, large(), 1, workers=db.Workers(max_memory="2MB"))


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_a_folder_in_memory_is_no_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    monkeypatch.delenv("TMPDIR", raising=False)
    assert disk_folder() in ("/var/tmp", None)
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    with pytest.raises(db.DataError, match="itself in memory"):
        db.train({}, large(), 1, workers=db.Workers(max_memory="2MB"))
    assert db.train(SHALLOW, large(), 1, workers=db.Workers(max_memory="12MB")).num_boosted_rounds() == 1


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs a device that is always full")
def test_a_disk_that_fills_up_is_a_clear_error(monkeypatch):
    class Full(io.FileIO):
        def truncate(self, size):
            pass

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full("/dev/full", "w"))
    with pytest.raises(db.DataError, match=f"cannot be written to .*{os.strerror(errno.ENOSPC)}"):
        db.train({}, large(), 1, workers=db.Workers(max_memory="2MB"))


def test_without_a_limit_the_free_memory_decides(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL_BYTES", 0)
    monkeypatch.setattr(memory, "node_memory", lambda: ("node", 4_000_000))
    with db.Workers(threads=2) as workers:
        db.train({"max_depth": 2}, large(), 1, workers=workers)
        assert 0 in workers.group().call(places)[0][0]


def test_workers_on_a_node_share_what_it_has():
    gb = 10**9
    workers = [
        WorkerMemory("a", 16 * gb, 3 * gb, None, None),
        WorkerMemory("a", 16 * gb, gb, None, None),
        WorkerMemory("b", 16 * gb, 0, None, 2 * gb),
        WorkerMemory("c", gb, 0, 5 * gb, None),
        WorkerMemory("d", gb // 5, 0, None, None),
    ]
    assert memory_limits(workers) == [9 * gb, 9 * gb, 1.7 * gb, 5 * gb, 0.1 * gb]
