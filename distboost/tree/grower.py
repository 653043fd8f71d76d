"""Growing trees: the workers build histograms, and each node's split is picked from their sums over all rows.

Where all shards are in one team's shared memory, a whole tree is one compiled call. Otherwise each level is an
exchange, in which the trees of a round go together, and the driver picks the splits.
"""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distboost.data.binned import Bundling, Cuts
from distboost.distributed.cluster import Cluster, Ref
from distboost.distributed.placement import Command
from distboost.distributed.shard import TreeInput
from distboost.distributed.team import Hosts, SharedMemoryError, find_hosts, separate_hosts
from distboost.model.tree import Tree
from distboost.tree.allreduce import Allreduce, Message, describe_allreduce
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.convert import export_tree
from distboost.tree.frontier import pick_splits_kernel
from distboost.tree.gain import TreeParams
from distboost.tree.level_exchange import DriverTrees, Picks, SearchingDriverTrees, Workspace
from distboost.tree.planning import Planner, measure_room
from distboost.tree.rounds import RoundBuilder
from distboost_actors import CallAborted, Worker

_Grow = Callable[..., list[Tree | None]]

log = logging.getLogger("distboost")


@dataclass
class FollowUp:
    """`function(object, *args)` on each worker, to run as soon as a round's trees are in the margins."""

    ref: Ref[Any]  # of objects for each worker
    function: Callable[..., Any]
    args: tuple[Any, ...]
    results: list[Any] | None = None  # by rank, if the call could ride on the exchange that grew the trees


class Grower:
    """The driver's half."""

    def __init__(
        self,
        cluster: Cluster,
        inputs: Ref[TreeInput],
        cuts: Cuts,
        bundling: Bundling,
        params: TreeParams,
        *,
        rows: int,
        outputs: int,
        builder: type[TreeBuilder],
        device: str,
    ) -> None:
        self._cluster, self._inputs, self._cuts, self._bundling = cluster, inputs, cuts, bundling
        self._planner = Planner(cuts, bundling, params, rows, outputs, 1, builder, device)
        self._unsent: list[np.ndarray | None] = []  # each tree's last splits, if the workers have yet to see them
        self._hosts = self._find_hosts()
        self._plan()

    def grow(self, request: TreeRequest, eta: float) -> Tree:
        """Grow a tree from the shards' `TreeInput`. Their margins do not change."""
        while True:
            if self._config.whole_trees:
                trees = self._grow_whole(_grow_tree, (request, eta), None)
            else:
                trees = [*self._grow_by_levels([request], eta)]
            if trees and trees[0]:
                return trees[0]

    def grow_round(
        self, requests: Sequence[TreeRequest], eta: float, backup: bool, follow_up: FollowUp | None = None
    ) -> list[Tree]:
        """Grow trees and add them to the margins of all sets, by the partitions that growing them left."""
        if len(requests) != self._planner.trees and not self._config.whole_trees:
            self._planner = replace(self._planner, trees=len(requests))
            self._plan()
        trees: dict[int, Tree] = {}
        while left := [request for request in requests if request.position not in trees]:
            grown: Sequence[Tree | None]
            if self._config.whole_trees:
                grown = self._grow_whole(_grow_round, (left, eta, backup), follow_up)
            else:
                grown = self._grow_by_levels(left[: self._config.trees], eta)
                # A whole round that grew together reaches the margins only when nothing can undo it.
                backup = backup and not 1 < len(requests) == len(grown)
                for place, tree in enumerate(grown):
                    picked = self._unsent[place]
                    self._cluster.defer(self._shards, ShardGrower.add_to_margins, place, picked, tree.value, backup)
            trees |= {request.position: tree for request, tree in zip(left, grown, strict=False) if tree}
        return [trees[request.position] for request in requests]

    def _grow_whole(self, grow: _Grow, args: tuple[Any, ...], follow_up: FollowUp | None) -> list[Tree | None]:
        """Those trees that are missing or None are to be grown again, with the changed plan."""
        self._announce()
        then = (follow_up.ref.key, follow_up.function, follow_up.args) if follow_up else None
        replies = self._cluster.map_workers(self._shards, _grow_in_team, grow, args, then)
        trees = replies[0][0]
        if not trees:
            self._plan()
        elif None in trees:
            self._add_nodes()
        elif follow_up:
            follow_up.results = [result for _, result in replies]
        return trees

    def _grow_by_levels(self, requests: Sequence[TreeRequest], eta: float) -> list[Tree]:
        """Empty if the plan had to change first."""
        params, frontiers = self._config.params, self._trees.frontiers
        self._announce()
        self._trees.start(requests)
        self._unsent = [None] * len(requests)
        growing, starting = list(range(len(requests))), requests
        while growing:
            picks = {place: self._unsent[place] for place in growing}
            replies = self._cluster.map_workers(self._shards, _grow_level, starting, picks)
            for place, picked in zip(picks, self._trees.best_splits(growing, replies), strict=True):
                self._unsent[place], starting = picked, ()
                if not pick_splits_kernel(frontiers[place], picked, params, requests[place].scale.units):
                    growing.remove(place)
                    if frontiers[place].state["out_of_nodes"][0]:
                        self._add_nodes()
                        return []
        return [
            export_tree(frontier, self._cuts, params.penalty, request.scale.units, eta)
            for frontier, request in zip(frontiers, requests, strict=False)
        ]

    def _find_hosts(self) -> Hosts:
        group = self._cluster.group
        addresses = [member.address[0] for member in group.members]
        if self._cluster.workers.settings.allreduce in ("auto", "shared_memory") and len({*addresses}) < group.size:
            return group.call(find_hosts, addresses)[0]
        return separate_hosts(group.size)

    def _plan(self) -> None:
        cluster, asked = self._cluster, self._cluster.workers.settings.allreduce
        rooms = cluster.map_workers(self._inputs, measure_room)
        forced = None if asked in ("auto", "shared_memory") else Allreduce(asked)
        self._configure(self._planner.plan(cluster.group, rooms, self._hosts, forced, cluster.allreduce))

    def _add_nodes(self) -> None:
        capacity = self._config.capacity
        self._configure(self._config._replace(capacity=capacity._replace(nodes=4 * capacity.nodes)))

    def _configure(self, config: GrowerConfig) -> None:
        cluster, self._config, self._is_announced = self._cluster, config, False
        searches = config.allreduce is Allreduce.DRIVER
        self._trees = SearchingDriverTrees(config, self._cuts, self._bundling) if searches else DriverTrees(config)
        self._shards = cluster.create(self._inputs, ShardGrower, config)
        if len(config.hosts) < cluster.group.size and not all(cluster.map_workers(self._shards, _get_shared_memory)):
            log.warning("The workers cannot get enough shared memory, so they send their histograms over sockets.")
            self._hosts = separate_hosts(cluster.group.size)
            self._plan()

    def _announce(self) -> None:
        """Log the allreduce when it is first used, and when it has changed."""
        if self._is_announced:
            return
        cluster, config, self._is_announced = self._cluster, self._config, True
        before, cluster.allreduce = cluster.allreduce, config.allreduce.value
        if before != cluster.allreduce and not cluster.group.in_process:
            described = describe_allreduce(config.allreduce, config.hosts)
            if cluster.workers.settings.allreduce in ("auto", cluster.allreduce):
                log.info("%s", described)
            else:
                log.warning("allreduce=shared_memory needs workers that all share memory. %s", described)


class ShardGrower:
    """The workers' half, for one shard of one run. `workspace` and `thread` are set when a tree starts."""

    workspace: Workspace
    thread: int
    rounds: RoundBuilder | None = None  # on a worker's first shard

    def __init__(self, tree_input: TreeInput, config: GrowerConfig) -> None:
        self.input, self.config = tree_input, config

    def add_to_margins(self, place: int, picked: np.ndarray | None, values: np.ndarray, backup: bool) -> None:
        """`picked` holds the splits that the driver picked last, if the shard has yet to see them."""
        shard, builder = self.input.shard, self.workspace.builders[place]
        request, frontier = builder.request, builder.frontiers[self.thread]
        if picked is not None:
            pick_splits_kernel(frontier, picked, self.config.params, request.scale.units)
        shard.begin_change(backup)
        outputs = slice(request.first_output, request.first_output + values.shape[1])
        for margins in shard.margins:
            builder.shards[self.thread].add_leaves(frontier, values, margins.binned, margins.values[outputs])


def _grow_in_team(
    worker: Worker, shards: list[ShardGrower], grow: _Grow, args: tuple[Any, ...], follow_up: Command | None
) -> tuple[list[Tree | None], Any]:
    """The trees, from the first worker alone, and the result of the follow-up.

    No trees means that another run has since made some worker divide its bins into pages.
    """
    (builder,) = _workspace_of(worker, shards).builders
    with contextlib.suppress(CallAborted), builder.team as team:
        if not all(shard.input.binned.is_whole for shard in shards):
            team.cancel()
        trees = [] if team.is_cancelled else grow(builder, shards, *args)
    if team.is_cancelled:
        return [], None
    result = None
    if follow_up and None not in trees:
        key, function, own_args = follow_up
        result = function(worker.state[key][0], *own_args)
    return [] if worker.rank else trees, result


def _grow_tree(builder: TreeBuilder, shards: list[ShardGrower], request: TreeRequest, eta: float) -> list[Tree | None]:
    builder.start_tree([shard.input for shard in shards], shards[0].config, request)
    builder.grow()
    frontier, penalty = builder.frontiers[0], builder.config.params.penalty
    if frontier.state["out_of_nodes"][0]:
        return [None]
    return [export_tree(frontier, builder.cuts, penalty, request.scale.units, eta)]


def _grow_round(
    builder: TreeBuilder, shards: list[ShardGrower], requests: Sequence[TreeRequest], eta: float, backup: bool
) -> list[Tree | None]:
    first = shards[0]
    if first.rounds is None or first.rounds.builder is not builder:
        first.rounds = RoundBuilder(builder, [shard.input for shard in shards], first.config)
    return first.rounds.grow(requests, eta, backup)


def _grow_level(
    worker: Worker, shards: list[ShardGrower], starting: Sequence[TreeRequest], picks: Picks
) -> Message | list[np.ndarray]:
    return (_start_trees(worker, shards, starting) if starting else shards[0].workspace).grow_level(picks)


def _get_shared_memory(worker: Worker, shards: list[ShardGrower]) -> bool:
    try:
        _workspace_of(worker, shards)
    except SharedMemoryError:
        return False
    return True


def _start_trees(worker: Worker, shards: list[ShardGrower], requests: Sequence[TreeRequest]) -> Workspace:
    workspace, inputs = _workspace_of(worker, shards), [shard.input for shard in shards]
    for builder, request in zip(workspace.builders, requests, strict=False):
        builder.start_tree(inputs, shards[0].config, request)
    return workspace


def _workspace_of(worker: Worker, shards: list[ShardGrower]) -> Workspace:
    config, binned = shards[0].config, shards[0].input.binned
    workspace = binned.cached(Workspace, lambda: Workspace(worker, config, binned), lambda kept: kept.fits(config))
    for thread, shard in enumerate(shards):
        shard.workspace, shard.thread = workspace, thread
    return workspace
