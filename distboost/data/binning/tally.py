"""Sorting the values of many features, a few features at a time and on several threads."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from distboost.background import map_on_threads
from distboost.data.batch import starts_of
from distboost.jit import kernel, signed
from distboost.numerics.radix_sort import COUNT_SHAPE, sort_into_either
from distboost.numerics.sorting import key_group, key_value, sort_key

Result = TypeVar("Result")

# Weights become integers up to this, so that the sum over equal values does not depend on their order.
_WEIGHT_UNITS = float(1 << 36)
_LEAST_TASK, _MOST_TASK = 1 << 15, 1 << 17  # values. A task's arrays fit in the second-level cache
_ZERO_KEY = 1 << 31


class FeatureValues(NamedTuple):
    """Some values of each feature, in any order. NaNs among them are ignored."""

    starts: np.ndarray  # int64[features]
    sizes: np.ndarray  # int64[features]
    values: np.ndarray  # float32
    weights: np.ndarray  # float64: the weight that each value stands for. Empty if each counts as one unit

    @staticmethod
    def of(sizes: np.ndarray, values: np.ndarray) -> "FeatureValues":
        """From values that lie end to end."""
        return FeatureValues(starts_of(sizes)[:-1], sizes, values, np.empty(0))

    def only(self, features: np.ndarray) -> "FeatureValues":
        return self._replace(sizes=self.sizes * features)


class Tally(NamedTuple):
    """The distinct values of some consecutive features, ascending in each."""

    starts: np.ndarray  # int64[features + 1]
    values: np.ndarray  # float32
    totals: np.ndarray  # int64: each one's weight, in whole units


def weight_scale(heaviest: float) -> float:
    """A weight is worth one unit more than the whole part of its product with this."""
    return _WEIGHT_UNITS / heaviest if heaviest else 0.0


def map_tallies(
    function: Callable[[Tally, slice], Result], parts: Sequence[FeatureValues], threads: int
) -> list[Result]:
    """`function(tally, features)` for consecutive ranges that cover the features, with their values from all parts."""
    sizes = np.sum([part.sizes for part in parts], axis=0)
    scale = weight_scale(max(float(part.weights.max(initial=0)) for part in parts))
    starts = starts_of(sizes)
    task = min(max(starts[-1] // (2 * threads), _LEAST_TASK), _MOST_TASK)
    bounds = dict.fromkeys(starts.searchsorted(np.arange(task, starts[-1], task)).tolist())
    tasks = [slice(*ends) for ends in pairwise([0, *bounds, len(sizes)])]

    def run(features: slice) -> Result:
        return function(_tally(parts, features.start, starts_of(sizes[features]), scale), features)

    return map_on_threads(run, tasks, threads)


def _tally(parts: Sequence[FeatureValues], first: int, starts: np.ndarray, scale: float) -> Tally:
    """With weights, the low half of a key says where its weight is."""
    count, ends, zeros = starts[-1], starts[:-1].copy(), np.zeros(len(starts) - 1, np.int64)
    keys, spare = np.empty((2, count), np.uint64 if scale else np.uint32)
    weights = np.empty(count if scale else 0, np.int64)
    for part in parts:
        _gather(part, first, scale, ends, zeros, keys, weights)
    tally = Tally(starts, np.empty(count, np.float32), np.empty(count, np.int64))
    _sort_and_merge(keys, spare, weights, ends, zeros, np.empty(COUNT_SHAPE, np.uint32), tally)
    return Tally(starts, tally.values[: starts[-1]], tally.totals[: starts[-1]])


@kernel
def _gather(
    part: FeatureValues,
    first: int,
    scale: float,
    ends: np.ndarray,
    zeros: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Append each feature's keys at its entry in `ends`. Zeros are common, so they are only weighed and not sorted."""
    for i in range(len(ends)):
        start, at, zero = part.starts[first + i], np.uint64(ends[i]), 0
        for cell in range(np.uint64(start), np.uint64(start + part.sizes[first + i])):
            value, weight = part.values[cell], 1
            keys[at] = sort_key(value)
            if keys.itemsize > 4:
                keys[at] = (np.uint64(keys[at]) << np.uint64(32)) | at
                weight = weights[at] = 1 + (signed(part.weights[cell] * scale) if len(part.weights) else 0)
            zero += weight if value == 0 else 0
            at += np.uint64(abs(value) > 0)
        ends[i] = at
        zeros[i] += zero


@kernel
def _sort_and_merge(
    keys: np.ndarray,
    spare: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    zeros: np.ndarray,
    counts: np.ndarray,
    tally: Tally,
) -> None:
    """`tally.starts` comes in as the places of the features' keys."""
    count, shift = 0, np.uint64(8 * keys.itemsize - 32)
    for i in range(len(ends)):
        own = keys[tally.starts[i] : ends[i] + (zeros[i] > 0)]
        if zeros[i]:
            own[len(own) - 1] = np.uint64(_ZERO_KEY) << shift
        ordered = spare if sort_into_either(own, spare, counts) else own
        tally.starts[i], previous, total = count, -1, 0
        for j in range(len(own)):
            key = signed(np.uint64(ordered[j]) >> shift)
            weight = weights[np.uint32(ordered[j])] if keys.itemsize > 4 else 1
            total = (total if key == previous else 0) + (zeros[i] if key == _ZERO_KEY else weight)
            count += key != previous
            tally.values[np.uint64(count - 1)], tally.totals[np.uint64(count - 1)] = key_value(key), total
            previous = key
    tally.starts[len(ends)] = count


def group_by_feature(keys: np.ndarray, weights: np.ndarray, features: int) -> FeatureValues:
    """From `grouped_key`s in any order."""
    starts, sizes = np.zeros((2, features), np.int64)
    grouped = FeatureValues(starts, sizes, np.empty(len(keys), np.float32), np.empty(len(weights)))
    if len(keys):
        _group(keys, weights, grouped)
    return grouped


@kernel
def _group(keys: np.ndarray, weights: np.ndarray, grouped: FeatureValues) -> None:
    for i in range(len(keys)):
        grouped.sizes[np.uint64(key_group(keys[i]))] += 1
    end = 0
    for i in range(len(grouped.sizes)):
        end += grouped.sizes[i]
        grouped.starts[i] = end
    for i in range(len(keys)):
        feature = np.uint64(key_group(keys[i]))
        at = grouped.starts[feature] = grouped.starts[feature] - 1
        grouped.values[np.uint64(at)] = key_value(keys[i])
        if len(weights):
            grouped.weights[np.uint64(at)] = weights[i]
