"""A worker's passes over its rows between trees: the metrics of the evaluated sets, and the gradients."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from distboost.distributed.replay import Replays
from distboost.distributed.shard import Shard
from distboost.jit import kernel
from distboost.metrics.base import Metric
from distboost.objectives.base import Objective
from distboost.objectives.softmax import SoftProbabilities
from distboost.tree.fixed_point import measure_gradients
from distboost_actors import Worker

_THREAD_CELLS = 5_000  # the fewest gradients that are worth another thread
_FOLD_CELLS = 2**16


class PassRequest(NamedTuple):
    subsets: tuple[int, ...]  # to measure each metric on
    gradients: bool


GRADIENTS = PassRequest((), gradients=True)


class _Pass(NamedTuple):
    place: int  # among the results
    run: Callable[[Shard, Any], Any]  # it also gets what the objective has prepared


class RowPasses:
    def __init__(
        self, worker: Worker, shards: list[Shard], objective: Objective, metrics: Sequence[Metric], on_cpu: bool
    ) -> None:
        self._shards, self._objective, self._metrics = shards, objective, metrics
        # A GPU's margins are fetched by Python. A replay would keep the copies that are made of a fold's rows.
        is_large_fold = shards[0].mask is not None and shards[0].training.values.size > _FOLD_CELLS
        self._may_replay = on_cpu and not is_large_fold
        self._spare_threads = worker.threads if worker.size == len(shards) == 1 else 1
        self._replays = Replays(worker)
        self._plans: dict[PassRequest, tuple[list[_Pass], list[_Pass]]] = {}
        # Threads that grow the trees of different classes on one shard divide its rows for the gradients.
        outputs, rows, _ = shards[0].gradients.shape
        count = min(self._spare_threads, outputs * rows // _THREAD_CELLS) if shards[0].mask is None else 1
        divides = (
            count > 1 and self._may_replay and isinstance(objective, SoftProbabilities) and objective.is_replayable
        )
        self._row_ranges = [range(rows * i // count, rows * (i + 1) // count) for i in range(count)] if divides else []

    def run(self, request: PassRequest, prepared: Any) -> list[list[Any]]:
        """For each shard: the measure of each subset and metric, and then `measure_gradients`.

        One shard's gradients may be measured in several parts. The arrays hold only until the next call.
        """
        if self._row_ranges and request == GRADIENTS:
            return self._replays.map("ranges", lambda: self._fill_range, len(self._row_ranges))
        interpreted, replayed = self._plans.get(request) or self._plans.setdefault(request, self._plan(request))
        if (
            not interpreted
            and not request.gradients
            and 1 < len({*request.subsets}) == len(request.subsets) <= self._spare_threads
        ):
            return self._run_by_subset(request, replayed)
        if not interpreted:
            return self._run(request, replayed, prepared)
        results = self._run(None, interpreted, prepared)
        if replayed:
            for own, others in zip(results, self._run(request, replayed, prepared), strict=True):
                for (place, _), result in zip(replayed, others, strict=True):
                    own.insert(place, result)
        return results

    def _run(self, key: PassRequest | None, passes: list[_Pass], prepared: Any) -> list[list[Any]]:
        shards = self._shards
        return self._replays.map(key, lambda: lambda i: [run(shards[i], prepared) for _, run in passes], len(shards))

    def _run_by_subset(self, request: PassRequest, passes: list[_Pass]) -> list[list[Any]]:
        """With one shard, each set gets a thread."""
        shard, count = self._shards[0], len(self._metrics)

        def measure(thread: int) -> list[Any]:
            return [run(shard, None) for _, run in passes[thread * count : (thread + 1) * count]]

        return [list(itertools.chain(*self._replays.map(request, lambda: measure, len(request.subsets))))]

    def _plan(self, request: PassRequest) -> tuple[list[_Pass], list[_Pass]]:
        """The passes that need Python each time, and those that can be replayed."""
        plan: tuple[list[_Pass], list[_Pass]] = [], []

        def add(is_replayable: bool, run: Callable[[Shard, Any], Any]) -> None:
            plan[is_replayable].append(_Pass(len(plan[0]) + len(plan[1]), run))

        for subset in request.subsets:
            for metric in self._metrics:
                replays = self._may_replay and all(metric.is_replayable(s.fetch_scored(subset)) for s in self._shards)
                add(replays, functools.partial(_measure, metric, subset))
        if request.gradients:
            add(self._may_replay and self._objective.is_replayable, functools.partial(_fill_from, self._objective))
        return plan

    def _fill_range(self, thread: int) -> list[Any]:
        shard, rows = self._shards[0], self._row_ranges[thread]
        cast(SoftProbabilities, self._objective).fill_some_gradients(shard.fetch_scored(0), rows, shard.gradients)
        return [measure_gradients(shard.gradients, rows)]


def _fill_from(objective: Objective, shard: Shard, prepared: Any) -> np.ndarray:
    return fill_gradients(shard, objective.fill_gradients, prepared)


def _measure(metric: Metric, subset: int, shard: Shard, prepared: Any) -> Any:
    return metric.measure(shard.fetch_scored(subset))


def fill_gradients(
    shard: Shard, fill: Callable[..., None], shared: Any, target: np.ndarray | None = None
) -> np.ndarray:
    """`fill(scored rows, shared, gradients)` for the training set. Returns `measure_gradients`."""
    gradients, scored = shard.gradients if target is None else target, shard.fetch_scored(0)
    if shard.mask is None:
        fill(scored, shared, gradients)
    else:
        compact = np.empty((*scored.margins.shape, 2), np.float32)
        fill(scored, shared, compact)
        _expand(compact.view(np.uint64)[..., 0], shard.mask, gradients.view(np.uint64)[..., 0])
    return measure_gradients(gradients)


@kernel
def _expand(compact: np.ndarray, mask: np.ndarray, pairs: np.ndarray) -> None:
    for output in range(len(pairs)):
        taken = 0
        for row in range(len(mask)):
            pairs[output, row] = compact[output, taken] if mask[row] else np.uint64(0)
            taken += mask[row]
