"""The tree booster, with the only loop over a round's trees.

Each tree passes these steps, of which only growing is required:

    gradients -> first order (MART) -> new cuts (approx) -> row sampling -> grow -> prune, refresh -> line search (MART)

DART and the GPU differ in how the trees then enter the margins, which is the job of the `PredictionCache`.
"""

from typing import Any, Protocol

import numpy as np

from distboost.boosters.base import BoosterContext, ComputeGradients, GradientBooster
from distboost.boosters.dart import DartCache, has_dropout
from distboost.boosters.mart import LineSearch
from distboost.boosters.prediction_cache import PartitionedCache, PredictionCache
from distboost.boosters.updaters import Updaters
from distboost.data.binned import Bundling, Cuts
from distboost.distributed.cluster import Ref
from distboost.distributed.shard import TreeInput
from distboost.errors import ParameterError
from distboost.model.model import Model
from distboost.model.tree import Tree
from distboost.numerics.randomness import Purpose, stream
from distboost.params.params import Params
from distboost.tree.builder import TreeRequest
from distboost.tree.fixed_point import Magnitudes, choose_scale
from distboost.tree.grower import Grower
from distboost.tree.sampling import ALL_ROWS, RowSample, ShardSampler, sample_by_gradient

_UNUSED_KEY = np.uint64(0)


class TreeGrower(Protocol):
    def grow(self, request: TreeRequest, eta: float) -> Tree: ...


class GBTree(GradientBooster):
    """`tree_method=hist`. The other tree methods override how the grower is made."""

    option = "tree_method=hist"

    def __init__(self, context: BoosterContext) -> None:
        super().__init__(context)
        params = context.model.params
        self.width = context.model.outputs if params.multi_strategy == "multi_output_tree" else 1
        has_groups = context.cuts.categorical.any()
        self._counted_rows = max(params.min_child_samples, params.min_data_per_group if has_groups else 0)
        self.inputs = self.make_inputs()
        self._grower = self.make_grower()
        self._cache = self.make_cache(self._grower)
        self._updaters = Updaters(context) if {"prune", "refresh"} & set(params.updater) else None
        self._line_search = LineSearch(context, self.inputs) if params.boosting_step == "gradient" else None
        by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
        self._samplers = self.make_samplers() if by_gradient and self.builds_histograms else None
        # It saves an exchange, where the margins and the objective will still be the same at the next round's start.
        is_plain = isinstance(self._cache, PartitionedCache) and not context.custom_objective
        self._computes_ahead = is_plain and context.objective.is_replayable and not context.cluster.group.in_process

    @classmethod
    def independent_trees(cls, params: Params, outputs: int) -> int:
        is_plain = cls is GBTree and params.booster == "gbtree" and _only_grows(params) and params.device == "cpu"
        by_class = params.num_parallel_tree == 1 and params.multi_strategy == "one_output_per_tree"
        return outputs if is_plain and by_class and params.sampling_method == "uniform" else 1

    def boost(self, compute_gradients: ComputeGradients) -> None:
        self._cache.begin_round()
        magnitudes, plan = compute_gradients(), self.plan_round()
        # Trees go to the grower together, unless each needs something done before or after it.
        batch = len(plan) if isinstance(self._cache, PartitionedCache) and not self._samplers else 1
        trees: list[Tree] = []
        for first in range(0, len(plan), batch):
            requests = [
                self._request(position, outputs, magnitudes.of(outputs))
                for position, (outputs, _) in enumerate(plan[first : first + batch], first)
            ]
            outputs, eta = plan[first]
            if isinstance(self._cache, PartitionedCache):
                follow_up = self.expect_pass() if first + batch == len(plan) else None
                trees += self._cache.grow_and_add(requests, eta, len(plan), follow_up)
            else:
                trees.append(self._grow_and_adjust(requests[0], outputs, magnitudes.largest[outputs], eta))
        first_outputs = [outputs.start for outputs, _ in plan]
        self._cache.end_round(trees, first_outputs)
        self.context.model.add_round(trees, first_outputs)

    def plan_round(self) -> list[tuple[slice, float]]:
        """For each tree of the next round, its outputs and its share of the learning rate."""
        model = self.context.model
        forest, starts = model.params.num_parallel_tree, range(0, model.outputs, self.width)
        return [
            (slice(start, start + self.width), model.params.eta / forest) for start in starts for _ in range(forest)
        ]

    def make_inputs(self) -> Ref[TreeInput]:
        return self.context.cluster.create(self.context.shards, TreeInput)

    def make_grower(self) -> TreeGrower:
        return self.histogram_grower(self.context.cuts, self.context.bundling)

    def histogram_grower(self, cuts: Cuts, bundling: Bundling) -> Grower:
        context = self.context
        return Grower(
            *(context.cluster, self.inputs, cuts, bundling, context.tree_params()),
            rows=context.rows,
            outputs=self.width,
            builder=context.builder,
            device=context.model.params.device,
        )

    def make_cache(self, grower: TreeGrower) -> PredictionCache:
        model = self.context.model
        if has_dropout(model):
            return DartCache(self.context)
        if isinstance(grower, Grower) and adds_trees_as_grown(model):
            return PartitionedCache(self.context, grower)
        return PredictionCache(self.context)

    def make_samplers(self) -> Ref[Any]:
        return self.context.cluster.create(self.inputs, ShardSampler)

    def update_cuts(self, output: int, magnitudes: Magnitudes) -> None:
        """Called before each tree. `hist` keeps the cuts that the rows were binned with."""

    def _grow_and_adjust(self, request: TreeRequest, outputs: slice, largest: np.ndarray, eta: float) -> Tree:
        tree = self._grower.grow(request, eta)
        if self._updaters:
            tree = self._updaters.apply(tree, outputs, largest, eta)
        if self._line_search:
            tree = self._line_search.set_leaves(tree, outputs, largest, eta, request.row_sample)
        return tree

    def _request(self, position: int, outputs: slice, magnitudes: Magnitudes) -> TreeRequest:
        """Get the shards' `TreeInput` ready for a tree, and describe that tree."""
        context, params = self.context, self.context.model.params
        if self._line_search:
            magnitudes = self._line_search.use_first_order(outputs)
        self.update_cuts(outputs.start, magnitudes)
        place = params.seed, context.model.rounds, position
        sample = RowSample(stream(Purpose.ROWS, *place), float(params.subsample)) if params.subsample < 1 else ALL_ROWS
        if self._samplers:
            magnitudes = sample_by_gradient(context.cluster, self._samplers, outputs, sample, context.training_rows)
            sample = ALL_ROWS
        samples_columns = min(params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode) < 1
        column_key = stream(Purpose.COLUMNS, *place) if samples_columns else _UNUSED_KEY
        typical = magnitudes.typical if self.builds_histograms else None
        scale = choose_scale(magnitudes.largest, context.rows, typical, self._counted_rows)
        return TreeRequest(position, outputs.start, scale, sample, column_key)


class TreeUpdate(GBTree):
    """`process_type=update`: the updaters get the trees of an earlier model, with gradients from those done so far."""

    option = "process_type=update"
    builds_histograms = False

    def plan_round(self) -> list[tuple[slice, float]]:
        model = self.context.model
        earlier = check_update(self.context.updating, model.rounds + 1)
        positions = slice(earlier.trees_before(model.rounds), earlier.round_ends[model.rounds])
        self._trees, outputs = earlier.trees[positions], earlier.tree_outputs[positions]
        return [
            (slice(output, output + tree.width), model.params.eta / outputs.count(output))
            for tree, output in zip(self._trees, outputs, strict=True)
        ]

    def make_grower(self) -> TreeGrower:
        return self

    def grow(self, request: TreeRequest, eta: float) -> Tree:
        return self._trees[request.position]


def adds_trees_as_grown(model: Model) -> bool:
    """Whether nothing happens to a round's trees but that they are grown from the loaded bins, and added."""
    return _only_grows(model.params) and not has_dropout(model)


def _only_grows(params: Params) -> bool:
    return params.updater == ("grow_quantile_histmaker",) and params.boosting_step == "newton"


def check_update(model: Model | None, rounds: int) -> Model:
    """Returns the model, if `process_type=update` can update that many of its rounds."""
    if model is None:
        raise ParameterError("process_type=update needs the model to update, as xgb_model.")
    if model.is_linear or model.tree_weights is not None:
        raise ParameterError("process_type=update needs a gbtree model, not a dart or gblinear one.")
    if rounds > model.rounds:
        raise ParameterError(f"process_type=update adds no rounds: the model has {model.rounds}, not {rounds}.")
    return model
