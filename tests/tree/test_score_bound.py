import numpy as np
import pytest

from distboost.jit import kernel
from distboost.numerics.intrinsics import address
from distboost.tree.gain import Penalty, meets_min_child_weight, unclipped_scores
from distboost.tree.score_bound import (
    feature_fraction,
    node_terms,
    score_bound,
    single_bin_fraction,
    subset_fraction,
    sum_bins,
)

pytestmark = pytest.mark.kernel


@kernel
def bounds(bins, count, units, penalty):
    """Of the thresholds, and of single bins. The bin after the last has the missing values."""
    g, h, _, _ = sum_bins(address(bins), count + 1)
    terms, missing = node_terms(g, h, units[0], units[1], penalty), (bins[count, 0], bins[count, 1])
    thresholds = feature_fraction(address(bins), count, 0, (0, 0), missing, terms)
    return score_bound(thresholds, terms), score_bound(single_bin_fraction(address(bins), count, terms), terms)


@kernel
def subset_bound(bins, count, units, penalty):
    g, h, _, _ = sum_bins(address(bins), count + 1)
    terms = node_terms(g, h, units[0], units[1], penalty)
    return score_bound(subset_fraction(sum_bins(address(bins), count), terms), terms)


@kernel
def sparse_bound(bins, count, below, units, penalty):
    """After the stored bins come the missing values, and the default bin."""
    g, h, _, _ = sum_bins(address(bins), count + 2)
    terms = node_terms(g, h, units[0], units[1], penalty)
    default, missing = (bins[count + 1, 0], bins[count + 1, 1]), (bins[count, 0], bins[count, 1])
    return score_bound(feature_fraction(address(bins), count, below, default, missing, terms), terms)


def best_score(sides, total, units, penalty):
    """With the search's own formula, and so its rounding."""
    pairs = [(*(side * units), *((total - side) * units)) for side in sides]
    return max(
        (unclipped_scores(*each, penalty) for each in pairs if meets_min_child_weight(*each[1::2], penalty)), default=0
    )


def draw_case(rng, spread):
    count, signs = int(rng.integers(0, 40)), rng.choice([[-1, 1], [1, 1], [0, 1]])
    sizes = 2.0 ** rng.uniform(55 - spread, 55, (count + 9, 2)) * (rng.random((count + 9, 1)) < 0.7)
    bins = sizes.astype(np.int64)
    bins[:, 0] *= rng.choice(signs, len(bins))
    units = 2.0 ** rng.integers(-54 - spread, -53 + spread // 2, 2)
    # A node is searched only if it could have two children, and the limit is often met exactly.
    lightest = min(bins[0, 1], bins[: count + 1, 1].sum() // 2) * units[1]
    return bins, count, units, Penalty(rng.choice([0.0, 1.0, 50.0]), 0.0, np.inf, rng.choice([0.0, lightest]))


@pytest.mark.parametrize("spread", [2, 25, 55])
def test_no_split_scores_above_the_bound_which_is_tight_for_ordinary_sums(spread):
    rng = np.random.default_rng(spread)
    for _ in range(300):
        bins, count, units, penalty = draw_case(rng, spread)
        total, below = bins[: count + 1].sum(axis=0), bins[:count].cumsum(axis=0)
        if total[1] == 0:
            continue
        subsets = [*below, *(rng.random((20, count)) < 0.5) @ bins[:count], (bins[:count, 0] > 0) @ bins[:count]]
        assert subset_bound(bins, count, units, penalty) >= best_score(subsets, total, units, penalty)
        for sides, bound in zip(
            ([*below, *below + bins[count]], bins[:count]), bounds(bins, count, units, penalty), strict=True
        ):
            best = best_score(sides, total, units, penalty)
            assert bound >= best
            if spread == 2 and best:
                assert bound == pytest.approx(best, rel=1e-9)


def test_a_default_bin_counts_in_its_place_among_the_stored_ones():
    rng = np.random.default_rng(0)
    for _ in range(300):
        bins, count, units, penalty = draw_case(rng, 2)
        below, total = int(rng.integers(count + 1)), bins[: count + 2].sum(axis=0)
        sides = np.insert(bins[:count], below, bins[count + 1], axis=0).cumsum(axis=0)
        if best := best_score([*sides, *sides + bins[count]], total, units, penalty):
            assert best <= sparse_bound(bins, count, below, units, penalty) == pytest.approx(best, rel=1e-9)
