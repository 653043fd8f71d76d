"""`sampling_method=gradient_based`: rows with large gradients are likelier to be drawn, and count for less."""

from collections.abc import Callable

import numpy as np

from distboost.errors import DataError
from distboost.shard.dispatch import Shards
from distboost.shard.gradients import combine
from distboost.shard.partition import RowSample
from distboost.shard.sampling import draw_by_size, tally_sizes
from distboost.tree.task import Magnitudes

_SMALLEST_SIZE = float(np.finfo(np.float32).smallest_subnormal)


def sample_by_gradient(
    shards: Shards,
    outputs: slice,
    sample: RowSample,
    rows: int,
    tally: Callable[..., np.ndarray] = tally_sizes,
    draw: Callable[..., np.ndarray] = draw_by_size,
) -> Magnitudes:
    """Fill the stand-ins' gradients."""
    certain = certain_size(np.sum(shards.map(tally, outputs), axis=0), max(int(rows * sample.rate), 1))
    magnitudes = combine(shards.map(draw, outputs, sample.key, certain))
    if not magnitudes.largest.max() < np.inf:
        raise DataError("The gradients are too large for sampling_method=gradient_based. Scale down the labels.")
    return magnitudes


def certain_size(tally: np.ndarray, wanted: int) -> float:
    """The size from which a row is always drawn, such that the rows' chances add up to `wanted`.

    A class stands for its rows by their mean. That changes the expected count very slightly, and biases nothing.
    """
    counts, bit_sums = tally[tally[:, 0] > 0].T
    if counts.sum() <= wanted:
        return _SMALLEST_SIZE
    means = (bit_sums // counts).astype(np.uint32).view(np.float32).astype(np.float64)
    # If the classes above one were certain, it and the smaller ones would supply the rest. Each such guess is too high
    # or right, since a chance is at most 1 and at most in proportion to the size.
    supplied, rest = np.cumsum(means * counts), wanted - (counts.sum() - np.cumsum(counts))
    return float((supplied[rest > 0] / rest[rest > 0]).min())
