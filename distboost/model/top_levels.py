"""The tests that decide the first levels of each tree, which `simd_traversal.py` explains."""

from typing import NamedTuple

import numpy as np

from distboost.data.batch import starts_of
from distboost.model.category_bits import mark_right
from distboost.model.joined_trees import JoinedTrees
from distboost.model.simd_traversal import SMALL_TABLE, SimdUse

# Tables grow with the number of categories. The trees whose tables exceed this many entries in all go without tests.
_TABLE_ENTRIES = 1 << 24


class TopLevels(NamedTuple):
    # uint32[tests, 3]. A comparison has its column's start among the keys, the highest key that goes left, and its
    # bits. A look-up has its column's start, its last entry, which stands for all higher keys, and its table's start.
    tests: np.ndarray
    bounds: np.ndarray  # [3 * trees + 1]: where each tree's comparisons, small look-ups and large look-ups start
    tables: np.ndarray  # uint32. It starts with the nodes of each tree's exits.
    tested: np.ndarray  # bool[trees]


def top_levels(
    trees: JoinedTrees, left: np.ndarray, key_start: np.ndarray, limit: np.ndarray, last_bit: np.ndarray, use: SimdUse
) -> TopLevels:
    """The arrays are those of `PackedForest`."""
    levels = [trees.roots[:, None]]
    for _ in range(use.levels):
        children = left[levels[-1]]
        levels.append(np.stack([children, children + (children != levels[-1])], axis=2).reshape(len(children), -1))
    top, exits = np.hstack(levels[:-1]), levels[-1].ravel()
    tree, place = np.nonzero(left[top] != top)
    nodes = top[tree, place]
    # Splits with equal entries here share a test. All categorical splits have the highest limit.
    order = np.lexsort((limit[nodes], key_start[nodes], tree))
    tree, nodes, bits = tree[order], nodes[order], _left_exits(use.levels)[place[order]]
    is_first = np.diff(np.stack([tree, key_start[nodes], limit[nodes]]), prepend=-1).any(axis=0)
    firsts, test_of_split = np.flatnonzero(is_first), np.cumsum(is_first) - 1

    last_entries, test_trees = np.maximum.reduceat(last_bit[nodes], firsts).astype(np.int64), tree[firsts]
    sizes = np.where(last_entries > 0, last_entries + 1, 0)
    tested = np.cumsum(np.bincount(test_trees, sizes, len(top))) <= _TABLE_ENTRIES
    sizes *= tested[test_trees]
    table_starts = len(exits) + starts_of(sizes)
    tables = np.zeros(table_starts[-1] + SMALL_TABLE, np.uint32)
    tables[: len(exits)] = exits
    in_table = sizes[test_of_split] > 0
    mark_right(trees, nodes[in_table], table_starts[test_of_split[in_table]], tables, bits[in_table])

    comparisons = [limit[nodes[firsts]], np.bitwise_or.reduceat(bits, firsts)]
    fields = np.where(sizes > 0, [last_entries, table_starts[:-1]], comparisons)
    groups = 3 * test_trees + (sizes > 0) + (sizes > SMALL_TABLE * use.permutes)
    tests = np.column_stack([key_start[nodes[firsts]], *fields])[np.argsort(groups, kind="stable")]
    return TopLevels(tests.astype(np.uint32), starts_of(np.bincount(groups, minlength=3 * len(top))), tables, tested)


def _left_exits(levels: int) -> np.ndarray:
    """For each place in the top levels, in their order: a bit for each exit under its left child."""
    spans = [(1 << (levels - level), place) for level in range(levels) for place in range(1 << level)]
    return np.array([((1 << span // 2) - 1) << span * place for span, place in spans], np.uint32)
