"""The sums that coordinate descent needs, for a block of features at once.

With the sums of h·x·x' between its features, the driver can tell how each update changes the gradients of the others,
so one exchange serves the whole block. Each term is scaled to under 2**50 and rounded, and the sums are integers.
"""

from typing import NamedTuple

import numpy as np

from distboost.jit import formula, lean_kernel
from distboost.machine import aligned_zeros
from distboost.shard.raw import SparseColumns

TERM_BITS = 50
_TILE_ROWS = 256
# Adding this rounds a number to an integer and leaves that in the low bits, in one instruction on any CPU.
_ROUNDER = 1.5 * 2**52
_ROUNDER_BITS = np.float64(_ROUNDER).view(np.uint64)

# All that is known of a row of sparse data, in one cache line. `last` is its latest entry in the block, or 0.
ROW = np.dtype([("g", np.float64), ("h", np.float32), ("last", np.uint32)])
# An entry of the block, which leads to the one before it in the same row.
LINK = np.dtype([("x", np.float64), ("before", np.uint32), ("place", np.uint32)])


class Products(NamedTuple):
    """Features are known by their place in the block, and listed from the last to the first."""

    own: np.ndarray  # int64[places, 2]: the sums of g·x and of h·x·x
    ends: np.ndarray  # int64[places + 1]: a place's crossings run from `ends[place + 1]` to `ends[place]`
    later: np.ndarray  # uint32[crossings]: the other, later place
    crossed: np.ndarray  # int64[crossings]: the sum of h·x·x'


class Question(NamedTuple):
    features: np.ndarray  # int64[places]
    gradient_scale: float
    hessian_scale: float
    crossing: bool  # whether the sums between features are wanted


def make_tile(features: int) -> np.ndarray:
    """Room for `dense_products`."""
    return aligned_zeros((3 + features, _TILE_ROWS), np.float64)


@formula
def _rounded(term: float) -> int:
    return np.int64(np.float64(term + _ROUNDER).view(np.uint64) - _ROUNDER_BITS)  # type: ignore[return-value]


@formula
def _dot(first: np.ndarray, second: np.ndarray, count: int) -> int:
    total = np.uint64(0)
    for i in range(np.uint64(count)):
        total += np.float64(first[i] * second[i] + _ROUNDER).view(np.uint64)
    return np.int64(total - np.uint64(count) * _ROUNDER_BITS)  # type: ignore[return-value]


@lean_kernel
def add_dense_terms(columns: np.ndarray, features: np.ndarray, factors: np.ndarray, sums: np.ndarray) -> None:
    """Add each feature's value times its factor to each row's sum, in order."""
    for top in range(0, len(sums), 8 * _TILE_ROWS):
        tile = sums[top : top + 8 * _TILE_ROWS]
        for place in range(len(features)):
            column, factor = columns[features[place], top:], factors[place]
            for i in range(len(tile)):
                tile[i] += column[i] * factor


@lean_kernel
def add_sparse_terms(columns: SparseColumns, features: np.ndarray, factors: np.ndarray, sums: np.ndarray) -> None:
    for place in range(len(features)):
        factor = factors[place]
        for entry in _entries(columns, features[place]):
            sums[columns.rows[entry]] += columns.values[entry] * factor


@lean_kernel
def dense_products(
    columns: np.ndarray,
    scales: np.ndarray,
    pairs: np.ndarray,
    moved: np.ndarray,
    question: Question,
    tile: np.ndarray,
    found: Products,
) -> None:
    """`moved` is how far each row's margin has moved since its gradient was taken. `found` starts at zero."""
    g, h, weighted, places = tile[0], tile[1], tile[2], len(question.features)
    for top in range(0, len(moved), _TILE_ROWS):
        count, crossings = min(_TILE_ROWS, len(moved) - top), 0
        tile_pairs, tile_moved = pairs[2 * top :], moved[top:]
        for i in range(count):
            g[i] = (tile_pairs[2 * i] + tile_pairs[2 * i + 1] * tile_moved[i]) * question.gradient_scale
            h[i] = tile_pairs[2 * i + 1] * question.hessian_scale
        for place in range(places - 1, -1, -1):
            feature = question.features[place]
            column, scale, x = columns[feature, top:], scales[feature], tile[3 + place * question.crossing]
            for i in range(count):
                x[i] = column[i] * scale
                weighted[i] = h[i] * x[i]
            found.own[place, 0] += _dot(g, x, count)
            found.own[place, 1] += _dot(weighted, x, count)
            for later in range(place + 1, places * question.crossing):
                found.later[crossings] = later
                found.crossed[crossings] += _dot(weighted, tile[3 + later], count)
                crossings += 1
            found.ends[place] = crossings


@lean_kernel
def sparse_products(
    columns: SparseColumns,
    scales: np.ndarray,
    rows: np.ndarray,
    question: Question,
    links: np.ndarray,
    met: np.ndarray,
    found: Products,
) -> None:
    """`met` is int64[2, places] of zeros. The rows stay linked until `move_sparse`."""
    linked, crossings, totals, seen_at = np.uint32(0), 0, met[0], met[1]
    for place in range(len(question.features) - 1, -1, -1):
        feature, first = question.features[place], crossings
        scale, sum_g, sum_h = scales[feature], 0, 0
        for entry in _entries(columns, feature):
            row, x = rows[columns.rows[entry]], columns.values[entry] * scale
            weighted, other = row["h"] * question.hessian_scale * x, row["last"]
            sum_g += _rounded(row["g"] * question.gradient_scale * x)
            sum_h += _rounded(weighted * x)
            if question.crossing:
                linked = row["last"] = np.uint32(linked + 1)
                links[linked]["x"], links[linked]["before"], links[linked]["place"] = x, other, place
            while other:
                later = links[other]["place"]
                totals[later] += _rounded(weighted * links[other]["x"])
                found.later[crossings] = later
                crossings += seen_at[later] != place + 1
                seen_at[later], other = place + 1, links[other]["before"]
        for crossing in range(first, crossings):
            found.crossed[crossing], totals[found.later[crossing]] = totals[found.later[crossing]], 0
        found.own[place, 0], found.own[place, 1], found.ends[place] = sum_g, sum_h, crossings


@lean_kernel
def move_sparse(columns: SparseColumns, features: np.ndarray, changes: np.ndarray, rows: np.ndarray) -> None:
    """Follow changes of the coefficients in the rows' gradients."""
    for place in range(len(features)):
        change = changes[place]
        for entry in _entries(columns, features[place]):
            row = rows[columns.rows[entry]]
            row["g"] += row["h"] * (columns.values[entry] * change)
            row["last"] = 0


@lean_kernel
def survey_sparse(columns: SparseColumns, lengths: np.ndarray, largest: np.ndarray, loads: np.ndarray) -> None:
    for row in columns.rows:
        lengths[row] += 1
    for feature in range(len(loads)):
        size, load = np.float32(0), 0
        for entry in _entries(columns, feature):
            size, load = max(size, abs(columns.values[entry])), load + lengths[columns.rows[entry]]
        largest[feature], loads[feature] = size, load


@formula
def _entries(columns: SparseColumns, feature: int) -> range:
    return range(np.uint64(columns.starts[feature]), np.uint64(columns.starts[feature + 1]))
