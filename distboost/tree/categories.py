"""The candidates of a categorical feature: one category against the rest, or a run in the order of their weights.

The order is XGBoost's: by weight, then by code, with a weight of zero for a category that has no rows in the node. Runs
start at either end and are short, so only the two ends are ever sorted, and only occupied bins are visited.
"""

from typing import NamedTuple

import numpy as np

from distboost.jit import device_function, formula, signed
from distboost.numerics.conversions import to_real
from distboost.numerics.sorting import SPARE_KEYS, argsort_smallest
from distboost.tree.fixed_point import RowCounter, has_rows
from distboost.tree.frontier import SUMS
from distboost.tree.gain import Penalty, leaf_weight

_ABSENT = -1


class FeatureBins(NamedTuple):
    """One feature's part of a compact histogram. Its bins are the `length` from `start`."""

    bins: np.ndarray  # int64[outputs, bins, 2]
    start: int
    length: int
    lines: np.ndarray  # uint32: from that of `start` on, which line of the whole feature each one is
    lead: int  # the bins that come before code 0 in the feature's first line


class CategoryBuffers(NamedTuple):
    keys: np.ndarray  # float64[3, categories]: of each bin, of those that are not zero, and scratch
    orders: np.ndarray  # uint32[4, categories]: three rows for sorting, and the bins whose keys are not zero
    runs: np.ndarray  # int32[2, 2 * categories]: the codes of both runs, and their bins


def make_category_buffers(most: int) -> CategoryBuffers:
    size = most + SPARE_KEYS
    return CategoryBuffers(np.zeros((3, size)), np.zeros((4, size), np.uint32), np.zeros((2, 2 * size), np.int32))


@device_function
def list_single_categories(bins: np.ndarray, start: int, count: int, split: np.ndarray, sides: np.ndarray) -> int:
    """The right sides: each category alone, then with the missing values."""
    for output in range(len(sides)):
        for part in range(2):
            missing = split[SUMS + 2 * output + part]
            for code in range(count):
                missing -= bins[output, start + code, part]
            for code in range(count):
                sides[output, part, 2 * code] = bins[output, start + code, part]
                sides[output, part, 2 * code + 1] = bins[output, start + code, part] + missing
    return 2 * count


@device_function
def list_category_runs(
    feature: FeatureBins,
    count: int,
    longest: int,
    split: np.ndarray,
    units: np.ndarray,
    penalty: Penalty,
    buffers: CategoryBuffers,
    sides: np.ndarray,
) -> int:
    """The first 1 to `longest` of `count` categories as right sides, then the last ones as left sides."""
    keys, chosen, spare = buffers.keys[0], buffers.keys[1], buffers.keys[2]
    order, places, runs = buffers.orders[0], buffers.orders[3], buffers.runs
    _fill_keys(feature, split, units, penalty, keys)
    nonzero = ranked = 0
    for place in range(np.uint64(feature.length)):
        chosen[np.uint64(nonzero)], places[np.uint64(nonzero)] = keys[place], place
        nonzero += keys[place] != 0.0
    for end in range(2):
        if end and ranked == nonzero:
            for rank in range(np.uint64(nonzero // 2)):
                mirror = np.uint64(nonzero - 1) - rank
                order[rank], order[mirror] = order[mirror], order[rank]
        else:
            for rank in range(np.uint64(end * (nonzero + 1) // 2)):
                mirror = np.uint64(nonzero - 1) - rank
                chosen[rank], chosen[mirror] = -chosen[mirror], -chosen[rank]
                places[rank], places[mirror] = places[mirror], places[rank]
            ranked = argsort_smallest(chosen, nonzero, longest, spare, buffers.orders)
        direction, taken, rank, zeros = 1 - 2 * end, end * longest, 0, count - nonzero
        code, cursor = end * (count - 1), end * (feature.length - 1)
        while taken < (end + 1) * longest:
            place = signed(places[order[np.uint64(rank)]]) if rank < nonzero else _ABSENT
            if place != _ABSENT and (zeros == 0 or direction * keys[np.uint64(place)] < 0.0):
                runs[0, np.uint64(taken)], runs[1, np.uint64(taken)] = _code_at(feature, place), place
                taken, rank = taken + 1, rank + 1
                continue
            # The categories of weight zero come between the two signs, in the order of their codes.
            occupied = 0 <= cursor < feature.length and _code_at(feature, cursor) == code
            is_zero = not occupied or keys[np.uint64(cursor)] == 0.0
            runs[0, np.uint64(taken)], runs[1, np.uint64(taken)] = code, cursor if occupied else _ABSENT
            taken, zeros = taken + is_zero, zeros - is_zero
            code, cursor = code + direction, cursor + direction * occupied
    for output in range(len(sides)):
        pairs, side_g, side_h = feature.bins[output, feature.start :].flat, sides[output, 0], sides[output, 1]
        for end in range(2):
            g = h = 0
            for step in range(np.uint64(end * longest), np.uint64((end + 1) * longest)):
                at, present = np.uint64(2 * max(runs[1, step], 0)), -signed(runs[1, step] != _ABSENT)
                side_g[step], side_h[step] = g, h = g + (pairs[at] & present), h + (pairs[at + np.uint64(1)] & present)
    return 2 * longest


@formula
def _code_at(feature: FeatureBins, place: int) -> int:
    at = (feature.start & 3) + place
    return 4 * signed(feature.lines[np.uint64(at >> 2)]) + (at & 3) - feature.lead


@formula
def _fill_keys(feature: FeatureBins, split: np.ndarray, units: np.ndarray, penalty: Penalty, keys: np.ndarray) -> None:
    """Each bin's weight or, for vector leaves, the product of its weights with the node's."""
    for output in range(len(units)):
        g_unit, h_unit = units[output, 0], units[output, 1]
        direction = 1.0
        if len(units) > 1:
            g, h = split[SUMS + 2 * output] * g_unit, split[SUMS + 2 * output + 1] * h_unit
            direction = leaf_weight(g, h, penalty, -np.inf, np.inf)
        pairs = feature.bins[output, feature.start :].flat
        for place in range(np.uint64(feature.length)):
            g, h = to_real(pairs[place + place]) * g_unit, to_real(pairs[place + place + np.uint64(1)]) * h_unit
            keys[place] = (keys[place] if output else 0.0) + direction * leaf_weight(g, h, penalty, -np.inf, np.inf)


@device_function
def keep_whole_groups(
    hessians: np.ndarray, longest: int, total: int, least: int, counter: RowCounter, scores: np.ndarray
) -> None:
    """From either end, a group ends as soon as it has `least` rows. Rule out the runs that end elsewhere."""
    for end in range(2):
        grouped = 0
        for step in range(np.uint64(end * longest), np.uint64((end + 1) * longest)):
            if has_rows(hessians[step] - grouped, least, counter) and has_rows(total - hessians[step], least, counter):
                grouped = hessians[step]
            else:
                scores[step] = -np.inf
