"""`predict_to_file` and `evaluate`."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from distboost.booster import Booster, ModelSource
from distboost.data.batch import Block
from distboost.data.dataset import Dataset, describe
from distboost.data.matrix import DMatrix
from distboost.data.spec import ColumnKey
from distboost.distributed.cluster import Cluster
from distboost.engine.evaluation import make_metrics, own_metrics, scored_data
from distboost.errors import ParameterError
from distboost.params.value_types import integer, parse_value
from distboost.scoring.parts import check_folder, write_parts
from distboost.scoring.scorer import Scorer
from distboost.scoring.scores import plain_scores, plain_segments
from distboost.scoring.writers import output_suffix, write_tables
from distboost.storage import files
from distboost.storage.outputs import check_outputs
from distboost.workers import Workers, or_local_threads

# Blocks are large, since one that starts inside a Parquet row group must decode the group from its start.
BLOCK_ROWS = 1 << 19
BLOCK_OUTPUT_CELLS = 1 << 22
_MIN_BLOCK_ROWS = 256  # even for very wide output, since Parquet stores metadata for each column of each block


def predict_to_file(
    model: Booster | ModelSource,
    data: Any,
    output: files.AnyPath,
    *,
    workers: Workers | None = None,
    keep: ColumnKey | Sequence[ColumnKey] = (),
    kind: str = "value",
    iteration_range: tuple[int, int] = (0, 0),
    reasons: int = 0,
) -> int:
    """Write a row of predictions for each row of `data`, in order, and return the number of rows.

    `data` is a DMatrix or anything that one takes, and `keep` names columns of it to copy. The extension of `output`
    chooses Parquet or CSV. If `output` is a folder, as in "scores/", the workers write Parquet parts into it. `kind` is
    "value" (what `Booster.predict` returns), "probability", "class", "margin", "leaf", or SHAP's "contribution" or
    "interaction". `reasons` adds that many of each row's largest SHAP contributions, with their features and values.
    """
    if not (is_folder := files.names_folder(output)):
        output_suffix(output)
    matrix = _as_matrix(data)
    inputs = [*matrix.paths(), *([model] if isinstance(model, str | os.PathLike) else [])]
    if is_folder:
        check_folder(output, inputs)
    else:
        check_outputs({"output": output}, inputs)
    scorer = Scorer(Booster(model_file=model).model, kind, iteration_range, parse_value("reasons", integer(0), reasons))
    keep = _as_columns(keep)
    columns = scorer.width() + len(keep)
    with or_local_threads(workers, scorer.model.params.nthread) as chosen:
        cluster = Cluster(chosen)
        dataset = describe(matrix, cluster.scan, scorer.model.schema, labelled=False, carry=keep)
        blocks = _blocks(dataset, cluster.shard_count, columns)
        if is_folder:
            write_parts(cluster, scorer, blocks, output)
        else:
            write_tables(_score_blocks(cluster, scorer, blocks), output)
    return dataset.rows


def evaluate(
    model: Booster | ModelSource,
    data: Any,
    metrics: str | Sequence[str] | None = None,
    *,
    by: ColumnKey | Sequence[ColumnKey] | None = None,
    workers: Workers | None = None,
) -> dict[str, Any]:
    """Each metric over all rows of `data`. The default is the model's `eval_metric`, or else its objective's.

    `data` is a DMatrix with labels, or anything that one takes if it has the model's label column. The metric
    "confusion" gives `{actual class: {predicted class: rows}}`. With `by`, one or more columns of the data, the result
    also has "rows" and "segments": a dict for each of their values, with its "segment", its "rows" and the metrics.
    """
    trained = Booster(model_file=model).model
    trained.params = trained.params.updated({"eval_metric": metrics or None}, warn=False)
    if not isinstance(by, str | int | list | tuple | None):
        raise ParameterError(f"by names columns of the data, so it cannot be a {type(by).__name__} of values.")
    measured, by = make_metrics(trained, own_metrics(trained)), [] if by is None else _as_columns(by)
    with (
        or_local_threads(workers, trained.params.nthread) as chosen,
        scored_data(trained, _as_matrix(data), chosen, by=by) as scored,
    ):
        weighted = scored.dataset.weighted
        scores = plain_scores(trained, scored.measure(measured), weighted=weighted)
        if by:
            scores["rows"] = scored.dataset.rows
            scores["segments"] = plain_segments(trained, scored.measure_segments(measured), weighted=weighted)
    return scores


def _as_columns(keys: ColumnKey | Sequence[ColumnKey]) -> list[ColumnKey]:
    return [keys] if isinstance(keys, str | int) else list(dict.fromkeys(keys))


def _as_matrix(data: Any) -> DMatrix:
    return data if isinstance(data, DMatrix) else DMatrix.borrowing(data)


def _blocks(dataset: Dataset, threads: int, columns: int) -> list[Block]:
    """The same number for each thread."""
    block_rows = min(max(BLOCK_OUTPUT_CELLS // max(columns, 1), _MIN_BLOCK_ROWS), BLOCK_ROWS)
    per_thread = math.ceil(dataset.rows / block_rows / threads)
    return dataset.blocks(max(min(per_thread * threads, dataset.rows), 1))


def _score_blocks(cluster: Cluster, scorer: Scorer, blocks: Sequence[Block]) -> Iterator[pa.Table]:
    """Each call to the workers scores one block for each thread, which bounds the driver's memory."""
    threads = cluster.shard_count
    for first in range(0, len(blocks), threads):
        yield from cluster.scan(scorer, blocks[first : first + threads])
