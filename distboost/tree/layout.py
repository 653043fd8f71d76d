"""Where each feature's bins lie in the histograms of one tree, and which thread searches them.

A histogram has the columns of the binned rows end to end. Dense columns that a tree does not use are left out.

    | byte column | byte column | ... | wide column | ... | sparse column | ... |
      BYTE_STRIDE   BYTE_STRIDE         its radix           its radix - 1
"""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, WIDE, Bundling, Cuts

# How a feature's score is bounded before it is searched: not at all, from its bins, from its bins and the default one
# that they leave out, or together with its neighbours, if each of them stores a single bin.
UNBOUNDED, ALL_STORED, WITH_DEFAULT, SINGLE_BINS = range(4)
# A cache line more than the codes. Otherwise the same code of every column would compete for one set of the cache.
BYTE_STRIDE = BYTE_CODES + 4
_GROUP = 32  # features of a single bin that share a bound

ENTRY = np.dtype(
    [
        ("offset", np.int64),  # where its column starts
        ("feature", np.int32),
        ("stored", np.int32),  # the bins of its column that can be occupied
        ("present", np.int32),  # those of them that come before the missing bin
        ("bound", np.int16),
        ("group", np.int16),  # how many entries, from this one on, share its bound
    ],
    align=True,
)


class HistogramLayout(NamedTuple):
    """Each searching thread takes a slice of whole columns."""

    in_tree: np.ndarray  # bool[features]
    entries: np.ndarray  # ENTRY: the features that can split, by offset and, in a bundle, by falling stride
    byte_columns: np.ndarray  # uint32: the columns in use, ascending
    wide_columns: np.ndarray  # uint32: likewise
    wide_offsets: np.ndarray  # int64[wide columns + 1]; the last is where the sparse columns start
    slices: np.ndarray  # int64[searchers + 1]; the last is the number of bins
    first_entries: np.ndarray  # int64[searchers + 1]: of the slices


def make_layout(cuts: Cuts, bundling: Bundling, in_tree: np.ndarray, searchers: int) -> HistogramLayout:
    varies, radix = bundling.radix > 1, bundling.radix
    byte, wide, sparse = (varies & (bundling.store == store) for store in (BYTE, WIDE, SPARSE))
    byte_columns = np.unique(bundling.column[byte & in_tree])
    wide_features = np.flatnonzero(wide & in_tree)
    sizes = [np.full(len(byte_columns), BYTE_STRIDE), radix[wide_features], radix[sparse] - 1]
    starts = np.concatenate([[0], *sizes]).cumsum()
    wide_end = len(byte_columns) + len(wide_features)

    entries = _describe_features(cuts, bundling)
    entries["offset"][byte] = BYTE_STRIDE * np.searchsorted(byte_columns, bundling.column[byte])
    entries["offset"][wide_features] = starts[len(byte_columns) : wide_end]
    entries["offset"][sparse] = starts[wide_end:-1]
    order = np.lexsort((-bundling.stride, entries["offset"]))
    entries = entries[order[(varies & in_tree)[order]]]
    entries["group"] = _group_sizes(entries["bound"] == SINGLE_BINS)

    slices = starts[np.searchsorted(starts, starts[-1] * np.arange(searchers + 1) // searchers)]
    columns = (byte_columns.astype(np.uint32), bundling.column[wide_features].astype(np.uint32))
    wide_offsets = starts[len(byte_columns) : wide_end + 1]
    return HistogramLayout(in_tree, entries, *columns, wide_offsets, slices, entries["offset"].searchsorted(slices))


def _describe_features(cuts: Cuts, bundling: Bundling) -> np.ndarray:
    counts, radix, sparse = np.diff(cuts.starts), bundling.radix, bundling.store == SPARSE
    byte = (bundling.store == BYTE) & (radix > 1)
    codes = np.zeros(len(radix), np.int32)
    np.maximum.at(codes, bundling.column[byte], (radix * bundling.stride)[byte])
    entries = np.zeros(len(radix), ENTRY)
    entries["feature"] = np.arange(len(radix))
    entries["stored"] = stored = np.where(byte, codes[bundling.column], radix - sparse)
    entries["present"] = counts - (sparse & (bundling.default < counts))
    kinds = [sparse & (stored == 1), cuts.categorical | (stored > radix), sparse]
    entries["bound"] = np.select(kinds, [SINGLE_BINS, UNBOUNDED, WITH_DEFAULT], ALL_STORED)
    return entries


def _group_sizes(single: np.ndarray) -> np.ndarray:
    positions = np.arange(len(single))
    ends = np.minimum.accumulate(np.where(single, len(single), positions)[::-1])[::-1]
    return (ends - positions).clip(1, _GROUP)
