"""Kernels against numba's own pipeline, which must give the same values of the same types."""

import itertools
import math
from typing import NamedTuple

import numba
import numpy as np
import pytest

from distboost.jit import device_function, formula, kernel, linked_kernel

pytestmark = pytest.mark.kernel

ENDS = (-9, -5, -2, 0, 1, 5, 9)


def assert_as_numba(function, cases):
    ours, theirs = kernel(function), numba.njit(error_model="numpy")(function)
    for case in cases:
        assert repr(ours(*case)) == repr(theirs(*case)), case


def test_indices_and_slices_in_every_layout():
    def read(cube, start, stop, index):
        part, line, column = cube[index, start:stop], cube[-1, index][start:], cube[:stop, index, 2]
        total = cube[index, np.uint8(1), np.int32(index)] + cube[1][index][::2][1]
        for i in range(len(part)):
            total += (i + 1) * part[i, -1] + part[i][0]
        for value in line:
            total += 3 * value
        for i in range(column.size):
            total += 7 * column[i]
        return total, part.shape, line.shape, column.shape, cube.strides

    cube = np.random.default_rng(0).integers(1000, size=(4, 5, 10))
    layouts = cube, np.asfortranarray(cube), cube[::-1, :, ::2]
    assert_as_numba(read, itertools.product(layouts, ENDS, ENDS, (-3, 0, 2)))


def test_stores_convert_as_numba_does():
    def write(flags, small, records, value):
        flags[0], small[1, -1], records[1]["count"] = value, value, value
        small[0, 1:] = 3
        small[0, 0] = 2
        small[0, 0] += flags[0]
        return flags[0], small[1, 2], small[0, 0], small[0, 2], records[1]["count"]

    arrays = np.zeros(1, np.bool_), np.zeros((2, 3), np.uint8), np.zeros(2, [("rate", "f4"), ("count", "i2")])
    assert_as_numba(write, [(*arrays, value) for value in (0, 300, -1)])


def test_ranges_and_variables_that_change_their_type():
    def loop(start, stop, step):
        a, b, total = 0, 1, np.int32(0)
        for i in range(start, stop):
            a, b = b, a + i
            for j in range(i, stop, step):
                if j == 3:
                    break
                total += j / 2
        for i in range(np.uint64(stop)):
            last = i
        return a, b, total, last if stop > 0 else np.uint64(0)

    assert_as_numba(loop, itertools.product(ENDS, ENDS, (-2, 1, 3)))


def test_minima_maxima_and_views_of_numbers():
    def compare(x, y):
        return min(x, y), max(y, x, 1), min(np.uint8(200), np.int8(-1)), np.float64(x).view(np.int64), x**2, x // y

    assert_as_numba(compare, itertools.product((np.nan, -0.0, 0.0, 2.5), repeat=2))


class Inner(NamedTuple):
    unused: np.ndarray
    values: np.ndarray
    scale: np.float32


class Outer(NamedTuple):
    flag: bool
    inner: Inner
    extra: np.ndarray | None


@formula
def scaled(inner, index, offset=0.5, *others):
    return inner.values[index] * inner.scale + offset + len(others)


@device_function
def second_or_tail(values, extra):
    if extra is None:
        return values[1:]
    return extra[1:]


def test_tuples_defaults_keywords_and_none_pass_between_functions():
    @kernel
    def use(outer, index=1):
        inner = outer.inner if outer.flag else Inner(outer.inner.values, outer.inner.unused, np.float32(1))
        tail = second_or_tail(inner.values, outer.extra)
        return scaled(inner, index), scaled(inner, offset=2, index=0), scaled(inner, *(0, 0, 8, 9)), tail[0]

    inner = Inner(np.array([10.0, 20.0]), np.array([1.0, 2.0]), np.float32(3))
    assert use(Outer(True, inner, None)) == (6.5, 5, 5, 2)
    assert use(Outer(False, inner, np.array([7.0, 8.0])), 0) == (10.5, 12, 12, 8)


@linked_kernel
def add_up(outer, grid, total) -> int:
    if not outer.flag:
        raise ValueError("not wanted")
    total[0] = outer.inner.values[1] * outer.inner.scale + grid[1, 1]
    return grid.shape[1]


def test_a_linked_kernel_gets_its_arguments_and_is_compiled_once():
    call = kernel(lambda outer, grid, total: add_up(outer, grid[:, 1:], total) + 1)
    outer, total = Outer(True, Inner(np.zeros(1), np.array([1.0, 2.0]), np.float32(3)), None), np.zeros(1)
    grid = np.arange(12).reshape(3, 4)
    assert (call(outer, grid, total), total[0]) == (4, 12)
    assert add_up(outer, grid[:, 2:], total) == 2
    assert len(add_up.signatures) == 1
    with pytest.raises(ValueError, match="not wanted"):
        call(outer._replace(flag=False), grid, total)


def test_errors_reach_python_through_nested_calls():
    @device_function
    def checked(number):
        if number < 0:
            raise ValueError("negative")
        return number

    add = kernel(lambda number: checked(number) + 1)
    assert add(1) == 2
    with pytest.raises(ValueError, match="negative"):
        add(-1)
    with pytest.raises(OverflowError):
        add(2**70)
    with pytest.raises(numba.TypingError, match="nothing"):
        kernel(lambda array: array.nothing)(np.zeros(1))


def test_a_formula_may_call_what_numba_compiles():
    @numba.njit
    def total(count):
        return sum(range(count))

    loss = formula(lambda count: total(count) + math.hypot(3, 4) + round(0.6) + np.log1p(0.0) + divmod(7, 2)[1])
    assert kernel(lambda count: loss(count))(5) == 17
