"""The rows of a worker's shards, laid end to end on its GPU."""

from collections.abc import Sequence

import numpy as np

from distboost.data.batch import starts_of
from distboost.data.binned import BYTE, BYTE_CODES
from distboost.data.binning.device_binner import DeviceColumns
from distboost.data.binning.stores import sparse_defaults
from distboost.device.gpu import Array, Gpu, Workspace
from distboost.distributed.binned_shard import BinnedShard
from distboost.errors import DataError

# Byte columns, wide columns, and the sparse store by row: int64 starts, uint32 columns and uint16 codes. A sparse code
# is the bin XOR the default one.
Bins = tuple[Array, Array, Array, Array, Array]

_MOST_ROWS = 2**32 - 1


class DeviceBins:
    """One data set's bins. Like the binned shards, it is shared by the runs on that data, and so is its workspace."""

    def __init__(self, gpu: Gpu, shards: Sequence[BinnedShard]) -> None:
        self.gpu, self.space = gpu, Workspace(gpu)
        self.cuts, self.bundling = shards[0].cuts, shards[0].bundling
        self.starts: list[int] = starts_of([binned.block.rows for binned in shards]).tolist()
        self.count = self.starts[-1]
        if self.count > _MOST_ROWS:
            raise DataError(f"A GPU takes at most {_MOST_ROWS:,} rows, not {self.count:,}. Use more workers.")
        most_bins = int(np.diff(self.cuts.starts)[self.bundling.store != BYTE].max(initial=0))
        self.route_width = 1 + max(BYTE_CODES, 1 << (most_bins + 1).bit_length()) // 64  # see `routes`
        # After a loss, a worker's shards need not be neighbours.
        shifts = np.array([binned.block.first_row for binned in shards]) - self.starts[:-1]
        breaks = np.flatnonzero(np.diff(shifts, prepend=shifts[0] - 1))
        self.numbering = gpu.copy_of(np.stack([np.take(self.starts, breaks), shifts[breaks]], axis=1))
        self.load(shards)

    def load(self, shards: Sequence[BinnedShard]) -> None:
        """Copy the bins, as they are now."""
        self.version = shards[0].version
        if columns := _columns_of(self.gpu, shards):
            empty = (self.gpu.empty((0,), dtype) for dtype in (np.int64, np.uint32, np.uint16))
            self.bins: Bins = (columns.byte_columns, columns.wide_columns, *empty)
        else:
            stores = [binned.bins for binned in shards]
            byte = self.join([bins.byte_columns for bins in stores], "byte columns")
            wide = self.join([bins.wide_columns for bins in stores], "wide columns")
            self.bins = (byte, wide, *self._sparse_store(shards))
        self.words: Array | None = None  # the byte columns by row, once histograms have needed them

    def join(self, pieces: Sequence[np.ndarray], name: str | None = None) -> Array:
        """The shards' arrays of one or two dimensions, joined along the last. With a name, it is in the workspace."""
        starts, first = starts_of([piece.shape[-1] for piece in pieces]).tolist(), pieces[0]
        shape = (*first.shape[:-1], starts[-1])
        joined = self.gpu.empty(shape, first.dtype) if name is None else self.space.array(name, shape, first.dtype)
        for number, line in enumerate(joined if first.ndim == 2 else [joined]):
            for piece, start, stop in zip(pieces, starts, starts[1:], strict=False):
                self.gpu.upload(line[start:stop], piece[number] if first.ndim == 2 else piece)
        return joined

    def join_optional(self, pieces: Sequence[np.ndarray | None], dtype: type, name: str | None = None) -> Array:
        """An empty array if the shards have none."""
        present = [piece for piece in pieces if piece is not None]
        return self.join(present, name) if present else self.gpu.empty((0,), dtype)

    def join_gradients(self, pairs: Sequence[np.ndarray]) -> Array:
        return self.join([each.reshape(len(each), -1) for each in pairs], "gradients")

    def _sparse_store(self, shards: Sequence[BinnedShard]) -> tuple[Array, Array, Array]:
        defaults = sparse_defaults(self.bundling)
        lengths, columns, codes = zip(*(_entries_by_row(binned, defaults) for binned in shards), strict=True)
        starts = starts_of(np.concatenate(lengths)) if len(defaults) else np.zeros(0, np.int64)
        return self.space.copy_of("starts", starts), self.join(columns, "columns"), self.join(codes, "codes")


def device_bins_of(gpu: Gpu, shards: Sequence[BinnedShard]) -> DeviceBins:
    def is_valid(kept: DeviceBins) -> bool:
        return kept.gpu is gpu and len(kept.starts) == len(shards) + 1

    rows = shards[0].cached(DeviceBins, lambda: DeviceBins(gpu, shards), is_valid)
    if rows.version != shards[0].version:
        rows.load(shards)
    return rows


def _columns_of(gpu: Gpu, shards: Sequence[BinnedShard]) -> DeviceColumns | None:
    """If these shards, and no others, were binned together on this GPU."""
    ranges = [each for binned in shards if (each := binned.on_device)]
    if len(ranges) < len(shards) or any(each.columns is not ranges[0].columns for each in ranges):
        return None
    columns, starts = ranges[0].columns, starts_of([len(each.rows) for each in ranges]).tolist()
    in_order = [*(each.rows.start for each in ranges), columns.rows] == starts
    return columns if in_order and columns.gpu is gpu else None


def row_number(numbering: Array, row: int) -> int:
    """On the GPU: a row's place in the whole data set."""
    run = len(numbering) - 1
    while numbering[run, 0] > row:
        run -= 1
    return row + numbering[run, 1]


def _entries_by_row(binned: BinnedShard, defaults: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bins = binned.bins
    order = bins.column_rows.argsort(kind="stable")
    columns = np.repeat(np.arange(len(defaults), dtype=np.uint32), np.diff(bins.column_starts))[order]
    lengths = np.bincount(bins.column_rows, minlength=binned.block.rows if len(defaults) else 0)
    return lengths, columns, bins.column_bins[order] ^ defaults[columns]
