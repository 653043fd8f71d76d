"""Which store and column each feature's bins go to."""

import numpy as np

from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, WIDE, Bundling, Cuts

# A feature of sparse input stays sparse if it is present in less than this share of the rows.
SPARSE_SHARE = 0.2


def training_bundling(cuts: Cuts, present: np.ndarray, rows: int, sparse: bool) -> Bundling:
    radix = np.maximum(np.diff(cuts.starts) + (present < rows), 1)
    return make_bundling(radix, sparse & (present < SPARSE_SHARE * rows), np.diff(cuts.starts), bundle=True)


def evaluation_bundling(cuts: Cuts, bundling: Bundling) -> Bundling:
    """A bundling for other rows than the training set's: no bundles, and room for missing and beyond values."""
    bins = np.diff(cuts.starts)
    return make_bundling(np.where(bins > 0, bins + 2, 1), bundling.store == SPARSE, bundling.default, bundle=False)


def column_count(bundling: Bundling, store: int) -> int:
    return int(bundling.column[bundling.store == store].max(initial=-1)) + 1


def make_bundling(radix: np.ndarray, sparse: np.ndarray, default: np.ndarray, *, bundle: bool) -> Bundling:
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
    waiting = {int(size): np.flatnonzero(radix == size)[::-1].tolist() for size in np.unique(radix)[::-1]}
    columns, strides = np.empty(len(radix), np.int32), np.empty(len(radix), np.int32)
    column = 0
    while waiting:
        used = 1
        for size in list(waiting):
            while size in waiting and used * size <= BYTE_CODES:
                feature = waiting[size].pop()
                columns[feature], strides[feature] = column, used
                used *= size
                if not waiting[size]:
                    del waiting[size]
        column += 1
    return columns, strides
