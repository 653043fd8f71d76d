"""The updaters that work on a finished tree, prune and refresh, and `process_type=update`, which runs them alone."""

from typing import NamedTuple

import numpy as np

from distboost.boosters.base import ComputeGradients, Context, Method
from distboost.boosters.ledgers import Ledger
from distboost.boosters.needs import check_update
from distboost.boosters.trees import UNUSED_KEY
from distboost.model.tree import Tree
from distboost.shard import leaves
from distboost.shard.partition import RowSample
from distboost.tree.revising import add_up, pruned, refreshed, with_leaves
from distboost.tree.rules import make_rules
from distboost.tree.task import make_task


class Fit(NamedTuple):
    """What a tree is for."""

    outputs: slice
    largest: np.ndarray  # float32[those outputs, 2]: the magnitudes of their gradients and hessians
    eta: float  # the tree's share of the learning rate


def fine_units(context: Context, largest: np.ndarray) -> np.ndarray:
    return make_task(largest, context.rows, UNUSED_KEY).units


def node_sums(context: Context, tree: Tree, outputs: slice, largest: np.ndarray, tried: bool = False) -> np.ndarray:
    """float64[nodes, outputs, 2], over the rows that `note_leaves` was last told of."""
    units = fine_units(context, largest)
    sums = np.sum(context.shards.map(leaves.sum_gradients, outputs, units, tried), axis=0)
    add_up(tree.left, sums.reshape(len(sums), -1))
    return sums * units


class Reviser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rules = make_rules(context.model.params, context.model.schema, None)

    def revise(self, tree: Tree, fit: Fit) -> Tree:
        """Take the tree through the steps of `updater`, other than a grower."""
        context, rules, params = self._context, self._rules, self._context.model.params
        for step in params.updater:
            if step == "prune":
                tree = pruned(tree, rules.gamma, rules.max_depth, fit.eta)
            elif step == "refresh":
                context.shards.defer(leaves.note_leaves, tree, RowSample(UNUSED_KEY, 1.0))
                tree = refreshed(tree, node_sums(context, tree, fit.outputs, fit.largest), rules.penalty)
                tree = with_leaves(tree, tree.weight, fit.eta) if params.refresh_leaf else tree
        return tree


class Updating(Method):
    """Each round revises that round's trees of an earlier model, with gradients from the trees revised so far."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reviser, self._ledger = Reviser(context), Ledger(context)

    def boost(self, compute_gradients: ComputeGradients) -> None:
        model = self.context.model
        earlier = check_update(self.context.updating, model.rounds + 1)
        positions = slice(earlier.trees_before(model.rounds), earlier.round_ends[model.rounds])
        trees, outputs, largest = earlier.trees[positions], earlier.tree_outputs[positions], compute_gradients().largest
        revised = []
        for tree, output in zip(trees, outputs, strict=True):
            fitted = slice(output, output + tree.width)
            revised.append(
                self._reviser.revise(tree, Fit(fitted, largest[fitted], model.params.eta / outputs.count(output)))
            )
        self._ledger.finish_round(revised, outputs)
