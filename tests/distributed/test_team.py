"""Workers that share memory: who may, what it leaves behind, and who releases those that wait at the barrier."""

import gc
import os
import resource
import signal
import stat
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import distboost as db
from distboost.distributed.barrier import barrier_wait_kernel
from distboost.distributed.team import Team, find_hosts, separate_hosts
from distboost.tree.grower import Grower
from distboost_actors import WorkerLost, shared_memory
from tests.samples import base

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers share memory only on Linux")

ONE_HOST = ((0, 1, 2),)


@pytest.fixture(scope="module")
def workers():
    with db.Workers("processes", 3, 1, heartbeat_timeout=2) as workers:
        yield workers


def mapped_files(pid):
    return [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "memfd:distboost" in line]


def test_the_memory_is_private_and_ends_with_its_users():
    with shared_memory.create(100) as (memory, ticket):
        other = shared_memory.attach(ticket)
        status = os.fstat(ticket.descriptor)
    memory[:3] = b"abc"
    assert other[:4] == b"abc\0"
    assert (stat.S_IMODE(status.st_mode), status.st_nlink) == (0o600, 0)  # no name by which it could stay
    assert shared_memory.attach(ticket) is None
    del memory, other
    assert not mapped_files(os.getpid())


def test_a_ticket_that_leads_to_another_file_is_refused(tmp_path):
    """As one from another container does, where the same numbers mean another process."""
    with shared_memory.create(100) as (_, ticket), shared_memory.create(100) as (_, second):
        assert shared_memory.attach(ticket._replace(descriptor=second.descriptor)) is None
        (tmp_path / "copy").write_bytes(bytes(100) + ticket.token)
        with (tmp_path / "copy").open("r+b") as file:
            assert shared_memory.attach(ticket._replace(descriptor=file.fileno())) is None


def find_hosts_blind(worker, blind):
    with pytest.MonkeyPatch.context() as patch:
        if worker.rank == blind:
            patch.setattr(shared_memory, "attach", lambda ticket: None)
        return find_hosts(worker, ["a", "a", "a"])


def test_a_host_is_the_workers_of_one_address_that_see_the_same_memory(workers):
    group = workers.group()
    assert group.call(find_hosts, ["a", "a", "a"]) == [ONE_HOST] * 3
    assert group.call(find_hosts, ["a", "b", "a"]) == [((0, 2), (1,))] * 3
    assert group.call(find_hosts_blind, 2) == [((0, 1), (2,))] * 3


def add_up(worker, hosts):
    team = Team(worker, hosts, (1, 2, 3))
    numbers = team.zeros((team.size,), np.int64)

    def add(thread):
        numbers[team.first + thread] = 10**worker.rank
        barrier_wait_kernel(team.barrier, team.size)
        return int(numbers.sum())

    return team.run(add)


def test_each_team_sees_its_own_threads(workers):
    assert workers.group().call(add_up, ONE_HOST) == [[321], [321] * 2, [321] * 3]
    assert workers.group().call(add_up, ((0, 2), (1,))) == [[301], [20] * 2, [301] * 3]


def wait_for_the_last(worker, instead):
    team = Team(worker, ONE_HOST, (2, 2, 2))
    if worker.rank == 2:
        return instead()
    return team.run(lambda _: barrier_wait_kernel(team.barrier, team.size))


def assert_released(group):
    """A worker that still waited could take no call."""
    assert group.call(add_up, ONE_HOST)[0] == [321]


def test_an_error_releases_the_others(workers):
    with pytest.raises(ZeroDivisionError):
        workers.group().call(wait_for_the_last, lambda: 1 / 0)
    assert_released(workers.group())


def test_an_interrupt_of_the_driver_releases_the_workers(workers, request):
    group = workers.group()
    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        group.call(wait_for_the_last, lambda: None)
    assert_released(group)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_lost_worker_releases_the_others(number):
    with db.Workers("processes", 3, 1, heartbeat_timeout=2, replace_timeout=0) as workers:
        group = workers.group()
        survivors = group.pids()[:2]
        with pytest.raises(WorkerLost):
            group.call(wait_for_the_last, lambda: os.kill(os.getpid(), number))
        group.recover()
        assert group.call(lambda _: os.getpid())[:2] == survivors


def time_wait(worker):
    team = Team(worker, ONE_HOST, (1, 1, 1))
    before, began = worker.busy_seconds, time.monotonic()
    time.sleep(0.2 * (worker.rank == 2))
    team.run(lambda _: barrier_wait_kernel(team.barrier, team.size))
    return time.monotonic() - began + worker.busy_seconds - before


def test_waiting_does_not_count_as_work(workers):
    assert_released(workers.group())  # compiled
    *waiting, slow = workers.group().call(time_wait)
    assert max(waiting) < slow - 0.1


def limit_files(worker, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@pytest.mark.parametrize(("size", "warns"), [(0, False), (4096, True)], ids=["none", "too little"])
def test_without_shared_memory_the_workers_use_sockets(size, warns, workers, caplog):
    data, summary = db.DMatrix(*base(500)), {}
    with pytest.MonkeyPatch.context() as patch:  # this also compiles, while the workers can still write their cache
        patch.setattr(Grower, "_find_hosts", lambda _: separate_hosts(3))
        expected = db.train({}, data, 2, workers=workers).save_raw()
    workers.group().call(limit_files, size)
    try:
        assert db.train({}, data, 2, workers=workers, summary=summary).save_raw() == expected
    finally:
        workers.group().call(limit_files, resource.getrlimit(resource.RLIMIT_FSIZE)[0])
    assert summary["allreduce"] != "shared_memory"
    assert ("cannot get enough shared memory" in caplog.text) == warns


def test_runs_on_the_same_rows_do_not_pile_up_memory(workers):
    data, counts = db.DMatrix(*base(500)), set()
    for depth in (2, 3, 4):
        db.train({"max_depth": depth}, data, 1, workers=workers)
        workers.group().call(lambda _: gc.collect())
        counts.add(len(mapped_files(workers.group().pids()[1])))
    assert len(counts) == 1 and 0 not in counts
