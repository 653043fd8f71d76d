"""Scoring in bounded memory: a wave has one block of rows for each thread, and the driver holds one wave."""

import math
from collections.abc import Iterator

import pyarrow as pa

from distboost.data.dataset import Dataset
from distboost.engine.cluster import Cluster
from distboost.scoring.columns import Scorer

# Blocks are large, since one that starts inside a Parquet row group must decode the group from its start.
BLOCK_ROWS = 1 << 19
BLOCK_OUTPUT_CELLS = 1 << 22
_LEAST_BLOCK_ROWS = 256  # even of very wide output, since each block costs Parquet some bytes for every column


def score_in_waves(cluster: Cluster, dataset: Dataset, scorer: Scorer, columns: int) -> Iterator[pa.Table]:
    threads = cluster.dispatcher.shard_count
    block_rows = min(max(BLOCK_OUTPUT_CELLS // max(columns, 1), _LEAST_BLOCK_ROWS), BLOCK_ROWS)
    waves = math.ceil(dataset.rows / block_rows / threads)
    blocks = dataset.blocks(max(min(waves * threads, dataset.rows), 1))
    for first in range(0, len(blocks), threads):
        yield from cluster.scan(scorer, blocks[first : first + threads])
