"""One exchange for a level of several trees: what the workers do, and how the driver gets the best splits from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distboost.data.binned import Bundling, Cuts
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.team import Team
from distboost.tree.allreduce import Allreduce, Message, Reducer
from distboost.tree.builder import GrowerConfig, HistogramPlan, TreeRequest
from distboost.tree.frontier import Frontier, best_splits, init_root, make_frontier
from distboost.tree.levels import make_buffers, search_level_kernel
from distboost.tree.wire import clear_histograms
from distboost_actors import Worker

# For each tree that is still growing, by its place among those under way: the last picked splits, or None at the root.
Picks = Mapping[int, np.ndarray | None]


class Workspace:
    """A worker's builders, one for each tree that can be under way. All workers must make theirs in the same call."""

    def __init__(self, worker: Worker, config: GrowerConfig, binned: BinnedShard) -> None:
        self._config, self.team = config, Team(worker, config.hosts, config.threads)
        self.builders = [config.builder(worker, config, binned, self.team, place) for place in range(config.trees)]
        self._reducer = Reducer(self.team)

    def fits(self, config: GrowerConfig) -> bool:
        """Whether its memory serves another run too. Only the tree's parameters may differ."""
        return self._config[1:] == config[1:] and self.team.is_usable

    def grow_level(self, picks: Picks) -> Message | list[np.ndarray]:
        """The histograms for the driver to search, or else this worker's best splits for each tree."""
        levels = []
        for place, picked in picks.items():
            self.builders[place].build_level(picked)
            levels.append(self.builders[place].level(is_root=picked is None))
        if self._config.allreduce is Allreduce.DRIVER:
            return self._reducer.send_to_driver(levels)
        root_sums = self._reducer.reduce_scatter(levels)
        return [self.builders[place].search_level(sums) for place, sums in zip(picks, root_sums, strict=True)]


class DriverTrees:
    """The driver's copies of the trees that are under way. The workers search, and it takes the best of theirs."""

    def __init__(self, config: GrowerConfig) -> None:
        self.frontiers: list[Frontier] = [make_frontier(config.capacity) for _ in range(config.trees)]

    def start(self, requests: Sequence[TreeRequest]) -> None:
        for frontier in self.frontiers[: len(requests)]:
            init_root(frontier)

    def best_splits(self, places: Sequence[int], replies: list[Any]) -> list[np.ndarray]:
        """For each of these trees, from the workers' replies to `Workspace.grow_level`."""
        return [best_splits(np.concatenate(found)) for found in zip(*replies, strict=True)]


class SearchingDriverTrees(DriverTrees):
    """The driver sums the histograms, and searches them as one thread of a worker would its slice."""

    def __init__(self, config: GrowerConfig, cuts: Cuts, bundling: Bundling) -> None:
        super().__init__(config)
        self._params, self._plan = config.params, HistogramPlan(cuts, bundling, 1)
        self._buffers = [make_buffers(1, config.capacity, self._plan.whole_layout) for _ in self.frontiers]
        self._searchers = [self._plan.make_searcher(0, config.capacity) for _ in self.frontiers]

    def start(self, requests: Sequence[TreeRequest]) -> None:
        super().start(requests)
        self._trees = [self._plan.context(self._params, request) for request in requests]
        for buffers in self._buffers:
            buffers.root_sums[:] = 0

    def best_splits(self, places: Sequence[int], replies: list[Any]) -> list[np.ndarray]:
        buffers = [self._buffers[place] for place in places]
        jobs = [int(self.frontiers[place].state["jobs"][0]) for place in places]
        sums = [each.built[0, :count] for each, count in zip(buffers, jobs, strict=True)]
        for histograms in sums:
            clear_histograms(histograms)
        for message in replies:
            message.add_to(sums, [each.root_sums[0] for each in buffers])
        for place, each in zip(places, buffers, strict=True):
            search_level_kernel(0, each, 1, self.frontiers[place], self._searchers[place], self._trees[place])
        return [each.found[:, : 2 * count].copy() for each, count in zip(buffers, jobs, strict=True)]
