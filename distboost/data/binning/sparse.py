"""Binning sparse rows, at a cost that follows their entries."""

import numpy as np

from distboost.data.batch import SparseRows
from distboost.data.binned import BYTE, SPARSE, WIDE, SparseEntries
from distboost.data.binning.fingerprint import cell_term, multiplier
from distboost.data.binning.search import SearchTables, bin_of, category_rank, coarse_rank, fine_rank
from distboost.jit import formula, kernel, signed
from distboost.numerics.simd import LANES

# What an entry needs to know of its feature, in one cache line.
_FEATURE = np.dtype(
    [
        ("multiplier", np.uint64),
        *((name, np.int32) for name in ("column", "bins", "radix", "default", "stride")),
        ("store", np.uint8),
        ("categorical", np.bool_),
    ],
    align=True,
)


class SparseBinner:
    """Writes the features that live in dense stores there, and returns the others' entries."""

    def __init__(self, tables: SearchTables, byte_columns: int, wide_columns: int) -> None:
        self._tables, bins = tables, np.diff(tables.starts)
        self._features = np.empty(len(bins), _FEATURE)
        self._features["multiplier"], self._features["bins"] = multiplier(np.arange(len(bins))), bins  # type: ignore[arg-type]
        for name in ("column", "radix", "default", "stride", "store", "categorical"):
            self._features[name] = getattr(tables, name)
        self._has_coarse = bool((bins > LANES).any())
        # The features for which an absent value is an entry, and a number that ends the list.
        self._filled = np.append(np.flatnonzero((tables.store == SPARSE) & (tables.default != bins)), len(bins) + 1)
        missing = np.minimum(bins, tables.radix - 1) * tables.stride
        self._absent_codes: tuple[np.ndarray, ...]
        self._absent_codes = np.zeros((byte_columns, 1), np.uint8), np.zeros((wide_columns, 1), np.uint16)
        for store, codes in zip((BYTE, WIDE), self._absent_codes, strict=True):
            members = tables.store == store
            np.add.at(codes[:, 0], tables.column[members], missing[members].astype(codes.dtype))
        self._ranks, self._columns, self._bins = _entry_room(0)

    def bin(
        self, rows: SparseRows, byte_columns: np.ndarray, wide_columns: np.ndarray, states: np.ndarray
    ) -> tuple[int, SparseEntries]:
        """Bin a batch, and write its fingerprint `states`. Returns what `DenseBinner.bin` does."""
        byte_columns[:], wide_columns[:] = self._absent_codes
        most = len(rows.values) + len(states) * (len(self._filled) - 1)
        if len(self._ranks) < most:
            self._ranks, self._columns, self._bins = _entry_room(most + most // 8)
        entries = SparseEntries(np.zeros(len(states), np.int32), self._columns, self._bins)
        _rank_entries(rows, self._tables, self._has_coarse, self._ranks)
        stores = byte_columns, wide_columns, entries
        misfit = _bin_entries(rows, self._ranks, self._features, self._filled, *stores, states)
        kept = entries.counts.sum()
        return misfit, SparseEntries(entries.counts, entries.columns[:kept].copy(), entries.bins[:kept].copy())


def _entry_room(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.empty(count, np.int32), np.empty(count, np.uint32), np.empty(count, np.uint16)


@kernel
def _rank_entries(rows: SparseRows, tables: SearchTables, has_coarse: bool, ranks: np.ndarray) -> None:
    """Two short loops, since many features' edges do not fit in the cache and the loads can then overlap."""
    for i in range(len(rows.values) if has_coarse else 0):
        ranks[i] = coarse_rank(tables, np.uint32(rows.features[i]), rows.values[i])  # type: ignore[arg-type]
    for i in range(len(rows.values)):
        start = tables.starts[np.uint32(rows.features[i])]
        ranks[i] = fine_rank(tables, start, ranks[i] if has_coarse else 0, rows.values[i])


@kernel
def _bin_entries(
    rows: SparseRows,
    ranks: np.ndarray,
    features: np.ndarray,
    filled: np.ndarray,
    byte_columns: np.ndarray,
    wide_columns: np.ndarray,
    binned: SparseEntries,
    states: np.ndarray,
) -> int:
    kept = 0
    for row in range(len(states)):
        before, state, passed, coming = kept, np.uint64(0), 0, filled[0]
        end = rows.starts[row + 1]
        # One more turn, for the absent features after the last entry.
        for entry in range(rows.starts[row], end + 1):
            index = signed(rows.features[np.uint64(entry)]) if entry < end else len(features)
            while coming <= index:
                if coming < index:
                    absent = features[coming]
                    if absent["bins"] >= absent["radix"]:
                        return coming
                    kept = _keep(binned, kept, absent, absent["bins"])
                passed += 1
                coming = filled[passed]
            if entry == end:
                break
            feature, value = features[np.uint64(index)], rows.values[np.uint64(entry)]
            state += cell_term(feature["multiplier"], value)
            bins, column = feature["bins"], np.uint32(feature["column"])
            if bins == 0:
                continue
            rank = category_rank(bins, value) if feature["categorical"] else ranks[np.uint64(entry)]
            found = bin_of(rank, bins, value)
            if found >= feature["radix"]:
                return index
            if feature["store"] == SPARSE:
                kept = _keep(binned, kept, feature, found)
            elif feature["store"] == BYTE:
                byte_columns[column, row] += (found - min(bins, feature["radix"] - 1)) * feature["stride"]
            else:
                wide_columns[column, row] = found
        binned.counts[row], states[row] = kept - before, state
    return -1


@formula
def _keep(binned: SparseEntries, kept: int, feature: np.void, found: int) -> int:
    binned.columns[np.uint64(kept)], binned.bins[np.uint64(kept)] = feature["column"], found
    return kept + (found != feature["default"])
