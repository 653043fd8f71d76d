import functools
import time
from typing import NamedTuple

import numpy as np
import pytest

from distboost.distributed.barrier import barrier_wait, make_barrier
from distboost.distributed.replay import Replays
from distboost.jit import kernel
from distboost_actors import Worker
from distboost_actors.settings import GroupSettings


class Inner(NamedTuple):
    key: np.uint64
    flag: bool
    table: np.ndarray


@kernel
def combine(inner, small, nothing, numbers, strided, out):
    out[0] = (inner.key >> np.uint64(60)) + inner.flag + inner.table[1, 2] + small + strided[1]
    for number in numbers:
        out[0] += number
    out[1] += nothing is None


@kernel
def pass_on(thread, barrier, cells, fails):
    """Each thread reads what its neighbour has written in the same step."""
    if fails and thread == 1:
        raise ValueError("no")
    cells[0, thread] += thread + 1
    if barrier_wait(barrier, cells.shape[1]):
        cells[1, thread] = cells[0, (thread + 1) % cells.shape[1]]


@pytest.fixture
def worker():
    worker = Worker(4, GroupSettings())
    yield worker
    worker.pool.close()


def test_a_replay_passes_arguments_as_numba_does_and_runs_no_python(worker):
    replays, ran = Replays(worker), []
    numbers, strided = tuple(float(i) for i in range(12)), np.arange(9.0)[::4]  # more than there are registers

    def prepare(small, inner):
        def function(thread):
            ran.append(thread)
            combine(inner, small, None, numbers, strided, out := np.zeros(2))
            return out

        return function

    for step in range(4):
        inner, small = Inner(np.uint64((step + 9) << 60), step % 2 == 0, np.full((2, 3), step)), np.float32(step / 4)

        expected = prepare(small, inner)(-1)[0]
        results = replays.map("key", prepare, 2, (small, inner))
        assert [each.tolist() for each in results] == [[expected, step + 1]] * 2
    assert sorted(thread for thread in ran if thread >= 0) == [0, 1]


def test_steps_of_any_width_alternate_with_python_and_with_pauses(worker):
    replays = Replays(worker)
    steps = {threads: (make_barrier(), np.zeros((2, threads), np.int64)) for threads in (1, 2, 4)}
    for count in range(1, 25):
        for threads, (barrier, cells) in steps.items():
            function = functools.partial(lambda thread, b, c: pass_on(thread, b, c, False), b=barrier, c=cells)
            replays.map(threads, lambda function=function: function, threads)
            assert cells[1].tolist() == [count * ((thread + 1) % threads + 1) for thread in range(threads)]
        if count % 5 == 0:
            assert worker.pool.map(abs, [-1, -2, -3]) == [1, 2, 3]
        if count % 7 == 0:
            time.sleep(0.02)


def test_idle_threads_go_to_sleep(worker):
    replays, barrier, cells = Replays(worker), make_barrier(), np.zeros((2, 2), np.int64)
    for _ in range(2):
        replays.map("key", lambda: lambda thread: pass_on(thread, barrier, cells, False), 2)
    deadline = time.monotonic() + 60
    while worker.pool.resident._control[0] >= 0:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_kernel_that_raises_releases_the_other_threads(worker):
    replays, barrier, cells = Replays(worker), make_barrier(), np.zeros((2, 3), np.int64)

    def step(fails):
        replays.map("key", lambda own: lambda thread: pass_on(thread, barrier, cells, own), 3, (fails,), barrier[1:])

    step(np.int64(0))
    with pytest.raises(RuntimeError, match="raised"):
        step(np.int64(1))
