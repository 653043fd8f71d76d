import numpy as np
import pytest

from distboost.jit import kernel
from distboost.tree.categories import FeatureBins, list_category_runs, make_category_buffers
from distboost.tree.gain import Penalty, leaf_weight
from tests.guards import guarded

pytestmark = pytest.mark.kernel

list_runs = kernel(list_category_runs)
PENALTY, UNITS = Penalty(1.0, 1.0, np.inf, 1.0), np.ones((1, 2))


def compact(pairs, lead, rng):
    """Without the empty lines, and with other features' bins on either side."""
    padded = np.concatenate([rng.integers(1, 9, (lead, 2)), pairs, rng.integers(1, 9, (-(lead + len(pairs)) % 4, 2))])
    own = (np.arange(len(padded)) >= lead) & (np.arange(len(padded)) < lead + len(pairs))
    marked = (padded.any(axis=1) & own).reshape(-1, 4).any(axis=1) | (rng.random(len(padded) // 4) < 0.1)
    kept = marked.repeat(4)
    return FeatureBins(
        padded[None, kept].copy(),
        lead * int(marked[0]),
        int(own[kept].sum()),
        np.flatnonzero(marked).astype(np.uint32),
        lead,
    )


@pytest.mark.parametrize("count", [2, 9, 64, 300, 5000])
@pytest.mark.parametrize("present", [0.01, 0.3, 1])
@pytest.mark.parametrize("gradients", [(-3, 4), (-5000, 5000), (-2, 900), (-900, -5)], ids=str)
def test_runs_are_the_two_ends_of_the_stable_order_of_all_categories(count, present, gradients):
    rng = np.random.default_rng(count)
    pairs = np.stack([rng.integers(*gradients, count), rng.integers(1, 3, count)], 1) * (
        rng.random((count, 1)) < present
    )
    order = np.argsort([leaf_weight(g, h, PENALTY, -np.inf, np.inf) for g, h in pairs], kind="stable")
    for lead, threshold in enumerate([2, 64, 64, 400]):
        longest, buffers = min(count, threshold) - 1, make_category_buffers(count)
        feature, split = compact(pairs, lead, rng), np.zeros(16, np.int64)
        with guarded((1, 2, 2 * longest), np.int64) as sides:
            assert list_runs(feature, count, longest, split, UNITS, PENALTY, buffers, sides) == 2 * longest
        ends = np.stack([order[:longest], order[::-1][:longest]])
        assert buffers.runs[0, : 2 * longest].tolist() == ends.ravel().tolist()
        np.testing.assert_array_equal(sides[0].T, pairs[ends].cumsum(axis=1).reshape(-1, 2))
