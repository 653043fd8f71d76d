import numpy as np
import pytest

from distboost.jit import kernel
from distboost.numerics.intrinsics import address
from distboost.tree.dense_panels import WORK_WORDS, add_panel, dense_store, panel_end
from distboost.tree.layout import BYTE_STRIDE
from distboost.tree.row_loops import AHEAD, PACKED_STRIDE, Run
from tests.guards import guarded

pytestmark = pytest.mark.kernel

ROWS, CODES = 20_000, 256


@kernel
def add_all(run: Run, codes: np.ndarray, columns: np.ndarray, starts: np.ndarray, bins: np.ndarray, work: np.ndarray):
    store, start = dense_store(codes), 0
    while start < len(columns):
        stop = panel_end(store, columns, start)
        target = address(bins[start if codes.itemsize == 1 else 0])
        add_panel(run, store, columns, start, stop, target, address(starts), address(work))
        start = stop


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("width", [1, 7, 8, 9, 28, 67, 150])
@pytest.mark.parametrize("share", [1, 0.7, 0.1])
@pytest.mark.parametrize("size, packed", [(5, False), (131, False), (1100, False), (1100, True)])
def test_each_chosen_column_gets_the_amounts_of_its_codes(dtype, width, share, size, packed):
    rng = np.random.default_rng(width)
    codes = rng.integers(CODES, size=(ROWS, width), dtype=dtype)
    columns = np.sort(rng.choice(width, max(1, int(share * width)), replace=False)).astype(np.uint32)
    rows = np.sort(rng.choice(ROWS - 1, size + AHEAD, replace=False)).astype(np.uint32)
    rows[size - 1] = ROWS - 1
    amounts, stride = rng.integers(1000, size=(size, 2 - packed)), PACKED_STRIDE if packed else BYTE_STRIDE
    run = Run(rows.ctypes.data, size, amounts.ctypes.data, packed, rows[size:].ctypes.data, AHEAD, 0)
    with guarded((len(columns), stride, 2 - packed), np.int64) as bins, guarded(WORK_WORDS, np.int64) as work:
        add_all(run, codes, columns, stride * np.arange(len(columns)), bins, work)
    expected = np.zeros_like(bins)
    np.add.at(expected, (np.arange(len(columns)), codes[rows[:size]][:, columns]), amounts[:, None])
    np.testing.assert_array_equal(bins, expected)
