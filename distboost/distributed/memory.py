"""How much memory a run needs and each worker may use. The driver sets the limits, and refuses what cannot work."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from distboost.data.binned import BYTE_CODES
from distboost.data.binning.plan import sample_bytes
from distboost.data.dataset import Dataset
from distboost.distributed.budget import (
    SPARSE_BY_COLUMN,
    SPARSE_BY_ROW,
    MemoryBudget,
    MemoryNeeds,
    budget_of,
    release_free_memory,
)
from distboost.distributed.pages import PagedBins
from distboost.errors import DataError
from distboost_actors import Group, Worker
from distboost_actors.machine import node_memory

__all__ = ["MemoryBudget", "MemoryNeeds", "budget_of"]

log = logging.getLogger("distboost")

_SMALL_BYTES = 2**27  # not worth asking the workers how much memory they have
_PROCESS_BYTES = 300 * 10**6  # Python, the libraries and the compiler, in each worker

_DRIFT = 0.05  # what is free changes all the time, and this much is no reason to move bins

_SPARSE_ROW = 8
_OUTPUT = 8 + 8  # a margin; a gradient and a hessian
_ROW_INDICES = 8
_BIN = 16


def estimate_needs(datasets: Sequence[Dataset], outputs: int, max_bin: int) -> MemoryNeeds:
    """Of `hist` with a simple objective. The first data set is trained on, and the others are evaluated."""
    training, features, cell = datasets[0], datasets[0].schema.feature_count, 1 + (max_bin > BYTE_CODES)
    evaluated_cell = 1 + (max_bin + 2 > BYTE_CODES)  # with a bin for missing values, and one for unseen ones

    def bins(dataset: Dataset, cell: int, entry: int, row: int) -> int:
        # Features that are often present go to the dense stores, where they take less.
        dense = cell * dataset.rows * features
        return min(dense, entry * dataset.entries + row * dataset.rows) if dataset.sparse else dense

    def state(dataset: Dataset) -> int:
        targets = dataset.label_columns + dataset.margin_columns + dataset.weighted + 2 * dataset.has_queries
        return dataset.rows * (_OUTPUT * outputs + _ROW_INDICES + 4 * targets)

    all_bins = features * max(max_bin, BYTE_CODES) + sum(map(len, training.schema.categories.values()))
    return MemoryNeeds(
        training_rows=training.rows,
        all_rows=sum(each.rows for each in datasets),
        row_entries=max((each.entries / max(each.rows, 1) for each in datasets if each.sparse), default=0),
        state=sum(map(state, datasets)),
        training_bins=bins(training, cell, SPARSE_BY_ROW, _SPARSE_ROW),
        second_copy=bins(training, cell, SPARSE_BY_COLUMN, 0),
        evaluation_bins=sum(bins(each, evaluated_cell, SPARSE_BY_COLUMN, 0) for each in datasets[1:]),
        histogram=_BIN * (min(all_bins, training.entries) if training.sparse else all_bins),
        sample=sample_bytes(training, max_bin),
    )


def estimate_bytes(dataset: Dataset, outputs: int) -> int:
    """What training on it holds over all workers, if everything is in memory."""
    return estimate_needs([dataset], outputs, BYTE_CODES).total


def open_budget(worker: Worker) -> None:
    """Make `max_memory` hold for the readers too, before anything is planned."""
    budget_of(worker)


class WorkerMemory(NamedTuple):
    node: str
    free: int  # on the node
    held: int  # by the worker's budget
    max_memory: int | None
    reserved: int | None  # on Ray


def measure_memory(worker: Worker) -> WorkerMemory:
    budget, settings = budget_of(worker), worker.settings
    held = budget.state_bytes - budget.mapped_bytes + budget.bin_bytes
    return WorkerMemory(*node_memory(), held, settings.max_memory, settings.memory)


def memory_limits(workers: Sequence[WorkerMemory]) -> list[int]:
    """The bytes that each worker may hold in all. Those on one node share what it has free, and what they hold."""
    counts, held = Counter(each.node for each in workers), Counter[str]()
    for each in workers:
        held[each.node] += each.held

    def default(each: WorkerMemory) -> int:
        size = (each.free + held[each.node]) // counts[each.node]
        size = min(size, each.reserved or size)
        return max(size // 2, size - max(size // 10, _PROCESS_BYTES), 1)

    return [each.max_memory or default(each) for each in workers]


def take_limit(worker: Worker, limit: int, needs: MemoryNeeds, share: float) -> int:
    """Tell a worker its limit, and the share of each data set's rows that it is going to hold.

    Returns the bytes that will not fit, of the rows that it has yet to load.
    """
    budget = budget_of(worker)
    if abs(limit - budget.limit) < _DRIFT * limit:
        limit = int(budget.limit)
    budget.plan(limit, needs, share)
    all_bins = budget.all_bins()
    for bins in all_bins:
        bins.shrink()
    loaded = sum(bins.rows for bins in all_bins) >= 0.99 * share * needs.all_rows
    if needs.in_memory_only:
        # The default limit falls by what such a method has already allocated.
        size = 0 if loaded and not worker.settings.max_memory else share * needs.total - limit
    else:
        size = budget.essential_bytes + share * (needs.training_bins + needs.evaluation_bins) - limit
        size = min(size, share * (needs.total - needs.second_copy)) - sum(bins.disk_bytes for bins in all_bins)
        size *= not loaded
    return max(int(size), 0)


def plan_memory(group: Group, needs: MemoryNeeds, shares: Sequence[float]) -> None:
    """`take_limit` for all workers. Call it before they load rows or take them over."""
    if needs.total <= _SMALL_BYTES and not any(group.call(_has_limit)):
        return
    measured = group.call(measure_memory)
    limits = memory_limits(measured)
    overflows = group.call_each(
        take_limit, [(limit, needs, share) for limit, share in zip(limits, shares, strict=True)]
    )
    if not any(overflows):
        return
    if needs.in_memory_only:
        enough = max(math.ceil(1.25 * needs.total / sum(limits) * group.size), group.size + 1)
        raise DataError(
            f"{needs.in_memory_only} needs all rows in memory, about {_size(needs.total)}, and the workers may use "
            f"{_size(sum(limits))}. Use tree_method=hist on the CPU, which keeps the rest on disk, or give it as "
            f"much memory as {enough} of these workers have."
        )
    by_node = Counter[str]()
    for each, overflow in zip(measured, overflows, strict=True):
        by_node[each.node] += overflow
    sizes = [(by_node[each.node],) for each in measured]
    if any(group.call_each(_disk_problem, sizes)):
        group.call(_free_disk)
        for problem in filter(None, group.call_each(_disk_problem, sizes)):
            raise DataError(problem)


def _free_disk(worker: Worker) -> None:
    from distboost.data.sources.chunk_cache import drop_kept_chunks  # imports pyarrow

    drop_kept_chunks()


def _disk_problem(worker: Worker, size: int) -> str | None:
    """Why the workers of its node cannot write this many bytes, if they cannot."""
    if not size:
        return None
    reason = "the temporary folder is itself in memory (tmpfs)"
    if folder := budget_of(worker).folder:
        if size <= shutil.disk_usage(folder).free:
            return None
        reason = f"{folder} has only {_size(shutil.disk_usage(folder).free)} free"
    return (
        f"About {_size(size)} of the binned rows will not fit in memory and must go to disk, but {reason}. Set TMPDIR "
        "to a folder on a large enough disk, or use more workers or a larger max_memory (--max-memory)."
    )


def _has_limit(worker: Worker) -> bool:
    return budget_of(worker).limit < math.inf


class _Placed(NamedTuple):
    """Where a worker's bins are, in bytes."""

    in_memory: int
    on_disk: int
    lacks_second_copy: bool
    is_news: bool  # whether the log has yet to say so
    limit: int
    least: int  # the lowest limit that it could keep


def settle_memory(group: Group) -> None:
    """Once the workers hold a run's shards: share out the room for bins, and log where they are."""
    workers = [each for each in group.call(_settle) if each is not None]
    if not any(each.is_news for each in workers):
        return
    in_memory, on_disk = sum(each.in_memory for each in workers), sum(each.on_disk for each in workers)
    copies = ", without a full second copy" if not on_disk and any(each.lacks_second_copy for each in workers) else ""
    limit = _size(min(each.limit for each in workers))
    log.info(
        "Bins: %s in memory%s, and %s on disk. Each worker may use %s.", _size(in_memory), copies, _size(on_disk), limit
    )
    if short := [each for each in workers if each.least > each.limit]:
        log.warning(
            "A worker may use %s, but needs about %s even with all its bins on disk. It goes on, and may use more. "
            "Use more workers, or a larger max_memory (--max-memory).",
            _size(short[0].limit),
            _size(short[0].least),
        )


def _settle(worker: Worker) -> _Placed | None:
    budget = budget_of(worker)
    if budget.limit == math.inf:
        return None
    all_bins = budget.all_bins()
    worker.pool.map(PagedBins.shrink, all_bins)
    worker.pool.map(PagedBins.grow, all_bins)
    pages = [page for bins in all_bins for page in bins.pages]
    place = budget.bin_bytes, sum(bins.disk_bytes for bins in all_bins)
    lacks = any(page.held < page.size + page.column_size for page in pages)
    if lacks:
        release_free_memory()
    is_news, budget.reported = place != budget.reported and (lacks or bool(worker.settings.max_memory)), place
    least = max(budget.essential_bytes, budget.needs.sample * budget.share)
    return _Placed(*place, lacks, is_news, int(budget.limit), 0 if budget.needs.in_memory_only else int(least))


def _size(size: float) -> str:
    return (
        f"{size / 1e9:,.1f} GB" if size >= 1e10 else f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.1f} MB"
    )
