"""Growing a tree from one small shard, with the features divided among the threads in place of the rows."""

import math

from distboost.data.binned import BYTE_CODES
from distboost.distributed.shard import TreeInput
from distboost.tree.builder import TreeBuilder
from distboost.tree.layout import HistogramLayout
from distboost.tree.levels import HistogramBuffers, rows_of
from distboost.tree.splitting import TreeContext

_THREAD_COLUMNS, _THREAD_CELLS = 4, 30_000  # the least work that is worth waking another thread for


def count_feature_threads(layout: HistogramLayout, rows: int, most: int) -> int:
    """How many threads should divide the features of one shard. 0 if it is better off with the usual builder."""
    columns = (
        len(layout.byte_columns)
        + len(layout.wide_columns)
        + int(layout.slices[-1] - layout.wide_offsets[-1]) // BYTE_CODES
    )
    threads = min(most, columns // _THREAD_COLUMNS, 1 + math.isqrt(rows * columns // _THREAD_CELLS))
    return threads if threads > 1 else 0


class FeatureParallelBuilder(TreeBuilder):
    """For one small shard, all of whose rows every thread takes.

    With few rows, passing histograms between cores takes longer than building them. So each thread builds only the
    columns that it searches, and repeats the cheap partitioning of the rows.
    """

    def take_rows(self, inputs: list[TreeInput], outputs: slice) -> None:
        self.shards = [rows_of(inputs[0], outputs, self.config.capacity, thread) for thread in self.threads]

    def view_of(self, thread: int) -> tuple[HistogramBuffers, TreeContext]:
        buffers, own = self.buffers, slice(thread, thread + 1)
        return buffers._replace(built=buffers.built[own], root_sums=buffers.root_sums[own]), self.tree
