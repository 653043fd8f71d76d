"""From a value to its bin."""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import Bundling, Cuts
from distboost.jit import formula
from distboost.numerics.simd import LANES, count_at_most


class SearchTables(NamedTuple):
    """Cuts and bundling, laid out for the search. Both float arrays can be read a whole vector past any feature."""

    edges: np.ndarray
    coarse: np.ndarray  # every 16th of each feature's edges
    starts: np.ndarray
    coarse_starts: np.ndarray
    categorical: np.ndarray
    store: np.ndarray
    column: np.ndarray
    stride: np.ndarray
    radix: np.ndarray
    default: np.ndarray


def make_search_tables(cuts: Cuts, bundling: Bundling) -> SearchTables:
    # A NaN after each feature's coarse edges stops the search, since no value is at least NaN.
    sizes = np.diff(cuts.starts) // LANES + 1
    ends = np.cumsum(sizes)
    padding = np.full(LANES, np.nan, np.float32)
    edges = np.concatenate([cuts.edges, padding])
    picks = np.repeat(cuts.starts[:-1] - LANES * (ends - sizes), sizes) + LANES * np.arange(1, sizes.sum() + 1) - 1
    coarse = np.concatenate([edges[picks], padding])
    coarse[ends - 1] = np.nan
    return SearchTables(
        edges, coarse, cuts.starts.copy(), ends - sizes, cuts.categorical.copy(), *map(np.array, bundling[:5])
    )


@formula
def coarse_rank(tables: SearchTables, feature: int, value: np.float32) -> int:
    """The number of the feature's edges that are at most `value`, rounded down to a multiple of 16."""
    start, passed = tables.coarse_starts[feature], 0
    # Past 256 edges, bisection finds the right 256 first.
    groups = (tables.starts[feature + 1] - tables.starts[feature] - 1) // (LANES * LANES) + 1
    while groups > 1:
        half = groups // 2
        passed += half * LANES * (tables.coarse[start + passed + half * LANES - 1] <= value)
        groups -= half
    return LANES * (passed + count_at_most(tables.coarse, start + passed, value))


@formula
def fine_rank(tables: SearchTables, start: int, passed: int, value: np.float32) -> int:
    """The count of edges from `start` on that are at most `value`. If that is all of them, it may come out larger."""
    return passed + count_at_most(tables.edges, start + passed, value)


@formula
def category_rank(bins: int, value: np.float32) -> int:
    """The code, or `bins` if training had no such code. As in prediction, a fraction is cut off."""
    return np.int32(value if (value >= np.float32(0)) & (value < np.float32(bins)) else np.float32(bins))  # type: ignore[return-value]


@formula
def bin_of(found: int, bins: int, value: np.float32) -> int:
    """The bin for a rank. Missing values get bin `bins`, and values above all edges get the one after it."""
    return bins if value != value else found if found < bins else bins + 1
