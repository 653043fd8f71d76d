"""Binning dense rows on a GPU, into columns that stay there."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distboost.data.batch import BATCH_CELLS
from distboost.data.binned import BYTE, WIDE, BinnedBatch, Bundling, Cuts
from distboost.data.binning.bundling import column_count
from distboost.data.binning.fingerprint import cell_term, multiplier, row_term
from distboost.data.binning.search import bin_of, category_rank
from distboost.data.binning.stores import NO_ENTRIES
from distboost.device.arrays import DeviceMatrix, Strided, cell_of
from distboost.device.gpu import Array, Gpu
from distboost.device.language import SLOTS, cuda, gpu_kernel
from distboost.jit import signed

# The columns of the table of features.
_START, _BINS, _CATEGORICAL, _STORE, _COLUMN, _STRIDE, _RADIX, _FACTOR = range(8)
# What follows the slots of the fingerprint in a block's findings.
_MISFIT, _INFINITE, _ZERO = range(SLOTS, SLOTS + 3)
_DOWNLOADED_CELLS = 32 * BATCH_CELLS


class DeviceColumns(NamedTuple):
    """As those of a `BinnedBatch`. There is no sparse store."""

    gpu: Gpu
    byte_columns: Array
    wide_columns: Array

    @property
    def rows(self) -> int:
        return self.byte_columns.shape[1]

    def batches(self, rows: range) -> Iterator[BinnedBatch]:
        """Copies on the host, of which there is at least one."""
        stores = [DeviceMatrix.of(self.gpu, each).transposed() for each in (self.byte_columns, self.wide_columns)]
        step = max(_DOWNLOADED_CELLS // (1 + len(self.byte_columns) + len(self.wide_columns)), 1)
        for start in range(rows.start, max(rows.stop, rows.start + 1), step):
            byte, wide = (each.between(start, min(start + step, rows.stop)).transposed().to_host() for each in stores)
            yield BinnedBatch(byte, wide, NO_ENTRIES)


class Findings(NamedTuple):
    """Of some rows' features."""

    fingerprint: int
    checksums: np.ndarray  # uint32[rows], or empty
    misfit: int  # a feature whose bin does not fit its bundling, or -1
    has_infinity: bool
    has_zero: bool


class DeviceBinner:
    """Fills `columns`. Each block of its rows has a number, and may have a thread of its own."""

    def __init__(self, gpu: Gpu, cuts: Cuts, bundling: Bundling, rows: int, blocks: int, checksums: bool) -> None:
        with np.errstate(over="ignore"):
            factors = multiplier(np.arange(len(cuts.categorical))).view(np.int64)  # type: ignore[arg-type]
        table = np.stack([cuts.starts[:-1], np.diff(cuts.starts), cuts.categorical, *bundling[:4], factors], axis=1)
        self._tables = gpu.copy_of(table), gpu.copy_of(cuts.edges)
        byte, wide = column_count(bundling, BYTE), column_count(bundling, WIDE)
        self.columns = DeviceColumns(gpu, gpu.zeros((byte, rows), np.uint8), gpu.empty((wide, rows), np.uint16))
        self._checksums = gpu.empty((rows * checksums,), np.uint32)
        self._findings = gpu.zeros((blocks, _ZERO + 1), np.int64)

    def add(self, block: int, values: DeviceMatrix, markers: Array, first_row: int, start: int) -> None:
        """Bin rows into the columns from `start` on. `first_row` is the first one's number in the data set."""
        targets = *self.columns[1:], self._checksums, self._findings[block]
        self.columns.gpu.launch(_bin_rows, values.strided, markers, *self._tables, first_row, start, *targets)

    def findings(self, block: int, rows: range) -> Findings:
        gpu = self.columns.gpu
        found, checksums = gpu.read(self._findings[block]), gpu.read(self._checksums[rows.start : rows.stop])
        fingerprint = int(found[:SLOTS].view(np.uint64).sum())
        return Findings(fingerprint, checksums, int(found[_MISFIT]) - 1, bool(found[_INFINITE]), bool(found[_ZERO]))


def decode(matrix: Strided, row: int, feature: int, marker: np.float32) -> np.float32:
    """On the GPU: a cell as `ArrayDecoder` gives it."""
    value = np.float32(cell_of(matrix, row, feature))
    return np.float32(np.nan) if value == marker else value


@gpu_kernel()
def _bin_rows(
    matrix: Strided,
    markers: Array,
    table: Array,
    edges: Array,
    first_row: int,
    start: int,
    byte_columns: Array,
    wide_columns: Array,
    checksums: Array,
    findings: Array,
) -> None:
    """A thread takes a whole row, so that features can share a byte without atomics."""
    fingerprint, misfit, has_infinity, has_zero = np.uint64(0), 0, False, False
    for row in range(cuda.grid(1), matrix[2][0], cuda.gridsize(1)):
        state = np.uint64(0)
        for feature in range(len(table)):
            own, value = table[feature], decode(matrix, row, feature, markers[feature])
            state += cell_term(np.uint64(own[_FACTOR]), value)
            has_infinity, has_zero = has_infinity or abs(value) == np.inf, has_zero or value == 0
            if own[_BINS]:
                found = signed(bin_of(_rank(own, edges, value), own[_BINS], value))
                if found >= own[_RADIX]:
                    misfit = feature + 1
                elif own[_STORE] == WIDE:
                    wide_columns[own[_COLUMN], start + row] = found
                elif found:
                    byte_columns[own[_COLUMN], start + row] += found * own[_STRIDE]
        term = row_term(state, first_row + row)
        fingerprint += term
        if len(checksums):
            checksums[start + row] = np.uint32(term & np.uint64(0xFFFFFFFF))
    if fingerprint:
        cuda.atomic.add(findings, cuda.grid(1) % SLOTS, signed(fingerprint))
    for place, finding in ((_MISFIT, misfit), (_INFINITE, signed(has_infinity)), (_ZERO, signed(has_zero))):
        if finding > findings[place]:
            cuda.atomic.max(findings, place, finding)


def _rank(feature: Array, edges: Array, value: np.float32) -> int:
    """For a number, the count of the feature's edges that are at most as large."""
    if feature[_CATEGORICAL]:
        return signed(category_rank(feature[_BINS], value))
    first, passed, left = feature[_START], np.uint32(0), np.uint32(feature[_BINS])
    while left:
        half = np.uint32(left >> 1)
        is_passed = edges[np.uint64(first + passed + half)] <= value
        passed = np.uint32(passed + half + 1) if is_passed else passed
        left = np.uint32(left - half - 1) if is_passed else half
    return signed(passed)
