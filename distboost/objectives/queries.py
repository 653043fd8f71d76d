"""A shard's queries, and the order of the rows within each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, Result, ScoredRows, cached_per_shard
from distboost.errors import DataError
from distboost.jit import kernel
from distboost.numerics.elementary import log
from distboost.numerics.exact_sums import exact_sum
from distboost.numerics.radix_sort import COUNT_SHAPE, radix_sort
from distboost.numerics.sorting import descending_key
from distboost.objectives.base import labels_of

_SHORT_QUERY = 96  # up to this many rows, comparing all pairs in vectors is quicker than sorting
_PADDING = 32  # a vectorised loop over a multiple of this has no scalar remainder
_LAST_KEY = np.uint64(2**64 - 1)
_LN2 = 0.6931471805599453
NO_CUTOFF = 2**31  # a cutoff beyond any query
GRADE_RULE = "whole numbers from 0 to 31 (or, with ndcg_exp_gain=false, 0 or more)"


class QueryIndex(NamedTuple):
    starts: np.ndarray  # int64[queries + 1]
    weights: np.ndarray  # float64[queries]
    longest: int


@cached_per_shard
def queries_of(part: ScoredRows) -> QueryIndex:
    targets = part.targets
    is_first = np.arange(targets.rows) == 0
    if targets.query is not None:
        is_first[1:] = targets.query[1:] != targets.query[:-1]
    firsts = np.flatnonzero(is_first)
    starts = np.append(firsts, targets.rows)
    weights = np.ones(len(firsts)) if targets.weight is None else targets.weight[firsts].astype(np.float64)
    return QueryIndex(starts, weights, int(np.diff(starts).max(initial=0)))


def query_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A shard's numerator and denominator for the weighted mean of one value per query."""
    return np.stack([exact_sum(values * weights), exact_sum(weights)])


def rank_rows(part: ScoredRows, scores: np.ndarray) -> np.ndarray:
    """int64[rows]: each query's positions by descending float32 score, ties in row order."""
    queries = queries_of(part)
    order, keys = np.empty(len(scores), np.int64), np.empty((2, queries.longest + _PADDING), np.uint64)
    _rank_rows(scores, queries.starts, keys, np.empty(COUNT_SHAPE, np.int64), order)
    return order


@cached_per_shard
def ideal_order(part: ScoredRows) -> np.ndarray:
    """int32[rows]: each query's positions by descending label."""
    return rank_rows(part, _grades(part)).astype(np.int32)


def allows_grades(label: np.ndarray, exponential: bool) -> np.ndarray:
    return (label >= 0) & (label <= 31) & (label == np.floor(label)) if exponential else label >= 0


@cached_per_shard
def gains_of(part: ScoredRows, exponential: bool) -> np.ndarray:
    """float32[rows]: each row's gain in NDCG."""
    label = _grades(part)
    return np.ldexp(np.float32(1), label.astype(np.int32)) - 1 if exponential else label


@cached_per_shard
def discounts_of(part: ScoredRows) -> np.ndarray:
    """float64[longest query]: NDCG's discount at each rank."""
    discounts = np.empty(queries_of(part).longest)
    _fill_discounts(discounts)
    return discounts


def dcg(part: ScoredRows, order: np.ndarray, exponential: bool, cutoff: int) -> np.ndarray:
    """float64[queries]: the DCG of the first `cutoff` rows in `order`."""
    starts = queries_of(part).starts
    totals = np.empty(len(starts) - 1)
    _fill_dcg(gains_of(part, exponential), order, starts, discounts_of(part), cutoff, totals)
    return totals


@cached_per_shard
def ideal_dcg(part: ScoredRows, exponential: bool, cutoff: int) -> np.ndarray:
    return dcg(part, rank_rows(part, _grades(part)), exponential, cutoff)


def as_one_query(data: DistributedRows, function: Callable[..., Result], *args: Any) -> Result:
    """Gather all rows on shard 0, and call `function(rows, *args)` there. Data without query ids is one query."""
    return data.exchange(_send_to_first, _join_on_first, function, *args)[0]


@cached_per_shard
def one_query_scratch(part: ScoredRows) -> ScoredRows:
    """A part without rows that holds what was cached for the gathered rows of `as_one_query`."""
    return ScoredRows(part.shard, part.shard_count, 0, Targets(0), np.empty((1, 0)))


def _grades(part: ScoredRows) -> np.ndarray:
    return labels_of(part.targets, "Ranking")[0]


def _send_to_first(part: ScoredRows, *args: Any) -> list[Any]:
    if part.targets.weight is not None:
        raise DataError("In ranking, weights belong to queries, but this data has none. Give `qid` or `group`.")
    return [(Targets(part.targets.rows, part.targets.label), part.margins), *[None] * (part.shard_count - 1)]


def _join_on_first(part: ScoredRows, messages: list[Any], function: Callable[..., Any], *args: Any) -> Any:
    if part.shard:
        return None
    targets, margins = zip(*messages, strict=True)
    whole = replace(one_query_scratch(part), targets=Targets.concatenate(list(targets)), margins=np.hstack(margins))
    return function(whole, *args)


@kernel
def _fill_discounts(discounts: np.ndarray) -> None:
    for rank in range(len(discounts)):
        discounts[rank] = _LN2 / log(rank + 2.0)


@kernel
def _rank_rows(scores: np.ndarray, starts: np.ndarray, work: np.ndarray, counts: np.ndarray, order: np.ndarray) -> None:
    keys = work[0]
    for query in range(len(starts) - 1):
        score, positions = scores[starts[query] : starts[query + 1]], order[starts[query] :]
        size = np.uint64(len(score))
        for i in range(size):
            keys[i] = np.uint64(descending_key(score[i])) << np.uint64(32) | i
        if size > _SHORT_QUERY:
            radix_sort(keys[: len(score)], work[1], counts)
            for i in range(size):
                positions[i] = np.uint32(keys[i])
            continue
        for i in range(np.uint64(_PADDING)):
            keys[size + i] = _LAST_KEY
        for i in range(size):
            key, rank = keys[i], 0
            for other in range(np.uint64((len(score) + _PADDING - 1) // _PADDING * _PADDING)):
                rank += keys[other] < key
            positions[np.uint64(rank)] = i


@kernel
def _fill_dcg(
    gains: np.ndarray, order: np.ndarray, starts: np.ndarray, discounts: np.ndarray, cutoff: int, totals: np.ndarray
) -> None:
    for query in range(len(totals)):
        start, total = starts[query], 0.0
        for rank in range(min(cutoff, starts[query + 1] - start)):
            total += gains[start + order[start + rank]] * discounts[rank]
        totals[query] = total
