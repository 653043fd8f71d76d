"""The value that most of a feature's cells have, if there is one, judging by a small sample of the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distboost.data.binning.tally import FeatureValues
from distboost.jit import kernel

_CELLS, _LEAST_ROWS, _MOST_ROWS = 1 << 19, 64, 1024


class Commonest(NamedTuple):
    value: np.ndarray  # float32[features]
    share: np.ndarray  # float64[features]: of the present cells. It is over a half, or else zero


def commonest_sample_rows(features: int) -> int:
    return min(max(_CELLS // max(features, 1), _LEAST_ROWS), _MOST_ROWS)


def find_commonest(parts: Sequence[FeatureValues], features: int) -> Commonest:
    """By Boyer and Moore's majority vote: one pass finds the only candidate, and another counts it."""
    candidates, counts = np.zeros(features, np.float32), np.zeros((3, features), np.int64)
    for counting in (False, True):
        for part in parts:
            _vote(part, counting, candidates, *counts)
    share = counts[1] / np.maximum(counts[2], 1)
    return Commonest(np.where(share > 0.5, candidates, np.float32(0)), np.where(share > 0.5, share, 0.0))


@kernel
def _vote(
    part: FeatureValues,
    counting: bool,
    candidates: np.ndarray,
    leads: np.ndarray,
    equal: np.ndarray,
    present: np.ndarray,
) -> None:
    for feature in range(len(candidates)):
        values, candidate, lead = part.values[part.starts[feature] :], candidates[feature], leads[feature]
        same = seen = 0
        for i in range(part.sizes[feature] if counting else 0):
            same, seen = same + (values[i] == candidate), seen + (values[i] == values[i])
        for i in range(0 if counting else part.sizes[feature]):
            candidate = candidate if lead else values[i]
            lead += 2 * (values[i] == candidate) - (values[i] == values[i])
        candidates[feature], leads[feature] = candidate, lead
        equal[feature] += same
        present[feature] += seen
