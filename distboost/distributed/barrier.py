"""The barrier at which threads wait for each other in compiled code, in one process or in several.

A barrier is an int64 array. Its first two words count the arrivals and tell of a cancellation. Between processes each
has an array of its own, which leads to the two words in their shared memory.
"""

import numpy as np

from distboost.jit import device_function, kernel
from distboost.numerics.clock import monotonic_nanoseconds
from distboost.numerics.intrinsics import address, atomic_increment, atomic_load, sleep_microseconds, yield_processor

_ARRIVALS, _CANCELLED = 0, 1
# Between processes: the bytes from this array to the shared words, and this process's threads, arrivals and waiting.
_DISTANCE, _OWN_THREADS, _OWN_ARRIVALS, _WAITED = 2, 3, 4, 5
SHARED_WORDS = 2
# A waiting thread first spins, then yields and then sleeps, in case the thread that it waits for has no core.
_SPINS, _YIELDS = 2_000, 6_000
_SHORTEST_SLEEP, _LONGEST_SLEEP = 50, 1_000  # microseconds


def make_barrier() -> np.ndarray:
    return np.zeros(_WAITED + 1, np.int64)


def join_barrier(shared: np.ndarray, own_threads: int) -> np.ndarray:
    """This process's end of a barrier in `shared`, which is int64[SHARED_WORDS] and must be kept alive."""
    barrier = make_barrier()
    barrier[_DISTANCE], barrier[_OWN_THREADS] = shared.ctypes.data - barrier.ctypes.data, own_threads
    return barrier


def cancel_flag(words: np.ndarray) -> np.ndarray:
    """int64[1] of a barrier or, between processes, of its shared words. A 1 in it releases all who wait, for good."""
    return words[_CANCELLED : _CANCELLED + 1]


def take_waited_seconds(barrier: np.ndarray) -> float:
    """How long all of this process's threads have waited for other processes, since the last call."""
    waited, barrier[_WAITED] = int(barrier[_WAITED]), 0
    return waited / 1e9


@device_function
def barrier_wait(barrier: np.ndarray, threads: int) -> bool:
    """Wait until all threads are here, without returning to Python, which takes fifty times as long.

    False means that the barrier was cancelled.
    """
    own = address(barrier)
    arrivals, cancelled = own + barrier[_DISTANCE] + 8 * _ARRIVALS, own + barrier[_DISTANCE] + 8 * _CANCELLED
    is_timed = barrier[_OWN_THREADS] > 0 and atomic_increment(own + 8 * _OWN_ARRIVALS) % barrier[_OWN_THREADS] == 0
    began = monotonic_nanoseconds() if is_timed else 0
    complete = (atomic_increment(arrivals) + threads - 1) // threads * threads
    tries = 0
    while atomic_load(arrivals) < complete and not atomic_load(cancelled):
        tries += 1
        if tries > _YIELDS:
            # Longer and longer, so that many sleepers leave the cores to those that they wait for.
            sleep_microseconds(np.uint32(min(_SHORTEST_SLEEP + tries - _YIELDS, _LONGEST_SLEEP)))
        elif tries > _SPINS:
            yield_processor()
    if is_timed:
        barrier[_WAITED] += monotonic_nanoseconds() - began
    return not atomic_load(cancelled)


barrier_wait_kernel = kernel(barrier_wait)
