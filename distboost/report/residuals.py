"""A regression's residuals, the labels minus the predictions, over all rows."""

from typing import NamedTuple

import numpy as np

from distboost.data.distributed_rows import ScoredRows
from distboost.distributed.shard import ShardedRows
from distboost.objectives.base import labels_of
from distboost.report.distribution import Distribution, GroupedValues, bin_edges

LEVELS = np.array([0.1, 0.5, 0.9])
_TAIL = 0.005  # of the weight at each end, which the histogram leaves out so that a few outliers do not flatten it
_BARS = 40


class Residuals(NamedTuple):
    quantiles: np.ndarray  # at LEVELS
    predictions: np.ndarray  # the median of each bin of predictions
    by_prediction: np.ndarray  # [bins, LEVELS]
    edges: np.ndarray  # of the histogram
    shares: np.ndarray


def residuals(rows: ShardedRows) -> Residuals | None:
    """`rows` are from `one_output`. None if they have no weight."""
    predictions = Distribution(rows, 1, _predictions, np.empty(0))
    if not predictions.totals.any():
        return None
    bins = bin_edges(predictions, rows.rows)
    medians = Distribution(rows, len(bins) + 1, _predictions, bins).group_quantiles(np.array([0.5]))[:, 0]
    errors = Distribution(rows, len(bins) + 1, _residuals, bins)
    return Residuals(errors.quantiles(LEVELS), medians, errors.group_quantiles(LEVELS), *_histogram(errors))


def _histogram(errors: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """Its edges, and each bar's share of the weight. A prediction that has overflowed is in no bar."""

    def share_up_to(values: np.ndarray) -> np.ndarray:
        return 1 - errors.weight_above(values).sum(axis=0) / errors.totals.sum()

    first, last = share_up_to(np.array([-np.inf, np.finfo(np.float32).max]))
    levels = first + (last - first) * np.array([_TAIL, 1 - _TAIL])
    low, high = errors.quantiles(levels) if last > first else np.zeros(2, np.float32)
    edges = np.linspace(float(np.nextafter(low, -np.float32(np.inf))), float(high), _BARS + 1)
    return edges, np.diff(share_up_to(edges))


def _predictions(part: ScoredRows, bins: np.ndarray) -> GroupedValues:
    return GroupedValues(bins.searchsorted(part.margins[0]), part.margins[0], part.targets.weight)


def _residuals(part: ScoredRows, bins: np.ndarray) -> GroupedValues:
    return _predictions(part, bins)._replace(values=labels_of(part.targets, "The report")[0] - part.margins[0])
