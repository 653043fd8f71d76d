"""Many trees as one set of arrays, since a numpy call for each tree would cost more than its work."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from distboost.data.batch import starts_of
from distboost.model.columns import Ragged
from distboost.model.tree import Tree

_PER_NODE = ("left", "feature", "threshold", "default_left", "value", "weight", "gain", "cover")


@dataclass(frozen=True)
class JoinedTrees:
    """The arrays of `Tree`, laid end to end. `left` counts from its own tree's root. Values and weights are flat."""

    sizes: np.ndarray  # [trees]: the number of nodes
    widths: np.ndarray  # [trees]
    left: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    default_left: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    gain: np.ndarray
    cover: np.ndarray
    set_sizes: np.ndarray  # [nodes]: the number of categories that go right
    categories: np.ndarray

    @staticmethod
    def of(trees: list[Tree]) -> "JoinedTrees":
        """There must be at least one tree."""

        def joined(name: str) -> np.ndarray:
            arrays = list(map(attrgetter(name), trees))
            return np.concatenate(arrays, axis=0 if one_width else None).ravel()  # the first is quicker

        sizes, widths = map(np.array, zip(*[tree.value.shape for tree in trees], strict=True))
        one_width = (widths == widths[0]).all()
        set_sizes = np.delete(np.diff(joined("category_starts")), np.cumsum(sizes + 1)[:-1] - 1)
        arrays = {name: joined(name) for name in (*_PER_NODE, "categories")}
        return JoinedTrees(sizes=sizes, widths=widths, set_sizes=set_sizes, **arrays)

    def trees(self) -> list[Tree]:
        """Views of these arrays. All the trees must have one width."""
        arrays = [getattr(self, name) for name in _PER_NODE]
        arrays[4:6] = (array.reshape(len(self.left), -1) for array in arrays[4:6])
        code_counts = self.sum_by_tree(self.set_sizes)
        # Each tree's first entry takes the running sum back to zero.
        starts = np.cumsum(np.insert(self.set_sizes, self.roots, np.append(0, -code_counts[:-1])), dtype=np.int32)
        categories = Ragged(starts, self.sizes + 1), Ragged(self.categories, code_counts)
        return list(map(Tree, *(Ragged(array, self.sizes) for array in arrays), *categories))

    @cached_property
    def roots(self) -> np.ndarray:
        return starts_of(self.sizes)[:-1]

    @cached_property
    def root_of_node(self) -> np.ndarray:
        return np.repeat(self.roots, self.sizes)

    def sum_by_tree(self, per_node: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_node, self.roots, dtype=np.int64)

    def category_positions(self, nodes: np.ndarray) -> np.ndarray:
        """Where in `categories` the codes of these nodes are, one node after another."""
        sizes = self.set_sizes[nodes]
        positions = np.repeat(starts_of(self.set_sizes)[nodes] - starts_of(sizes)[:-1], sizes)
        positions += np.arange(len(positions))
        return positions

    def parents(self) -> np.ndarray:
        """int32[nodes], counted from each tree's root; -1 at roots and at pruned nodes."""
        parents = np.full(len(self.left), -1, np.int32)
        splits = np.flatnonzero(self.left >= 0)
        roots = self.root_of_node[splits]
        children = self.left[splits] + roots
        parents[children] = parents[children + 1] = splits - roots
        return parents
