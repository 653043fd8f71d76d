"""Growing whole trees and adding them to the margins, for when all the threads share memory.

A tree is one step of the threads. Where the rows are one shard and a round has a tree for each class, the threads grow
different trees side by side instead, and never wait for each other. From the second round on, the steps are replayed.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distboost.distributed.budget import LEAST_SLOTS, MOST_KEPT_BYTES, budget_of
from distboost.distributed.replay import Replays
from distboost.distributed.shard import Margins, TreeInput
from distboost.model.tree import Tree
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.convert import TreeExport
from distboost.tree.fixed_point import GradientScale
from distboost.tree.frontier import Frontier, make_frontier
from distboost.tree.layout import HistogramLayout
from distboost.tree.sampling import RowSample

_TREES_FOR_A_THREAD = 32  # in one step, which evens out their sizes


class _TreeVariables(NamedTuple):
    """All that the kernels get anew for the same tree of another round."""

    scale: GradientScale
    row_sample: RowSample
    column_key: np.uint64
    layout: HistogramLayout


class RoundBuilder:
    """A worker's part of it, for one run and one `GrowerConfig`."""

    def __init__(self, builder: TreeBuilder, inputs: list[TreeInput], config: GrowerConfig) -> None:
        self.builder, self._inputs, self._config = builder, inputs, config
        self._replays = Replays(builder.worker)
        self._exports = [TreeExport(config.capacity.nodes, config.capacity.outputs) for _ in builder.threads]
        self._margins = [margins for each in inputs for margins in each.shard.margins]
        self._pages: list[object] = [None] * len(self._margins)
        self._may_replay = False
        self._eta = np.float64(0)
        self._side_by_side: list[tuple[Frontier, TreeExport]] = []  # for each tree of such a step

    def grow(self, requests: Sequence[TreeRequest], eta: float, backup: bool) -> list[Tree | None]:
        """Grow the trees and add them. Those that are None have changed nothing, and need room for more nodes."""
        self._follow_pages()
        self._eta = self._eta if self._eta == eta else np.float64(eta)
        rounds = [margins.rounds for margins in self._margins]
        for margins in self._margins:
            margins.begin_change(backup)
        # Trees for the same output must reach its margins in their order.
        are_independent = 1 < len(requests) == len({request.first_output for request in requests})
        size = len(self._lone_builders) * _TREES_FOR_A_THREAD if are_independent and self._may_replay else 0
        trees: list[Tree | None] = []
        while len(trees) < len(requests) and (not trees or all(trees[-max(size, 1) :])):
            done = len(trees)
            trees += self._grow_side_by_side(requests[done : done + size]) if size else [self._grow(requests[done])]
        if not (trees[0] or size) and all(frontier.state["out_of_nodes"][0] for frontier in self.builder.frontiers):
            # No thread has added anything. If a worker was lost, that spares this one from rebuilding its margins.
            for margins, before in zip(self._margins, rounds, strict=True):
                margins.rounds = before
        return trees + [None] * (len(requests) - len(trees))

    def _follow_pages(self) -> None:
        """Recorded steps hold on to the bins, which a change in the memory's use may have moved."""
        pages: list[object] = [margins.binned.pages.pages for margins in self._margins]
        if not all(map(operator.is_, pages, self._pages)):
            self._replays.clear()
            self._pages, first = pages, self._inputs[0]
            same_mask = first.mask is first.shard.mask  # sampling by gradient makes one for each tree
            self._may_replay = same_mask and all(margins.binned.pages.is_whole for margins in self._margins)

    def _grow(self, request: TreeRequest) -> Tree | None:
        builder, key = self.builder, request.first_output if self._may_replay else None
        variables = self._eta, *self._variables_of(builder, request)
        prepare = functools.partial(self._prepare, request)
        self._replays.map(key, prepare, len(builder.threads), variables, builder.team.cancelled)
        return self._exports[0].take(builder.frontiers[0], builder.cuts)

    def _prepare(self, request: TreeRequest, eta: np.float64, *variables: Any) -> Callable[[int], None]:
        builder, shards = self.builder, len(self._inputs)
        self._start(builder, self._config, request, _TreeVariables(*variables))

        def step(thread: int) -> None:
            # Threads that share one shard divide its data sets among them.
            sets = self._inputs[thread % shards].shard.margins[thread // shards :: len(builder.threads) // shards]
            _grow_and_add(builder, thread, self._exports[thread], eta, sets)

        return step

    def _grow_side_by_side(self, requests: Sequence[TreeRequest]) -> list[Tree | None]:
        builders, capacity, fields = self._lone_builders, self._config.capacity, len(_TreeVariables._fields)
        threads = min(len(builders), len(requests))
        while len(self._side_by_side) < len(requests):
            self._side_by_side.append((make_frontier(capacity), TreeExport(capacity.nodes, capacity.outputs)))

        def step(eta: np.float64, variables: Sequence[Any], thread: int) -> None:
            builder = builders[thread]
            for index in range(thread, len(requests), threads):
                builder.frontiers[0], export = self._side_by_side[index]
                own = _TreeVariables(*variables[fields * index : fields * (index + 1)])
                self._start(builder, builder.config, requests[index], own)
                _grow_and_add(builder, 0, export, eta, self._margins)

        variables = self._eta, *itertools.chain(*[self._variables_of(builders[0], request) for request in requests])
        key = tuple([request.first_output for request in requests])
        self._replays.map(key, lambda eta, *own: functools.partial(step, eta, own), threads, variables)
        return [export.take(frontier, self.builder.cuts) for frontier, export in self._side_by_side[: len(requests)]]

    @functools.cached_property
    def _lone_builders(self) -> list[TreeBuilder]:
        """One for each thread that can grow trees by itself. They share the memory that is meant for histograms."""
        worker, capacity, first = self.builder.worker, self._config.capacity, self._inputs[0]
        room = int(min(budget_of(worker).histogram_bytes, MOST_KEPT_BYTES))
        histograms = room // max(self.builder.buffers.built[0, 0].nbytes, 1)
        threads = min(worker.threads, len(first.gradients), histograms // (capacity.jobs + LEAST_SLOTS))
        if worker.size > 1 or len(self._inputs) > 1 or threads < 2:
            return []
        capacity = capacity._replace(slots=min(capacity.slots, histograms // threads - capacity.jobs))
        config = self._config._replace(capacity=capacity, threads=(1,), builder=TreeBuilder)
        return [TreeBuilder(worker, config, first.binned, place=thread) for thread in range(threads)]

    def _variables_of(self, builder: TreeBuilder, request: TreeRequest) -> tuple[Any, ...]:
        """`_TreeVariables`."""
        params = self._config.params
        layout = builder.plan.context(params, request).layout if params.colsample_bytree < 1 else builder.whole_layout
        return request.scale, request.row_sample, request.column_key, layout

    def _start(self, builder: TreeBuilder, config: GrowerConfig, request: TreeRequest, own: _TreeVariables) -> None:
        request = request._replace(scale=own.scale, row_sample=own.row_sample, column_key=own.column_key)
        builder.start_tree(self._inputs, config, request)
        builder.tree = builder.tree._replace(layout=own.layout)


def _grow_and_add(builder: TreeBuilder, thread: int, export: TreeExport, eta: np.float64, sets: list[Margins]) -> None:
    frontier, request = builder.frontiers[thread], builder.request
    builder.grow_on_thread(builder.barrier, thread)
    export.fill(frontier, builder.cuts, builder.config.params.penalty, request.scale, eta)
    outputs = slice(request.first_output, request.first_output + builder.config.capacity.outputs)
    for margins in sets:
        builder.shards[thread].add_leaves(frontier, export.values, margins.binned, margins.values[outputs])
