"""The operations on raw addresses, against plain indexing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distboost.jit import kernel
from distboost.numerics.intrinsics import (
    add_to_bin,
    address,
    aligned_zeros,
    atomic_increment,
    atomic_load,
    load_byte,
    load_uint16,
    load_uint32,
    prefetch,
)
from tests.guards import guarded

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("shape", [(1,), (3, 5), (1000, 2)])
def test_aligned_zeros_start_on_a_cache_line(shape):
    zeros = aligned_zeros(shape, np.int64)
    assert (zeros.shape, zeros.dtype, zeros.ctypes.data % 64, zeros.any()) == (shape, np.int64, 0, False)


@kernel
def read_bytes(array, start):
    prefetch(0)  # a prefetch never faults
    at = address(array) + start
    return load_byte(at), load_uint16(at), load_uint32(at)


def test_numbers_are_loaded_unsigned_from_any_address():
    array = np.uint8([0, 255, 128, 1, 127, 200, 3, 254, 9])
    for start in range(len(array) - 3):
        assert read_bytes(array, start) == tuple(array[start : start + size].view(f"u{size}")[0] for size in (1, 2, 4))


@kernel
def add_rows(bins, amounts, singles, pairs):
    for row in range(len(bins)):
        add_to_bin(address(singles), bins[row], amounts[row, 0])
        add_to_bin(address(pairs), bins[row], (amounts[row, 0], amounts[row, 1]))


def test_numbers_and_pairs_are_added_to_their_bins():
    rng = np.random.default_rng(0)
    bins, amounts = rng.integers(0, 7, 200), rng.integers(-(2**50), 2**50, (200, 2))
    with guarded(7, np.int64) as singles, guarded((7, 2), np.int64) as pairs:
        add_rows(bins, amounts, singles, pairs)
    np.testing.assert_array_equal(pairs, [amounts[bins == each].sum(axis=0) for each in range(7)])
    np.testing.assert_array_equal(singles, pairs[:, 0])


@kernel
def take_numbers(counter, numbers):
    for i in range(len(numbers)):
        numbers[i] = atomic_increment(address(counter))
    return atomic_load(address(counter))


def test_threads_that_increment_one_counter_never_get_the_same_number():
    numbers = np.zeros((4, 200_000), np.int64)
    with guarded(1, np.int64) as counter, ThreadPoolExecutor(4) as pool:
        assert take_numbers(counter, numbers[0, :0]) == 0
        assert max(pool.map(lambda own: take_numbers(counter, own), numbers)) == numbers.size
    np.testing.assert_array_equal(np.sort(numbers, axis=None), np.arange(1, numbers.size + 1))
