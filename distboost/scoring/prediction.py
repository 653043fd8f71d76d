"""Predictions from files to a file, a wave of blocks at a time."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from distboost import files
from distboost.booster import Booster, ModelSource
from distboost.data.dataset import Dataset, describe
from distboost.data.request import ColumnKey
from distboost.destinations import check_outputs
from distboost.engine.cluster import Cluster
from distboost.scoring.columns import Scorer
from distboost.scoring.job import as_matrix, as_model, cluster_of
from distboost.scoring.writers import ending_of, write_tables
from distboost.workers import Workers

# A wave has a block for each thread, and the driver holds one wave.
BLOCK_OUTPUT_CELLS = 1 << 22
BLOCK_ROWS = 1 << 19
_LEAST_BLOCK_ROWS = 256  # even of very wide output, since each block costs Parquet some bytes for every column


def predict_to_file(
    model: Booster | ModelSource,
    data: Any,
    output: files.AnyPath,
    *,
    workers: Workers | None = None,
    keep: ColumnKey | Sequence[ColumnKey] = (),
    kind: str = "value",
    iteration_range: tuple[int, int] = (0, 0),
) -> int:
    """Write a row of predictions for each row of `data`, in order, and return the number of rows.

    `data` is a DMatrix or anything that one takes, and `keep` names columns of it to copy. The ending of `output`
    chooses Parquet or CSV. `kind` is "value" (what `Booster.predict` returns), "probability", "class", "margin",
    "leaf", or SHAP's "contribution" or "interaction".
    """
    ending_of(output)
    matrix = as_matrix(data)
    check_outputs({"output": output}, matrix.paths() + ([model] if isinstance(model, str | os.PathLike) else []))
    scorer = Scorer(as_model(model), kind, iteration_range)
    width = scorer.width()
    keep = [keep] if isinstance(keep, str | int) else list(dict.fromkeys(keep))
    with cluster_of(workers, scorer.model) as cluster:
        dataset = describe(matrix, cluster.scan, scorer.model.schema, labelled=False, carry=keep)
        write_tables(_scored(cluster, dataset, scorer, width + len(keep)), output)
    return dataset.rows


def _scored(cluster: Cluster, dataset: Dataset, scorer: Scorer, columns: int) -> Iterator[pa.Table]:
    threads = cluster.dispatcher.shard_count
    block_rows = min(max(BLOCK_OUTPUT_CELLS // max(columns, 1), _LEAST_BLOCK_ROWS), BLOCK_ROWS)
    waves = max(math.ceil(dataset.rows / block_rows / threads), 1)
    blocks = dataset.blocks(max(min(waves * threads, dataset.rows), 1))
    for first in range(0, len(blocks), threads):
        yield from cluster.scan(scorer, blocks[first : first + threads])
