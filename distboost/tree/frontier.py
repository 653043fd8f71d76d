"""A growing tree's nodes, and the order of growth: which nodes to split, and which histograms that needs next.

This is a pure function of the splits that the driver picks, so each thread keeps its own copy and no plan is sent.

A node is *opened* when its best split is known, *expanded* into children as part of a batch, and *committed* to the
tree in the order that `grow_policy` asks for. So the size of the batches changes the work, but never the tree.
Leaf-wise growth expands some nodes that it never commits. A node belongs to the finished tree once it has a `number`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distboost.jit import device_function, formula, kernel, linked_kernel, signed
from distboost.numerics.randomness import derive
from distboost.tree.gain import TreeParams, child_weights

NODE = np.dtype(
    [
        ("parent", np.int32),
        ("left", np.int32),  # -1 until the children are made; the right one follows it
        ("depth", np.int32),
        ("number", np.int32),  # its place in the finished tree, or -1
        ("slot", np.int32),  # where its histogram is kept, or NO_SLOT
        ("path", np.uint64),  # a hash of the turns from the root, which keys the node's random draws
        ("priority", np.float64),  # the least gain on that path
    ],
    align=True,
)
NO_SLOT = 0  # a histogram in slot 0 lasts only while it is searched

# A node's sums and best split are one row of int64, so that searchers can send theirs as a plain matrix.
GAIN = 0  # the bits of a float64, which sort as the gains do; 0 if there is no split
FEATURE = 1
POSITION = 2  # the number of bins that go left or, for a categorical feature, of codes in the row
DEFAULT_LEFT = 3
CODES_GO_LEFT = 4  # whether the row holds the categories that go left, as those are fewer
SUMS = 5  # a (gradient, hessian) pair for each output: the node's, then its left child's. The codes follow.


class Nodes(NamedTuple):
    info: np.ndarray  # NODE[capacity]
    splits: np.ndarray  # int64[capacity, row width]
    bounds: np.ndarray  # float64[capacity, outputs, 2]: what monotone constraints allow of the weight


def make_nodes(capacity: int, outputs: int, most_codes: int) -> Nodes:
    width = codes_start(outputs) + most_codes
    return Nodes(np.zeros(capacity, NODE), np.zeros((capacity, width), np.int64), np.zeros((capacity, outputs, 2)))


@formula
def left_sums_start(outputs: int) -> int:
    return SUMS + 2 * outputs


@formula
def codes_start(outputs: int) -> int:
    return SUMS + 4 * outputs


@formula
def gain_of(splits: np.ndarray, node: int) -> float:
    return np.int64(splits[node, GAIN]).view(np.float64)


@formula
def beats(gain_bits: int, feature: int, split: np.ndarray) -> bool:
    """Ties go to the lowest feature, so the winner does not depend on who searched which."""
    return gain_bits > split[GAIN] or (gain_bits == split[GAIN] and feature < split[FEATURE])


@formula
def is_split(info: np.ndarray, node: int) -> bool:
    """Whether the node has children in the finished tree."""
    return info[node]["left"] >= 0 and info[info[node]["left"]]["number"] >= 0


STATE = np.dtype(
    [
        (name, np.int64)
        for name in ("nodes", "committed", "jobs", "opened", "waiting", "free_slots", "out_of_nodes", "speculative")
    ]
)


HEAP_ENTRY = np.dtype([("major", np.float64), ("minor", np.float64), ("item", np.int64)])


class Frontier(NamedTuple):
    nodes: Nodes
    state: np.ndarray  # STATE[1]: the sizes of all that follows
    jobs: np.ndarray  # int32[most jobs, 2]: a node to build a histogram for, and its sibling to subtract for, or -1
    opened: np.ndarray  # a heap of the nodes that can be expanded
    waiting: np.ndarray  # a heap of the tree's leaves that have a split
    free_slots: np.ndarray  # int32[slots]


class Capacity(NamedTuple):
    """How much memory a tree may use, and how it is batched."""

    nodes: int
    slots: int
    jobs: int
    outputs: int
    codes: int  # the most category codes in a split
    speculative: bool  # whether to expand nodes that best-first growth may never commit, to save exchanges


def make_frontier(room: Capacity) -> Frontier:
    state = np.zeros(1, STATE)
    state["speculative"] = room.speculative
    heaps = np.zeros(room.nodes, HEAP_ENTRY), np.zeros(room.nodes, HEAP_ENTRY)
    nodes = make_nodes(room.nodes, room.outputs, room.codes)
    return Frontier(nodes, state, np.zeros((room.jobs, 2), np.int32), *heaps, np.zeros(room.slots, np.int32))


@kernel
def init_root(frontier: Frontier) -> None:
    """Start a tree. The only job is the root, whose sums must be filled in before it is searched."""
    state, nodes = frontier.state[0], frontier.nodes
    state["nodes"] = state["committed"] = state["jobs"] = 1
    state["opened"] = state["waiting"] = state["out_of_nodes"] = 0
    state["free_slots"] = len(frontier.free_slots) - 2
    for i in range(state["free_slots"]):
        frontier.free_slots[i] = len(frontier.free_slots) - 1 - i
    root = nodes.info[0]
    root["parent"] = root["left"] = -1
    root["depth"] = root["number"] = root["path"] = 0
    root["slot"] = 1
    nodes.splits[0, GAIN] = 0
    for output in range(nodes.bounds.shape[1]):
        nodes.bounds[0, output, 0], nodes.bounds[0, output, 1] = -np.inf, np.inf
    frontier.jobs[0, 0], frontier.jobs[0, 1] = 0, -1


@linked_kernel
def pick_splits_kernel(frontier: Frontier, found: np.ndarray, params: TreeParams, units: np.ndarray) -> int:
    """Give the jobs' nodes the best of `found[searcher, row]`. Returns the number of new jobs: 0 at the end."""
    state = frontier.state[0]
    for row in range(2 * state["jobs"]):
        node = frontier.jobs[row >> 1, row & 1]
        if node >= 0:
            best = _best_searcher(found, row)
            for column in range(found.shape[2]):
                frontier.nodes.splits[node, column] = found[best, row, column]
            _open(frontier, node, params)
    state["jobs"] = 0
    while state["jobs"] == 0 and not _commit(frontier, params):
        for _ in range(_batch_size(frontier, params)):
            if state["nodes"] + 2 > len(frontier.nodes.info):
                state["out_of_nodes"], state["jobs"] = 1, 0
                return 0
            if state["opened"] == 0:
                break
            builds_both = frontier.nodes.info[frontier.opened[0]["item"]]["slot"] == NO_SLOT
            if state["jobs"] + 1 + builds_both > len(frontier.jobs):
                break
            node = pop(frontier.opened, state["opened"])
            state["opened"] -= 1
            _make_children(frontier.nodes, node, state["nodes"], params, units)
            state["nodes"] += 2
            _add_jobs(frontier, node, params, units)
    return state["jobs"]


def grow_levels(
    frontier: Frontier, search: Callable[[np.ndarray | None], np.ndarray], params: TreeParams, units: np.ndarray
) -> np.ndarray:
    """Grow a tree from the root that `init_root` made, a batch of nodes at a time. Returns the last picked splits.

    `search(picked)` applies the splits that were picked last, if any, and returns the best ones for the new jobs.
    """
    picked = best_splits(search(None))
    while pick_splits_kernel(frontier, picked, params, units):
        picked = best_splits(search(picked))
    return picked


def best_splits(found: np.ndarray) -> np.ndarray:
    """The winners among [searchers, rows, split row], as [1, rows, split row]."""
    found = np.ascontiguousarray(found)
    if len(found) == 1:
        return found
    picked = np.empty((1, *found.shape[1:]), np.int64)
    _copy_best(found, picked)
    return picked


@kernel
def _copy_best(found: np.ndarray, picked: np.ndarray) -> None:
    for row in range(found.shape[1]):
        best = _best_searcher(found, row)
        for column in range(found.shape[2]):
            picked[0, row, column] = found[best, row, column]


@formula
def _best_searcher(found: np.ndarray, row: int) -> int:
    best = 0
    for searcher in range(1, len(found)):
        if beats(found[searcher, row, GAIN], found[searcher, row, FEATURE], found[best, row]):
            best = searcher
    return best


@formula
def can_split(nodes: Nodes, node: int, params: TreeParams, units: np.ndarray) -> bool:
    # The margin keeps rounding from ruling out a split that the search would allow.
    enough = _hessian(nodes, node, units) / len(units) >= 1.999 * params.penalty.min_child_weight
    return enough and nodes.info[node]["depth"] < params.max_depth


@formula
def _hessian(nodes: Nodes, node: int, units: np.ndarray) -> float:
    total = 0.0
    for output in range(len(units)):
        total += nodes.splits[node, SUMS + 2 * output + 1] * units[output, 1]
    return total


@formula
def _open(frontier: Frontier, node: int, params: TreeParams) -> None:
    state, nodes = frontier.state[0], frontier.nodes
    info, gain = nodes.info[node], gain_of(nodes.splits, node)
    # Compared as XGBoost compares them, so that a gain read from a model file, given as gamma, still splits.
    if np.float32(gain) < np.float32(params.gamma):
        nodes.splits[node, GAIN] = 0
    if nodes.splits[node, GAIN] == 0 or info["depth"] + 1 >= params.max_depth:
        _release_slot(frontier, node)
    if nodes.splits[node, GAIN] == 0:
        return
    info["priority"] = min(gain, nodes.info[info["parent"]]["priority"]) if node else gain
    if params.max_leaves == 0:
        # Every split will be made, so any order will do. Deepest first keeps the fewest histograms.
        major, minor = float(info["depth"]), -float(node)
    elif params.best_first:
        major, minor = info["priority"], gain
    else:
        major, minor = -float(info["depth"]), -float(node)
    push(frontier.opened, state["opened"], major, minor, signed(node))
    state["opened"] += 1
    if node == 0:
        push(frontier.waiting, state["waiting"], 0.0, 0.0, signed(node))
        state["waiting"] += 1


@formula
def _commit(frontier: Frontier, params: TreeParams) -> bool:
    """Commit splits until the tree is finished, which returns True, or the next one is not yet expanded."""
    state, nodes = frontier.state[0], frontier.nodes
    while state["waiting"] and (params.max_leaves == 0 or state["committed"] < 2 * params.max_leaves - 1):
        if nodes.info[frontier.waiting[0]["item"]]["left"] < 0:
            return False
        left = nodes.info[pop(frontier.waiting, state["waiting"])]["left"]
        state["waiting"] -= 1
        for child in range(left, left + 2):
            nodes.info[child]["number"] = state["committed"]
            if nodes.splits[child, GAIN]:
                gain = gain_of(nodes.splits, child) if params.best_first else 0.0
                push(frontier.waiting, state["waiting"], gain, -float(state["committed"]), signed(child))
                state["waiting"] += 1
            state["committed"] += 1
    return True


@formula
def _batch_size(frontier: Frontier, params: TreeParams) -> int:
    state = frontier.state[0]
    if params.max_leaves == 0:
        return state["opened"]
    unspent = max(1, params.max_leaves - 1 - state["nodes"] // 2)
    if not params.best_first:
        return min(unspent, state["opened"])
    return min(state["opened"] * 2 // 3 + 1, max(unspent // 2, 8)) if state["speculative"] else 1


@device_function
def _make_children(nodes: Nodes, node: int, left: int, params: TreeParams, units: np.ndarray) -> None:
    info, splits, bounds = nodes
    info[node]["left"] = left
    for turn in range(2):
        child = info[left + turn]
        child["parent"], child["depth"], child["slot"] = node, info[node]["depth"] + 1, NO_SLOT
        child["left"] = child["number"] = -1
        child["path"] = derive(info[node]["path"], turn)
        splits[left + turn, GAIN] = 0
    for i in range(2 * len(units)):
        splits[left, SUMS + i] = splits[node, left_sums_start(len(units)) + i]
        splits[left + 1, SUMS + i] = splits[node, SUMS + i] - splits[left, SUMS + i]
    sign = params.monotone[splits[node, FEATURE]]
    for output in range(len(units)):
        lower, upper = bounds[node, output, 0], bounds[node, output, 1]
        for turn in range(2):
            bounds[left + turn, output, 0], bounds[left + turn, output, 1] = lower, upper
        if sign:
            at, g_unit, h_unit = SUMS + 2 * output, units[output, 0], units[output, 1]
            left_g, left_h = splits[left, at] * g_unit, splits[left, at + 1] * h_unit
            right_g, right_h = splits[left + 1, at] * g_unit, splits[left + 1, at + 1] * h_unit
            weights = child_weights((left_g, left_h, right_g, right_h), params.penalty, lower, upper, sign)
            low = left if sign > 0 else left + 1
            bounds[low, output, 1] = bounds[2 * left + 1 - low, output, 0] = (weights[0] + weights[1]) / 2


@formula
def _add_jobs(frontier: Frontier, node: int, params: TreeParams, units: np.ndarray) -> None:
    """Build the smaller child's histogram and subtract it from the parent's. If that was not kept, build both."""
    state, nodes = frontier.state[0], frontier.nodes
    left = nodes.info[node]["left"]
    smaller = left + (_hessian(nodes, left + 1, units) < _hessian(nodes, left, units))
    larger = 2 * left + 1 - smaller
    if not can_split(nodes, larger, params, units):
        _release_slot(frontier, node)
        return
    derived = nodes.info[node]["slot"] != NO_SLOT
    nodes.info[larger]["slot"], nodes.info[node]["slot"] = nodes.info[node]["slot"], NO_SLOT
    for turn in range(1 if derived else 2):
        built = larger if turn else smaller
        if state["free_slots"] and nodes.info[built]["depth"] + 1 < params.max_depth:
            state["free_slots"] -= 1
            nodes.info[built]["slot"] = frontier.free_slots[state["free_slots"]]
        frontier.jobs[state["jobs"], 0], frontier.jobs[state["jobs"], 1] = built, larger if derived else -1
        state["jobs"] += 1


@formula
def _release_slot(frontier: Frontier, node: int) -> None:
    state, info = frontier.state[0], frontier.nodes.info[node]
    if info["slot"] != NO_SLOT:
        frontier.free_slots[state["free_slots"]] = info["slot"]
        state["free_slots"] += 1
        info["slot"] = NO_SLOT


@device_function
def push(heap: np.ndarray, size: int, major: float, minor: float, item: int) -> None:
    """Add to a heap of `size` HEAP_ENTRY records. The largest (major, minor) is on top.

    numba's own heap allocates, and takes seconds to compile.
    """
    heap[size]["major"], heap[size]["minor"], heap[size]["item"] = major, minor, item
    child = size
    while child > 0 and _above(heap, child, (child - 1) >> 1):
        _swap(heap, child, (child - 1) >> 1)
        child = (child - 1) >> 1


@device_function
def pop(heap: np.ndarray, size: int) -> int:
    last = size - 1
    _swap(heap, 0, last)
    child = 1
    while child < last:
        child += child + 1 < last and _above(heap, child + 1, child)
        if not _above(heap, child, (child - 1) >> 1):
            break
        _swap(heap, child, (child - 1) >> 1)
        child = 2 * child + 1
    return heap[last]["item"]


@formula
def _above(heap: np.ndarray, first: int, second: int) -> bool:
    a, b = heap[first], heap[second]
    return a["major"] > b["major"] or (a["major"] == b["major"] and a["minor"] > b["minor"])


@formula
def _swap(heap: np.ndarray, first: int, second: int) -> None:
    a, b = heap[first], heap[second]
    a["major"], b["major"] = b["major"], a["major"]
    a["minor"], b["minor"] = b["minor"], a["minor"]
    a["item"], b["item"] = b["item"], a["item"]
