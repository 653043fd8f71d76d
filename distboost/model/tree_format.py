"""Trees in XGBoost's file layout. Reading checks everything that the kernels rely on, since they check nothing.

Both directions work on many trees at once.
"""

import itertools
import weakref
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import starts_of
from distboost.errors import ModelError
from distboost.model.columns import Columns, Ragged
from distboost.model.document import ENCODINGS, INT32_MAX, counts, float_lists, integer_lists, objects
from distboost.model.joined_trees import JoinedTrees
from distboost.model.tree import CATEGORY_LIMIT, Tree

# XGBoost's values for the root's parent, and for the feature of a pruned node.
_NO_PARENT = _PRUNED = INT32_MAX
_TREES_PER_CHUNK = 512


def _write_trees(trees: JoinedTrees, first: int, feature_count: str) -> Columns:
    """The trees must have one width. `first` is the position of the first."""
    count, width, roots = len(trees.sizes), trees.width, trees.roots
    leaf = trees.left < 0
    parents = trees.parents()
    pruned = parents < 0
    pruned[roots] = False
    parents = np.maximum(parents, 0)
    parents[roots] = _NO_PARENT if width == 1 else -1
    right = trees.left + ~leaf
    weight, vector_leaves = trees.weight, {}
    if width > 1:
        leaves, in_leaf = trees.sum_by_tree(leaf), np.repeat(leaf, width)
        right[leaf] = np.arange(leaves.sum()) - np.repeat(starts_of(leaves)[:-1], leaves)
        weight = np.where(in_leaf, trees.value, weight)  # XGBoost before 3.2 takes vector leaves from here
        vector_leaves["leaf_weights"] = Ragged(trees.value[in_leaf], leaves * width)
    marked = trees.set_sizes > 0
    categorical, sets, codes = np.flatnonzero(marked), trees.sum_by_tree(marked), trees.sum_by_tree(trees.set_sizes)
    set_sizes = trees.set_sizes[categorical].astype(np.int64)
    per_node = partial(Ragged, sizes=trees.sizes)
    block: dict[str, Any] = {
        "num_deleted": list(map(str, trees.sum_by_tree(pruned).tolist())),
        "num_feature": [feature_count] * count,
        "num_nodes": list(map(str, trees.sizes.tolist())),
        "size_leaf_vector": [str(width)] * count,
    }
    members: dict[str, Any] = {
        "base_weights": Ragged(weight, trees.sizes * width),
        "categories": Ragged(trees.categories, codes),
        "categories_nodes": Ragged((categorical - np.repeat(roots, sets)).astype(np.int32), sets),
        "categories_segments": Ragged(starts_of(set_sizes)[:-1] - np.repeat(starts_of(codes)[:-1], sets), sets),
        "categories_sizes": Ragged(set_sizes, sets),
        "default_left": per_node((pruned | (trees.default_left & ~leaf)).view(np.uint8)),
        "id": list(range(first, first + count)),
        "left_children": per_node(trees.left),
        "loss_changes": per_node(trees.gain),
        "parents": per_node(parents),
        "right_children": per_node(right),
        "split_conditions": per_node(np.where(leaf, trees.value, trees.threshold) if width == 1 else trees.threshold),
        "split_indices": per_node(np.where(pruned, _PRUNED, trees.feature)),
        "split_type": per_node(marked.view(np.uint8)),
        "sum_hessian": per_node(trees.cover),
        "tree_param": Columns(count, block),
    }
    return Columns(count, members | vector_leaves)


def read_trees(documents: list[Any] | Columns, feature_count: int, outputs: int) -> list[Tree]:
    try:
        return _read_together(Columns.of(documents), 0, feature_count, outputs) if documents else []
    except ModelError:
        pass  # One tree at a time finds the first that is at fault, and also reads trees that differ in their layout.
    trees = []
    for position, document in enumerate(documents):
        try:
            trees += _read_together(Columns.of([document]), position, feature_count, outputs)
        except ModelError as error:
            raise ModelError(f"in tree {position}, {error}") from None
    return trees


def _read_together(stored: Columns, first: int, feature_count: int, outputs: int) -> list[Tree]:
    if (counts(stored, "id") != np.arange(first, first + len(stored))).any():
        raise ModelError("its id is not its position")
    block = objects(stored, "tree_param")
    sizes, widths = counts(block, "num_nodes"), np.maximum(counts(block, "size_leaf_vector", 1), 1)
    if not sizes.all():
        raise ModelError("it has no nodes")
    if (width := int(widths[0])) not in (1, outputs) or (widths != width).any():
        raise ModelError(f"its leaves have {width} values, but the model has {outputs} outputs")
    left, right, feature = (
        integer_lists(stored, key, sizes).values for key in ("left_children", "right_children", "split_indices")
    )
    split, bounds = left != -1, starts_of(sizes)
    disordered = _check_children(left, right, feature == _PRUNED, np.flatnonzero(split), bounds)
    feature = feature * split
    if split.any() and not 0 <= feature.min() <= feature.max() < feature_count:
        raise ModelError(f"it splits on a feature outside the model's {feature_count:,}")
    conditions = float_lists(stored, "split_conditions", sizes).values
    weight = float_lists(stored, "base_weights", sizes * width).values
    value = conditions if width == 1 else _vector_leaves(stored, right * ~split, sizes, width, weight)
    value = _only_where(~split if width == 1 else np.repeat(~split, width), value)
    set_sizes, categories = _read_categories(stored, split, bounds)
    threshold = _only_where(split & (set_sizes == 0), conditions)
    if np.isnan(threshold).any() or not np.isfinite(value).all():
        raise ModelError("a threshold is not a number, or a leaf is not finite")
    gain, cover = _read_statistics(stored, sizes, width)
    trees = JoinedTrees(
        sizes=sizes,
        widths=widths,
        left=left.astype(np.int32, copy=False),
        feature=feature.astype(np.int32, copy=False),
        threshold=threshold,
        default_left=split & (integer_lists(stored, "default_left", sizes).values != 0),
        value=value,
        weight=weight,
        gain=_only_where(split, gain),
        cover=cover,
        set_sizes=set_sizes,
        categories=categories,
    ).trees()
    for position in disordered:
        trees[position] = _renumbered(trees[position], right[bounds[position] : bounds[position + 1]])
    return trees


def _only_where(kept: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`np.where(kept, numbers, 0)` for float32, without its mispredicted branches."""
    return (numbers.view(np.int32) * kept).view(np.float32)


def _check_children(
    left: np.ndarray, right: np.ndarray, pruned: np.ndarray, splits: np.ndarray, bounds: np.ndarray
) -> list[int]:
    """Returns the trees whose nodes are not in the order that `Tree` needs."""
    sizes, split_counts = np.diff(bounds), np.diff(np.searchsorted(splits, bounds))
    children = np.stack([left[splits], right[splits]])
    if (children <= 0).any() or (children >= np.repeat(sizes, split_counts)).any():
        raise ModelError("a node's child is out of range")
    children = children + np.repeat(bounds[:-1], split_counts)
    expected, has_parent = ~pruned, np.zeros_like(pruned)
    expected[bounds[:-1]], has_parent[children] = False, True
    if (has_parent != expected).any() or np.count_nonzero(expected) != children.size or pruned[splits].any():
        raise ModelError("a node has no parent, or several")
    disordered = splits[(children[1] != children[0] + 1) | (children[0] <= splits)]
    return sorted(set((np.searchsorted(bounds, disordered, side="right") - 1).tolist()))


def _vector_leaves(stored: Columns, rows: np.ndarray, sizes: np.ndarray, width: int, weight: np.ndarray) -> np.ndarray:
    if "leaf_weights" not in stored.members:  # before XGBoost 3.2
        return weight
    table = float_lists(stored, "leaf_weights")
    leaves, rest = np.divmod(table.sizes, width)
    if rest.any() or (rows < 0).any() or (rows >= np.repeat(leaves, sizes)).any():
        raise ModelError("a leaf has no row in 'leaf_weights'")
    return table.values.reshape(-1, width)[rows + np.repeat(starts_of(leaves)[:-1], sizes)].ravel()


def _read_statistics(stored: Columns, sizes: np.ndarray, width: int) -> list[np.ndarray]:
    keys = ("loss_changes", "sum_hessian")
    if width > 1 and stored.members.keys().isdisjoint(keys):  # before XGBoost 3.2
        return [np.zeros(sizes.sum(), np.float32) for _ in keys]
    return [float_lists(stored, key, sizes).values for key in keys]


def _read_categories(stored: Columns, split: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of each node's set, and the codes."""
    set_sizes, no_codes = np.zeros(len(split), np.int32), np.zeros(0, np.int32)
    if "split_type" not in stored.members:
        return set_sizes, no_codes
    if not len(marked := np.flatnonzero(integer_lists(stored, "split_type", np.diff(bounds)).values != 0)):
        return set_sizes, no_codes
    nodes, lists = integer_lists(stored, "categories_nodes"), integer_lists(stored, "categories")
    starts, sizes = (
        integer_lists(stored, key, nodes.sizes).values for key in ("categories_segments", "categories_sizes")
    )
    first_sets, codes = np.searchsorted(marked, bounds), lists.values
    if (nodes.sizes != np.diff(first_sets)).any() or (
        nodes.values != marked - np.repeat(bounds[:-1], nodes.sizes)
    ).any():
        raise ModelError("'categories_nodes' and 'split_type' disagree")
    set_starts, first_codes = starts_of(sizes), starts_of(lists.sizes)
    if (
        not 0 < sizes.min() <= sizes.max() <= len(codes)
        or (set_starts[first_sets] != first_codes).any()
        or (starts != set_starts[:-1] - np.repeat(first_codes[:-1], nodes.sizes)).any()
    ):
        raise ModelError("its category ranges do not cover 'categories'")
    if not 0 <= codes.min() <= codes.max() < CATEGORY_LIMIT:
        raise ModelError("a category code is out of range")
    ascending = codes[1:] > codes[:-1]
    ascending[set_starts[1:-1] - 1] = True
    if ascending.all() and split[marked].all():
        set_sizes[marked] = sizes
        return set_sizes, codes.astype(np.int32, copy=False)
    owners, codes = np.divmod(np.unique(np.repeat(marked, sizes) * CATEGORY_LIMIT + codes), CATEGORY_LIMIT)
    owners, codes = owners[split[owners]], codes[split[owners]]  # a pruned split may still be marked as categorical
    return np.bincount(owners, minlength=len(split)).astype(np.int32), codes.astype(np.int32)


def _renumbered(tree: Tree, right: np.ndarray) -> Tree:
    """Renumber a tree level by level. Models converted from other libraries may have any order of nodes."""
    order = [0]
    for node in order:  # ends, because no node has two parents
        if tree.left[node] >= 0:
            order += [tree.left[node], right[node]]
    if len(order) != 2 * np.count_nonzero(tree.left >= 0) + 1:
        raise ModelError("its nodes form a cycle")
    split = tree.left[order] >= 0
    reordered = tree.reordered(order, [tree.right_categories(node) for node in range(len(tree.left))])
    return replace(reordered, left=np.where(split, 2 * np.cumsum(split) - 1, -1).astype(np.int32))


class _EncodedTrees(NamedTuple):
    context: tuple[str, int, str]  # what else the bytes depend on: the format, the position and the feature count
    rest: list[Tree]  # the trees after the first
    encoded: bytes


# Keyed by first tree rather than by model, since each checkpoint is another copy of the model.
_encoded: weakref.WeakKeyDictionary[Tree, _EncodedTrees] = weakref.WeakKeyDictionary()


def encode_trees(trees: list[Tree], file_format: str, feature_count: str) -> list[bytes]:
    """The encoded list of trees. Its chunks are cached, so saving a growing model encodes only its new trees."""
    encoding = ENCODINGS[file_format]
    chunks, first = [encoding.list_start(len(trees))], 0
    while first < len(trees):
        context, chunk = (file_format, first, feature_count), _encoded.get(trees[first])
        if chunk is None or chunk.context != context or chunk.rest != trees[first + 1 : first + 1 + len(chunk.rest)]:
            new = trees[first : first + _TREES_PER_CHUNK]
            items: list[bytes] = []
            position = first
            for _, same_width in itertools.groupby(new, attrgetter("width")):
                columns = _write_trees(JoinedTrees.of(list(same_width)), position, feature_count)
                items += encoding.encode_items(columns)
                position += len(columns)
            chunk = _encoded[new[0]] = _EncodedTrees(
                context, new[1:], encoding.separator.join([b"", *items] if first else items)
            )
        chunks.append(chunk.encoded)
        first += 1 + len(chunk.rest)
    return [*chunks, encoding.list_end]
