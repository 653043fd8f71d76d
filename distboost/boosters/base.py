"""What every booster is given, what it needs, and how it gets its gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distboost.boosters.row_passes import GRADIENTS, PassRequest, RowPasses
from distboost.data.binned import Bundling, Cuts
from distboost.data.dataset import Dataset
from distboost.distributed.cluster import Cluster, Ref
from distboost.distributed.memory import MemoryNeeds, estimate_needs
from distboost.distributed.shard import Shard, ShardedRows
from distboost.metrics.base import Metric
from distboost.model.model import Model
from distboost.objectives.base import Objective
from distboost.params.params import Params
from distboost.tree.builder import TreeBuilder
from distboost.tree.fixed_point import Magnitudes
from distboost.tree.gain import TreeParams, make_tree_params
from distboost.tree.grower import FollowUp

_OBJECTIVE_BYTES = {"survival:cox": 160, "rank:": 20, "reg:absoluteerror": 8, "reg:quantileerror": 8}

# Fills every shard's gradients from its margins.
ComputeGradients = Callable[[], Magnitudes]


@dataclass
class BoosterContext:
    model: Model
    cluster: Cluster
    shards: Ref[Shard]
    training: ShardedRows
    rows: int  # of the training data that can have gradients, in the training set or not
    training_rows: int  # those of them that are in the training set, which are fewer for a fold
    cuts: Cuts
    bundling: Bundling
    feature_weights: np.ndarray | None
    objective: Objective
    metrics: Sequence[Metric]
    custom_objective: bool
    updating: Model | None  # for `process_type=update`: the model whose trees are updated
    builder: type[TreeBuilder] = TreeBuilder

    def tree_params(self) -> TreeParams:
        return make_tree_params(self.model.params, self.model.schema, self.feature_weights)


class GradientBooster(ABC):
    """A way to add rounds. It is made anew after a worker is lost, so all that must last belongs in the model."""

    option: ClassVar[str]  # the parameter that chooses it, for messages
    takes_categories = True
    needs_one_worker = False
    builds_histograms = True
    needs_memory = False  # for all rows at once
    # For each stored value of dense and of sparse data, the bytes that it needs beyond the bins of `hist`.
    extra_dense_bytes = extra_sparse_bytes = 0

    def __init__(self, context: BoosterContext) -> None:
        self.context = context
        rules = context.objective, context.metrics, context.model.params.device == "cpu"
        self._passes = context.cluster.create_per_worker(context.shards, RowPasses, *rules)
        if context.cluster.group.in_process:
            context.cluster.defer(context.shards, Shard.note_on_driver)
        self._computes_ahead = False
        # Another run on the same rows would overwrite them, so they are kept with the round and the cluster's turn.
        self._gradients_ahead: tuple[tuple[int, int], list[np.ndarray]] | None = None
        # The pass that followed the last round is expected after the next one too, and may ride on its exchange.
        self._usual_pass: PassRequest | None = None
        self._pass_ahead: tuple[tuple[int, int], FollowUp | None] | None = None

    @staticmethod
    def bins_to_load(params: Params) -> int:
        """For each feature. A booster that reads raw values asks for none."""
        return params.max_bin

    @classmethod
    def independent_trees(cls, params: Params, outputs: int) -> int:
        """How many of a round's trees threads could grow side by side, if the rows were one shard."""
        return 1

    @classmethod
    def memory_needs(cls, params: Params, datasets: Sequence[Dataset], outputs: int, fold: bool = False) -> MemoryNeeds:
        """The first data set is the one that is trained on, or with `fold` that a fold of is."""
        training, needs = datasets[0], estimate_needs(datasets, outputs, cls.bins_to_load(params))
        extra = cls.extra_sparse_bytes if training.sparse else cls.extra_dense_bytes
        evaluated = max((each.rows for each in datasets[1:]), default=training.rows)
        working = extra * training.entries + _working_bytes(
            params, outputs, fold, training.rows, needs.all_rows, evaluated
        )
        return needs._replace(
            working=working,
            histogram=needs.histogram * (outputs if params.multi_strategy == "multi_output_tree" else 1),
            nodes=min(2 ** min(params.max_depth or 30, 30) // 4, params.max_leaves or 2**30) + 1,
            in_memory_only=cls.option if cls.needs_memory else "device=cuda" if params.device != "cpu" else "",
        )

    def compute_gradients(self) -> list[np.ndarray]:
        """Returns `measure_gradients` of each shard."""
        context, model = self.context, self.context.model
        ahead, self._gradients_ahead = self._gradients_ahead, None
        if ahead and ahead[0] == (model.rounds, context.cluster.turns):
            return ahead[1]
        prepared = context.objective.prepare(context.training, model.rounds, model.objective_state)
        return [measures for (measures,) in self._run_passes(GRADIENTS, prepared)]

    def evaluate(self, sets: Sequence[ShardedRows], goes_on: bool) -> list[list[float]]:
        """Each metric on each set, in one exchange. If the run `goes_on`, the next gradients may ride on it."""
        context, metrics = self.context, self.context.metrics
        ahead = goes_on and self._computes_ahead
        by_shard = self._run_passes(PassRequest(tuple([data.subset for data in sets]), ahead), None)
        by_pass = map(list, zip(*by_shard, strict=True))
        values = [[metric.finalize(next(by_pass), data) for metric in metrics] for data in sets]
        if ahead:
            self._gradients_ahead = (context.model.rounds, context.cluster.turns), next(by_pass)
        return values

    def expect_pass(self) -> FollowUp | None:
        """Call it before a round's last trees are grown."""
        usual = self._usual_pass if self._computes_ahead else None
        follow_up = usual and FollowUp(self._passes, RowPasses.run, (usual, None))
        self._pass_ahead = (self.context.model.rounds + 1, self.context.cluster.turns), follow_up
        return follow_up

    def _run_passes(self, request: PassRequest, prepared: Any) -> list[list[Any]]:
        cluster = self.context.cluster
        if self._pass_ahead:
            (moment, follow_up), expected = self._pass_ahead, self._usual_pass
            self._pass_ahead, self._usual_pass = None, request
            is_current = moment == (self.context.model.rounds, cluster.turns)
            if follow_up and follow_up.results and is_current and request == expected:
                return cluster.in_shard_order(follow_up.results)
        return cluster.in_shard_order(cluster.map(self._passes, RowPasses.run, request, prepared))

    @abstractmethod
    def boost(self, compute_gradients: ComputeGradients) -> None:
        """Add a round to the margins and, as the last step and with no exchange after it, to the model."""


def _working_bytes(params: Params, outputs: int, fold: bool, training: int, all_rows: int, evaluated: int) -> int:
    """Beyond the targets, margins and gradients of so many rows. The sizes are measured peaks."""
    dart, mart = params.booster == "dart", params.boosting_step == "gradient"
    backs_up = dart or outputs * params.num_parallel_tree > 1
    row = next((size for name, size in _OBJECTIVE_BYTES.items() if params.objective.startswith(name)), 0)
    row += (8 * outputs + (68 if params.objective in ("reg:absoluteerror", "reg:quantileerror") else 16)) * mart
    row += (8 * outputs + 6) * (params.sampling_method == "gradient_based")
    row += 16 * ("refresh" in params.updater) + 16 * outputs * fold
    sorts = any(name.startswith("auc") for name in params.eval_metric or ())
    return row * training + (16 * dart + 8 * backs_up) * outputs * all_rows + 20 * sorts * evaluated
