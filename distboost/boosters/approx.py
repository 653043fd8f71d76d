"""`tree_method=approx`: each tree has cuts of its own, at quantiles weighted by the hessian.

The rows are binned once, far more finely than `max_bin` asks, and a tree's cuts are chosen among those fine edges. So
no tree reads or sorts raw values, and every tree can be followed on the fine bins of any set. A feature's number of
cuts never changes, so the grower keeps its memory.
"""

from dataclasses import replace

import numpy as np

from distboost.boosters.base import Context
from distboost.data.batch import starts_of
from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, Cuts
from distboost.data.binning.cuts import make_cuts
from distboost.data.binning.keys import key_of
from distboost.data.binning.packing import pack
from distboost.data.binning.sample import Sample
from distboost.jit import lean_kernel
from distboost.shard import recoding
from distboost.shard.dispatch import Shards


class Recutter:
    """`context` is what the grower must be given."""

    def __init__(self, context: Context, stand_ins: Shards) -> None:
        self._shards, self._fine = context.shards, context.cuts
        max_bin, fine_bins = context.model.params.max_bin, np.diff(context.cuts.starts)
        merged = (fine_bins > max_bin) & ~context.cuts.categorical
        has_missing = context.packing.radix > fine_bins
        self._bins = np.where(merged, max_bin - (has_missing & (max_bin == BYTE_CODES)), fine_bins)
        self._merged = np.flatnonzero(merged)
        self._keys = np.empty(len(context.cuts.edges), np.int64)
        _key_lower_edges(context.cuts, self._keys)

        starts = starts_of(self._bins)
        cuts = Cuts(np.zeros(starts[-1], np.float32), starts, context.cuts.categorical)
        packing = pack(np.maximum(self._bins + has_missing, 1), context.packing.store == SPARSE, bundle=True)
        self.context = replace(context, shards=stand_ins, cuts=cuts, packing=packing)
        stand_ins.defer(recoding.make_room, cuts._replace(edges=cuts.edges.copy()), packing)

        dense = np.flatnonzero((packing.store != SPARSE) & (packing.radix > 1))
        self._stale = dense[np.argsort(packing.stride[dense], kind="stable")]
        in_byte = packing.store == BYTE
        self._changing = merged | (in_byte & np.isin(packing.column, packing.column[merged & in_byte]))

    def recut(self, output: int, hessian_unit: float) -> None:
        """Cut for the hessians of one output, unless they are those of the last tree."""
        if not any(self._shards.map(recoding.note_hessians, output)):
            return
        masses = sum(self._shards.map(recoding.weigh_bins, output, hessian_unit, self._merged))
        fine, edges, used = self._fine, self.context.cuts.edges, self._bins > 0
        sample = Sample(self._keys, np.asarray(masses, np.float64))
        edges[:] = make_cuts(sample, self._bins, np.zeros(len(used), np.float32), fine.categorical).edges
        edges[self.context.cuts.starts[1:][used] - 1] = fine.edges[fine.starts[1:][used] - 1]
        self._shards.defer(recoding.recode, edges.copy(), self._stale)
        self._stale = self._stale[self._changing[self._stale]]


@lean_kernel
def _key_lower_edges(cuts: Cuts, keys: np.ndarray) -> None:
    for feature in range(len(cuts.categorical)):
        lower = np.float32(-np.inf)
        for at in range(cuts.starts[feature], cuts.starts[feature + 1]):
            keys[at], lower = key_of(feature, lower), cuts.edges[at]
