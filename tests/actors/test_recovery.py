"""Detecting and replacing lost workers."""

import ctypes
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import distboost as db
from distboost_actors import WorkerLost
from tests.actors.test_calls import exchange

pytestmark = pytest.mark.slow


@pytest.fixture
def group():
    with db.Workers("processes", count=3, threads=1, heartbeat_timeout=2, replace_timeout=60) as workers:
        workers.group().call(lambda worker: worker.state.update(first_rank=worker.rank))
        yield workers.group()


def signal_self_in_exchange(worker, ranks, number):
    exchange(worker, 500_000)
    if worker.rank in ranks:
        os.kill(os.getpid(), number)
    exchange(worker, 500_000)


def recover(group):
    return sorted(loss.member.slot for loss in group.recover())


def first_ranks(group):
    assert all(group.call(exchange, 1000))
    return group.call(lambda worker: worker.state.get("first_rank"))


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "was killed"), (signal.SIGSTOP, "heartbeat_timeout")])
def test_a_lost_worker_is_named_and_replaced_and_the_others_keep_their_state(group, number, cause):
    victim = group.pids()[1]
    with pytest.raises(WorkerLost, match=f"Worker 1 .*{victim}.* .*{cause}"):
        group.call(signal_self_in_exchange, [1], number)
    with pytest.raises(WorkerLost):
        group.call(exchange, 1)
    assert recover(group) == [1]
    assert first_ranks(group) == [0, None, 2]
    assert not psutil.pid_exists(victim)


def test_workers_lost_during_recovery_are_replaced_too(group):
    with pytest.raises(WorkerLost):
        group.call(signal_self_in_exchange, [0], signal.SIGKILL)
    os.kill(group.pids()[2], signal.SIGSTOP)
    assert recover(group) == [0, 2]
    assert first_ranks(group) == [None, 1, None]


def test_the_group_shrinks_when_no_process_can_be_started(group, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with pytest.raises(WorkerLost):
        group.call(signal_self_in_exchange, [0], signal.SIGKILL)
    assert recover(group) == [0]
    assert (group.size, first_ranks(group)) == (2, [1, 2])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_worker_out_of_memory_is_replaced(group):
    def exhaust(worker):
        if worker.rank == 2:
            resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
            np.empty(2**34, np.uint8)

    with pytest.raises(WorkerLost, match=r"Worker 2 .* ran out of memory"):
        group.call(exhaust)
    assert recover(group) == [2]


def test_a_worker_that_holds_the_gil_is_not_taken_for_dead(group):
    assert group.call(lambda worker: ctypes.PyDLL(None).sleep(4)) == [0, 0, 0]


def test_a_worker_that_holds_the_gil_in_an_aborted_call_is_waited_for(group):
    def fail_or_hold(worker):
        if worker.rank == 0:
            raise KeyError
        ctypes.PyDLL(None).sleep(4)

    with pytest.raises(KeyError):
        group.call(fail_or_hold)
    assert first_ranks(group) == [0, 1, 2]


def test_a_worker_that_freezes_while_a_peer_connects_to_it_is_replaced(group):
    def freeze_at_next_handshake(worker):
        if worker.rank == 0:
            worker._acceptor._authenticate = lambda sock: signal.raise_signal(signal.SIGSTOP)

    group.call(freeze_at_next_handshake)
    assert recover(group) == [0]
    assert first_ranks(group) == [None, 1, 2]


def test_workers_outlive_signals_meant_for_the_driver(group):
    for pid in group.pids():
        os.kill(pid, signal.SIGINT)
        os.kill(pid, signal.SIGTERM)
    assert first_ranks(group) == [0, 1, 2]


def test_a_worker_killed_as_it_starts_is_started_again(monkeypatch):
    started = []

    class FirstDies(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(self)
            started[0].kill()

    monkeypatch.setattr(subprocess, "Popen", FirstDies)
    with db.Workers("processes", count=2) as workers:
        assert all(workers.group().call(exchange, 1))
    assert len(started) == 3


def test_workers_that_never_start_are_a_clear_error(monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(db.ClusterError, match=r"could not be started in 3 attempts.*exit code 1"):
        db.Workers("processes", count=2).group()
