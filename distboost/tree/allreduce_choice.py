"""Choosing the allreduce. Which is faster depends on the network, so both are timed with messages of the right size."""

import time
import weakref
from collections.abc import Callable

import numpy as np

from distboost.distributed.team import Hosts
from distboost.tree.allreduce import Allreduce
from distboost_actors import Group, Member, Worker

# With more for a level, the driver's link and its one thread lose to any network of workers. Measured, as are the
# costs below, with benchmarks/allreduce.py.
_MOST_DRIVER_BYTES = 2**21
_ADDING_SECONDS, _SEARCHING_SECONDS = 0.3e-9, 1e-9  # for each byte that arrives, and each of the sum
_PIECE_SECONDS = 20e-6  # in Python, to pack and to add one tree's part of a message
_REPEATS = 3
_GAIN_FOR_A_CHANGE = 2  # in the middle of a run, the other way may first have to be compiled

# Runs that take turns on the same rows must choose alike, or each would replace the other's buffers.
_Case = tuple[tuple[Member, ...], Hosts, int, int]
_chosen: weakref.WeakKeyDictionary[Group, dict[_Case, Allreduce]] = weakref.WeakKeyDictionary()


def choose_allreduce(group: Group, hosts: Hosts, trees: int, tree_bytes: int, in_use: str | None = None) -> Allreduce:
    """The fastest way, if each host sends this many bytes for each of so many trees, in an average exchange."""
    if len(hosts) == 1:
        return Allreduce.SHARED_MEMORY
    if len(hosts) * trees * tree_bytes > _MOST_DRIVER_BYTES:
        return Allreduce.REDUCE_SCATTER
    chosen, case = _chosen.setdefault(group, {}), (tuple(group.members), hosts, trees, tree_bytes)
    if case not in chosen:
        size, threads = trees * tree_bytes, sum(member.threads for member in group.members)
        work = size * (len(hosts) * _ADDING_SECONDS + _SEARCHING_SECONDS)
        by_driver = _time(group, _send_to_driver, hosts, size) + work
        by_workers = _time(group, _scatter, hosts, size) + work / threads + (len(hosts) - 2) * trees * _PIECE_SECONDS
        seconds = {Allreduce.DRIVER: by_driver, Allreduce.REDUCE_SCATTER: by_workers}
        chosen[case] = min(seconds, key=lambda way: seconds[way] * (1 if way.value == in_use else _GAIN_FOR_A_CHANGE))
    return chosen[case]


def _time(group: Group, exchange: Callable[..., object], hosts: Hosts, size: int) -> float:
    seconds = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        group.call(exchange, hosts, size)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _send_to_driver(worker: Worker, hosts: Hosts, size: int) -> np.ndarray:
    return np.zeros(size // len(_team_of(worker, hosts)), np.uint8)


def _scatter(worker: Worker, hosts: Hosts, size: int) -> None:
    team = _team_of(worker, hosts)
    part = np.zeros(size // worker.size // len(team), np.uint8)
    worker.all_to_all([None if rank in team else part for rank in range(worker.size)])


def _team_of(worker: Worker, hosts: Hosts) -> tuple[int, ...]:
    return next(ranks for ranks in hosts if worker.rank in ranks)
