"""Growing whole trees and adding them to the margins, for when all the threads share memory.

A tree is one step of the threads. From the second round on, that step is replayed without Python.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from distboost.distributed.replay import Replays
from distboost.distributed.shard import TreeInput
from distboost.model.tree import Tree
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.convert import TreeExport


class RoundBuilder:
    """A worker's part of it, for one run and one `GrowerConfig`."""

    def __init__(self, builder: TreeBuilder, inputs: list[TreeInput], config: GrowerConfig) -> None:
        self.builder, self._inputs, self._config = builder, inputs, config
        self._replays = Replays(builder.worker)
        self._exports = [TreeExport(config.capacity.nodes, config.capacity.outputs) for _ in builder.threads]
        self._margins = [margins for each in inputs for margins in each.shard.margins]
        self._pages: list[object] = [None] * len(self._margins)
        self._may_replay = False

    def grow(self, requests: Sequence[TreeRequest], eta: float, backup: bool) -> list[Tree | None]:
        """Grow the trees and add them. Those that are None have changed nothing, and need room for more nodes."""
        self._follow_pages()
        rounds = [margins.rounds for margins in self._margins]
        for margins in self._margins:
            margins.begin_change(backup)
        trees: list[Tree | None] = [None] * len(requests)
        for index, request in enumerate(requests):
            trees[index] = self._grow_tree(request, np.float64(eta))
            if trees[index] is None:
                break
        if trees[0] is None and all(frontier.state["out_of_nodes"][0] for frontier in self.builder.frontiers):
            # No thread has added anything. If a worker was lost, that spares this one from rebuilding its margins.
            for margins, before in zip(self._margins, rounds, strict=True):
                margins.rounds = before
        return trees

    def _follow_pages(self) -> None:
        """Recorded steps hold on to the bins, which a change in the memory's use may have moved."""
        pages: list[object] = [margins.binned.pages.pages for margins in self._margins]
        if not all(map(operator.is_, pages, self._pages)):
            self._replays.clear()
            self._pages, first = pages, self._inputs[0]
            # Sampling columns for a tree, or rows by their gradients, makes new arrays for each tree.
            same_arrays = self._config.params.colsample_bytree == 1 and first.mask is first.shard.mask
            self._may_replay = same_arrays and all(margins.binned.pages.is_whole for margins in self._margins)

    def _grow_tree(self, request: TreeRequest, eta: np.float64) -> Tree | None:
        builder = self.builder

        def prepare() -> Callable[[int], None]:
            builder.start_tree(self._inputs, self._config, request)
            return functools.partial(self._step, request, eta)

        key = (request.first_output, request.scale.packed) if self._may_replay else None
        variables = request.scale, request.row_sample, request.column_key, eta
        self._replays.map(key, prepare, len(builder.threads), variables, builder.team.cancelled)
        return self._exports[0].take(builder.frontiers[0], builder.cuts)

    def _step(self, request: TreeRequest, eta: np.float64, thread: int) -> None:
        builder, shards = self.builder, len(self._inputs)
        frontier, export = builder.frontiers[thread], self._exports[thread]
        builder.grow_on_thread(builder.barrier, thread)
        export.fill(frontier, builder.cuts, self._config.params.penalty, request.scale, eta)
        outputs = slice(request.first_output, request.first_output + self._config.capacity.outputs)
        # Threads that share one shard divide its data sets among them.
        for margins in self._inputs[thread % shards].shard.margins[thread // shards :: len(builder.threads) // shards]:
            builder.shards[thread].add_leaves(frontier, export.values, margins.binned, margins.values[outputs])
