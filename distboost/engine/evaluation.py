"""Exact metrics for any model. The workers keep each row's margins and targets, but the features of only a sample."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distboost.data.batch import Batch, Block, Targets, starts_of
from distboost.data.dataset import Dataset, describe
from distboost.data.distributed_rows import ScoredRows
from distboost.data.matrix import DMatrix
from distboost.data.spec import ColumnKey, option_given_as
from distboost.distributed.cluster import Cluster, Ref, new_ref
from distboost.distributed.parsing import parsing_once
from distboost.distributed.shard import ShardedRows
from distboost.engine.checks import check_labels
from distboost.engine.segments import BY_OPTION, SegmentIndex, SegmentKey, check_segment_count, in_order
from distboost.errors import DataError
from distboost.metrics.base import Metric, evaluate_all
from distboost.metrics.confusion import ConfusionMatrix
from distboost.metrics.registry import is_confusion_matrix, make_metric
from distboost.model.model import Model
from distboost.model.predictor import add_margins, check_margin_columns
from distboost.objectives.registry import make_objective
from distboost.workers import Workers

Result = TypeVar("Result")
Scores = dict[str, Any]  # by metric: a float, or a confusion matrix's array


class Segment(NamedTuple):
    values: dict[str, str | None]  # by column
    rows: int
    scores: Scores


def evaluate_model(model: Model, matrix: DMatrix, workers: Workers) -> dict[str, float]:
    """The model's `eval_metric`, or else its objective's metric."""
    metrics = [make_metric(name, make_objective(model.params)) for name in own_metrics(model)]
    with scored_data(model, matrix, workers) as data:
        return data.measure(metrics)


def own_metrics(model: Model) -> Sequence[str]:
    return model.params.eval_metric or [make_objective(model.params).default_metric]


def make_metrics(model: Model, names: Sequence[str]) -> list[Metric]:
    """Unlike in training, they may include the confusion matrix."""
    objective = make_objective(model.params)
    return [(ConfusionMatrix if is_confusion_matrix(name) else make_metric)(name, objective) for name in names]


class ScoredShard:
    """One shard's rows with the model's margins. It is `HasScoredRows`, of the one segment that `select` chose."""

    def __init__(self, model: Model, block: Block, sampled: np.ndarray) -> None:
        targets, margins, samples, index = [], [], [], SegmentIndex()
        for batch in block.batches():
            targets.append(batch.targets)
            margins.append(_margins(model, batch))
            first, last = sampled.searchsorted([batch.first_row, batch.first_row + batch.targets.rows])
            samples.append(replace(batch, carried=None).take(sampled[first:last] - batch.first_row))
            if batch.carried is not None:
                index.add(batch.carried)
        self.sample = Batch.concatenate(samples)
        self._whole = ScoredRows(0, 1, block.first_row, Targets.concatenate(targets), np.concatenate(margins, axis=1))
        self._columns, self._segments = index.columns, index.sorted_rows() if index.columns else {}

    def select_all(self, shard: int, shard_count: int) -> None:
        self._rows = self._whole = replace(self._whole, shard=shard, shard_count=shard_count, scratch={})

    def select(self, key: SegmentKey, first_rows: np.ndarray) -> None:
        whole, rows = self._whole, self._segments.get(key, np.empty(0, np.int64))
        targets, margins = whole.targets.take(rows), whole.margins.take(rows, axis=1)
        self._rows = ScoredRows(whole.shard, whole.shard_count, int(first_rows[whole.shard]), targets, margins)

    def select_constant(self, start: np.ndarray) -> None:
        self._rows = replace(self._whole, margins=np.full(self._whole.margins.shape, start[:, None], np.float64))

    def segment_sizes(self) -> tuple[list[str], Counter[SegmentKey]]:
        return self._columns, Counter({key: len(rows) for key, rows in self._segments.items()})

    def fetch_scored(self, subset: int) -> ScoredRows:
        return self._rows


class ScoredData:
    """The driver's handle on a data set that the workers have scored. Each method survives the loss of a worker."""

    def __init__(self, model: Model, dataset: Dataset, cluster: Cluster, sample_size: int) -> None:
        self.model, self.dataset, self.cluster = model, dataset, cluster
        self.shards: Ref[ScoredShard] = new_ref()
        rng = np.random.default_rng(0)
        self._sampled = np.sort(rng.choice(dataset.rows, min(sample_size, dataset.rows), replace=False))

    def attempt(self, action: Callable[..., Result], *args: Any) -> Result:
        """`action(rows, *args)` for all the rows."""

        def run() -> Result:
            cluster, dataset = self.cluster, self.dataset
            ranges = [span.rows_of(dataset) for span in cluster.placement.layout.spans]

            def arguments(shard: int) -> tuple[Any, ...]:
                return self.model, dataset.block(ranges[shard].start, ranges[shard].stop), self._sampled

            cluster.add_missing(self.shards, ScoredShard, arguments)  # after a loss, the survivors still have theirs
            cluster.map_each(
                self.shards, ScoredShard.select_all, [(shard, len(ranges)) for shard in range(len(ranges))]
            )
            return action(ShardedRows(cluster, self.shards, 0, dataset.rows), *args)

        return self.cluster.attempt(run)

    def measure(self, metrics: Sequence[Metric]) -> Scores:
        """It also checks that the labels fit the metrics, and so comes before the methods below."""

        def run(rows: ShardedRows) -> Scores:
            for metric in metrics:
                check_labels(rows, metric, self.dataset.locate)
            return _scores(metrics, rows)

        return self.attempt(run)

    def measure_constant(self, metrics: Sequence[Metric]) -> Scores:
        """Of the base score alone."""

        def run(rows: ShardedRows) -> Scores:
            self.cluster.map(self.shards, ScoredShard.select_constant, self.model.start_margins())
            return _scores(metrics, rows)

        return self.attempt(run)

    def measure_segments(self, metrics: Sequence[Metric]) -> list[Segment]:
        def run(rows: ShardedRows) -> list[Segment]:
            (columns, *_), by_shard = zip(*self.cluster.map(self.shards, ScoredShard.segment_sizes), strict=True)
            keys, segments = in_order(by_shard), []
            check_segment_count(len(keys), columns)
            for key in keys:
                starts = starts_of([sizes[key] for sizes in by_shard])
                self.cluster.map(self.shards, ScoredShard.select, key, starts)
                own = replace(rows, rows=int(starts[-1]))
                segments.append(Segment(dict(zip(columns, key, strict=True)), own.rows, _scores(metrics, own)))
            return segments

        return self.attempt(run)


@contextmanager
def scored_data(
    model: Model, matrix: DMatrix, workers: Workers, *, by: Sequence[ColumnKey] = (), sample_size: int = 0
) -> Iterator[ScoredData]:
    """`by` are the columns that make segments. The sample is chosen by row number, whatever the workers."""
    cluster = Cluster(workers)
    with parsing_once(cluster):
        with option_given_as("keep", BY_OPTION):
            dataset = describe(matrix, cluster.scan, model.schema, binned=False, carry=by, verbatim=False)
        _check_shape(dataset, model)
        data = ScoredData(model, dataset, cluster, sample_size)
        try:
            yield data
        finally:
            cluster.free(data.shards)


def _scores(metrics: Sequence[Metric], rows: ShardedRows) -> Scores:
    return {metric.name: value for metric, value in zip(metrics, evaluate_all(metrics, rows), strict=True)}


def _check_shape(dataset: Dataset, model: Model) -> None:
    outputs = make_objective(model.params).outputs(max(dataset.label_columns, 1))
    if not dataset.rows:
        raise DataError("The data has no rows to evaluate on.")
    if model.params.objective.startswith("rank:") and not dataset.has_queries:
        raise DataError(
            "A ranking model is measured query by query, but the data has none. Give qid= (--qid) or group=."
        )
    if dataset.label_columns and outputs != model.outputs:
        raise DataError(
            f"The data has {dataset.label_columns} label columns, but the model has {model.outputs} outputs."
        )
    check_margin_columns(dataset.margin_columns, model.outputs)


def _margins(model: Model, batch: Batch) -> np.ndarray:
    margins = np.empty((model.outputs, batch.targets.rows))
    margins[...] = batch.targets.start_margins(model.start_margins())
    add_margins(model, batch.values, margins)
    return margins
