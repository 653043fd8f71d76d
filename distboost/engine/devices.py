"""Where a run's per-row work is done. The CPU's path imports nothing of the GPU's."""

from collections.abc import Sequence
from typing import Protocol

from distboost.boosters.base import Context, Method
from distboost.boosters.registry import make_method
from distboost.data.dataset import Dataset
from distboost.params import Params
from distboost.workers import Workers
from distboost_actors import Group


class Device(Protocol):
    def check(self, group: Group, unloaded: Sequence[Dataset] = (), outputs: int = 1) -> None:
        """Refuse workers that lack the device, or the room on it for these data sets."""

    def make_method(self, context: Context) -> Method: ...


class _Cpu:
    def check(self, group: Group, unloaded: Sequence[Dataset] = (), outputs: int = 1) -> None:
        """The store checks the host's memory, which every device needs."""

    def make_method(self, context: Context) -> Method:
        return make_method(context)


def open_device(params: Params, workers: Workers | None) -> Device:
    if params.device == "cpu":
        return _Cpu()
    from distboost.cuda.device import Cuda

    device = Cuda(params)
    if workers is not None:
        workers.ask_for_gpus()
    return device
