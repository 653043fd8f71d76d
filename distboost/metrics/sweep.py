"""A sweep of a threshold down all scores, with each shard taking one range of them.

The rows with one score make a step. Weights are summed as integers, so a step's totals are the same for any ranges.
Rows whose score is a splitter are not sent, only their totals: any very common score becomes one, and so no shard is
flooded by ties.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from distboost.jit import formula, lean_kernel
from distboost.numerics.ordering import descending_key
from distboost.objectives.loops import compile_for

POSITIVE, NEGATIVE, ROWS = range(3)  # the totals, in order
_STEPS = 1 << 14  # at a time, to stay in the cache


class Piece(NamedTuple):
    """What one shard has of another's range."""

    above: np.ndarray  # int64[3]: the totals of the higher scores
    tied: np.ndarray  # int64[3]: the totals at the score that opens the range
    keys: np.ndarray  # uint64: the other rows, as the score's key above a float32 weight whose sign is the class


def cut_into_pieces(
    score: np.ndarray, share: np.ndarray, weight: np.ndarray | None, splitters: np.ndarray, scale: float
) -> list[Piece]:
    """One piece for each range, from the highest scores down. `share` is how much of each row is positive."""
    # Bucket 2r holds the scores that equal the splitter that opens range r, and bucket 2r + 1 the rest of that range.
    buckets = np.empty(len(score), np.uint32)
    ends = np.zeros(2 * len(splitters) + 3, np.int64)
    _count_buckets(score, share, splitters, buckets, ends)
    keys = np.empty(ends[-1], np.uint64)
    totals = np.zeros((len(ends) - 1, 3), np.int64)
    totals[:, ROWS] = ends[1:] - ends[:-1]
    _scatter(score, share, weight, buckets, scale, ends, keys, totals)
    above = totals.cumsum(axis=0) - totals
    return [Piece(above[tie], totals[tie], keys[ends[tie] : ends[tie + 1]]) for tie in range(0, len(totals), 2)]


def sweep(pieces: list[Piece], scale: float) -> Iterator[tuple[np.ndarray, int]]:
    """A range's steps in batches: int64[3, over count] running totals, from before the first step; and count."""
    keys = np.concatenate([piece.keys for piece in pieces])
    keys.sort()
    totals = np.empty((3, min(_STEPS, len(keys)) + 2), np.int64)
    totals[:, 0] = sum(piece.above for piece in pieces)
    totals[:, 1] = totals[:, 0] + sum(piece.tied for piece in pieces)
    count, done = _accumulate(keys, 0, scale, totals, 1)
    yield totals, count
    while done < len(keys):
        totals[:, 0] = totals[:, count]
        count, done = _accumulate(keys, done, scale, totals, 0)
        yield totals, count


@functools.cache
def step_loop(term: Callable[..., float]) -> Callable[..., None]:
    """The loop for `term(above, step, *constants)`, where both are tuples of the three totals."""

    def fill(totals: np.ndarray, constants: tuple[float, ...], terms: np.ndarray) -> None:
        positive, negative, rows = totals[POSITIVE], totals[NEGATIVE], totals[ROWS]
        for i in range(len(terms)):
            above = float(positive[i]), float(negative[i]), float(rows[i])
            after = np.uint64(i + 1)
            step = float(positive[after] - positive[i]), float(negative[after] - negative[i])
            terms[i] = term(above, (*step, float(rows[after] - rows[i])), *constants)

    return compile_for(term, fill)


@lean_kernel
def _count_buckets(
    score: np.ndarray, share: np.ndarray, splitters: np.ndarray, buckets: np.ndarray, starts: np.ndarray
) -> None:
    """`splitters` ascend, so the last of them opens range 1."""
    for row in range(len(score)):
        low, size = np.uint64(0), np.uint64(len(splitters) + 1)
        while size > 1:
            half = size >> np.uint64(1)
            low += half * np.uint64(splitters[low + half - np.uint64(1)] < score[row])
            size -= half
        tied = low < len(splitters) and splitters[low] == score[row]
        buckets[row] = 2 * (len(splitters) - np.int64(low)) + 1 - tied
        starts[buckets[row] + np.uint32(1)] += 1 + ((share[row] > 0) & (share[row] < 1))
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]


@lean_kernel
def _scatter(
    score: np.ndarray,
    share: np.ndarray,
    weight: np.ndarray | None,
    buckets: np.ndarray,
    scale: float,
    cursors: np.ndarray,
    keys: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Each bucket's cursor moves from its start to its end. A row that is partly positive becomes two."""
    for row in range(len(score)):
        whole = np.float32(1) if weight is None else weight[row]
        if (share[row] > 0) & (share[row] < 1):
            _put(score[row], whole * (np.float32(1) - share[row]), True, buckets[row], scale, cursors, keys, totals)
            whole *= share[row]
        _put(score[row], whole, not share[row] > 0, buckets[row], scale, cursors, keys, totals)


@formula
def _put(
    score: float,
    weight: float,
    negative: bool,
    bucket: int,
    scale: float,
    cursors: np.ndarray,
    keys: np.ndarray,
    totals: np.ndarray,
) -> None:
    payload = np.float32(abs(weight)).view(np.int32) | np.int64(negative) << 31
    keys[np.uint64(cursors[bucket])] = descending_key(score) << 32 | payload
    cursors[bucket] += 1
    totals[bucket, np.uint64(negative)] += int(weight * scale)


@lean_kernel
def _accumulate(keys: np.ndarray, first: int, scale: float, totals: np.ndarray, count: int) -> tuple[int, int]:
    """Append steps to the `count` in `totals` until it is full. Returns their number, and that of the keys used."""
    positive, negative, rows = totals[POSITIVE, count], totals[NEGATIVE, count], totals[ROWS, count]
    slot, last = np.uint64(count + 1), np.uint64(len(keys) - 1)
    for row in range(np.uint64(first), np.uint64(len(keys))):
        key = keys[row]
        amount = int(np.int32(np.int64(key) & 0x7FFFFFFF).view(np.float32) * scale)
        of_negative = amount * (np.int64(key) >> 31 & 1)
        positive, negative, rows = positive + amount - of_negative, negative + of_negative, rows + 1
        # Written for every row and kept for the last of a step, since a branch here could not be predicted.
        totals[POSITIVE, slot], totals[NEGATIVE, slot], totals[ROWS, slot] = positive, negative, rows
        following = keys[min(row + np.uint64(1), last)]
        slot += np.uint64((row == last) | ((key ^ following) >> np.uint64(32) != 0))
        if slot == totals.shape[1]:
            return np.int64(slot) - 1, np.int64(row) + 1
    return np.int64(slot) - 1, len(keys)
