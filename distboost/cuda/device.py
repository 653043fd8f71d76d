"""`device=cuda`, as the engine sees it."""

from collections.abc import Sequence
from dataclasses import replace

from distboost.boosters import registry
from distboost.boosters.base import Context, Method
from distboost.cuda import resident
from distboost.cuda.boosting import GpuBoosting
from distboost.cuda.choice import gpu_of
from distboost.cuda.growth import GpuGrowth
from distboost.data.dataset import Dataset
from distboost.data.memory import estimate_bytes
from distboost.errors import DataError, ParameterError
from distboost.params import Params
from distboost_actors import Group, Worker

# Beyond what the host keeps for a row: its padding to whole panels, and its gradients in fixed point.
_ROW_BYTES = 16 + 16


class Cuda:
    def __init__(self, params: Params) -> None:
        _check_method(params)
        self._name = params.device

    def check(self, group: Group, unloaded: Sequence[Dataset] = (), outputs: int = 1) -> None:
        free = sum(dict(group.call(_free_bytes, self._name)).values())
        needed = sum(estimate_bytes(dataset, outputs) + _ROW_BYTES * dataset.rows for dataset in unloaded)
        if needed > free:
            raise DataError(
                f"Training needs about {needed / 1e9:.1f} GB of GPU memory, and {free / 1e9:.1f} GB is free. Spread "
                "the rows over more GPUs, on the ray or processes backend, or use device=cpu."
            )

    def make_method(self, context: Context) -> Method:
        _check_method(context.model.params)
        context = replace(context, growth=GpuGrowth)
        if registry.only_grows(context.model):
            return GpuBoosting(context)
        # The other stages of a round work on the host's margins, and only the trees are grown on the GPU.
        context.shards.on_workers(resident.move_out)
        return registry.make_method(context)


def _check_method(params: Params) -> None:
    for name, value in {"booster": "gblinear", "tree_method": "exact", "process_type": "update"}.items():
        if getattr(params, name) == value:
            raise ParameterError(f"{name}={value} builds no histograms, so it does not run on a GPU. Use device=cpu.")


def _free_bytes(worker: Worker, device: str) -> tuple[str, int]:
    gpu = gpu_of(worker, device)
    return gpu.identity, gpu.free_bytes()
