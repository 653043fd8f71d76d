"""Many trees as one set of arrays, since a numpy call for each tree would cost more than its work."""

from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from distboost.data.batch import starts_of
from distboost.model.tree import Tree

_PER_NODE = ("left", "feature", "threshold", "default_left", "value", "weight", "gain", "cover")
_VECTORS = ("value", "weight")
_FIELDS = tuple(field.name for field in fields(Tree))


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
        """There must be at least one tree. The arrays may be the trees' own, and so must not be changed."""
        if type(first := trees[0]) is _LazyTree:
            places = range(first.position, first.position + len(trees))
            if all(
                type(t) is _LazyTree and t.joined is first.joined and t.position == p
                for t, p in zip(trees, places, strict=True)
            ):
                return first.joined.between(places.start, places.stop)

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
        trees: list[Tree] = [object.__new__(_LazyTree) for _ in range(len(self.sizes))]
        for position, tree in enumerate(trees):
            vars(tree).update(joined=self, position=position)
        return trees

    def between(self, first: int, last: int) -> "JoinedTrees":
        """Views of a range of the trees. All the trees must have one width."""
        nodes = slice(self._node_bounds[first], self._node_bounds[last])
        values = slice(nodes.start * self.width, nodes.stop * self.width)
        arrays = {name: getattr(self, name)[values if name in _VECTORS else nodes] for name in _PER_NODE}
        return JoinedTrees(
            sizes=self.sizes[first:last],
            widths=self.widths[first:last],
            set_sizes=self.set_sizes[nodes],
            categories=self.categories[self._category_bounds[first] : self._category_bounds[last]],
            **arrays,
        )

    @cached_property
    def width(self) -> int:
        return int(self.widths[0])

    @cached_property
    def _node_bounds(self) -> list[int]:
        return starts_of(self.sizes).tolist()

    @cached_property
    def _category_bounds(self) -> list[int]:
        return starts_of(self.sum_by_tree(self.set_sizes)).tolist()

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


class _LazyTree(Tree):
    """A tree whose arrays are cut out of the joined ones on first use. Predicting and saving never need them."""

    joined: JoinedTrees
    position: int

    @property
    def width(self) -> int:
        return self.joined.width

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in _FIELDS:
            raise AttributeError(name)
        own = self.joined.between(self.position, self.position + 1)
        arrays = {name: getattr(own, name) for name in (*_PER_NODE, "categories")}
        arrays |= {name: arrays[name].reshape(-1, self.width) for name in _VECTORS}
        vars(self).update(arrays, category_starts=starts_of(own.set_sizes).astype(np.int32))
        return vars(self)[name]

    def __new__(cls, **arrays: np.ndarray) -> Any:
        """`dataclasses.replace` calls the class, and gets a plain tree."""
        return Tree(**arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the other trees."""
        return Tree, tuple(getattr(self, name) for name in _FIELDS)
