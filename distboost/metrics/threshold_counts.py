"""The positive and negative weight above every threshold, for the scores of all shards, by a sample sort.

Each shard gets one range of scores. The rows with equal scores form one step of the curve. Weights are summed as
integers, so the totals do not depend on the ranges. Rows whose score equals a splitter are not sent, only their totals.
Any very common score becomes a splitter, so ties cannot overload one shard.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distboost.jit import formula, kernel, kernel_factory
from distboost.numerics.exact_sums import SUM_SIZE
from distboost.numerics.radix_sort import sort_by_upper_half
from distboost.numerics.sorting import descending_key
from distboost.objectives.base import Formula

POSITIVE, NEGATIVE, ROWS = range(3)  # the totals, in order
NO_ROWS = np.zeros(3, np.int64)
_WEIGHT_BITS = np.uint64(2**32 - 1)
_STEPS = 1 << 10  # at a time, to stay in the cache


class ScoreRange(NamedTuple):
    """One shard's rows in one range of scores."""

    above: np.ndarray  # int64[3]: the totals of the higher scores
    tied: np.ndarray  # int64[3]: the totals at the splitter where the range starts
    keys: np.ndarray  # uint64: the other rows by score, as the score's key and a float32 weight whose sign is the class


def split_into_ranges(
    score: np.ndarray, label: np.ndarray, weight: np.ndarray | None, splitters: np.ndarray, scale: float
) -> list[ScoreRange]:
    """Divide a shard's rows among the ranges, from the highest scores down. A label may lie between 0 and 1."""
    keys = _keys_of(score, label, weight)
    sort_by_upper_half(keys)
    # Segment 2r holds the scores that equal the splitter where range r starts, and segment 2r + 1 the rest of it.
    first_keys = _keys_of(splitters[::-1].copy(), np.ones_like(splitters), None) & ~_WEIGHT_BITS
    ties = np.stack([keys.searchsorted(first_keys), keys.searchsorted(first_keys | _WEIGHT_BITS, "right")], axis=1)
    ties[:-1, 1] = np.minimum(ties[:-1, 1], ties[1:, 0])  # of equal splitters, the last takes the rows
    edges = np.concatenate([[0, 0], ties.ravel(), [len(keys)]])
    totals = np.empty((len(edges) - 1, 3), np.int64)
    _sum_segments(keys, edges, scale, totals)
    above = totals.cumsum(axis=0) - totals
    return [
        ScoreRange(above[tie], totals[tie], keys[edges[tie + 1] : edges[tie + 2]]) for tie in range(0, len(totals), 2)
    ]


def _keys_of(score: np.ndarray, label: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """A row that is partly positive gets a second key, for its negative part."""
    keys = np.empty(len(score), np.uint64)
    if not pack_keys(score, label, weight, keys):
        return keys
    mixed = np.flatnonzero((label > 0) & (label < 1))
    rest = (1 - label[mixed]) * (1 if weight is None else weight[mixed])
    return np.concatenate([keys, _keys_of(score[mixed], np.zeros_like(rest), rest)])


class CurvePart(NamedTuple):
    """What a metric needs of one range of a curve."""

    reduced: np.ndarray  # int64[SUM_SIZE]: its steps' terms, in the form that the metric's `reduce` gives them
    totals: np.ndarray  # int64[3]: those of the range and of all higher scores


def join_ranges(ranges: Sequence[ScoreRange]) -> ScoreRange:
    """The same range of scores from several shards."""
    if len(ranges) == 1:
        return ranges[0]
    above, tied, keys = zip(*ranges, strict=True)
    sort_by_upper_half(joined := np.concatenate(keys))
    return ScoreRange(np.sum(above, axis=0), np.sum(tied, axis=0), joined)


def reduce_range(
    term: Formula, reduce: Formula, rows: ScoreRange, scale: float, constants: tuple[float, ...]
) -> CurvePart:
    """`reduce(reduced, terms)` for batches of `term(above, step, *constants)`, both tuples of the three totals."""
    part = CurvePart(np.empty(SUM_SIZE, np.int64), np.empty(3, np.int64))
    _range_kernel(term, reduce)(rows, scale, constants, np.empty((3, _STEPS + 1), np.int64), np.empty(_STEPS), part)
    return part


@kernel_factory
def _range_kernel(term: Formula, reduce: Formula) -> Callable[..., None]:
    def run(
        rows: ScoreRange,
        scale: float,
        constants: tuple[float, ...],
        totals: np.ndarray,
        terms: np.ndarray,
        part: CurvePart,
    ) -> None:
        # `totals[:, i]` holds the totals above step i of a batch.
        positive, negative, counts = totals[POSITIVE], totals[NEGATIVE], totals[ROWS]
        for place in range(SUM_SIZE):
            part.reduced[place] = 0
        for kind in range(3):
            totals[kind, 0], totals[kind, 1] = rows.above[kind], rows.above[kind] + rows.tied[kind]
        count, done = 1, 0
        while count or done < len(rows.keys):
            count, done = _append_steps(rows.keys, done, scale, totals, count)
            for i in range(count):
                above, after = (float(positive[i]), float(negative[i]), float(counts[i])), np.uint64(i + 1)
                step = float(positive[after] - positive[i]), float(negative[after] - negative[i])
                terms[i] = term(above, (*step, float(counts[after] - counts[i])), *constants)
            reduce(part.reduced, terms[:count])
            for kind in range(3):
                part.totals[kind] = totals[kind, 0] = totals[kind, count]
            count = 0

    return kernel(run)


@kernel
def pack_keys(score: np.ndarray, label: np.ndarray, weight: np.ndarray | None, keys: np.ndarray) -> int:
    """Returns the number of rows that are partly positive. Their keys hold the positive part."""
    mixed = 0
    for row in range(len(score)):
        whole = np.float32(1) if weight is None else abs(weight[row])
        signed_weight = whole * (label[row] if label[row] > 0 else np.float32(-1))
        keys[row] = descending_key(score[row]) << 32 | np.float32(signed_weight).view(np.uint32)
        mixed += (label[row] > 0) & (label[row] < 1)
    return mixed


@formula
def _integer_weights(key: np.uint64, scale: float) -> tuple[int, int]:
    """A row's positive and its negative weight, as integers."""
    weight = int(np.int32(np.int64(key) & 0x7FFFFFFF).view(np.float32) * scale)
    negative = weight & -int(np.int64(key) >> 31 & 1)
    return weight - negative, negative


@kernel
def _sum_segments(keys: np.ndarray, edges: np.ndarray, scale: float, totals: np.ndarray) -> None:
    for index in range(len(totals)):
        segment, positive, negative = keys[edges[index] : edges[index + 1]], 0, 0
        for row in range(len(segment)):
            weights = _integer_weights(segment[row], scale)
            positive, negative = positive + weights[POSITIVE], negative + weights[NEGATIVE]
        totals[index, POSITIVE], totals[index, NEGATIVE], totals[index, ROWS] = positive, negative, len(segment)


@formula
def _append_steps(keys: np.ndarray, first: int, scale: float, totals: np.ndarray, count: int) -> tuple[int, int]:
    """Append steps to the `count` in `totals` until it is full. Returns the new count, and the next key's position."""
    positive, negative, rows = totals[POSITIVE, count], totals[NEGATIVE, count], totals[ROWS, count]
    slot, last = np.uint64(count + 1), np.uint64(len(keys) - 1)
    for row in range(np.uint64(first), np.uint64(len(keys))):
        key = keys[row]
        weights = _integer_weights(key, scale)
        positive, negative, rows = positive + weights[POSITIVE], negative + weights[NEGATIVE], rows + 1
        # Written for every row and kept for the last of a step, since a branch here could not be predicted.
        totals[POSITIVE, slot], totals[NEGATIVE, slot], totals[ROWS, slot] = positive, negative, rows
        following = keys[min(row + np.uint64(1), last)]
        slot += np.uint64((row == last) | ((key ^ following) >> np.uint64(32) != 0))
        if slot == totals.shape[1]:
            return int(np.int64(slot)) - 1, int(np.int64(row)) + 1
    return int(np.int64(slot)) - 1, len(keys)
