"""The table of a growing tree's nodes.

Nodes stand in the order in which they were made. Best-first growth makes some that it never uses, so a node belongs
to the finished tree only once it has a `number`.
"""

from typing import NamedTuple

import numpy as np

from distboost.jit import formula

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
