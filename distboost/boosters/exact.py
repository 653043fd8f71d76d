"""The driver's side of `tree_method=exact`."""

from distboost.boosters.base import Context
from distboost.model.tree import Tree
from distboost.shard import exact
from distboost.shard.growth import Order
from distboost.tree.rules import make_rules


class ExactGrower:
    def __init__(self, context: Context) -> None:
        params, self._shards = context.model.params, context.shards
        # Growth ignores gamma, which is the pruner's.
        rules = make_rules(params, context.model.schema, context.feature_weights)._replace(gamma=0.0)
        self._setup = exact.Setup(rules, float(params.colsample_bytree), params.default_direction)

    def grow(self, order: Order, eta: float) -> Tree:
        return self._shards.on_workers(exact.grow, self._setup, order, eta)[0]
