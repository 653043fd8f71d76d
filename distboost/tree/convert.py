"""Between the node table of a growing tree, which refers to bins, and a finished `Tree`, which refers to values."""

import numpy as np

from distboost.data.binned import MAX_BINS, Bundling, Cuts
from distboost.jit import formula, kernel, signed
from distboost.model.tree import Tree
from distboost.numerics.elementary import clip_to_float32
from distboost.numerics.intrinsics import trailing_zeros
from distboost.tree.fixed_point import GradientScale
from distboost.tree.frontier import (
    CODES_GO_LEFT,
    DEFAULT_LEFT,
    FEATURE,
    POSITION,
    SUMS,
    Frontier,
    Nodes,
    codes_start,
    gain_of,
    is_split,
    make_nodes,
)
from distboost.tree.gain import Penalty, leaf_weight


def export_tree(frontier: Frontier, cuts: Cuts, penalty: Penalty, units: np.ndarray, eta: float) -> Tree:
    export = TreeExport(int(frontier.state["committed"][0]), len(units))
    export.fill(frontier, cuts, penalty, GradientScale(units, False, 0.0), np.float64(eta))
    tree = export.take(frontier, cuts)
    assert tree is not None
    return tree


class TreeExport:
    """Room in which a kernel writes a tree's arrays end to end, so that one copy takes them all.

    They are `value`, `weight`, `threshold`, `gain`, `cover`, `left`, `feature`, `category_starts` and `default_left`.
    """

    def __init__(self, nodes: int, outputs: int) -> None:
        self._words, self._outputs = np.empty(nodes * (2 * outputs + 7) + 1, np.int32), outputs
        self._views = self._words, self._words.view(np.float32), self._words.view(np.bool_)
        self._table_rows, self._sizes = np.empty(nodes, np.int32), np.zeros(2, np.int64)
        self._marks = np.zeros(MAX_BINS // 64 + 1, np.int64)  # a bit for each category
        self.values = self._views[1][: nodes * outputs].reshape(nodes, outputs)

    def fill(self, frontier: Frontier, cuts: Cuts, penalty: Penalty, scale: GradientScale, eta: np.float64) -> None:
        _fill_nodes(frontier, cuts, penalty, scale, eta, *self._views, self._table_rows, self._sizes)

    def take(self, frontier: Frontier, cuts: Cuts) -> Tree | None:
        """None if the tree was not finished."""
        count, codes = self._sizes.tolist()
        if not count:
            return None
        first = 2 * count * self._outputs
        words = self._words[: first + 6 * count + 1 + (count + 3) // 4].copy()
        floats, links = words.view(np.float32), words[first + 3 * count :]
        leaves, starts = floats[:first].reshape(2, count, -1), links[2 * count : 3 * count + 1]
        categories = np.empty(codes, np.int32)
        if codes:
            _fill_categories(frontier, cuts, starts, self._table_rows, self._marks, categories)
        return Tree(
            links[:count],
            links[count : 2 * count],
            floats[first : first + count],
            links[3 * count + 1 :].view(np.bool_)[:count],
            leaves[0],
            leaves[1],
            floats[first + count : first + 2 * count],
            floats[first + 2 * count : first + 3 * count],
            starts,
            categories,
        )


@kernel
def _fill_nodes(
    frontier: Frontier,
    cuts: Cuts,
    penalty: Penalty,
    scale: GradientScale,
    eta: float,
    words: np.ndarray,
    floats: np.ndarray,
    flags: np.ndarray,
    table_rows: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """`words`, `floats` and `flags` are the same memory. `sizes` gets the numbers of nodes and of category codes."""
    (info, splits, bounds), state, units = frontier.nodes, frontier.state[0], scale.units
    count, outputs = 0 if state["out_of_nodes"] else state["committed"], len(units)
    threshold = 2 * count * outputs
    gain, cover, left, features = threshold + count, threshold + 2 * count, threshold + 3 * count, threshold + 4 * count
    category_starts, default_left = threshold + 5 * count, 4 * (threshold + 6 * count + 1)
    for word in range(np.uint64(threshold + 7 * count + 1)):
        words[word] = 0
    for node in range(state["nodes"] if count else 0):
        number, split, has_children = info[node]["number"], splits[node], is_split(info, node)
        if number < 0:
            continue
        table_rows[number], words[left + number], hessian = node, -1, 0.0
        for output in range(outputs):
            g, h = split[SUMS + 2 * output] * units[output, 0], split[SUMS + 2 * output + 1] * units[output, 1]
            weight = leaf_weight(g, h, penalty, bounds[node, output, 0], bounds[node, output, 1])
            floats[number * outputs + output] = 0.0 if has_children else clip_to_float32(eta * weight)
            floats[(count + number) * outputs + output] = clip_to_float32(weight)
            hessian += h
        floats[cover + number] = clip_to_float32(hessian)
        if has_children:
            feature, position = split[FEATURE], split[POSITION]
            words[left + number], words[features + number] = info[info[node]["left"]]["number"], feature
            flags[default_left + number] = split[DEFAULT_LEFT]
            floats[gain + number] = clip_to_float32(gain_of(splits, node))
            if cuts.categorical[feature]:
                codes = cuts.starts[feature + 1] - cuts.starts[feature]
                words[category_starts + number + 1] = codes - position if split[CODES_GO_LEFT] else position
            else:
                floats[threshold + number] = cuts.edges[cuts.starts[feature] + position - 1] if position else -np.inf
    for number in range(count):
        words[category_starts + number + 1] += words[category_starts + number]
    sizes[0], sizes[1] = count, words[category_starts + count]


@kernel
def _fill_categories(
    frontier: Frontier,
    cuts: Cuts,
    category_starts: np.ndarray,
    table_rows: np.ndarray,
    marks: np.ndarray,
    categories: np.ndarray,
) -> None:
    for number in range(len(category_starts) - 1):
        filled, split = category_starts[number], frontier.nodes.splits[table_rows[number]]
        if filled == category_starts[number + 1]:
            continue
        for rank in range(split[POSITION]):
            code = split[codes_start(frontier.nodes.bounds.shape[1]) + rank]
            marks[code >> 6] |= 1 << (code & 63)
        count = cuts.starts[split[FEATURE] + 1] - cuts.starts[split[FEATURE]]
        for first in range(0, count, 64):
            bits, marks[first >> 6] = marks[first >> 6] ^ -split[CODES_GO_LEFT], 0
            bits &= ~(-2 << min(count - 1 - first, 63))
            if bits == -1:  # most of a split's many categories, in a loop that fills vectors
                for place in range(np.uint64(64)):
                    categories[np.uint64(filled) + place] = first + signed(place)
                filled, bits = filled + 64, 0
            while bits:
                categories[filled] = first + trailing_zeros(bits)
                filled, bits = filled + 1, bits & (bits - 1)


def import_tree(tree: Tree, cuts: Cuts, bundling: Bundling) -> Nodes | None:
    """The inverse of `export_tree`, for sending binned rows down a finished tree.

    None if the bins cannot tell where a row goes, as when a threshold is not one of the cuts.
    """
    most_codes = int(np.diff(tree.category_starts).max()) if len(tree.categories) else 0
    nodes = make_nodes(len(tree.left), 1, most_codes)
    splits = tree.left, tree.feature, tree.threshold, tree.default_left, tree.category_starts, tree.categories
    return nodes if _fill_table(nodes, *splits, cuts, bundling.radix) else None


@kernel
def _fill_table(
    nodes: Nodes,
    left: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    default_left: np.ndarray,
    category_starts: np.ndarray,
    categories: np.ndarray,
    cuts: Cuts,
    radix: np.ndarray,
) -> bool:
    for node in range(len(left)):
        info, split, feature = nodes.info[node], nodes.splits[node], features[node]
        info["left"], info["number"] = left[node], node
        if left[node] < 0:
            continue
        for child in range(left[node], left[node] + 2):
            nodes.info[child]["parent"], nodes.info[child]["depth"] = node, info["depth"] + 1
        edges = cuts.edges[cuts.starts[feature] : cuts.starts[feature + 1]]
        codes = categories[category_starts[node] : category_starts[node + 1]]
        if radix[feature] == 1 or cuts.categorical[feature] != (len(codes) > 0):
            return False
        split[FEATURE], split[DEFAULT_LEFT], split[CODES_GO_LEFT] = feature, default_left[node], False
        split[POSITION] = len(codes) if len(codes) else _bins_below(edges, thresholds[node])
        if split[POSITION] < 0 or (len(codes) and codes[-1] >= len(edges)):
            return False
        for rank in range(len(codes)):
            split[codes_start(1) + rank] = codes[rank]
    return True


@formula
def _bins_below(edges: np.ndarray, threshold: float) -> int:
    """-1 if the threshold lies inside a bin."""
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= threshold else (low, middle)
    return low if threshold == (edges[low - 1] if low else -np.inf) else -1
