"""Whole copies of small data sets, so that each thread of each worker can train a model by itself."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from distboost.distributed.binned_shard import BinnedPiece, BinnedShard
from distboost.distributed.cluster import Cluster
from distboost.distributed.loading import CachedDataset
from distboost.workers import Workers


class Replica(NamedTuple):
    """It can be sent to a worker. The first data set is the training set."""

    datasets: list[CachedDataset]
    pieces: list[list[BinnedPiece]]

    @staticmethod
    def of(cluster: Cluster, datasets: Sequence[CachedDataset]) -> "Replica":
        for cached in datasets:
            cached.load(cluster)
        return Replica(list(datasets), [cluster.map(cached.shards, _whole_piece) for cached in datasets])

    def on_own_thread(self) -> Workers:
        """Workers that run on their caller's thread, and have these data sets loaded."""
        workers = Workers(threads=1)
        cluster = Cluster(workers)
        for original, pieces in zip(self.datasets, self.pieces, strict=True):
            cached = copy.copy(original)
            cached.training = original.training and workers.datasets[0]
            cached.load_pieces(cluster, pieces)
            workers.datasets.append(cached)
        return workers


def _whole_piece(binned: BinnedShard) -> BinnedPiece:
    return binned.piece(binned.block.first_row, binned.block.first_row + binned.block.rows)
