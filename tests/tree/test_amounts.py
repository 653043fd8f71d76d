import numpy as np
import pytest

from distboost.jit import kernel
from distboost.numerics.intrinsics import address
from distboost.tree.amounts import gather_packed, gather_pairs, unpack
from distboost.tree.fixed_point import KEPT_SUM, counted_hessian, fixed_gradient, fixed_hessian
from tests.guards import guarded

pytestmark = pytest.mark.kernel


@kernel
def gather(rows, gradients, scales, words, pairs):
    if len(words):
        return gather_packed(address(rows), len(rows), address(gradients), scales, address(words), address(pairs))
    return gather_pairs(address(rows), len(rows), address(gradients), scales, address(pairs))


@kernel
def unpack_all(words, pairs, is_final):
    unpack(address(words), len(words), address(pairs), is_final)


def hard_gradients(rng, bits, exponent):
    """In units of `2**exponent`: halves and their neighbours, numbers that round to zero, and any others."""
    halves = np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
    near = [halves, np.nextafter(halves, np.float32(9)), np.nextafter(halves, np.float32(-9)), [0, -0.0, 1e-30, -1e-30]]
    drawn = rng.uniform(-1, 1, 200) * 2.0 ** rng.integers(-3, bits + 1, 200)
    values = np.concatenate([*near, drawn], dtype=np.float64) * 2.0**exponent
    return np.column_stack([values, rng.permutation(values) / 4]).astype(np.float32)


@pytest.mark.parametrize("bits, packed, counter", [(19, True, 0), (19, False, 0), (55, False, 0), (40, False, 9)])
@pytest.mark.parametrize("exponent", [-160, -125, -20, 70])
@pytest.mark.parametrize("count", [1, 8, 13, 222])
def test_amounts_are_the_rows_gradients_in_fixed_point(bits, packed, counter, exponent, count):
    rng, scales = np.random.default_rng(count), (2.0**-exponent, 2.0 ** (2 - exponent), counter)
    gradients = hard_gradients(rng, bits, exponent)
    rows, room = rng.permutation(len(gradients))[:count].astype(np.uint32), -(-count // 8) * 8
    expected = np.array(
        [
            [fixed_gradient(g, scales[0]), counted_hessian(fixed_hessian(h, scales[1]), counter)]
            for g, h in gradients[rows].tolist()
        ]
    )
    with guarded(room, np.int64) as words, guarded((room, 2), np.int64) as pairs:
        sums = gather(rows, gradients, scales, words[: room * packed], pairs)
    np.testing.assert_array_equal(pairs[:count], expected)
    assert list(sums) == expected.sum(axis=0).tolist()
    if packed:
        np.testing.assert_array_equal(words[:count], (expected[:, 0] << 32) + expected[:, 1])


@pytest.mark.parametrize("count", [1, 7, 8, 29])
def test_unpacking_moves_sums_of_either_sign(count):
    sums = np.random.default_rng(count).integers(-(2**31) + 1, 2**31, (count, 2))
    with guarded(count, np.int64) as words, guarded((count, 2), np.int64, fill=5) as pairs:
        words[:] = (sums[:, 0] << 32) + sums[:, 1]
        unpack_all(words, pairs, True)
    np.testing.assert_array_equal(pairs, sums + 5)
    assert not words.any()


@pytest.mark.parametrize("position", [3, 17])
@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("value", [KEPT_SUM - 1, KEPT_SUM, -KEPT_SUM, -KEPT_SUM - 1])
def test_only_sums_without_room_for_another_run_must_be_unpacked(position, half, value):
    sums, pairs = np.full((19, 2), -7), np.zeros((19, 2), np.int64)
    sums[position, half] = value
    words = (sums[:, 0] << 32) + sums[:, 1]
    unpack_all(words, pairs, False)
    assert (words[position] != 0) == (-KEPT_SUM <= value < KEPT_SUM)
    assert words[8:16].all()
    unpack_all(words, pairs, True)
    np.testing.assert_array_equal(pairs, sums)
