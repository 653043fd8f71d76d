"""The prediction cache: the margins that the shards keep, and how a round's trees are added to them.

A finished tree is followed on the bins where they can tell each row's way, and otherwise on the raw values.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distboost.boosters.base import BoosterContext
from distboost.data.schema import Schema
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.raw_values import raw_batches
from distboost.distributed.shard import Shard
from distboost.errors import ModelError
from distboost.model.model import Model
from distboost.model.predictor import add_margins
from distboost.model.tree import Tree
from distboost.params.params import Params
from distboost.tree.builder import TreeRequest
from distboost.tree.convert import import_tree
from distboost.tree.frontier import Nodes
from distboost.tree.grower import FollowUp, Grower
from distboost.tree.partition import add_leaves, partitions_of

_MOST_NODES = 2**24  # float32 holds the numbers of this many


class PredictionCache:
    """Adds all the trees of a round at its end, by sending every row down them."""

    def __init__(self, context: BoosterContext) -> None:
        self.model, self.cluster, self.shards = context.model, context.cluster, context.shards

    def begin_round(self) -> None:
        """Make the training margins those at which the round's gradients are to be taken."""

    def end_round(self, trees: list[Tree], outputs: list[int]) -> None:
        self.cluster.defer(self.shards, _add_round, trees, outputs, self.model.rounds + 1)


class PartitionedCache(PredictionCache):
    """Adds each tree at once, by the partition that the grower left. That needs trees that are just as it grew them."""

    def __init__(self, context: BoosterContext, grower: Grower) -> None:
        super().__init__(context)
        self._grower = grower

    def grow_and_add(
        self, requests: Sequence[TreeRequest], eta: float, round_size: int, follow_up: FollowUp | None
    ) -> list[Tree]:
        # A round of one tree reaches the margins only once it is finished, and in one process no worker is lost.
        backup = round_size > 1 and not self.cluster.group.in_process
        return self._grower.grow_round(requests, eta, backup, follow_up)

    def end_round(self, trees: list[Tree], outputs: list[int]) -> None:
        self.cluster.defer(self.shards, Shard.end_round, self.model.rounds + 1)


class LeafValues(NamedTuple):
    """What a tree's leaves add to some neighbouring lines of sums."""

    tree: Tree
    first_line: int
    values: np.ndarray  # float32[nodes, lines]


def add_leaf_values(binned: BinnedShard, trees: list[LeafValues], sums: np.ndarray) -> None:
    """Add the trees, in order, to `sums`, which is float64[lines, rows]."""
    imported = [(each, import_tree(each.tree, binned.cuts, binned.bundling)) for each in trees]
    for by_value, run in itertools.groupby(imported, lambda pair: pair[1] is None):
        if by_value:
            _add_by_value(binned, [each for each, _ in run], sums)
        else:
            _add_by_bins(binned, list(run), sums)


def _add_by_bins(binned: BinnedShard, trees: list[tuple[LeafValues, Nodes | None]], sums: np.ndarray) -> None:
    """In one pass over the pages."""
    partitions = partitions_of(binned, max(len(each.values) for each, _ in trees))
    for partition, (page, bins) in zip(partitions.of_pages, binned.pages.scan(), strict=True):
        for (_, first, values), nodes in trees:
            rows, lines = (bins, binned.cuts, binned.bundling), sums[first : first + values.shape[1]]
            add_leaves(partition, nodes, len(values), values, *rows, lines, page.start, False)


def _add_round(shard: Shard, trees: list[Tree], outputs: list[int], rounds: int) -> None:
    leaves = [LeafValues(tree, output, tree.value) for tree, output in zip(trees, outputs, strict=True)]
    shard.begin_change(backup=False)
    for margins in shard.margins:
        add_leaf_values(margins.binned, leaves, margins.values)
    shard.end_round(rounds)


def find_leaves(binned: BinnedShard, tree: Tree) -> np.ndarray:
    """uint32[rows]: the node in which each row ends."""
    if len(tree.left) > _MOST_NODES:
        raise ModelError(f"A tree of {len(tree.left):,} nodes is too large to update. The limit is {_MOST_NODES:,}.")
    leaves = np.zeros((1, binned.block.rows))
    add_leaf_values(binned, [LeafValues(tree, 0, np.arange(len(tree.left), dtype=np.float32).reshape(-1, 1))], leaves)
    return leaves[0].astype(np.uint32)


def _add_by_value(binned: BinnedShard, trees: list[LeafValues], sums: np.ndarray) -> None:
    schema, lines = Schema(len(binned.cuts.categorical)), [each.first_line for each in trees]
    model = Model(
        schema,
        Params(),
        np.zeros(len(sums), np.float32),
        [replace(tree, value=values) for tree, _, values in trees],
        lines,
    )
    for rows, values in raw_batches(binned):
        add_margins(model, values, sums[:, rows])
