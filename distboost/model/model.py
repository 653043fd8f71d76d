"""All that a model file holds."""

import copy
import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from distboost.data.schema import Schema
from distboost.errors import ModelError
from distboost.model.tree import Tree
from distboost.model.value_codes import with_missing_left
from distboost.params import Params

# Attributes with this prefix are distboost's own, and are hidden from users.
OWN_PREFIX = "distboost."
# The rounds after which a linear model met its `tolerance`.
CONVERGED = OWN_PREFIX + "converged"
# The metrics of each round, as JSON.
HISTORY = OWN_PREFIX + "history"


@dataclass(eq=False)
class Model:
    schema: Schema
    params: Params
    base_score: np.ndarray  # float32[outputs], in XGBoost's meaning: the objective turns it into the starting margin
    trees: list[Tree] = field(default_factory=list)
    tree_outputs: list[int] = field(default_factory=list)  # the output that each tree adds to; 0 for vector leaves
    round_ends: list[int] = field(default_factory=list)  # the number of trees after each round
    tree_weights: np.ndarray | None = None  # DART's float32[trees]; replaced, never changed in place
    linear_weights: np.ndarray | None = None  # gblinear's float32[features + 1, outputs], biases last; also replaced
    objective_state: dict[str, np.ndarray] = field(default_factory=dict)  # what an objective learns between rounds
    attributes: dict[str, str] = field(default_factory=dict)
    starts_from_gaps: bool = False  # for linear expectiles of format 1, whose outputs start at different margins

    @property
    def outputs(self) -> int:
        return len(self.base_score)

    @property
    def rounds(self) -> int:
        return len(self.round_ends)

    @property
    def is_linear(self) -> bool:
        return self.linear_weights is not None or (self.params.booster == "gblinear" and not self.trees)

    @property
    def has_one_base_score(self) -> bool:
        return bool((self.base_score == self.base_score[0]).all())

    @property
    def mutable_weights(self) -> np.ndarray | None:
        """DART's tree weights or the linear coefficients: later rounds change them, so slicing cannot restore them."""
        return self.linear_weights if self.is_linear else self.tree_weights

    def coefficients(self) -> np.ndarray:
        """`linear_weights`, which are zeros before the first round."""
        if self.linear_weights is None:
            return np.zeros((self.schema.feature_count + 1, self.outputs), np.float32)
        return self.linear_weights

    def share_base_score(self) -> None:
        """XGBoost starts all outputs of a linear model from the first base score. Put the differences in the biases."""
        if not self._shares_start():
            weights, start = self.coefficients().copy(), self.start_margins()
            self.base_score, self.starts_from_gaps = np.full_like(self.base_score, self.base_score[0]), False
            weights[-1] += start - self.start_margins()
            self.linear_weights = weights
            if self.params.base_score:
                self.params = self.params.updated({"base_score": self.params.base_score[0]}, warn=False)

    def start_margins(self) -> np.ndarray:
        """float32[outputs]: the margins before the first round."""
        from distboost.objectives.registry import make_objective  # imports numba, which reading a file does not need

        start = make_objective(self.params).start_margin(self.base_score)
        # XGBoost's linear model gives the first margin to all outputs, even where they are gaps between expectiles.
        return np.full_like(start, start[0]) if self._shares_start() else start

    def _shares_start(self) -> bool:
        return self.is_linear and self.has_one_base_score and not self.starts_from_gaps

    def check_outputs(self, params: Params) -> None:
        """Refuse parameters whose objective has another number of outputs."""
        alphas = {"reg:quantileerror": params.quantile_alpha, "reg:expectileerror": params.expectile_alpha}
        expected = len(alphas[params.objective]) if params.objective in alphas else params.num_class
        if self.outputs != expected and (expected > 1 or params.objective.startswith("multi:")):
            raise ModelError(f"{params.objective} is set up for {expected} outputs, but the model has {self.outputs}.")

    def check_statistics(self, user: str) -> None:
        if not all(tree.has_statistics for tree in self.trees):
            raise ModelError(
                f"{user} needs the gain and cover of each node, which XGBoost before 3.2 does not store with vector "
                "leaves. Train the model again to get them."
            )

    def feature_name(self, feature: int) -> str:
        return self.schema.name(feature)

    def trees_before(self, round_index: int) -> int:
        return self.round_ends[round_index - 1] if round_index else 0

    def copy(self) -> "Model":
        """An independent model, which shares the immutable trees."""
        return Model(
            **{name: copy.copy(part) if type(part) in (list, dict) else part for name, part in vars(self).items()}
        )

    def select_rounds(self, rounds: range) -> "Model":
        """A model of some rounds, without the attributes that describe the whole run."""
        spans = [range(self.trees_before(index), self.round_ends[index]) for index in rounds]
        chosen = [position for span in spans for position in span]
        return replace(
            self,
            trees=[self.trees[position] for position in chosen],
            tree_outputs=[self.tree_outputs[position] for position in chosen],
            round_ends=list(itertools.accumulate(map(len, spans))),
            tree_weights=None if self.tree_weights is None else self.tree_weights[chosen],
            objective_state=dict(self.objective_state),
            attributes={
                key: text for key, text in self.user_attributes().items() if key not in ("best_iteration", "best_score")
            },
        )

    def as_it_was(self, rounds: int, weights: np.ndarray | None) -> "Model":
        """After so many rounds, when these were its `mutable_weights`."""
        model = self.select_rounds(range(rounds))
        model.attributes = self.user_attributes()
        if weights is not None and self.is_linear:
            model.linear_weights = weights.reshape(-1, self.outputs)
        else:
            model.tree_weights = weights
        return model

    def user_attributes(self) -> dict[str, str]:
        return {key: text for key, text in self.attributes.items() if not key.startswith(OWN_PREFIX)}

    def add_round(self, trees: list[Tree], outputs: list[int]) -> None:
        """Append one round. A round of the linear booster has no trees."""
        self.trees += [with_missing_left(self.schema, tree) for tree in trees]
        self.tree_outputs += outputs
        self.round_ends.append(len(self.trees))
