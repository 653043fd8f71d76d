"""A run's margins, targets and gradients on a worker's GPU. The shards' own margins are fetched only when needed."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distboost.cuda.bins import DeviceBins, device_bins_of
from distboost.cuda.routes import add_leaves_on_device, make_split_tables, write_routes
from distboost.data.batch import Targets
from distboost.data.distributed_rows import ScoredRows
from distboost.device.devices import gpu_of
from distboost.device.gpu import Array, Gpu
from distboost.device.language import cuda, gpu_kernel
from distboost.distributed.shard import Margins, TreeInput
from distboost.model.tree import Tree
from distboost.objectives.weighted_sums import weight_sum
from distboost.tree.convert import import_tree
from distboost_actors import Worker

_TARGETS = ("label", "weight", "lower_bound", "upper_bound")


@dataclass(kw_only=True)
class DeviceSet(ScoredRows):
    """One set, with its arrays on the GPU. For a fold they cover all rows, and `mask` says which of them count."""

    rows: DeviceBins
    mask: Array  # or empty
    weight: Array  # or empty
    total_weight: np.ndarray


@weight_sum.register
def _total_weight(part: DeviceSet) -> np.ndarray:
    return part.total_weight


class DeviceInput(TreeInput):
    """For a tree whose gradients and mask are on the GPU."""

    state: "DeviceState"


class DeviceState:
    def __init__(self, worker: Worker, inputs: list[DeviceInput], device: str) -> None:
        self._shards = shards = [each.shard for each in inputs]
        self._datasets: list[tuple[DeviceBins, Targets, Array]] = []
        for margins in zip(*(shard.margins for shard in shards), strict=True):
            rows = device_bins_of(gpu_of(worker, device), [each.binned for each in margins])
            targets = [each.binned.targets for each in margins]
            names = [name for name in _TARGETS if name in targets[0].arrays()]
            arrays = {name: rows.join([getattr(each, name) for each in targets]) for name in names}
            self._datasets.append((rows, Targets(rows.count, **arrays), _join_margins(rows, margins)))
        self.sets = [self._make_set(index) for index in range(len(shards[0].subsets))]
        self._tables = make_split_tables()
        self.gradients: Array | None = None  # those of this round, once the GPU has them
        self.sampled: tuple[Array, Array] | None = None  # the scaled gradients and the mask of gradient-based sampling
        inputs[0].state = self

    def fetch_scored(self, subset: int) -> DeviceSet:
        return self.sets[subset]

    def fetch_gradients(self) -> Array:
        """Those that the host has computed are uploaded when they are first needed."""
        if self.gradients is None:
            self.gradients = self.sets[0].rows.join_gradients([shard.gradients for shard in self._shards])
        return self.gradients

    def add_round(self, trees: list[Tree], outputs: list[int], rounds: int) -> None:
        """Add trees that were grown on these cuts to the margins of all sets."""
        self.gradients = None
        for shard in self._shards:
            shard.begin_change(backup=False)
        for index, (rows, _, margins) in enumerate(self._datasets):
            for tree, output in zip(trees, outputs, strict=True):
                _add_tree(rows, tree, self._tables, margins[output : output + tree.width])
            for shard, start, stop in zip(self._shards, rows.starts, rows.starts[1:], strict=False):
                shard.margins[index].download = functools.partial(_download, rows.gpu, margins, start, stop)
        for shard in self._shards:
            shard.end_round(rounds)

    def _make_set(self, index: int) -> DeviceSet:
        rows, targets, margins = self._datasets[self._shards[0].subsets[index].dataset]
        return DeviceSet(
            *(0, 1, 0, targets, margins),
            rows=rows,
            mask=rows.join_optional([shard.subsets[index].mask for shard in self._shards], np.bool_),
            weight=rows.gpu.empty((0,), np.float32) if targets.weight is None else targets.weight,
            total_weight=np.sum([weight_sum(shard.fetch_scored(index)) for shard in self._shards], axis=0),
        )


def _join_margins(rows: DeviceBins, margins: Sequence[Margins]) -> Array:
    """Before the first round they are usually one number for each output, which is quicker to write than to send."""
    values = [each.values for each in margins]
    if not rows.count or any(each.rounds or each.binned.targets.base_margin is not None for each in margins):
        return rows.join(values)
    joined = rows.gpu.empty((len(values[0]), rows.count), np.float64)
    for line, value in zip(joined, next(each for each in values if each.size)[:, 0].tolist(), strict=True):
        rows.gpu.launch(_fill, line, value)
    return joined


@gpu_kernel()
def _fill(line: Array, value: float) -> None:
    for row in range(cuda.grid(1), len(line), cuda.gridsize(1)):
        line[row] = value


def _add_tree(rows: DeviceBins, tree: Tree, tables: np.ndarray, margins: Array) -> None:
    table = np.empty((len(tree.left), rows.route_width), np.int64)
    write_routes(table, tables, import_tree(tree, rows.cuts, rows.bundling), rows.cuts, rows.bundling)
    arguments = rows.space.copy_of("routes", table), rows.space.copy_of("leaves", tree.value), rows.bins, margins
    rows.gpu.launch(add_leaves_on_device, *arguments)


def _download(gpu: Gpu, margins: Array, start: int, stop: int, target: np.ndarray) -> None:
    for output, line in enumerate(target):
        gpu.download(line, margins[output][start:stop])
