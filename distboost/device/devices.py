"""Which GPU a worker uses."""

import functools
import importlib.util
import os

from distboost.device.gpu import Gpu, NoGpuError
from distboost.errors import DataError, ParameterError
from distboost_actors import Worker


def gpu_of(worker: Worker, device: str) -> Gpu:
    """`cuda:N` is that card of those that the worker sees. With plain `cuda`, workers take them in turn."""
    # Kept, since a worker's rank can change when another is lost.
    key = "gpu", device
    if key not in worker.state:
        worker.state[key] = _open(device, worker.rank)
    return worker.state[key]


def gpu_holding(pointer: int) -> Gpu:
    if _is_simulated():
        return _open("cuda", 0)
    if importlib.util.find_spec("numba_cuda") is None:
        raise DataError("An array on a GPU needs the cuda extra. Install distboost[cuda], or copy it to the host.")
    from distboost.device.card import ordinal_holding

    return _card(ordinal_holding(pointer))


def _is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0"


def count_gpus() -> int:
    """At least one, or else a `NoGpuError` says why there is none."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise NoGpuError("device=cuda needs the cuda extra on every worker. Install distboost[cuda].")
    if _is_simulated():
        return 1
    from distboost.device.card import count_cards

    return count_cards()


def _open(device: str, rank: int) -> Gpu:
    ordinal = _ordinal(device, rank, count_gpus())
    if _is_simulated():
        from distboost.device.simulator import SimulatedGpu

        return SimulatedGpu()
    return _card(ordinal)


def _ordinal(device: str, rank: int, count: int) -> int:
    ordinal = int(device.partition(":")[2] or rank % count)
    if ordinal >= count:
        raise ParameterError(
            f"There is no device {device}: the worker sees {count} GPU{'s' * (count > 1)}, numbered from 0. "
            "A Ray actor sees only those that it reserved."
        )
    return ordinal


@functools.cache
def _card(ordinal: int) -> Gpu:
    from distboost.device.card import Card

    return Card(ordinal)
