"""Bin edges from sorted values."""

from collections.abc import Sequence

import numpy as np

from distboost.data.batch import starts_of
from distboost.data.binned import Cuts
from distboost.data.binning.tally import FeatureValues, Tally, map_tallies
from distboost.jit import device_function, formula, kernel

# A value with a whole bin's weight gets its own bin, unless the remaining bins would grow by more than this factor.
_MOST_WIDENING = 1.25


def find_cuts(
    parts: Sequence[FeatureValues],
    bins: np.ndarray,
    fewer_from: np.ndarray,
    largest: np.ndarray,
    categorical: np.ndarray,
    threads: int,
) -> Cuts:
    """`make_cuts` from values in any order. A feature with `fewer_from` distinct values or more gets one bin fewer."""
    sentinels = sentinels_above(largest)

    def cut(tally: Tally, own: slice) -> Cuts:
        fewer = np.diff(tally.starts) >= fewer_from[own]
        return make_cuts(tally, bins[own] - fewer, sentinels[own], categorical[own])

    edges, starts, _ = zip(*map_tallies(cut, parts, threads), strict=True)
    return Cuts(np.concatenate(edges), starts_of(np.concatenate(list(map(np.diff, starts)))), categorical)


def make_cuts(tally: Tally, bins: np.ndarray, sentinels: np.ndarray, categorical: np.ndarray) -> Cuts:
    """Cut each feature's values into at most `bins`. A categorical feature gets exactly that many."""
    edges = np.empty(np.where(categorical, bins, np.minimum(bins, np.diff(tally.starts) + 1)).sum(), np.float32)
    starts = np.zeros(len(bins) + 1, np.int64)
    _cut_features(tally, bins, sentinels, Cuts(edges, starts, categorical))
    return Cuts(edges[: starts[-1]], starts, categorical)


def sentinels_above(largest: np.ndarray) -> np.ndarray:
    """The last edge, above all values, by XGBoost's formula.

    It is finite unless the largest value is float32's largest.
    """
    limit = np.finfo(np.float32).max
    with np.errstate(over="ignore", invalid="ignore"):
        above = np.minimum(largest + (np.abs(largest) + np.float32(1e-5)), limit)
    return np.where(largest < limit, above, np.float32(np.inf))


@kernel
def _cut_features(tally: Tally, bins: np.ndarray, sentinels: np.ndarray, cuts: Cuts) -> None:
    for feature in range(len(bins)):
        edges, count = cuts.edges[cuts.starts[feature] :], bins[feature]
        if cuts.categorical[feature]:
            for code in range(count):
                edges[code] = code + 1
        elif count:
            own = slice(tally.starts[feature], tally.starts[feature + 1])
            count = _quantiles(tally.values[own], tally.totals[own], count, edges) + 1
            edges[count - 1] = sentinels[feature]
        cuts.starts[feature + 1] = cuts.starts[feature] + count


@device_function
def _quantiles(values: np.ndarray, totals: np.ndarray, bins: int, edges: np.ndarray) -> int:
    """Write up to `bins - 1` of the values as edges of bins with near-equal weight, and return how many."""
    target = _target_weight(totals, bins) if len(totals) > bins else 1.0
    remaining, held, previous, count = target * bins, 0.0, 0.0, 0
    for i in range(len(totals)):
        weight, spare = min(totals[i], target), bins - 1 - count
        full = (held + 0.5 * weight) * (spare + 1) > remaining
        heavy = max(weight, previous) == target and remaining - held <= _MOST_WIDENING * target * spare
        if i and spare and (full or heavy or len(totals) - i <= spare):
            edges[count] = values[i]
            remaining, held, count = remaining - held, 0.0, count + 1
        held, previous = held + weight, weight
    return count


@formula
def _target_weight(totals: np.ndarray, bins: int) -> float:
    """The weight that each bin should get. A value that is heavier than that counts as just one bin's weight."""
    limit, counted = 1 << 62, -1
    while True:
        heavy = light = 0
        for i in range(len(totals)):
            heavy += totals[i] > limit
            light += 0 if totals[i] > limit else totals[i]
        if heavy == counted:
            return light / (bins - heavy)
        limit, counted = light // (bins - heavy), heavy
