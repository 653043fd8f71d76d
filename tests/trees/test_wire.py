import numpy as np

from distboost.shard.wire import add_parcel, wrap


def test_slices_arrive_exactly_and_small_ones_in_half_the_room():
    rng = np.random.default_rng(0)
    built = rng.integers(-(2**30), 2**30, (4, 2, 50, 2))
    built[1, 0, 20, 0], built[2, 1, 30, 1], built[3, 0, 10, 1] = 2**31, -(2**31) - 1, 2**61
    parcel = wrap(built, 4, 10, 45, np.empty(built.size, np.int64))
    assert len(parcel.words) == 35 * (5 + 3 * 2)
    total, expected = np.ones_like(built), np.ones_like(built)
    expected[:, :, 10:45] += built[:, :, 10:45]
    add_parcel(*parcel, 10, 45, total)
    np.testing.assert_array_equal(total, expected)
