"""The `gradient_booster` of a model file: its trees and their rounds, DART's weights, or the linear model."""

from typing import Any

import numpy as np

from distboost.errors import ModelError
from distboost.model.columns import Columns
from distboost.model.document import Document, count, floats, integers, member
from distboost.model.model import Model
from distboost.model.schema_format import write_categories
from distboost.model.tree_format import read_trees

MAX_LINEAR_ROUNDS = 10_000_000


def write_booster(model: Model, trees: bytes) -> Document:
    """`trees` is a placeholder for the list of trees."""
    if model.is_linear:
        model = model.copy()
        model.share_base_score()
        weights = model.coefficients().ravel()
        return {"model": {"boosted_rounds": model.rounds, "weights": weights}, "name": "gblinear"}
    sizes = {"num_parallel_tree": str(model.params.num_parallel_tree), "num_trees": str(len(model.trees))}
    content = {
        "cats": write_categories(model.schema),
        "gbtree_model_param": sizes,
        "iteration_indptr": [0, *model.round_ends],
        "tree_info": [int(output) for output in model.tree_outputs],
        "trees": trees,
    }
    booster = {"model": content, "name": "gbtree"}
    if model.tree_weights is None:
        return booster
    if any(tree.width > 1 for tree in model.trees):
        # Before 3.3, XGBoost's DART adds only the first value of a vector leaf. Only those versions refuse this name.
        booster["name"] = "dart"
    # XGBoost 3.3 and 3.4 each keep the weights where earlier versions ignore them. All read this older layout.
    return {"gbtree": booster, "name": "dart", "weight_drop": model.tree_weights.tolist()}


class StoredBooster:
    """Reads in two steps, because the model's schema and parameters come partly from here."""

    def __init__(self, document: Document) -> None:
        self.name = member(document, "name", str)
        if self.name not in ("gbtree", "dart", "gblinear"):
            raise ModelError(f"the booster {self.name!r} is unknown")
        self._content = member(member(document, "gbtree", dict) if self.name == "dart" else document, "model", dict)
        # DART's weights are beside the model until XGBoost 3.3, whatever the booster's name, and inside it from 3.4.
        self._dropout = self._content if "weight_drop" in self._content else document
        self._sizes = member(self._content, "gbtree_model_param", dict, {})
        self.categories = member(self._content, "cats", dict, {})

    def params(self) -> dict[str, str | int]:
        if self.name == "gblinear":
            return {"booster": self.name}
        params: dict[str, str | int] = {"booster": "dart" if "weight_drop" in self._dropout else self.name}
        if self._parallel_trees() != 1:
            params["num_parallel_tree"] = self._parallel_trees()
        if (trees := self._trees()) and count(member(trees[0], "tree_param", dict), "size_leaf_vector", 1) > 1:
            params["multi_strategy"] = "multi_output_tree"
        return params

    def fill(self, model: Model) -> None:
        if self.name == "gblinear":
            self._fill_linear(model)
            return
        documents = self._trees()
        if count(self._sizes, "num_trees") != len(documents):
            raise ModelError(f"it holds {len(documents):,} trees, but 'num_trees' says otherwise")
        model.trees = read_trees(documents, model.schema.feature_count, model.outputs)
        model.tree_outputs = integers(self._content, "tree_info", len(documents)).tolist()
        if wrong := [
            output
            for tree, output in zip(model.trees, model.tree_outputs, strict=True)
            if output and not 0 <= output <= model.outputs - tree.width
        ]:
            raise ModelError(f"a tree adds to output {wrong[0]}, but the model has {model.outputs}")
        model.round_ends = self._round_ends(model)
        if self.name == "dart" or "weight_drop" in self._dropout:
            model.tree_weights = floats(self._dropout, "weight_drop", len(documents), finite=True)

    def _trees(self) -> list[Any] | Columns:
        trees = self._content.get("trees")
        return trees if isinstance(trees, Columns) else member(self._content, "trees", list)

    def _fill_linear(self, model: Model) -> None:
        rounds = count(self._content, "boosted_rounds", 1, most=MAX_LINEAR_ROUNDS)
        shape = (model.schema.feature_count + 1, model.outputs)
        model.linear_weights = floats(self._content, "weights", shape[0] * shape[1], finite=True).reshape(shape)
        model.round_ends = [0] * rounds
        model.base_score = np.full_like(model.base_score, model.base_score[0])  # XGBoost reads the first one only

    def _round_ends(self, model: Model) -> list[int]:
        if "iteration_indptr" in self._content:
            bounds = integers(self._content, "iteration_indptr").tolist()
        else:
            bounds = list(range(0, len(model.trees) + 1, model.outputs * self._parallel_trees()))
        if bounds[:1] != [0] or bounds[-1] != len(model.trees) or bounds != sorted(bounds):
            raise ModelError(f"its rounds do not add up to its {len(model.trees):,} trees")
        return bounds[1:]

    def _parallel_trees(self) -> int:
        return max(count(self._sizes, "num_parallel_tree", 1), 1)
