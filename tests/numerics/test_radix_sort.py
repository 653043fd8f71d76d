import numpy as np
import pytest

from distboost.numerics.radix_sort import sort_by_upper_half

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("size", [0, 1, 2, 24, 25, 300, 1500, 1501, 20_000])
@pytest.mark.parametrize("distinct", [1, 40, 10**5])
def test_it_sorts_by_the_upper_halves_and_keeps_the_order_of_equals(size, distinct):
    rng = np.random.default_rng(size)
    upper = rng.choice(rng.integers(0, 2**32, distinct, np.uint64), size)
    keys = upper << np.uint64(32) | rng.integers(0, 2**32, size, np.uint64)
    expected = keys[np.argsort(upper, kind="stable")]
    sort_by_upper_half(keys)
    assert np.array_equal(keys, expected)
