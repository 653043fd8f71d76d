"""Which store and column each feature's bins go to."""

import numpy as np

from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, WIDE, Bundling, Cuts
from distboost.data.binning.commonest import Commonest

# With entries for more than this share of its cells, the sparse store would take more memory than the dense ones.
SPARSE_SHARE = 0.2
# What a row costs a tree, in updates of a byte column: for a wide column, and for having each kind of store at all.
_WIDE_COST, _SPARSE_STORE_COST, _DENSE_STORE_COST = 2.0, 16.0, 10.0
# An entry costs less if its feature has so few bins that they stay in the first-level cache.
_FEW_BINS, _FEW_BINS_ENTRY_COST, _ENTRY_COST = 16, 1.5, 4.0
# In the same unit but for all rows: how much longer a dense feature takes to search than a sparse one.
_SEARCH_COST = 6000


def training_bundling(
    cuts: Cuts, present: np.ndarray, commonest: Commonest | None, rows: int, sparse: bool
) -> Bundling:
    """A feature goes to the sparse store if leaving out its commonest bin saves time. That never changes a model.

    Without `commonest`, only the features that sparse input seldom has go there, to save memory.
    """
    bins, present_share = np.diff(cuts.starts), present / max(rows, 1)
    radix, default = np.maximum(bins + (present < rows), 1), bins.copy()
    chosen, share = sparse & (present_share < SPARSE_SHARE), present_share  # of the rows that would have an entry
    if commonest is not None:
        share = np.minimum(present_share, 1 - present_share * commonest.share)
        chosen = _choose_sparse(radix, share, rows, chosen)
        valued = np.flatnonzero(chosen & (share < present_share))
        default[valued] = _bins_of(cuts, valued, commonest.value[valued])
    return make_bundling(radix, chosen, default, bundle=True)._replace(row_entries=float(share[chosen].sum()))


def _choose_sparse(radix: np.ndarray, share: np.ndarray, rows: int, already: np.ndarray) -> np.ndarray:
    """The quickest of three: no more features, those that are quicker by themselves, or all."""
    in_a_byte = np.floor(np.log2(BYTE_CODES) / np.log2(radix.clip(2, BYTE_CODES)))
    dense_cost = np.where(radix > BYTE_CODES, _WIDE_COST, 1 / in_a_byte) + _SEARCH_COST / rows
    saving = dense_cost - share * np.where(radix <= _FEW_BINS, _FEW_BINS_ENTRY_COST, _ENTRY_COST)
    candidates, store_cost = (radix > 1) & ~already, 0.0 if already.any() else _SPARSE_STORE_COST
    quicker = candidates & (share < SPARSE_SHARE) & (saving > 0)
    choices = [(0.0, already), (saving[quicker].sum() - store_cost, already | quicker)]
    if share[candidates].max(initial=0) < 0.5 and share[candidates].sum() < SPARSE_SHARE * len(share):
        choices.append((saving[candidates].sum() - store_cost + _DENSE_STORE_COST, already | candidates))
    return max(choices, key=lambda choice: choice[0])[1]


def _bins_of(cuts: Cuts, features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The bin of one training value of each feature, by bisection. A category's edges put each code in its own bin."""
    low, high = cuts.starts[features], cuts.starts[features + 1] - 1
    while (low < high).any():
        middle = (low + high) // 2
        passed = (cuts.edges[middle] <= values) & (low < high)
        low, high = np.where(passed, middle + 1, low), np.where(passed, high, middle)
    return low - cuts.starts[features]


def evaluation_bundling(cuts: Cuts, bundling: Bundling) -> Bundling:
    """A bundling for other rows than the training set's: no bundles, and room for missing and beyond values.

    The sparse store makes only histograms quicker, so it is kept just for the features that are mostly missing.
    """
    bins = np.diff(cuts.starts)
    sparse = (bundling.store == SPARSE) & (bundling.default == bins)
    unbundled = make_bundling(np.where(bins > 0, bins + 2, 1), sparse, bins, bundle=False)
    return unbundled._replace(row_entries=float(min(bundling.row_entries, SPARSE_SHARE * sparse.sum())))


def column_count(bundling: Bundling, store: int) -> int:
    return int(bundling.column[bundling.store == store].max(initial=-1)) + 1


def make_bundling(radix: np.ndarray, sparse: np.ndarray, default: np.ndarray | int, *, bundle: bool) -> Bundling:
    store = np.where(sparse, SPARSE, np.where(radix > BYTE_CODES, WIDE, BYTE)).astype(np.uint8)
    column, stride = np.zeros(len(radix), np.int32), np.ones(len(radix), np.int32)
    # A feature with one possible bin needs no column: any code modulo 1 gives its bin.
    in_bytes = (store == BYTE) & (radix > 1)
    for members in (in_bytes, store == WIDE, sparse):
        column[members] = np.arange(members.sum())
    if bundle:
        column[in_bytes], stride[in_bytes] = _bundle(radix[in_bytes])
    return Bundling(store, column, stride, radix.astype(np.int32), np.where(sparse, default, 0).astype(np.int32))


def _bundle(radix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's column and stride. A byte column is filled greedily, with the largest radix that still fits."""
    order = np.argsort(-radix, kind="stable")
    sizes, firsts = np.unique(-radix[order], return_index=True)
    waiting = dict(zip((-sizes).tolist(), np.split(order, firsts[1:]), strict=False))
    columns, strides = np.empty(len(radix), np.int32), np.empty(len(radix), np.int32)
    column = 0
    while waiting:
        used = 1
        members: dict[int, list[int]] = {}  # for each radix in the next column, the strides of its features
        for size, features in waiting.items():
            while used * size <= BYTE_CODES and len(members.get(size, ())) < len(features):
                members[size] = [*members.get(size, ()), used]
                used *= size
            if 2 * used > BYTE_CODES:
                break
        # The columns after it are filled alike, until a radix runs short.
        repeats = min(len(waiting[size]) // len(own) for size, own in members.items())
        for size, own in members.items():
            taken = waiting[size][: repeats * len(own)].reshape(repeats, -1)
            columns[taken], strides[taken] = column + np.arange(repeats)[:, None], own
            waiting[size] = waiting[size][taken.size :]
            if not len(waiting[size]):
                del waiting[size]
        column += repeats
    return columns, strides
