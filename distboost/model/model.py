"""All that a model file holds."""

from dataclasses import dataclass, field

import numpy as np

from distboost.data.schema import Schema
from distboost.model.tree import Tree
from distboost.params import Params


@dataclass(eq=False)
class Model:
    schema: Schema
    params: Params
    base_score: np.ndarray  # float32[outputs], in XGBoost's meaning: the objective turns it into the starting margin
    trees: list[Tree] = field(default_factory=list)
    tree_outputs: list[int] = field(default_factory=list)  # the output that each tree adds to; 0 for vector leaves
    round_ends: list[int] = field(default_factory=list)  # the number of trees after each round
    tree_weights: np.ndarray | None = None  # DART's float32[trees]; replaced, never changed in place
    linear_weights: np.ndarray | None = None  # gblinear's float32[features + 1, outputs], with the biases last; likewise
    objective_state: dict[str, np.ndarray] = field(default_factory=dict)  # what an objective learns between rounds
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        return len(self.base_score)

    @property
    def rounds(self) -> int:
        return len(self.round_ends)

    def add_round(self, trees: list[Tree], outputs: list[int]) -> None:
        """Append one round. A round of the linear booster has no trees."""
        self.trees += trees
        self.tree_outputs += outputs
        self.round_ends.append(len(self.trees))
