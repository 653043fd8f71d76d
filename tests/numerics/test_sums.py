import functools
import math

import numpy as np
import pytest

from distboost.numerics.sums import exact_sum, to_float
from distboost.numerics.tallies import NOTHING, TALLY_SIZE, merge_into, merged, tally_of, value_of


@pytest.mark.parametrize("spread", [0, 5, 100, 600])
def test_a_sum_is_exact_in_any_order_and_grouping(spread):
    rng = np.random.default_rng(spread)
    terms = rng.standard_normal(5000) * np.exp(rng.uniform(-spread, spread, 5000))
    groups = np.split(rng.permutation(terms), [0, 7, 1500, 1500])
    assert to_float(exact_sum(terms)) == to_float(sum(map(exact_sum, groups))) == math.fsum(terms)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], 0.0),
        ([1e300, 1.0, -1e300], 1.0),
        ([1.0, math.inf], math.inf),
        ([-math.inf, 1.0], -math.inf),
        ([math.inf, -math.inf], math.nan),
        ([1.0, math.nan], math.nan),
        ([1.5e308, 1.5e308], math.inf),
    ],
)
def test_sums_at_the_edges(terms, expected):
    np.testing.assert_equal(to_float(exact_sum(np.array(terms))), expected)


@pytest.mark.parametrize("spread", [0, 5, 30, 600])
def test_a_tally_is_accurate_and_the_same_in_any_order_and_grouping(spread):
    rng = np.random.default_rng(spread)
    terms = [0.0, *(rng.random(300) * np.exp(rng.uniform(-spread, spread, 300))).tolist()]
    tallies = [tally_of(term) for term in terms]
    in_order = functools.reduce(merged, tallies, NOTHING)
    groups = np.zeros((9, TALLY_SIZE), np.int64)
    assert merge_into(groups, rng.integers(0, 9, len(terms)), rng.permutation(tallies)) == in_order
    assert functools.reduce(merged, map(tuple, groups)) == in_order
    assert value_of(in_order) == pytest.approx(math.fsum(terms), rel=1e-15)
