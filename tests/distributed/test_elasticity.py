"""Local workers that join, go and lag while training goes on. The model is always that of an undisturbed run."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import distboost as db
from distboost.boosters.row_passes import RowPasses
from distboost.distributed import cluster, elasticity
from distboost.distributed.loading import _CountedBlock
from distboost.jit import _Kernel
from tests.cluster import faults
from tests.cluster.faults import events, has, train_through
from tests.processes import wait_until

pytestmark = pytest.mark.slow


def count_compilations(worker):
    """Counts loads from the compile cache too."""
    load, worker.compilations = _Kernel._machine_code, 0

    def counted(*args):
        worker.compilations += 1
        return load(*args)

    _Kernel._machine_code = counted


def test_a_run_starts_on_the_least_grows_shrinks_and_grows_back(monkeypatch, tmp_path):
    python = sys.executable

    def steps():
        assert group.size == 1
        monkeypatch.setattr(sys, "executable", python)
        yield has(workers, 3)
        group.call(count_compilations)
        yield lambda: True
        assert group.call(lambda worker: worker.compilations) == [0, 0, 0]
        assert workers.placement.layout.shares() == pytest.approx([1 / 3] * 3, abs=0.25)
        monkeypatch.setattr(sys, "executable", "/no/such/python")
        os.kill(group.pids()[1], signal.SIGKILL)
        yield has(workers, 2)
        assert workers.placement.layout.is_fragmented
        monkeypatch.setattr(sys, "executable", python)
        yield has(workers, 3)
        assert not workers.placement.layout.is_fragmented

    popen = subprocess.Popen.__init__

    def only_the_first(*args, **options):
        popen(*args, **options)
        monkeypatch.undo()
        monkeypatch.setattr(sys, "executable", "/no/such/python")

    monkeypatch.setattr(subprocess.Popen, "__init__", only_the_first)
    with db.Workers("processes", min_count=1, max_count=3, threads=1) as workers:
        group = workers.group()
        summary = train_through(workers, steps(), log_file=tmp_path / "log.jsonl")
    assert sorted(events(summary)[:2]) == [("join", 1), ("join", 2)]
    assert events(summary)[2:] == [("loss", 1), ("join", 1)]
    assert (summary["backend"], summary["restarts"], len(summary["workers"])) == ("processes", 1, 3)
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [line for line in lines if line["event"] not in ("start", "round", "end")] == summary["events"]
    assert (lines[0]["backend"], lines[0]["nodes"][0]["host"]) == ("processes", "127.0.0.1")


def take_time_for_each_row(worker, seconds):
    run = RowPasses._run

    def slowly(passes, *args):
        time.sleep(seconds * sum(shard.gradients.shape[1] for shard in passes._shards))
        return run(passes, *args)

    RowPasses._run = slowly


def test_a_slow_worker_gets_fewer_rows(monkeypatch):
    def steps():
        workers.group().call_each(take_time_for_each_row, [(2e-5,), (8e-5,)])
        yield lambda: workers.placement.layout.shares()[1] == pytest.approx(0.2, abs=0.08)

    monkeypatch.setattr(elasticity, "_WINDOW_SECONDS", 0.3)
    with db.Workers("processes", count=2, threads=1) as workers:
        summary = train_through(workers, steps())
    assert {event["event"] for event in summary["events"]} == {"balance"}


def test_survivors_take_no_more_rows_than_their_memory_holds(monkeypatch):
    def limit(worker, bytes_):
        worker.settings = type(worker.settings)(max_memory=bytes_)

    def steps():
        total = workers.placement.needs.total
        workers.group().call_each(limit, [(total * 2 // 5,), (10**9,), (10**9,)])
        monkeypatch.setattr(sys, "executable", "/no/such/python")
        os.kill(workers.group().pids()[2], signal.SIGKILL)
        yield has(workers, 2)
        assert workers.placement.layout.shares() == pytest.approx([0.4, 0.6], abs=0.01)

    with db.Workers("processes", count=3, threads=1) as workers:
        train_through(workers, steps())


def test_losses_are_limited_only_while_no_round_finishes(monkeypatch, tmp_path, state_folder, caplog):
    monkeypatch.setattr(cluster, "_MOST_LOSSES_IN_A_ROW", 1)

    @db.row_wise
    def deadly(margins, rows):
        return faults.die() if (tmp_path / "die").exists() else (margins - rows.get_label(), 1 + 0 * margins)

    def steps():
        for _ in range(2):
            os.kill(workers.group().pids()[0], signal.SIGKILL)
            yield lambda: True
        (tmp_path / "die").touch()
        yield lambda: False

    summary = {}
    with db.Workers("processes", 1, 1) as workers, pytest.raises(db.ClusterError, match="2 losses with no round"):
        db.train(
            {}, faults.matrix(), 9, obj=deadly, workers=workers, callbacks=[faults.Script(steps())], summary=summary
        )
    assert (summary["restarts"], summary["rounds"]) == (4, 3)
    kept = caplog.messages[-1].removeprefix("Stopped after 3 rounds. The model is kept as ").removesuffix(".")
    assert kept.startswith(str(state_folder))
    assert db.Booster(model_file=kept).num_boosted_rounds() == 3


def test_a_replacement_that_freezes_as_it_starts_holds_nothing_up(monkeypatch):
    started = []

    class FirstFreezes(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(psutil.Process(self.pid))
            if len(started) == 1:
                self.send_signal(signal.SIGSTOP)

    def steps():
        monkeypatch.setattr(subprocess, "Popen", FirstFreezes)
        monkeypatch.setattr("distboost_actors.supervisor.STARTUP_GRACE_SECONDS", 0)
        os.kill(workers.group().pids()[1], signal.SIGKILL)
        yield has(workers, 1)
        yield has(workers, 2)

    with db.Workers("processes", count=2, threads=1, heartbeat_timeout=3, replace_timeout=0) as workers:
        assert events(train_through(workers, steps())) == [("loss", 1), ("join", 1)]
        assert not started[0].is_running()


@pytest.mark.parametrize("has_noticed", [False, True])
def test_a_newcomer_that_dies_at_the_moment_of_taking_over(has_noticed):
    def dying(members):
        del group.regroup
        os.kill(members[0].pid, signal.SIGKILL)
        wait_until(lambda: not has_noticed or members[0] not in [each.member for each in group._supervisor.workers])
        group.regroup(members)

    def steps():
        (first,) = group._ranked
        group.regroup, first.is_draining = dying, True
        yield lambda: "regroup" not in vars(group) and group.members[0] != first.member

    with db.Workers("processes", count=1, threads=1) as workers:
        group = workers.group()
        assert train_through(workers, steps())["restarts"] == 1


def test_exact_refuses_workers_that_may_become_several():
    with (
        db.Workers("processes", min_count=1, max_count=2) as workers,
        pytest.raises(db.ParameterError, match="one process"),
    ):
        db.train({"tree_method": "exact"}, db.DMatrix([[0], [1]], [0, 1]), workers=workers)


def test_the_progress_of_loading_is_logged(monkeypatch, caplog, process_workers):
    def slow_down(worker, seconds):
        count = worker.__dict__.setdefault("count", _CountedBlock._count)
        _CountedBlock._count = lambda block, batch: (count(block, batch), time.sleep(seconds))[0]

    monkeypatch.setattr(cluster, "_PROGRESS_SECONDS", 0.02)
    process_workers.group().call(slow_down, 0.1)
    with caplog.at_level("INFO", "distboost"):
        db.train({"max_bin": 37}, faults.matrix(), 1, workers=process_workers)
    process_workers.group().call(slow_down, 0)
    assert {"Finding the cuts: 3,000 of 3,000 rows.", "Binning: 3,000 of 3,000 rows."} <= set(caplog.messages)
    assert "The backend is processes, with 3 threads on this machine." in caplog.messages
