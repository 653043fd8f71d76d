"""Calls and exchanges, which must behave alike on local processes and on Ray actors."""

import importlib
import logging
import os
import signal
import threading
import time
import traceback
import warnings
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest

log = logging.getLogger("distboost")


@pytest.fixture(params=["process", "ray"])
def group(request):
    return request.getfixturevalue(f"{request.param}_workers").group()


def echo(worker, value):
    return value


def exchange(worker, length, turns=1):
    """Run all_to_all `turns` times from the same buffer, and check what arrives from each rank."""
    messages = np.empty((worker.size, length), np.int64)
    for turn in range(turns):
        messages[:] = (np.arange(worker.size) + 10 * worker.rank + 100 * turn)[:, None]
        for rank, received in enumerate(worker.all_to_all(list(messages))):
            assert received.flags.writeable and received.flags.aligned
            assert (received == worker.rank + 10 * rank + 100 * turn).all()
    return True


def fail_during_exchange(worker, error, ranks):
    if worker.rank in ranks:
        raise error(worker.rank)
    return exchange(worker, 1_000_000)


class CustomInitError(Exception):
    def __init__(self, rank, *, hint="try again"):
        super().__init__(f"rank {rank} failed")
        self.hint = hint


def test_every_backend_runs_a_function_on_each_worker(workers):
    group = workers.group()
    seen = group.call_each(lambda worker, word: (worker.rank, worker.size, word), [(r,) for r in range(group.size)])
    assert seen == [(rank, group.size, rank) for rank in range(group.size)]
    assert group.pids() == group.call(lambda worker: os.getpid())
    assert all(group.call(exchange, 3))


@pytest.mark.parametrize("length", [0, 1, 7000, 3_000_000])
def test_exchanges_of_any_size_arrive_in_order(group, length):
    assert all(group.call(exchange, length, 3))


def test_arrays_of_every_layout_arrive_equal_and_writable(group):
    large = np.arange(60_000, dtype=np.float32).reshape(300, 200)
    large.flags.writeable = False
    arrays = [large, large.T, large[5:50], large.T[5:150], large[::-2, ::3], large[:2, :3], large[:0], np.array(3)]
    arrays += [large > 7, large.astype(">i4"), large.reshape(30, 10, 200).transpose(1, 2, 0), np.array(["a", "bc"])]
    arrays += [np.full(3000, index) for index in range(1100)]  # more than one system call takes
    for sent, received in zip(arrays, group.call(echo, arrays)[-1], strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
        assert received.flags.writeable


def test_arrow_tables_arrive(group):
    table = pa.table({"number": np.arange(10_000), "empty": [""] * 10_000})
    assert group.call(echo, table)[0].equals(table)


@pytest.mark.parametrize("error", [KeyError, CustomInitError, SystemExit])
def test_an_error_is_raised_on_the_driver_and_blocks_no_worker(group, error):
    pids = group.pids()
    with pytest.raises(error) as caught:
        group.call(fail_during_exchange, error, [1])
    assert str(caught.value) == str(error(1))
    shown = "".join(traceback.format_exception(caught.value))
    assert shown.count("Traceback") == shown.count("in fail_during_exchange") == 1
    assert f"Raised on worker 1 (process {pids[1]}" in shown
    assert all(group.call(exchange, 100_000))
    assert group.pids() == pids


def test_the_lowest_rank_s_error_wins(group):
    def fail(worker):
        time.sleep(0.2 * (worker.rank == 0))
        raise ValueError(f"rank {worker.rank}")

    with pytest.raises(ValueError, match="rank 0"):
        group.call(fail)


def test_what_cannot_be_pickled_is_an_error_and_no_worker_is_lost(group):
    def fail(worker):
        raise ValueError("no way", threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        group.call(echo, threading.Lock())
    with pytest.raises(TypeError, match="pickle"):
        group.call(lambda worker: threading.Lock())
    with pytest.raises(RuntimeError, match=r"ValueError.*no way"):
        group.call(fail)
    assert all(group.call(exchange, 1))


def test_the_group_stays_usable_after_interrupts_at_any_moment(group):
    payload = np.arange(400_000)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(0, 0.02, 25):
            timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGUSR1))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                while True:
                    group.call(exchange, 200_000)
                    group.call(echo, payload)
            assert group.call(echo, delay) == [delay] * group.size
            assert all(group.call(exchange, 5))
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_log_records_and_warnings_reach_the_driver_once(group, caplog):
    def log_and_warn(worker):
        worker.pool.map(log.info, ["from all", "from their threads"])
        log.debug("below the driver's level")
        warnings.warn("mind this", FutureWarning, stacklevel=1)

    with caplog.at_level(logging.INFO, "distboost"), pytest.warns(FutureWarning, match="mind this") as caught:
        group.call(log_and_warn)
        group.call(log_and_warn)
    assert sorted(caplog.messages) == ["from all"] * 2 + ["from their threads"] * 2
    assert {record.thread for record in caplog.records} == {threading.get_ident()}
    assert len(caught) == 2


def test_bytes_are_counted(group):
    before = group.traffic()
    group.call(exchange, 100_000)
    group.call(echo, bytes(50_000))
    after = group.traffic()
    assert after.peers - before.peers == pytest.approx(800_000 * group.size * (group.size - 1), rel=0.01)
    assert after.driver - before.driver == pytest.approx(100_000 * group.size, rel=0.02)


def test_thread_pools_keep_to_the_worker_s_share(group):
    assert group.call(lambda worker: pa.cpu_count()) == [group.threads] * group.size


def test_the_drivers_own_module_hides_an_installed_one_on_the_workers_too(group, tmp_path, monkeypatch):
    (tmp_path / "graphviz.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    found = group.call(lambda worker: find_spec("graphviz").origin)
    (tmp_path / "graphviz.py").unlink()  # the workers are shared
    assert found == [str(tmp_path / "graphviz.py")] * group.size


def test_a_module_found_after_the_start_is_found_by_the_workers(group, tmp_path, monkeypatch):
    name = f"late_{type(group).__name__}"
    (tmp_path / f"{name}.py").write_text("def rank(worker): return worker.rank")
    monkeypatch.syspath_prepend(tmp_path)
    assert group.call(importlib.import_module(name).rank) == list(range(group.size))
