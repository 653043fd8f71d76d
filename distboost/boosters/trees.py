"""Newton boosting of trees grown from histograms."""

import numpy as np

from distboost.boosters.base import ComputeGradients, Context, Method
from distboost.boosters.grower import Grower
from distboost.model.tree import Tree
from distboost.numerics.randomness import Purpose, stream
from distboost.params import Params
from distboost.shard.growth import Order
from distboost.shard.partition import RowSample
from distboost.shard.shard import Shard
from distboost.tree.task import make_task

_UNUSED_KEY = np.uint64(0)


class TreeBoosting(Method):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        params, outputs = context.model.params, context.model.outputs
        self._width = outputs if params.multi_strategy == "multi_output_tree" else 1
        self._grower = Grower(context, params, self._width)

    def boost(self, compute_gradients: ComputeGradients) -> None:
        model, shards, params = self.context.model, self.context.shards, self.context.model.params
        largest = compute_gradients()
        outputs = [output for output in range(0, model.outputs, self._width) for _ in range(params.num_parallel_tree)]
        # A round of one tree reaches the margins only once it is finished, and in one process no worker is lost.
        backup = len(outputs) > 1 and not shards.dispatcher.group.in_process
        trees: list[Tree] = []
        for output in outputs:
            order = self._order(params, output, len(trees), largest[output : output + self._width])
            trees.append(self._grower.grow(order, params.eta / params.num_parallel_tree))
            shards.defer(Shard.begin_change, backup)
            self._grower.add_to_margins(trees[-1].value)
        shards.defer(Shard.end_round, model.rounds + 1)
        model.add_round(trees, outputs)

    def _order(self, params: Params, output: int, tree: int, largest: np.ndarray) -> Order:
        place = params.seed, self.context.model.rounds, tree
        samples_columns = min(params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode) < 1
        column_key = stream(Purpose.COLUMNS, *place) if samples_columns else _UNUSED_KEY
        row_key = stream(Purpose.ROWS, *place) if params.subsample < 1 else _UNUSED_KEY
        return Order(
            output, make_task(largest, self.context.rows, column_key), RowSample(row_key, float(params.subsample))
        )
