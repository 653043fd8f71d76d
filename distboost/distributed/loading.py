"""Getting data sets onto the workers as bins, and keeping them there between runs."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import Batch, Block
from distboost.data.binned import SPARSE, Bundling, Cuts
from distboost.data.binning.bundling import evaluation_bundling
from distboost.data.binning.plan import plan_binning
from distboost.data.block import DatasetBlock
from distboost.data.dataset import Dataset, describe
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.distributed import bin_cache
from distboost.distributed.bin_cache import BinningPlan, CachedSource, CacheMiss, StoredPiece
from distboost.distributed.binned_shard import BinnedPiece, BinnedShard, assemble, bin_shard
from distboost.distributed.cluster import Cluster, Ref, fill_missing, missing_places, new_ref
from distboost.distributed.layout import Layout, Span
from distboost.distributed.memory import MemoryNeeds, budget_of, open_budget, plan_memory, settle_memory
from distboost.distributed.placement import HeldRows, held_rows
from distboost.distributed.shard import RowSubset, Shard
from distboost.errors import DataError
from distboost.model.model import Model
from distboost_actors import Worker
from distboost_actors.machine import usable_cores

log = logging.getLogger("distboost")

_MOST_SHARD_ROWS = 2**32 - 1
_PIECE_CELLS = 2**23  # in the pieces that workers send each other and keep in `cache_dir`
_LEAST_PART_CELLS, _LEAST_PART_ROWS, _MOST_DIVIDED_CELLS = 2**19, 64, 2**27


class CachedDataset:
    """A data set that the workers hold, or can load again."""

    cuts: Cuts
    bundling: Bundling
    cache_keys: list[str]

    def __init__(
        self,
        matrix: DMatrix,
        dataset: Dataset,
        content: object,
        description_key: str,
        *,
        max_bin: int = 0,
        for_gpu: bool = False,
        reference: Schema | None = None,
        training: "CachedDataset | None" = None,
    ) -> None:
        self._matrix = copy.copy(matrix)
        self.dataset = dataset
        self._make_refs()
        # What it was made from, for finding it again. An evaluation set uses the cuts of its `training` set.
        self.content, self.max_bin, self.reference, self.training = content, max_bin, reference, training
        self.for_gpu = for_gpu  # the device that its stores suit best. Either can train on them
        # Its entries in `cache_dir`, or none without one.
        bins_key = bin_cache.make_key(description_key, max_bin, for_gpu, training and training.cache_keys)
        self.cache_keys = [description_key, bins_key] if description_key else []
        self.users = 0
        self.pinned: DMatrix | None = None  # see `standing_for`
        self.device = "cpu"  # of its latest user, where any rows that are still to be binned will be
        self.fingerprint = ""  # this and the next are known once it is loaded
        self.dense_zeros = False
        self._generation = -1

    def _make_refs(self) -> None:
        self.ref: Ref[DatasetBlock] = new_ref()
        self.shards: Ref[BinnedShard] = Ref((self.ref.key[0], BinnedShard.__name__))

    @contextmanager
    def standing_for(self, matrix: DMatrix) -> Iterator[None]:
        """Meanwhile runs on this matrix use these rows, without first looking whether it has changed."""
        before, self.pinned = self.pinned, matrix
        try:
            yield
        finally:
            self.pinned = before

    def has_rows_of(self, matrix: DMatrix, content: object) -> bool:
        """The blocks may point into an array that was overwritten after they were binned, so that is checked too."""
        same_source = self._matrix.inputs.source is matrix.inputs.source
        return self.content == content and (same_source or self._matrix.content_key() == content)

    def block(self, span: Span) -> DatasetBlock:
        rows = span.rows_of(self.dataset)
        if len(rows) > _MOST_SHARD_ROWS:
            raise DataError(
                f"{self.dataset.rows:,} rows need more threads or workers: each holds at most {_MOST_SHARD_ROWS:,}."
            )
        return self.dataset.block(rows.start, rows.stop)

    @property
    def piece_rows(self) -> int:
        return max(_PIECE_CELLS // (self.dataset.entries // max(self.dataset.rows, 1) + 16), 1)

    def is_loaded(self, cluster: Cluster) -> bool:
        return self._generation == cluster.placement.generation

    def load(self, cluster: Cluster) -> None:
        """Make the workers load whichever of their shards they lack."""
        if self.is_loaded(cluster):
            return
        spans, key = cluster.placement.layout.spans, self.cache_keys[-1] if self.cache_keys else ""
        cluster.add_missing(self.ref, _same_block, lambda shard: (self.block(spans[shard]),))
        if not hasattr(self, "bundling"):
            self._plan(cluster, key)
        stored = bin_cache.list_pieces(cluster, key) if key and self.fingerprint else []
        checksums = bool(key) or not cluster.group.in_process
        # The GPU's binner takes dense rows, and makes no sparse store.
        device = "cpu" if stored or self.dataset.sparse or SPARSE in self.bundling.store else self.device
        histograms, parts = self.training is None, self._parts(cluster)
        how = _Binning(self.cuts, self.bundling, histograms, checksums, key, stored, parts, device)
        with cluster.reporting_progress("Binning", self.dataset.rows, "rows"):
            from_cache = sum(cluster.map_workers(self.ref, _bin_missing, self.shards, how))
        if from_cache:
            log.info("The bins of %s of %s rows came from the cache.", f"{from_cache:,}", f"{self.dataset.rows:,}")
        self._verify(cluster, key)
        if key:
            in_use = [each for cached in cluster.workers.datasets for each in cached.cache_keys]
            cluster.map_workers(self.shards, bin_cache.store_pieces, key, self.piece_rows, in_use)
            plan = BinningPlan(self.cuts, self.bundling, self.fingerprint, self.dense_zeros)
            bin_cache.write_plan(cluster, key, plan, in_use)
        self._generation = cluster.placement.generation

    def load_pieces(self, cluster: Cluster, pieces: Sequence[BinnedPiece]) -> None:
        """Make this copy of a loaded data set that of another cluster, which has one shard in this process."""
        self._make_refs()
        block, histograms = self.dataset.block(0, self.dataset.rows), self.training is None

        def make(worker: Worker) -> None:
            arguments = block, self.cuts, self.bundling, histograms, budget_of(worker), pieces
            fill_missing(worker, self.shards.key, lambda _: assemble(*arguments))

        cluster.group.call(make)
        self._generation = cluster.placement.generation

    def _parts(self, cluster: Cluster) -> list[Block]:
        """Wide data with few rows is one shard, but several threads can read it: a block for each, or else none."""
        group, dataset = cluster.group, self.dataset
        count = min(group.threads, dataset.entries // _LEAST_PART_CELLS, dataset.rows // _LEAST_PART_ROWS)
        # The parts' bins are held until they are joined, which a memory limit does not allow for.
        divides = cluster.shard_count == 1 and group.in_process and not cluster.workers.settings.max_memory
        return dataset.blocks(count) if divides and count > 1 and dataset.entries <= _MOST_DIVIDED_CELLS else []

    def _plan(self, cluster: Cluster, key: str) -> None:
        def on_blocks(function: Callable[..., Any], *args: Any) -> list[Any]:
            with cluster.reporting_progress("Finding the cuts", self.dataset.rows, "rows"):
                if rows := self.dataset.on_device():
                    from distboost.data.binning.device_statistics import ON_DEVICE

                    return [ON_DEVICE[function](rows, *args)]
                if parts := self._parts(cluster):
                    return cluster.group.call(_on_blocks, parts, function, args)[0]
                return cluster.in_shard_order(cluster.map_workers(self.ref, _on_blocks, function, args))

        if key and (plan := bin_cache.read_plan(cluster, key)):
            self.cuts, self.bundling, self.fingerprint, self.dense_zeros = plan
        elif self.training is None:
            threads = min(usable_cores(), sum(member.threads for member in cluster.group.members))
            self.cuts, self.bundling = plan_binning(
                self.dataset, self.max_bin, on_blocks, threads, for_gpu=self.for_gpu
            )
        else:
            self.cuts = self.training.cuts
            self.bundling = evaluation_bundling(self.cuts, self.training.bundling)

    def _verify(self, cluster: Cluster, key: str) -> None:
        fingerprints, zeros = zip(*cluster.map(self.shards, _summary), strict=True)
        # Shards that were put together from pieces of others know only the low half of their fingerprint.
        if self.fingerprint and (sum(fingerprints) - int(self.fingerprint, 16)) % 2**32:
            if key:
                bin_cache.discard(cluster, key)
            raise DataError("The data changed during training, so the rows of a lost worker cannot be read again.")
        self.fingerprint = self.fingerprint or f"{sum(fingerprints) % 2**64:016x}"
        self.dense_zeros = self.dataset.stores_dense_zeros or any(zeros)


class DatasetCache:
    """The data sets on one `Workers`. Those of the latest run stay after it, so that the next need not load them."""

    def __init__(self, cluster: Cluster, reusable: bool, device: str = "cpu") -> None:
        self._cluster, self._reusable, self._device = cluster, reusable, device
        self._datasets = cluster.workers.datasets
        self.in_use: list[CachedDataset] = []

    def training_set(self, matrix: DMatrix, max_bin: int, reference: Schema | None) -> CachedDataset:
        if reference is None and (pinned := self._pinned(matrix, None)) and pinned.max_bin == max_bin:
            return self._use(pinned)
        reference = reference and replace(reference, dense_zeros=False)  # the bins are the same either way
        content = self._content(matrix)
        for cached in self._datasets:
            same_bins = cached.training is None and cached.max_bin == max_bin
            same_codes = reference in (cached.reference, cached.dataset.schema)
            if same_bins and same_codes and cached.has_rows_of(matrix, content):
                return self._use(cached)
        self.free_unused()
        if self._cluster.workers.settings.max_memory:
            self._cluster.attempt(self._cluster.group.call, open_budget)
        dataset, key = self._describe(matrix, reference, extend=reference is not None)
        if not dataset.rows:
            raise DataError("The training data has no rows.")
        for_gpu = self._device != "cpu"
        return self._add(matrix, dataset, content, key, max_bin=max_bin, for_gpu=for_gpu, reference=reference)

    def evaluation_set(self, matrix: DMatrix, training: CachedDataset) -> CachedDataset:
        if pinned := self._pinned(matrix, training):
            return self._use(pinned)
        content = self._content(matrix)
        for cached in self._datasets:
            if cached.training is training and cached.has_rows_of(matrix, content):
                return self._use(cached)
        dataset, key = self._describe(matrix, training.dataset.schema, extend=False)
        return self._add(matrix, dataset, content, key, training=training)

    def release(self) -> None:
        for cached in self.in_use:
            cached.users -= 1
        self.in_use = []

    def free_unused(self) -> None:
        for cached in [cached for cached in self._datasets if not cached.users]:
            self._datasets.remove(cached)
            self._cluster.free(cached.ref)

    def _describe(self, matrix: DMatrix, reference: Schema | None, extend: bool) -> tuple[Dataset, str]:
        """Also its key in `cache_dir`, if there is one."""
        if not self._cluster.workers.settings.cache_dir:
            return describe(matrix, self._cluster.scan, reference, extend=extend), ""
        source = CachedSource(self._cluster, matrix)
        if extend and source.is_known_as(reference):  # a model that is continued on the rows that it began with
            reference, extend = None, False
        key = source.key(reference, extend)
        found = source.read_description(key)
        dataset = (found and found.dataset) or describe(matrix, self._cluster.scan, reference, extend=extend)
        source.write_description(key, dataset)
        return dataset, key

    def _pinned(self, matrix: DMatrix, training: CachedDataset | None) -> CachedDataset | None:
        return next((each for each in self._datasets if each.pinned is matrix and each.training is training), None)

    def _content(self, matrix: DMatrix) -> object:
        # Hashing an array takes a pass over it, which is wasted on workers that end with the run.
        return matrix.content_key() if self._reusable else id(matrix)

    def _add(self, matrix: DMatrix, dataset: Dataset, content: object, key: str, **origin: Any) -> CachedDataset:
        self._datasets.append(CachedDataset(matrix, dataset, content, key, **origin))
        return self._use(self._datasets[-1])

    def _use(self, cached: CachedDataset) -> CachedDataset:
        cached.device = self._device
        if cached not in self.in_use:
            cached.users += 1
            self.in_use.append(cached)
        return cached


class Fold(NamedTuple):
    """Masks over the rows of the training data."""

    train_rows: np.ndarray
    test_rows: np.ndarray


@dataclass
class RowSet:
    """Rows that are trained on or evaluated."""

    matrix: DMatrix
    cached: CachedDataset
    mask: np.ndarray | None = None  # bool[rows of the data], if only some count

    @property
    def rows(self) -> int:
        return self.cached.dataset.rows if self.mask is None else int(np.count_nonzero(self.mask))

    def subsets(self, dataset: int, layout: Layout) -> list[RowSubset]:
        """Its rows in each shard."""
        ranges = [span.rows_of(self.cached.dataset) for span in layout.spans]
        if self.mask is None:
            return [RowSubset(dataset, rows.start) for rows in ranges]
        masks = [self.mask[rows.start : rows.stop] for rows in ranges]
        firsts = np.cumsum([0, *map(np.count_nonzero, masks)]).tolist()
        return [RowSubset(dataset, first, mask) for first, mask in zip(firsts, masks, strict=False)]

    def input_rows(self) -> np.ndarray:
        """Their numbers in the matrix. They are out of order if queries were regrouped."""
        dataset = self.cached.dataset
        order = None if dataset.queries is None else dataset.queries.order
        numbers = np.arange(dataset.rows) if order is None else order
        return numbers if self.mask is None else numbers[self.mask]

    def locate(self, row: int) -> str:
        return self.cached.dataset.locate(row if self.mask is None else int(np.flatnonzero(self.mask)[row]))


class RunShards:
    """One run's shards, with its margins. They move with the rows for as long as it is open."""

    def __init__(self, cluster: Cluster, ref: Ref[Shard], sets: Sequence[RowSet], outputs: int, needs: MemoryNeeds):
        self._cluster, self._sets, self._outputs, self._needs = cluster, sets, outputs, needs
        self.ref = ref
        self.datasets = list(dict.fromkeys(rows.cached for rows in sets))
        self.rounds_left = math.inf
        self._generation = -1
        cluster.placement.needs = needs
        if not any(cached.fingerprint for cached in cluster.workers.datasets):
            cluster.arrange()
        cluster.placement.runs.append(self)

    @property
    def is_current(self) -> bool:
        """Whether all workers have their shards."""
        return self._generation == self._cluster.placement.generation

    def arguments(self, layout: Layout) -> list[tuple[int, int, list[RowSubset], int]]:
        """Those of each `Shard`, but for its data sets."""
        by_set = [rows.subsets(self.datasets.index(rows.cached), layout) for rows in self._sets]
        return [(i, len(layout.spans), list(own), self._outputs) for i, own in enumerate(zip(*by_set, strict=True))]

    def load(self) -> None:
        """Load the sets, and give each worker whichever shards it lacks."""
        if self.is_current:
            return
        cluster, layout = self._cluster, self._cluster.placement.layout
        plan_memory(cluster.group, self._needs, layout.shares())
        for cached in self.datasets:
            cached.load(cluster)
        parents = [cached.shards for cached in self.datasets]
        if not cluster.add_missing(self.ref, Shard, self.arguments(layout).__getitem__, parents):
            cluster.map_each(self.ref, Shard.renumber, [(i, len(layout.spans)) for i in range(len(layout.spans))])
        settle_memory(cluster.group)
        self._generation = cluster.placement.generation

    def restore_margins(self, model: Model, can_use_bins: Callable[[], bool]) -> None:
        """Make all margins those of the model. It can be large, so it goes only to the shards that need it."""
        cluster = self._cluster
        current = cluster.map(self.ref, Shard.roll_back, model.rounds)
        if all(current):
            return
        on_bins, rows = can_use_bins(), sum(cached.dataset.rows for cached in self.datasets)
        with nullcontext() if on_bins else cluster.reporting_progress("Scoring the rows", rows, "rows"):
            cluster.map_each(self.ref, Shard.rebuild, [(None if done else model, on_bins) for done in current])

    def close(self) -> None:
        placement = self._cluster.placement
        if self in placement.runs:
            placement.runs.remove(self)
        if placement.elasticity and not placement.runs:
            placement.elasticity.stop()
            placement.elasticity = None


@dataclass(frozen=True)
class _CountedBlock:
    """A block that counts the rows that are read from it as its worker's progress."""

    block: Block
    held: HeldRows

    @property
    def first_row(self) -> int:
        return self.block.first_row

    @property
    def rows(self) -> int:
        return self.block.rows

    def batches(self) -> Iterator[Batch]:
        return map(self._count, self.block.batches())

    def decoded(self) -> Iterator[Batch]:
        return map(self._count, self.block.decoded())

    def _count(self, batch: Batch) -> Batch:
        self.held.progress += batch.targets.rows
        return batch


def _on_blocks(worker: Worker, blocks: Sequence[Block], function: Callable[..., Any], args: tuple) -> list[Any]:
    held = held_rows(worker)
    return worker.pool.map(lambda block: function(_CountedBlock(block, held), *args), blocks)


def _same_block(block: DatasetBlock) -> DatasetBlock:
    return block


class _Binning(NamedTuple):
    cuts: Cuts
    bundling: Bundling
    histograms: bool
    checksums: bool
    cache_key: str
    stored: list[StoredPiece]
    parts: list[Block]  # of the only shard, if its threads are to divide it
    device: str


def _bin_missing(worker: Worker, blocks: list[DatasetBlock], ref: Ref[BinnedShard], how: _Binning) -> int:
    """Returns how many rows came from the cache."""
    budget, held, from_cache = budget_of(worker), held_rows(worker), []

    def count(piece: BinnedPiece) -> BinnedPiece:
        held.progress += piece.targets.rows
        return piece

    def load(place: int) -> BinnedShard:
        block = _CountedBlock(blocks[place], held)
        if how.stored:
            rows = range(block.first_row, block.first_row + block.rows)
            with suppress(CacheMiss):
                pieces = map(count, bin_cache.fetch_pieces(worker, how.cache_key, rows, how.stored))
                binned = assemble(block, how.cuts, how.bundling, how.histograms, budget, pieces)
                from_cache.append(block.rows)
                return binned
        parts = [_CountedBlock(part, held) for part in how.parts]
        return bin_shard(block, how.cuts, how.bundling, how.histograms, budget, how.checksums, parts, worker.pool.map)

    held.progress += sum(binned.block.rows for binned in worker.state.get(ref.key, ()) if binned)
    fill_missing(worker, ref.key, load if how.device == "cpu" else _device_loader(worker, blocks, ref, how))
    return sum(from_cache)


def _device_loader(
    worker: Worker, blocks: list[DatasetBlock], ref: Ref[BinnedShard], how: _Binning
) -> Callable[[int], BinnedShard]:
    from distboost.device.devices import gpu_of  # a run on the CPU imports nothing of the GPU's
    from distboost.distributed.device_shards import DeviceShards

    places, budget, held = missing_places(worker, ref.key), budget_of(worker), held_rows(worker)
    rows = [blocks[place].rows for place in places]
    shards = DeviceShards(gpu_of(worker, how.device), rows, how.cuts, how.bundling, how.histograms, how.checksums)
    return lambda at: shards.bin_shard(
        places.index(at), _CountedBlock(blocks[at], held), blocks[at].on_device(), budget
    )


def _summary(binned: BinnedShard) -> tuple[int, bool]:
    return binned.fingerprint, binned.dense_zeros
