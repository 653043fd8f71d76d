import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distboost.distributed.barrier import (
    SHARED_WORDS,
    barrier_wait,
    barrier_wait_kernel,
    cancel_flag,
    join_barrier,
    make_barrier,
    take_waited_seconds,
)
from distboost.jit import kernel
from tests.guards import guarded

pytestmark = pytest.mark.kernel


@kernel
def count_in_step(barrier, counts, thread):
    """Returns the number of steps in which all threads had counted as far as this one."""
    for step in range(200):
        counts[thread] += 1
        if not barrier_wait(barrier, len(counts)) or min(counts[0], counts[1], counts[2]) != step + 1:
            return step
        barrier_wait(barrier, len(counts))
    return 200


def steps_taken(barriers):
    counts = np.zeros(3, np.int64)
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda thread: count_in_step(barriers[thread], counts, thread), range(3)))


def test_no_thread_passes_the_barrier_before_all_have_come():
    with guarded(len(make_barrier()), np.int64) as barrier:
        assert steps_taken([barrier] * 3) == [200] * 3


def test_several_ends_of_one_barrier_keep_their_threads_in_step():
    with guarded(SHARED_WORDS, np.int64) as shared:
        first = join_barrier(shared, 2)
        assert steps_taken([first, first, join_barrier(shared, 1)]) == [200] * 3


def test_a_cancelled_barrier_releases_its_threads():
    barrier = make_barrier()
    threading.Timer(0.01, cancel_flag(barrier).fill, [1]).start()
    assert count_in_step(barrier, np.zeros(3, np.int64), 0) == 0


def test_the_wait_for_another_end_is_measured():
    assert barrier_wait_kernel(make_barrier(), 1)  # compiled
    shared = np.zeros(SHARED_WORDS, np.int64)
    early, late = join_barrier(shared, 1), join_barrier(shared, 1)
    began, waiter = time.monotonic(), threading.Thread(target=barrier_wait_kernel, args=(early, 2))
    waiter.start()
    while not shared.any():
        time.sleep(0.001)
    time.sleep(0.05)
    barrier_wait_kernel(late, 2)
    waiter.join()
    assert 0.05 <= take_waited_seconds(early) <= time.monotonic() - began
    assert take_waited_seconds(early) == 0
