"""Columns into rows, 16 by 16 values at a time in vector registers."""

import numpy as np

from distboost.data.binning.vectors import transpose
from distboost.jit import lean_kernel

# Rows are written in strips that stay in the first-level cache until every column has been through them.
_STRIP_ROWS = 128


def to_rows(columns: np.ndarray) -> np.ndarray:
    width, height = columns.shape
    rows = np.empty((height, width), np.float32)
    if min(width, height) <= 1:
        return columns.reshape(rows.shape)
    _transpose_strips(columns.ravel(), rows.ravel(), width, height)
    return rows


@lean_kernel
def _transpose_strips(columns: np.ndarray, rows: np.ndarray, width: int, height: int) -> None:
    for top in range(0, height, _STRIP_ROWS):
        transpose(columns[top:], height, rows[top * width :], width, width, min(_STRIP_ROWS, height - top))
