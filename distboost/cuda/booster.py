"""Boosting with `device=cuda`.

Where trees are only grown and added, the margins and gradients stay on the GPUs from round to round. With DART, MART,
`approx` or an updater they stay on the host, and only the histograms are built on the GPUs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distboost.boosters import booster_class
from distboost.boosters.base import BoosterContext, GradientBooster
from distboost.boosters.gbtree import GBTree, TreeGrower, adds_trees_as_grown
from distboost.boosters.prediction_cache import PredictionCache
from distboost.cuda.builder import GpuTreeBuilder
from distboost.cuda.gradients import can_compute, fill_device_gradients
from distboost.cuda.metrics import can_measure, measure_all
from distboost.cuda.sampling import DeviceSampler
from distboost.cuda.state import DeviceInput, DeviceState
from distboost.data.dataset import Dataset
from distboost.device.devices import gpu_of
from distboost.distributed.cluster import Ref
from distboost.distributed.memory import estimate_bytes
from distboost.distributed.shard import Shard, ShardedRows, TreeInput
from distboost.errors import DataError
from distboost.metrics.base import Metric, evaluate_all
from distboost.model.tree import Tree
from distboost.tree.grower import ShardGrower
from distboost_actors import Group, Worker

# Beyond what the host keeps for a row: its padding to whole panels, and its gradients in fixed point.
_ROW_BYTES = 16 + 16


def check_gpus(group: Group, device: str, unloaded: Sequence[Dataset], outputs: int) -> None:
    """Refuse workers that lack the device, or the memory on it for these data sets."""
    free = sum(dict(group.call(_free_bytes, device)).values())
    needed = sum(estimate_bytes(dataset, outputs) + _ROW_BYTES * dataset.rows for dataset in unloaded)
    if needed > free:
        raise DataError(
            f"Training needs about {needed / 1e9:.1f} GB of GPU memory, and {free / 1e9:.1f} GB is free. Spread "
            "the rows over more GPUs, on the ray or processes backend, or use device=cpu."
        )


def make_gpu_booster(context: BoosterContext) -> GradientBooster:
    context = replace(context, builder=GpuTreeBuilder)
    # An earlier booster of this run may have left newer margins on the GPUs.
    context.cluster.map(context.shards, Shard.fetch_margins)
    context.cluster.delete(context.shards, ShardGrower, DeviceInput, DeviceState, DeviceSampler)
    return (GpuGBTree if adds_trees_as_grown(context.model) else booster_class(context.model.params))(context)


class GpuGBTree(GBTree):
    def make_inputs(self) -> Ref[TreeInput]:
        cluster = self.context.cluster
        inputs: Ref[Any] = cluster.create(self.context.shards, DeviceInput)
        self._states = cluster.create_per_worker(inputs, DeviceState, self.context.model.params.device)
        return inputs

    def make_cache(self, grower: TreeGrower) -> PredictionCache:
        return _DeviceCache(self.context, self._states)

    def make_samplers(self) -> Ref[Any]:
        return self.context.cluster.create_per_worker(self._states, DeviceSampler)

    def compute_gradients(self) -> list[np.ndarray]:
        if not can_compute(objective := self.context.objective):
            return super().compute_gradients()
        model, training = self.context.model, replace(self.context.training, ref=self._states)
        shared = objective.prepare(training, model.rounds, model.objective_state)
        return self.context.cluster.map(self._states, fill_device_gradients, objective, shared)

    def evaluate(self, sets: Sequence[ShardedRows], goes_on: bool) -> list[list[float]]:
        return [self._evaluate(self.context.metrics, data) for data in sets]

    def _evaluate(self, metrics: Sequence[Metric], data: ShardedRows) -> list[float]:
        on_gpu = [metric for metric in metrics if can_measure(metric)]
        on_host = [metric for metric in metrics if metric not in on_gpu]
        values = dict(zip(on_host, evaluate_all(on_host, data), strict=True)) if on_host else {}
        measures = replace(data, ref=self._states).map(measure_all, on_gpu)
        values |= {metric: metric.finalize([each[i] for each in measures], data) for i, metric in enumerate(on_gpu)}
        return [values[metric] for metric in metrics]


class _DeviceCache(PredictionCache):
    def __init__(self, context: BoosterContext, states: Ref[DeviceState]) -> None:
        super().__init__(context)
        self._states = states

    def end_round(self, trees: list[Tree], outputs: list[int]) -> None:
        self.cluster.map(self._states, DeviceState.add_round, trees, outputs, self.model.rounds + 1)


def _free_bytes(worker: Worker, device: str) -> tuple[str, int]:
    gpu = gpu_of(worker, device)
    return gpu.identity, gpu.free_bytes()
