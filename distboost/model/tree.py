"""A finished tree, as flat arrays."""

from dataclasses import dataclass

import numpy as np

# Category codes are below this, so that float32 holds them exactly.
CATEGORY_LIMIT = 2**24


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root, children come after their parent, and a right child follows its left sibling.

    A row goes left if its value is below the threshold or, at a categorical split, if its code is not listed. Trees
    never change once made, so models share them. Nodes that XGBoost pruned stay, as leaves without a parent, so that
    the others keep their numbers.
    """

    left: np.ndarray  # int32[nodes], -1 at leaves
    feature: np.ndarray  # int32[nodes], 0 at leaves
    threshold: np.ndarray  # float32[nodes], 0 at leaves and at categorical splits
    default_left: np.ndarray  # bool[nodes]: where missing values go
    # The width is 1, or the number of outputs for a tree with vector leaves.
    value: np.ndarray  # float32[nodes, width]: what a leaf adds to the margin, with the learning rate; 0 at splits
    weight: np.ndarray  # float32[nodes, width]: XGBoost's `base_weights`
    gain: np.ndarray  # float32[nodes], 0 at leaves
    cover: np.ndarray  # float32[nodes]: the sum of hessians
    category_starts: np.ndarray  # int32[nodes + 1]; a node is a categorical split if its range is not empty
    categories: np.ndarray  # int32: the codes that go right, ascending within a node

    @property
    def width(self) -> int:
        return self.value.shape[1]

    @property
    def has_statistics(self) -> bool:
        """XGBoost before 3.2 stores no gain or cover with vector leaves. They are zeros here."""
        return self.width == 1 or bool(self.cover.any())

    def right_categories(self, node: int) -> np.ndarray:
        """The category codes that go right at a node."""
        return self.categories[self.category_starts[node] : self.category_starts[node + 1]]

    def reordered(self, order: np.ndarray | list[int], categories: list[np.ndarray]) -> "Tree":
        """A tree whose node i is this one's `order[i]`, with `categories[order[i]]`. `left` is not renumbered."""
        per_node = ("left", "feature", "threshold", "default_left", "value", "weight", "gain", "cover")
        return Tree(
            category_starts=np.cumsum([0, *(len(categories[node]) for node in order)], dtype=np.int32),
            categories=np.concatenate([categories[node] for node in order]),
            **{name: getattr(self, name)[order] for name in per_node},
        )
