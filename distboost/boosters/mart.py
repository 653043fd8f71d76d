"""MART (`boosting_step=gradient`): trees fit the gradients by least squares, and a line search sets their leaves.

Each leaf gets the value that minimises the loss over its rows. The search is a single Newton step, as in Friedman's
paper, where a leaf's loss may have no minimum (a leaf of one class), where it depends on other leaves (softmax,
ranking, Cox), and for a custom objective. For squared error that one step is exact.
"""

from dataclasses import replace

import numpy as np

from distboost.boosters.base import BoosterContext
from distboost.boosters.row_passes import fill_gradients
from distboost.boosters.updaters import RowLeaves, node_sums, refreshed, with_leaves
from distboost.data.distributed_rows import ScoredRows
from distboost.distributed.cluster import Ref
from distboost.distributed.shard import TreeInput
from distboost.jit import kernel
from distboost.model.tree import Tree
from distboost.numerics.quantiles import WeightedKeys, select_by_weight
from distboost.numerics.sorting import grouped_key
from distboost.objectives.base import Objective
from distboost.objectives.links import EXPONENTIAL
from distboost.objectives.registry import make_objective
from distboost.tree.fixed_point import Magnitudes, choose_scale, combine_measures, measure_gradients
from distboost.tree.gain import Penalty, leaf_weight
from distboost.tree.sampling import RowSample

_QUANTILE_LOSSES = ("reg:absoluteerror", "reg:quantileerror")
_SMOOTH_LOSSES = (
    "reg:squaredlogerror",
    "reg:pseudohubererror",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
    "survival:aft",
)
_MOST_STEPS = 50
_PRECISION = 1e-4  # of the tree's largest leaf
_LONGEST_LOG_STEP = 2.0  # so that no trial overflows

_SEARCH = np.dtype([(name, np.float64) for name in ("value", "lower", "upper", "last_value", "last_g")])


class LineSearch:
    """The driver's half."""

    def __init__(self, context: BoosterContext, inputs: Ref[TreeInput]) -> None:
        self._context, self._cluster, self._penalty = context, context.cluster, context.tree_params().penalty
        self._rows = context.cluster.create(inputs, LineSearchRows)

    def use_first_order(self, outputs: slice) -> Magnitudes:
        """Make the next tree a least-squares fit, by giving it the rows' weights in place of their hessians."""
        magnitudes = combine_measures(self._cluster.map(self._rows, LineSearchRows.use_first_order, outputs))
        self._weight_unit = float(choose_scale(magnitudes.largest, self._context.rows).units[0, 1])
        return magnitudes

    def set_leaves(self, tree: Tree, outputs: slice, largest: np.ndarray, eta: float, sample: RowSample) -> Tree:
        context = self._context
        self._cluster.defer(self._rows, LineSearchRows.find, tree, sample)
        sums = node_sums(context, self._rows, tree, outputs, largest)
        loss = None if context.custom_objective else context.model.params.objective
        if loss in _QUANTILE_LOSSES:
            # The penalties shrink the quantile as they would a Newton step of the same length.
            at_leaves = tree.left < 0
            for column, output in enumerate(range(context.model.outputs)[outputs]):
                sums[at_leaves, column, 0] = (
                    -self._quantiles(np.flatnonzero(at_leaves), output) * sums[at_leaves, column, 1]
                )
        weight = refreshed(tree, sums, self._penalty).weight
        if loss in _SMOOTH_LOSSES:
            weight = np.where(tree.left[:, None] < 0, self._minima(tree, outputs, sums), weight)
        return with_leaves(tree, weight, eta)

    def _minima(self, tree: Tree, outputs: slice, sums: np.ndarray) -> np.ndarray:
        context, objective = self._context, make_objective(self._context.model.params)
        longest = _LONGEST_LOG_STEP if objective.link is EXPONENTIAL else np.inf
        searches = np.zeros(tree.value.shape, _SEARCH)
        searches["lower"][tree.left < 0], searches["upper"][tree.left < 0] = -np.inf, np.inf
        for _ in range(_MOST_STEPS):
            precision = _PRECISION * np.abs(searches["value"]).max()
            if not _secant_steps(searches.reshape(-1), sums.reshape(-1, 2), self._penalty, longest, precision):
                break
            parts = self._cluster.map(
                self._rows, LineSearchRows.try_values, objective, outputs, searches["value"].copy()
            )
            sums = node_sums(context, self._rows, tree, outputs, combine_measures(parts).largest)
        return searches["value"]

    def _quantiles(self, nodes: np.ndarray, output: int) -> np.ndarray:
        """For each leaf, the weighted quantile of its rows' residuals."""
        params = self._context.model.params
        of_levels = params.objective == "reg:quantileerror"

        def weight_below(limits: np.ndarray) -> np.ndarray:
            return np.sum(self._cluster.map(self._rows, LineSearchRows.weight_below, limits), axis=0)

        self._cluster.defer(
            self._rows, LineSearchRows.sort_residuals, output, 0 if of_levels else output, self._weight_unit
        )
        before, through = weight_below(np.stack([nodes << 32, (nodes + 1) << 32]))
        # Slightly less, so that a level of 0.1 is reached by one of ten equal weights.
        level = (params.quantile_alpha[output] if of_levels else 0.5) * (1 - 1e-14)
        wanted = before + np.maximum(((through - before) * level).astype(np.int64), 1)
        return np.where(through > before, select_by_weight(weight_below, wanted, nodes), np.float32(0))


class LineSearchRows(RowLeaves):
    """The workers' half."""

    def __init__(self, tree_input: TreeInput) -> None:
        super().__init__(tree_input.shard)
        tree_input.detach_gradients()
        self._buffer = tree_input.gradients

    def use_first_order(self, outputs: slice) -> np.ndarray:
        """Returns `measure_gradients`."""
        self._buffer[outputs] = self.shard.gradients[outputs]
        self._buffer[outputs, :, 1] = self.shard.row_weights()
        return measure_gradients(self._buffer[outputs])

    def try_values(self, objective: Objective, outputs: slice, values: np.ndarray) -> np.ndarray:
        """Take the gradients at the margins plus `values[leaf, output]`. Returns `measure_gradients`."""
        leaves = self.leaves if self.shard.mask is None else self.leaves[self.shard.mask]

        def fill(rows: ScoredRows, shared: None, gradients: np.ndarray) -> None:
            margins = rows.margins.copy()
            margins[outputs] += np.pad(values, ((0, 1), (0, 0))).T.take(leaves, axis=1)
            objective.fill_gradients(replace(rows, margins=margins), shared, gradients)

        self.gradients = self._buffer
        return fill_gradients(self.shard, fill, None, self._buffer)[:, outputs]

    def sort_residuals(self, output: int, label_column: int, weight_unit: float) -> None:
        """Order the rows by leaf and then by label minus margin."""
        training, keys = self.shard.training, np.empty(len(self.leaves), np.int64)
        assert training.binned.targets.label is not None
        _key_residuals(self.leaves, training.binned.targets.label[label_column], training.values[output], keys)
        self._residuals = WeightedKeys(
            keys, np.ceil(self.shard.row_weights() / np.float64(weight_unit)).astype(np.int64)
        )

    def weight_below(self, limits: np.ndarray) -> np.ndarray:
        return self._residuals.weight_below(limits)


@kernel
def _secant_steps(searches: np.ndarray, sums: np.ndarray, penalty: Penalty, longest: float, precision: float) -> int:
    """Take a secant step towards each minimum, or halve its bracket if that would leave it. Count the open searches."""
    moving = 0
    for i in range(len(searches)):
        search, g, h = searches[i], sums[i, 0], sums[i, 1]
        value = search["value"]
        if search["lower"] == search["upper"]:
            continue
        if value != search["last_value"] and (g - search["last_g"]) / (value - search["last_value"]) > 0.0:
            h = (g - search["last_g"]) / (value - search["last_value"])
        target = leaf_weight(g - h * value, h, penalty, value - longest, value + longest)
        if target > value:
            search["lower"] = value
        else:
            search["upper"] = value
        if target != value and not search["lower"] < target < search["upper"]:
            target = (search["lower"] + search["upper"]) / 2
        search["value"], search["last_value"], search["last_g"] = target, value, g
        if abs(target - value) <= precision:
            search["lower"] = search["upper"] = target
        else:
            moving += 1
    return moving


@kernel
def _key_residuals(leaves: np.ndarray, label: np.ndarray, margins: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = grouped_key(leaves[row], np.float32(label[row] - margins[row]))
