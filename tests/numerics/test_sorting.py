"""Sort keys, splitters and the stable argsort, against numpy's sorts."""

import numpy as np
import pytest

from distboost.jit import kernel
from distboost.numerics.sorting import (
    SPARE_KEYS,
    argsort_smallest,
    descending_key,
    grouped_key,
    key_group,
    key_value,
    limit_of_smallest,
    regular_sample,
    sort_key,
    splitters,
    stable_argsort,
)
from tests.guards import guarded

pytestmark = pytest.mark.kernel

_ANY_BITS = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32).view(np.float32)
_EDGES = np.float32([0, 1e-45, 1, 3.4e38, np.inf])
VALUES = np.sort(np.concatenate([_ANY_BITS[~np.isnan(_ANY_BITS)], _EDGES, -_EDGES]))


@kernel
def convert(values, group, keys, restored):
    for i in range(len(values)):
        keys[0, i], keys[1, i], keys[2, i] = (
            sort_key(values[i]),
            descending_key(values[i]),
            grouped_key(group, values[i]),
        )
        restored[i] = key_value(keys[2, i])


def test_keys_sort_as_their_values_and_give_them_back():
    keys, restored = np.empty((3, len(VALUES)), np.int64), np.empty_like(VALUES)
    convert(VALUES, 2**31 - 1, keys, restored)
    np.testing.assert_array_equal(np.sign(np.diff(keys[0])), VALUES[1:] > VALUES[:-1])
    np.testing.assert_array_equal(keys[1], 2**32 - 1 - keys[0])
    np.testing.assert_array_equal(keys[2] % 2**32, keys[0])
    assert (key_group(keys[2]) == 2**31 - 1).all()
    np.testing.assert_array_equal(restored, VALUES)
    np.testing.assert_array_equal(sort_key(VALUES), keys[0].astype(np.uint32), strict=True)
    np.testing.assert_array_equal(key_value(keys[2]), VALUES, strict=True)


def test_a_float64_has_the_key_of_the_nearest_float32():
    np.testing.assert_array_equal(sort_key(np.array([-1e-60, 0.1])), sort_key(np.float32([0, 0.1])))


def test_splitters_cut_the_shards_values_into_near_equal_ranges():
    shards = np.random.default_rng(0).standard_normal((3, 20_000)) + np.arange(3)[:, None]
    edges = splitters([regular_sample(shard) for shard in shards], 4)
    np.testing.assert_allclose(np.bincount(edges.searchsorted(shards.ravel())), 15_000, rtol=0.2)
    assert splitters([regular_sample(shards[:, :0])], 4).shape == (3, 3)


argsort, smallest = kernel(stable_argsort), kernel(argsort_smallest)


@pytest.mark.parametrize("distinct", [1, 3, 1000])
def test_the_stable_order_is_numpys(distinct):
    rng = np.random.default_rng(distinct)
    for count in [*range(40), 191, 192, 193, 1025]:
        keys = (rng.integers(0, distinct, count + SPARE_KEYS) - distinct // 2).astype(float)
        with guarded((2, count + SPARE_KEYS), np.uint32) as orders:
            argsort(keys, count, orders)
        assert orders[0, :count].tolist() == np.argsort(keys[:count], kind="stable").tolist()


@pytest.mark.parametrize("distinct", [1, 3, 100_000])
@pytest.mark.parametrize("wanted", [1, 5, 63, 300])
def test_the_smallest_keys_are_the_first_of_the_stable_order(distinct, wanted):
    rng = np.random.default_rng(distinct)
    for count in (0, 1, 3 * wanted, 3 * wanted + 1, 5000):
        drawn = rng.integers(0, distinct, count + SPARE_KEYS).astype(float)
        in_one_group = np.where(np.arange(count + SPARE_KEYS) % (2 * wanted), drawn, -1 - drawn)
        for keys in (drawn, np.sort(drawn), np.sort(drawn)[::-1].copy(), in_one_group):
            with guarded((3, count + SPARE_KEYS), np.uint32) as orders, guarded(count + SPARE_KEYS, float) as spare:
                given = smallest(keys, count, wanted, spare, orders)
            assert given >= min(wanted, count)
            assert orders[0, :given].tolist() == np.argsort(keys[:count], kind="stable")[:given].tolist()


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_the_limit_takes_the_smallest_keys_and_their_ties(count):
    rng, limit_of = np.random.default_rng(count), kernel(limit_of_smallest)
    spread, close = 10 ** rng.uniform(-300, 300, count), 1 + rng.integers(0, 5, count) * 2.0**-52
    for keys in (spread, close, rng.integers(0, 3, count) * 1.0, np.full(count, -0.0)):
        padded = rng.permutation(np.r_[keys, np.full(5, np.inf)])
        for wanted, last in enumerate(np.sort(keys), 1):
            assert (padded <= limit_of(padded, wanted)).tolist() == (padded <= last).tolist()
        assert np.count_nonzero(padded <= limit_of(padded, count + 1)) == count
