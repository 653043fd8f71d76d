"""A *team* is the threads that share memory: those of one worker, or of all the workers on one host.

They read each other's histograms in place, and wait for each other at a barrier. Finding the hosts, making a team and
`Team.zeros` are collective: all workers of all teams must call them at the same point.
"""

import contextlib
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import numpy as np

from distboost.distributed.barrier import (
    SHARED_WORDS,
    cancel_flag,
    join_barrier,
    make_barrier,
    take_waited_seconds,
)
from distboost.numerics.intrinsics import aligned_zeros
from distboost_actors import CallAborted, Worker, shared_memory

Result = TypeVar("Result")
Hosts = tuple[tuple[int, ...], ...]  # the ranks of the workers of each team, ascending


class SharedMemoryError(MemoryError):
    """Raised on all workers if any host cannot provide the memory."""


def separate_hosts(workers: int) -> Hosts:
    return tuple((rank,) for rank in range(workers))


def find_hosts(worker: Worker, addresses: Sequence[str]) -> Hosts:
    """Group the workers of each address, as far as they prove able to map each other's memory."""
    with contextlib.ExitStack() as stack:
        tickets = _gather(worker, _try_to_create(stack, 0)[1])
        lower = [rank for rank in range(worker.rank) if addresses[rank] == addresses[worker.rank]]
        seen = _gather(worker, {rank for rank in lower if (each := tickets[rank]) and shared_memory.attach(each)})
    by_first: dict[int, list[int]] = {}
    for rank, others in enumerate(seen):
        by_first.setdefault(min(others & by_first.keys(), default=rank), []).append(rank)
    return tuple(map(tuple, by_first.values()))


class Team:
    """A worker's view of its team. Use it as a context around all work that waits at its barrier."""

    def __init__(self, worker: Worker, hosts: Hosts, threads: Sequence[int]) -> None:
        """`threads` says how many take part on each worker."""
        self.worker, self.hosts, self._epoch = worker, hosts, worker.epoch
        (self.ranks,) = (ranks for ranks in hosts if worker.rank in ranks)
        self.size = sum(threads[rank] for rank in self.ranks)
        self.first = sum(threads[rank] for rank in self.ranks if rank < worker.rank)  # this worker's, among them
        self.threads = range(threads[worker.rank])
        self.is_shared = len(self.ranks) > 1
        words = self.zeros((SHARED_WORDS,), np.int64)
        self.barrier = join_barrier(words, len(self.threads)) if self.is_shared else make_barrier()
        self.cancelled = cancel_flag(words if self.is_shared else self.barrier)
        worker.on_abort(self.cancel)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """An array that the whole team sees. It starts on a cache line."""
        worker, count = self.worker, math.prod(shape)
        if len(self.hosts) == worker.size:
            return aligned_zeros(shape, dtype)
        with contextlib.ExitStack() as stack:
            creates = self.is_shared and worker.rank == self.ranks[0]
            memory, ticket = _try_to_create(stack, count * np.dtype(dtype).itemsize) if creates else (None, None)
            if (ticket := _gather(worker, ticket)[self.ranks[0]]) and not creates:
                memory = shared_memory.attach(ticket)
            if any(_gather(worker, self.is_shared and memory is None)):
                raise SharedMemoryError("no shared memory is to be had for the histograms")
        return aligned_zeros(shape, dtype) if memory is None else np.frombuffer(memory, dtype, count).reshape(shape)

    def run(self, function: Callable[[int], Result]) -> list[Result]:
        """`function(thread)` on each of this worker's threads, which may wait at the barrier."""
        with self:
            return self.worker.pool.map(function, self.threads, self.cancel)

    def cancel(self) -> None:
        """Release all who wait at the barrier, for good."""
        self.cancelled[0] = 1

    @property
    def is_cancelled(self) -> bool:
        return bool(self.cancelled[0])

    @property
    def is_usable(self) -> bool:
        """Workers make new teams together, so this cannot depend on a cancellation, which they see one by one."""
        return self._epoch == self.worker.epoch and (self.is_shared or not self.is_cancelled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self.cancel()
        elif self.is_cancelled:
            raise CallAborted
        elif self.is_shared:
            self.worker.busy_seconds -= take_waited_seconds(self.barrier)


def _try_to_create(stack: contextlib.ExitStack, size: int) -> tuple[mmap.mmap | None, shared_memory.Ticket | None]:
    try:
        return stack.enter_context(shared_memory.create(size))
    except OSError:
        return None, None


def _gather(worker: Worker, value: Result) -> list[Result]:
    return worker.all_to_all([value] * worker.size)
