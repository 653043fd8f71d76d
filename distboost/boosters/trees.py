"""Newton boosting of trees grown from histograms."""

import numpy as np

from distboost.boosters.base import ComputeGradients, Context, Method
from distboost.boosters.grower import Grower
from distboost.model.model import Model
from distboost.model.tree import Tree
from distboost.numerics.randomness import Purpose, stream
from distboost.shard.growth import Order
from distboost.shard.partition import RowSample
from distboost.shard.shard import Shard
from distboost.tree.task import make_task

UNUSED_KEY = np.uint64(0)


class TreeBoosting(Method):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._width = tree_width(context.model)
        self._grower = Grower(context, context.model.params, self._width)

    def boost(self, compute_gradients: ComputeGradients) -> None:
        model, shards, params = self.context.model, self.context.shards, self.context.model.params
        (largest, typical), outputs = compute_gradients(), round_outputs(model)
        # A round of one tree reaches the margins only once it is finished, and in one process no worker is lost.
        backup = len(outputs) > 1 and not shards.dispatcher.group.in_process
        trees: list[Tree] = []
        for output in outputs:
            fitted = slice(output, output + self._width)
            order = make_order(self.context, output, len(trees), largest[fitted], typical[fitted])
            trees.append(self._grower.grow(order, params.eta / params.num_parallel_tree))
            shards.defer(Shard.begin_change, backup)
            self._grower.add_to_margins(trees[-1].value)
        shards.defer(Shard.end_round, model.rounds + 1)
        model.add_round(trees, outputs)


def tree_width(model: Model) -> int:
    return model.outputs if model.params.multi_strategy == "multi_output_tree" else 1


def round_outputs(model: Model) -> list[int]:
    """The first output of each of a round's trees."""
    return [
        output for output in range(0, model.outputs, tree_width(model)) for _ in range(model.params.num_parallel_tree)
    ]


def make_order(context: Context, output: int, tree: int, largest: np.ndarray, typical: np.ndarray | None) -> Order:
    """The request for the round's tree number `tree`."""
    params = context.model.params
    place = params.seed, context.model.rounds, tree
    samples_columns = min(params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode) < 1
    column_key = stream(Purpose.COLUMNS, *place) if samples_columns else UNUSED_KEY
    row_key = stream(Purpose.ROWS, *place) if params.subsample < 1 else UNUSED_KEY
    return Order(
        output, make_task(largest, context.rows, column_key, typical), RowSample(row_key, float(params.subsample))
    )
