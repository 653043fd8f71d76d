"""Shards in this process, for testing objectives and metrics without an engine."""

import itertools
import pickle
from unittest import mock

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import ScoredRows
from distboost.metrics import auc
from distboost.metrics.base import evaluate_all
from distboost.metrics.registry import make_metric
from distboost.objectives.registry import make_objective
from distboost.params import Params

SHARD_COUNTS = (1, 3, 7)


def targets_of(label=None, **arrays):
    """Targets from arrays as users give them, with rows on the first axis."""
    if label is not None:
        arrays["label"] = np.atleast_2d(np.transpose(label))
    typed = {
        name: np.ascontiguousarray(array, np.int64 if name == "query" else np.float32)
        for name, array in arrays.items()
        if array is not None
    }
    return Targets(next(iter(typed.values())).shape[-1], **typed)


def objective_for(name, **params):
    return make_objective(Params.parse({"objective": name, **params}))


class LocalShards:
    """Shards of uneven sizes and whole queries. Among seven, the first, one in the middle and the last are empty."""

    def __init__(self, targets, margins, shard_count=1):
        self.rows, self.shard_count = targets.rows, shard_count
        margins = np.atleast_2d(np.transpose(margins)).astype(np.float64)
        shares = {1: [], 3: [0.1, 0.65], 7: [0, 0.3, 0.31, 0.31, 0.8, 1]}.get(shard_count)
        edges = np.array([0, *(np.arange(1, shard_count) / shard_count if shares is None else shares), 1])
        edges = (edges * targets.rows).astype(int)
        if targets.query is not None:
            starts = np.flatnonzero(np.diff(targets.query, prepend=np.nan, append=np.nan))
            edges = starts[starts.searchsorted(edges)]
        self.parts = [
            ScoredRows(shard, shard_count, int(a), targets.take(np.arange(a, b)), margins[:, a:b].copy())
            for shard, (a, b) in enumerate(itertools.pairwise(edges))
        ]

    def map(self, function, *args):
        function, args = pickle.loads(pickle.dumps((function, args)))
        return [function(part, *args) for part in self.parts]

    def exchange(self, send, receive, *args):
        sent = self.map(send, *args)
        assert all(len(messages) == self.shard_count for messages in sent)
        receive = pickle.loads(pickle.dumps(receive))
        return [receive(part, [messages[part.shard] for messages in sent], *args) for part in self.parts]

    def gradients(self, objective, round_index=0, state=None):
        """float32[rows, outputs, 2]."""
        prepared = objective.prepare(self, round_index, state or {})
        by_shard = [np.full((*part.margins.shape, 2), np.nan, np.float32) for part in self.parts]
        for part, pairs in zip(self.parts, by_shard, strict=True):
            objective.fill_gradients(part, prepared, pairs)
        return np.concatenate(by_shard, axis=1).transpose(1, 0, 2)


def on_any_sharding(targets, margins, compute):
    """`compute(data)`, after checking that its bits do not depend on the shards."""
    first, *others = [np.asarray(compute(LocalShards(targets, margins, count))) for count in SHARD_COUNTS]
    for other in others:
        np.testing.assert_array_equal(other, first)
    return first[()]


def metric_value(name, objective, targets, margins):
    metrics = [make_metric(name, objective)]
    first, *others = [
        _with_gathering(most, on_any_sharding, targets, margins, lambda data: evaluate_all(metrics, data)[0])
        for most in ([0, targets.rows, 2**30] if name.startswith(("auc", "ams")) else [0])
    ]
    np.testing.assert_array_equal(others, [first] * len(others))
    return first


def _with_gathering(most_scores, function, *args):
    """Curves come from a sample sort, or from rows that the driver gathers if all shards find that they are few."""
    with mock.patch.object(auc, "_GATHERED_SCORES", most_scores):
        return function(*args)
