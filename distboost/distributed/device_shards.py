"""Binning a worker's shards on its GPU. Their bins come to the host only if something there needs them."""

from collections.abc import Sequence

import numpy as np

from distboost.data.batch import Block, Targets, checked_batches, is_column_major, starts_of
from distboost.data.binned import Bundling, Cuts
from distboost.data.binning.blocks import misfit_error
from distboost.data.binning.device_binner import DeviceBinner
from distboost.data.binning.fingerprint import fingerprint_targets
from distboost.data.block import DeviceRows
from distboost.device.arrays import DeviceMatrix
from distboost.device.gpu import Gpu, Workspace
from distboost.distributed.binned_shard import BinnedShard, DeviceRange
from distboost.distributed.budget import MemoryBudget
from distboost.distributed.pages import PagedBins


class DeviceShards:
    """It lays the blocks' bins end to end, as the GPU's kernels want them."""

    def __init__(
        self, gpu: Gpu, rows: Sequence[int], cuts: Cuts, bundling: Bundling, histograms: bool, checksums: bool
    ) -> None:
        """`rows` has the size of each block."""
        self._gpu, self._cuts, self._bundling, self._histograms = gpu, cuts, bundling, histograms
        self._starts: list[int] = starts_of(list(rows)).tolist()
        self._binner = DeviceBinner(gpu, cuts, bundling, self._starts[-1], len(rows), checksums)
        self._no_markers = gpu.copy_of(np.full(len(cuts.categorical), np.nan, np.float32))

    def bin_shard(self, number: int, block: Block, on_device: DeviceRows | None, budget: MemoryBudget) -> BinnedShard:
        """As `binned_shard.bin_shard`. `on_device` is the same block, if a GPU has its rows."""
        own = range(*self._starts[number : number + 2])
        if on_device and on_device.values.gpu.identity == self._gpu.identity:
            targets, has_markers = on_device.targets, not np.isnan(on_device.markers).all()
            markers = self._gpu.copy_of(on_device.markers) if has_markers else self._no_markers
            self._binner.add(number, on_device.values, markers, block.first_row, own.start)
        else:
            targets = self._upload_and_bin(number, block, own.start)
        found = self._binner.findings(number, own)
        if on_device and on_device.refuses(infinity=found.has_infinity, zero=found.has_zero):
            for _ in block.decoded():  # the host's reader says where
                pass
        if found.misfit >= 0:
            raise misfit_error(self._cuts, found.misfit)
        fingerprint = (found.fingerprint + fingerprint_targets(targets, block.first_row, found.checksums)) % 2**64
        order = np.zeros(2 * block.rows, np.uint32)  # it takes no memory unless the host uses it
        budget.count(order, found.checksums, *targets.arrays().values())
        pages = PagedBins(block.rows, self._cuts, self._bundling, self._histograms, budget)
        return BinnedShard(
            *(block, self._cuts, self._bundling, budget, pages, order, targets, found.checksums, fingerprint),
            dense_zeros=self._histograms and found.has_zero,
            on_device=DeviceRange(self._binner.columns, own),
        )

    def _upload_and_bin(self, number: int, block: Block, start: int) -> Targets:
        space, targets = Workspace(self._gpu), []
        for batch in checked_batches(block, len(self._cuts.categorical), row_major=False):
            assert isinstance(batch.values, np.ndarray)
            by_column = is_column_major(batch.values)
            cells = batch.values.T if by_column else batch.values
            values = DeviceMatrix.of(self._gpu, space.copy_of("values", cells.reshape(-1)).reshape(*cells.shape))
            first = batch.first_row
            place = start + first - block.first_row
            self._binner.add(number, values.transposed() if by_column else values, self._no_markers, first, place)
            targets.append(batch.targets)
        return Targets.concatenate(targets)
