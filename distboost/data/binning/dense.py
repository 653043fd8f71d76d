"""Binning dense values, one feature of a run of rows at a time."""

from typing import NamedTuple

import numpy as np

from distboost.data.batch import is_column_major, starts_of
from distboost.data.binned import BYTE, SPARSE, SparseEntries
from distboost.data.binning.fingerprint import cell_term, multiplier
from distboost.data.binning.flags import WORD, list_set_flags
from distboost.data.binning.search import SearchTables, bin_of, category_rank, coarse_rank, fine_rank
from distboost.jit import formula, kernel
from distboost.numerics.simd import LANES, count_at_most, transpose_block

# Rows that are binned together, from row-major and from column-major values. Both fit in the first-level cache.
_TILE_ROWS, _RUN_ROWS = 256, 1024
_LEAST_VECTOR_ROWS = 32
# The edges that so many comparisons with a vector can search. A power in a kernel would be slow to compile.
_TWO_STEPS, _THREE_STEPS = LANES**2, LANES**3


class _Scratch(NamedTuple):
    shared_state: np.ndarray  # uint64[1]: what sparse features' usual values add to the state of each row of a run
    tile: np.ndarray  # float32[16 features * rows], of row-major values
    ranks: np.ndarray  # int32
    # For a sparse feature: which cells of a run lack its usual value, their positions and their values.
    flags: np.ndarray  # uint8
    positions: np.ndarray  # uint32
    values: np.ndarray  # float32


class _Target(NamedTuple):
    """What a batch becomes."""

    byte_columns: np.ndarray
    wide_columns: np.ndarray
    states: np.ndarray
    entries: SparseEntries  # in the order in which they are found, which is by feature within a run of rows
    entry_rows: np.ndarray  # uint32[entries]


class DenseBinner:
    def __init__(self, tables: SearchTables) -> None:
        self._tables, self._sparse_columns = tables, int(np.count_nonzero(tables.store == SPARSE))
        runs = (np.empty(_RUN_ROWS + WORD, dtype) for dtype in (np.int32, np.uint8, np.uint32, np.float32))
        self._scratch = _Scratch(np.zeros(1, np.uint64), np.empty(LANES * _TILE_ROWS, np.float32), *runs)
        self._found = _entry_room(0)

    def bin(
        self, values: np.ndarray, byte_columns: np.ndarray, wide_columns: np.ndarray, states: np.ndarray
    ) -> tuple[int, SparseEntries]:
        """Bin into zeroed columns, and add to the rows' fingerprint `states`.

        Returns a feature whose bin does not fit its bundling, or -1, and the entries of the sparse store.
        """
        if len(self._found[0]) < len(values) * self._sparse_columns:
            self._found = _entry_room(len(values) * self._sparse_columns)
        counts, (columns, bins, rows) = np.zeros(len(values) if self._sparse_columns else 0, np.int32), self._found
        target = _Target(byte_columns, wide_columns, states, SparseEntries(counts, columns, bins), rows)
        if is_column_major(values):
            misfit = _bin_columns(values.T, self._tables, target, self._scratch)
        else:
            misfit = _bin_rows(values.reshape(-1), self._tables, target, self._scratch)
        cursors = starts_of(counts)
        entries = SparseEntries(counts, np.empty(cursors[-1], np.uint32), np.empty(cursors[-1], np.uint16))
        if cursors[-1]:
            _order_by_row(target.entries, rows, cursors, entries)
        return misfit, entries


def _entry_room(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.empty(count, np.uint32), np.empty(count, np.uint16), np.empty(count, np.uint32)


@kernel
def _bin_columns(columns: np.ndarray, tables: SearchTables, target: _Target, scratch: _Scratch) -> int:
    found = 0
    for top in range(0, len(target.states), _RUN_ROWS):
        height = min(_RUN_ROWS, len(target.states) - top)
        for feature in range(len(columns)):
            found = _bin_run(columns[feature][top:], height, feature, tables, target, top, found, scratch)
            if found < 0:
                return feature
        _add_shared_state(target.states[top : top + height], scratch)
    return -1


@kernel
def _bin_rows(cells: np.ndarray, tables: SearchTables, target: _Target, scratch: _Scratch) -> int:
    """Rows are turned into columns a tile at a time: 16 features of a few hundred rows."""
    features, found = len(tables.store), 0
    for top in range(0, len(target.states), _TILE_ROWS):
        height, left = min(_TILE_ROWS, len(target.states) - top), 0
        for feature in range(features):
            if feature % LANES == 0:
                left = max(0, min(feature, features - LANES))
                source = cells[top * features + left :]
                transpose_block(source, features, scratch.tile, _TILE_ROWS, height, min(LANES, features))
            values = scratch.tile[(feature - left) * _TILE_ROWS :]
            found = _bin_run(values, height, feature, tables, target, top, found, scratch)
            if found < 0:
                return feature
        _add_shared_state(target.states[top : top + height], scratch)
    return -1


@formula
def _add_shared_state(states: np.ndarray, scratch: _Scratch) -> None:
    shared, scratch.shared_state[0] = scratch.shared_state[0], 0
    for i in range(len(states)):
        states[i] += shared


@formula
def _bin_run(
    values: np.ndarray,
    height: int,
    feature: int,
    tables: SearchTables,
    target: _Target,
    row: int,
    found: int,
    scratch: _Scratch,
) -> int:
    """Bin one feature of consecutive rows. Returns the new count of entries `found`, or -1 if a bin does not fit."""
    factor, states = multiplier(feature), target.states[row:]
    store, column, ranks = tables.store[feature], tables.column[feature], scratch.ranks
    has_bins = tables.starts[feature] < tables.starts[feature + 1]
    if store == SPARSE and has_bins:
        usual = _default_value(tables, feature, values, height)
        height, values = _pick_others(usual, values, height, scratch), scratch.values
        usual_term = cell_term(factor, usual)
        scratch.shared_state[0] += usual_term
        for i in range(height):
            states[scratch.positions[i]] += cell_term(factor, values[i]) - usual_term
    else:
        for i in range(height):
            states[i] += cell_term(factor, values[i])
    if not has_bins:
        return found
    if _search(tables, feature, values, ranks, height) >= tables.radix[feature]:
        return -1
    if store == SPARSE:
        for i in range(height):
            at, own_row = np.uint64(found), np.uint64(row + scratch.positions[i])
            target.entry_rows[at], target.entries.columns[at], target.entries.bins[at] = own_row, column, ranks[i]
            is_entry = ranks[i] != tables.default[feature]
            target.entries.counts[own_row] += is_entry
            found += is_entry
        return found
    if store == BYTE:
        codes, stride = target.byte_columns[column][row:], tables.stride[feature]
        for i in range(height):
            codes[i] += ranks[i] * stride
    else:
        wide = target.wide_columns[column][row:]
        for i in range(height):
            wide[i] = ranks[i]
    return found


@formula
def _default_value(tables: SearchTables, feature: int, values: np.ndarray, height: int) -> np.float32:
    """One that is in the feature's default bin. The first such cell is likely to have the commonest."""
    at = tables.starts[feature] + tables.default[feature]
    if at == tables.starts[feature + 1]:
        for i in range(height):
            if values[i] != values[i]:
                return values[i]  # NaNs differ in their bits
        return np.float32(np.nan)
    least = np.float32(0 if tables.categorical[feature] else -np.inf)
    lower, upper = tables.edges[at - 1] if tables.default[feature] else least, tables.edges[at]
    for i in range(height):
        if (lower <= values[i]) & (values[i] < upper):
            return values[i]
    return lower


@formula
def _pick_others(usual: np.float32, values: np.ndarray, height: int, scratch: _Scratch) -> int:
    """Note the cells that do not have the usual value, and count them."""
    flags = scratch.flags
    usual_bits = np.float32(usual).view(np.int32)  # as bits, NaN equals itself
    for i in range(height):
        flags[i] = np.float32(values[i]).view(np.int32) != usual_bits
    count = list_set_flags(flags, height, scratch.positions)
    for i in range(count):
        scratch.values[i] = values[scratch.positions[i]]
    return count


@formula
def _search(tables: SearchTables, feature: int, values: np.ndarray, ranks: np.ndarray, height: int) -> int:
    """Leave the bins of `values` in `ranks`, and return the largest. With a loop for each step, loads overlap."""
    start = tables.starts[feature]
    bins = np.int32(tables.starts[feature + 1] - start)
    step = 1 if bins <= LANES else LANES if bins <= _TWO_STEPS else _TWO_STEPS  # edges that a rank may be short of
    if tables.categorical[feature]:
        step = 1
        for i in range(height):
            ranks[i] = category_rank(bins, values[i])  # type: ignore[arg-type]
    elif bins > _THREE_STEPS:
        for i in range(height):
            ranks[i] = coarse_rank(tables, feature, values[i])
        step = LANES
    elif height < _LEAST_VECTOR_ROWS and bins <= _TWO_STEPS:
        step *= LANES
        for i in range(height):
            ranks[i] = 0
    else:
        _count_pivots(tables.edges[start : start + bins], step, values, ranks, height)
    coarse = tables.coarse_starts[feature]
    for i in range(height if step > LANES else 0):
        ranks[i] += LANES * count_at_most(tables.coarse, coarse + (ranks[i] >> 4), values[i])
    for i in range(height if step > 1 else 0):
        ranks[i] = fine_rank(tables, start, ranks[i], values[i])
    largest = np.int32(0)
    for i in range(height):
        found = ranks[i] = np.int32(bin_of(ranks[i], bins, values[i]))  # type: ignore[arg-type]
        largest = max(largest, found)
    return largest  # type: ignore[return-value]


@formula
def _count_pivots(edges: np.ndarray, step: int, values: np.ndarray, ranks: np.ndarray, height: int) -> None:
    """Rank by every `step`th edge. Comparing a vector of values with each is quicker than the other way round."""
    size, none = np.int32(step), np.int32(0)
    for at in range(step - 1, len(edges), 4 * step):
        pivots = edges[at], _pivot(edges, at + step), _pivot(edges, at + 2 * step), _pivot(edges, at + 3 * step)
        kept = np.int32(-1 if at >= step else 0)
        for i in range(height):
            passed = np.int32(ranks[i] & kept)
            for pivot in pivots:
                passed = np.int32(passed + (size if pivot <= values[i] else none))
            ranks[i] = passed


@formula
def _pivot(edges: np.ndarray, at: int) -> np.float32:
    return edges[at] if at < len(edges) else np.float32(np.nan)


@kernel
def _order_by_row(found: SparseEntries, rows: np.ndarray, cursors: np.ndarray, entries: SparseEntries) -> None:
    for i in range(len(entries.bins)):
        at = np.uint64(cursors[rows[i]])
        entries.columns[at], entries.bins[at] = found.columns[i], found.bins[i]
        cursors[rows[i]] += 1
