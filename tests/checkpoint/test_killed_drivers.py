import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import distboost as db
from tests.training.runs import At, contents, raw, run

pytestmark = pytest.mark.slow


def kill_driver(number, **options):
    """Signal a real driver when it pauses. Gives its exit status, once its workers have gone too."""
    command = [sys.executable, "-m", "tests.checkpoint.driver", json.dumps(options, default=str)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as driver:
        try:
            assert driver.stdout.readline() == "now\n"
            workers = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(number)
            status = driver.wait(60)
        finally:
            driver.kill()
    alive = psutil.wait_procs(workers, timeout=0.5)[1]
    for _ in range(120):
        if not (alive := [each for each in alive if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]):
            return status
        psutil.wait_procs(alive, timeout=0.5)
    raise AssertionError(f"{alive} outlived the driver")


@pytest.fixture
def series(tmp_path):
    return {"save_period": 10, "save_name": tmp_path / "run/model_%04d.ubj", "resume": True}


def test_killed_at_55_and_resumed_on_other_workers(tmp_path, series, process_workers):
    whole = run(100, **series | {"save_name": tmp_path / "whole/model_%04d.ubj"})
    assert kill_driver(signal.SIGKILL, rounds=100, pause_at=55, pause_in="round", **series) == -signal.SIGKILL
    summary = {}
    resumed = run(100, workers=process_workers, summary=summary, **series)
    assert (summary["resumed_from"], len(resumed.evaluation_log["valid"]["auc"])) == (50, 100)
    assert raw(resumed) == raw(whole)
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


def test_killed_five_rounds_past_the_best(series):
    whole = run(200, early_stopping_rounds=10)
    options = series | {"rounds": 200, "early_stopping_rounds": 10, "save_period": 1}
    kill_driver(signal.SIGKILL, pause_at=whole.best_iteration + 6, pause_in="round", **options)
    summary = {}
    assert raw(run(summary=summary, **options)) == raw(whole)
    assert whole.best_iteration + 5 <= summary["resumed_from"] < whole.num_boosted_rounds()


def test_killed_in_the_middle_of_a_save(tmp_path, series):
    options = series | {"rounds": 30, "save_name": tmp_path / "model", "keep_checkpoints": 1}
    kill_driver(signal.SIGKILL, pause_at=15, pause_in="save", **options)
    assert db.Booster(model_file=tmp_path / "model").num_boosted_rounds() == 10
    assert len(contents(tmp_path)) == 3  # with the partial file and the lock
    assert raw(run(**options)) == raw(run(30))
    assert list(contents(tmp_path)) == ["model"]


@pytest.mark.parametrize(("number", "status", "processes"), [(signal.SIGTERM, 143, 2), (signal.SIGINT, -2, 0)])
def test_a_signal_saves_the_last_finished_round(tmp_path, series, number, status, processes):
    path = tmp_path / "summary.json"
    options = {"rounds": 30, "pause_at": 13, "pause_in": "round", "processes": processes, "summary_file": path}
    assert kill_driver(number, **options, **series) == status
    assert set(contents(tmp_path / "run")) == {"model_0010.ubj", "model_0013.ubj"}
    assert json.loads(path.read_text())["stopped"] == "interrupted"
    assert raw(run(30, **series)) == raw(run(30))


def test_the_handler_of_sigterm_is_put_back_and_the_users_own_is_left_alone(series):
    seen = []
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        run(1, **series)
        assert signal.signal(signal.SIGTERM, lambda number, frame: seen.append(number)) == signal.SIG_DFL
        assert (
            run(3, callbacks=[At(2, lambda: signal.raise_signal(signal.SIGTERM))], **series).num_boosted_rounds() == 3
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [signal.SIGTERM]


def test_past_the_last_restart_the_run_saves_and_fails(tmp_path, series):
    summary = {}
    with db.Workers("processes", 2, 1, max_restarts=1) as workers:
        kills = [At(rounds, lambda: os.kill(workers.group().pids()[1], signal.SIGKILL)) for rounds in (4, 13)]
        with pytest.raises(db.ClusterError, match="max_restarts"):
            run(30, workers=workers, callbacks=kills, summary=summary, **series)
    assert (summary["stopped"], summary["checkpoint"]) == ("failed", str(tmp_path / "run/model_0013.ubj"))
    assert raw(run(30, **series)) == raw(run(30))
