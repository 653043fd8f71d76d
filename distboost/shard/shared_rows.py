"""Growing on several threads that all take the rows of one small shard.

With few rows, passing histograms between cores takes longer than building them. So here each thread builds only the
columns that it searches, and repeats the cheap partitioning of the rows. The steps are the usual ones.
"""

import numpy as np

from distboost.shard.growth import Growth
from distboost.shard.partition import Partition, make_partition
from distboost.shard.shard import Shard
from distboost.shard.steps import Table
from distboost.tree.layout import BYTE_CODES, Layout


class SharedRowsGrowth(Growth):
    """For layouts of byte columns alone."""

    _partitions: tuple[Partition, ...] = ()
    _divided: Layout | None = None

    def take_rows(self, shards: list[Shard]) -> None:
        super().take_rows(shards)
        (rows,) = self._rows
        if not self._partitions:
            count = shards[0].training.holding.block.rows
            self._partitions = tuple(make_partition(count, self.room.nodes) for _ in self.seats[1:])
        self._rows += [rows._replace(partition=partition) for partition in self._partitions]
        if self._divided is not self.layout:
            self._divided, self._views = self.layout, [self._own_columns(seat) for seat in self.seats]

    def view_of(self, seat: int) -> tuple[Table, Layout]:
        return self._views[seat]

    def _own_columns(self, seat: int) -> tuple[Table, Layout]:
        layout, table, own = self.layout, self.table, slice(seat, seat + 1)
        first, last = layout.slices[seat : seat + 2]
        return table._replace(built=table.built[own], root_sums=table.root_sums[own]), layout._replace(
            offset=layout.offset - first,
            byte_columns=layout.byte_columns[first // BYTE_CODES : last // BYTE_CODES],
            wide_offsets=layout.wide_offsets - layout.slices[-1] + last - first,
            slices=np.clip(layout.slices, first, last) - first,
        )
