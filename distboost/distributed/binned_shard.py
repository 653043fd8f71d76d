"""A block of rows with its bins: how it is binned, cut into pieces for other workers, and put together from them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from distboost.data.batch import BATCH_CELLS, Block, SparseRows, Targets
from distboost.data.binned import BinnedBatch, BinnedRows, Bundling, Cuts
from distboost.data.binning.blocks import BinnedPiece, bin_batches
from distboost.data.binning.fingerprint import fingerprint_targets
from distboost.data.binning.representatives import Representatives
from distboost.distributed.budget import MemoryBudget
from distboost.distributed.pages import PagedBins
from distboost.jit import recording

if TYPE_CHECKING:
    from distboost.data.binning.device_binner import DeviceColumns

__all__ = ["BinnedPiece", "BinnedShard", "assemble", "bin_shard"]

Cached = TypeVar("Cached")


class DeviceRange(NamedTuple):
    columns: "DeviceColumns"
    rows: range


@dataclass
class BinnedShard:
    """Runs on the same data share it, and its memory, since their rounds take turns."""

    block: Block
    cuts: Cuts
    bundling: Bundling
    budget: MemoryBudget
    host_pages: PagedBins  # not yet filled while the bins are `on_device`
    order: np.ndarray  # uint32[2 * rows], in which the rows are partitioned among the nodes of a tree
    targets: Targets
    checksums: np.ndarray  # uint32[rows], or empty. Over a data set they add up to its fingerprint, modulo 2**32
    # Of the decoded rows. Those of a data set's shards add up to the same number for any sharding: modulo 2**64 if
    # they were binned, and modulo 2**32 if any was assembled.
    fingerprint: int
    dense_zeros: bool  # whether it has dense rows with a zero. Only training rows are checked
    version: int = 0  # rises when the bins are changed in place, as `approx` changes them
    on_device: DeviceRange | None = None
    _fetching: threading.Lock = field(default_factory=threading.Lock, init=False)
    _gradients: np.ndarray | None = field(default=None, init=False)
    _cached: dict[type, object] = field(default_factory=dict, init=False)

    @property
    def pages(self) -> PagedBins:
        """The bins on the host. If a GPU has made them, they are copied from it now."""
        if self.on_device:
            with self._fetching:  # a handover reads them on a thread of its own
                if self.on_device:
                    self.host_pages.fill(self.on_device.columns.batches(self.on_device.rows))
                    self.on_device = None
        return self.host_pages

    @property
    def bins(self) -> BinnedRows:
        """All in one page, for the methods that cannot work otherwise."""
        return self.pages.whole()

    @property
    def is_whole(self) -> bool:
        return bool(self.on_device) or self.host_pages.is_whole

    def piece(self, start: int, stop: int) -> BinnedPiece:
        """A copy of the data set's rows `start` to `stop`. Another thread may train meanwhile."""
        first, last = start - self.block.first_row, stop - self.block.first_row
        assert 0 <= first <= last <= self.block.rows
        bins, checksums = self.pages.batch(first, last), self.checksums[first:last].copy()
        targets = self.targets.take(np.arange(first, last))
        return BinnedPiece(start, bins, targets, checksums, int(checksums.sum(dtype=np.uint32)), self.dense_zeros)

    def representative_batches(self) -> Iterator[tuple[slice, np.ndarray | SparseRows]]:
        """The rows, without reading them: values that a tree whose thresholds are cuts cannot tell from theirs."""
        representatives, start = Representatives(self.cuts, self.bundling), 0
        for batch in self.pages.batches(BATCH_CELLS // 4):
            for values in representatives.of(batch):
                rows = len(values.starts) - 1 if isinstance(values, SparseRows) else len(values)
                yield slice(start, start + rows), values
                start += rows

    def gradient_buffer(self, outputs: int) -> np.ndarray:
        if self._gradients is None or len(self._gradients) != outputs:
            self._gradients = self.budget.zeros((outputs, self.block.rows, 2), np.float32)
        return self._gradients

    def cached(
        self, kind: type[Cached], make: Callable[[], Cached], is_valid: Callable[[Cached], bool] = lambda _: True
    ) -> Cached:
        """The one object of this type that is kept with the bins. It is made if there is none that is valid."""
        found = self.peek(kind)
        if found is None or not is_valid(found):
            with recording(None):  # it is made once, even if a step that is replayed is the first to need it
                found = self._cached[kind] = make()
        return found

    def forget_all_but(self, *kinds: type) -> None:
        self._cached = {kind: kept for kind, kept in self._cached.items() if kind in kinds}

    def peek(self, kind: type[Cached]) -> Cached | None:
        return cast(Cached | None, self._cached.get(kind))


def bin_shard(
    block: Block,
    cuts: Cuts,
    bundling: Bundling,
    histograms: bool,
    budget: MemoryBudget,
    checksums: bool,
    parts: Sequence[Block] = (),
    map_parts: Callable[..., Iterable[list[BinnedPiece]]] = map,
) -> BinnedShard:
    """Read and bin a block. `histograms` says whether trees will be grown from it, and not only evaluated.

    If `parts` of the block are given, those are read in its place, through `map_parts`.
    """
    read = partial(bin_batches, cuts=cuts, bundling=bundling, find_zeros=histograms, checksums=checksums)
    pieces = chain.from_iterable(map_parts(lambda part: list(read(part)), parts)) if parts else read(block)
    shard = assemble(block, cuts, bundling, histograms, budget, pieces)
    of_targets = fingerprint_targets(shard.targets, block.first_row, shard.checksums)
    shard.fingerprint = (shard.fingerprint + of_targets) % 2**64
    return shard


def assemble(
    block: Block, cuts: Cuts, bundling: Bundling, histograms: bool, budget: MemoryBudget, pieces: Iterable[BinnedPiece]
) -> BinnedShard:
    """From consecutive pieces that cover the block, of which there is at least one."""
    arrays: dict[str, np.ndarray] = {}
    done, fingerprint, dense_zeros = 0, 0, False

    def keep_all_but_bins(piece: BinnedPiece) -> BinnedBatch:
        nonlocal done, fingerprint, dense_zeros
        last = done + piece.targets.rows
        assert piece.first_row == block.first_row + done and last <= block.rows
        checksums = {"checksums": piece.checksums} if len(piece.checksums) else {}
        for name, array in (piece.targets.arrays() | checksums).items():
            if name not in arrays:
                arrays[name] = budget.zeros((*array.shape[:-1], block.rows), array.dtype)
            arrays[name][..., done:last] = array
        done, fingerprint, dense_zeros = last, fingerprint + piece.fingerprint, dense_zeros or piece.dense_zeros
        return piece.bins

    pages = PagedBins(block.rows, cuts, bundling, histograms, budget)
    pages.fill(map(keep_all_but_bins, pieces))
    assert done == block.rows
    sums, targets = arrays.pop("checksums", np.zeros(0, np.uint32)), Targets(block.rows, **arrays)
    order = budget.zeros((2 * block.rows,), np.uint32)
    return BinnedShard(block, cuts, bundling, budget, pages, order, targets, sums, fingerprint % 2**64, dense_zeros)
