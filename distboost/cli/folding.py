"""What `distboost cv` adds to `cv`: folds from a column, and progress. It is imported only when it is needed."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from distboost.callback.base import EvalsLog, TrainingCallback
from distboost.callback.standard import score_texts
from distboost.cli.command import Values
from distboost.cli.program import log
from distboost.cross_validation.folds import Split
from distboost.data.batch import Block
from distboost.data.dataset import describe
from distboost.data.matrix import DMatrix
from distboost.engine.cluster import Cluster
from distboost.errors import DataError
from distboost.workers import Workers

MAX_FOLDS = 100
_SECONDS_BETWEEN_LINES = 5.0


class Progress(TrainingCallback):
    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            log.info("%s", ", ".join([f"Round {epoch + 1:,} of {self._rounds:,}", *score_texts(evals_log, epoch)]))
        return False


def folds_by_column(matrix: DMatrix, column: str, workers: Workers, grouping: Values | None) -> Iterator[Split]:
    """A fold for each of the column's values or, with `grouping`, its values dealt to the folds."""
    fold_of = _number_values(matrix, column, workers)
    count = values = int(fold_of.max(initial=-1)) + 1
    if grouping:
        if values < (count := grouping["nfold"]):
            raise DataError(f"{count} folds need as many groups, but {column!r} has {values}.")
        random = np.random.RandomState(grouping["seed"])
        places = random.permutation(values) if grouping["shuffle"] else np.arange(values)
        fold_of = (places * count // values)[fold_of]
    elif not 2 <= count <= MAX_FOLDS:
        raise DataError(f"--fold-column takes 2 to {MAX_FOLDS} values, but {column!r} has {count:,}. See --group-by.")
    return ((fold_of != fold, fold_of == fold) for fold in range(count))


def _number_values(matrix: DMatrix, column: str, workers: Workers) -> np.ndarray:
    """For each row, a number for its value in the column, counting in order of first appearance."""
    cluster = Cluster(workers)
    dataset = describe(matrix, cluster.scan, labelled=False, carry=[column])
    values = pa.chunked_array(cluster.scan(_carried, dataset.blocks(cluster.dispatcher.shard_count)))
    return values.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()


def _carried(block: Block) -> pa.Array:
    columns = [batch.carried.column(0) for batch in block.batches() if batch.carried is not None]
    return pa.concat_arrays(
        [each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in columns]
    )
