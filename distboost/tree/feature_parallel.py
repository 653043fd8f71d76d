"""Growing a tree from one small shard, with the features divided among the threads in place of the rows."""

import math

import numpy as np

from distboost.data.binned import BYTE_CODES
from distboost.distributed.shard import TreeInput
from distboost.tree.builder import TreeBuilder
from distboost.tree.histogram import HistogramLayout
from distboost.tree.levels import HistogramBuffers, rows_of
from distboost.tree.splitting import TreeContext

_THREAD_COLUMNS, _THREAD_CELLS = 4, 30_000  # the least work that is worth waking another thread for


def count_feature_threads(layout: HistogramLayout, rows: int, most: int) -> int:
    """How many threads should divide the features of one shard. 0 if it is better off with the usual builder."""
    columns = len(layout.byte_columns)
    threads = min(most, columns // _THREAD_COLUMNS, 1 + math.isqrt(rows * columns // _THREAD_CELLS))
    return threads if threads > 1 and layout.slices[-1] == BYTE_CODES * columns else 0


class FeatureParallelBuilder(TreeBuilder):
    """For one small shard of byte columns, all of whose rows every thread takes.

    With few rows, passing histograms between cores takes longer than building them. So each thread builds only the
    columns that it searches, and repeats the cheap partitioning of the rows.
    """

    _divided: HistogramLayout | None = None

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        self.shards = [rows_of(inputs[0], outputs, self.config.capacity, thread) for thread in self.threads]
        if self._divided is not self.tree.layout:
            self._divided, self._views = self.tree.layout, [self._own_columns(thread) for thread in self.threads]

    def view_of(self, thread: int) -> tuple[HistogramBuffers, TreeContext]:
        buffers, layout = self._views[thread]
        return buffers, TreeContext(layout, *self.tree[1:])

    def _own_columns(self, thread: int) -> tuple[HistogramBuffers, HistogramLayout]:
        layout, buffers, own = self.tree.layout, self.buffers, slice(thread, thread + 1)
        first, last = layout.slices[thread : thread + 2]
        return buffers._replace(built=buffers.built[own], root_sums=buffers.root_sums[own]), layout._replace(
            offset=layout.offset - first,
            byte_columns=layout.byte_columns[first // BYTE_CODES : last // BYTE_CODES],
            wide_offsets=layout.wide_offsets - layout.slices[-1] + last - first,
            slices=np.clip(layout.slices, first, last) - first,
        )
