"""Arrays that CuPy, PyTorch and others keep in a GPU's memory, read through the CUDA array interface."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distboost.device.devices import gpu_holding
from distboost.device.gpu import Array, Gpu
from distboost.device.language import SLOTS, cuda, gpu_kernel
from distboost.errors import DataError
from distboost.jit import signed
from distboost.numerics.randomness import derive

# For kernels: the cells, the place of the first, the numbers of rows and of columns, and the steps along each.
Strided = tuple[Array, int, tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class DeviceMatrix:
    """Rows and columns in any order in memory."""

    gpu: Gpu
    cells: Array  # of one dimension, from the lowest address that it uses to the highest
    first: int
    shape: tuple[int, int]
    steps: tuple[int, int]

    @staticmethod
    def of(gpu: Gpu, array: Array) -> "DeviceMatrix":
        """A view of one of our own arrays, of two dimensions."""
        return DeviceMatrix(gpu, array.reshape(math.prod(array.shape)), 0, array.shape, (array.shape[1], 1))

    @property
    def dtype(self) -> np.dtype:
        return self.cells.dtype

    @property
    def strided(self) -> Strided:
        return self.cells, self.first, self.shape, self.steps

    def between(self, start: int, stop: int) -> "DeviceMatrix":
        return replace(self, first=self.first + start * self.steps[0], shape=(stop - start, self.shape[1]))

    def transposed(self) -> "DeviceMatrix":
        return replace(self, shape=self.shape[::-1], steps=self.steps[::-1])

    def copy(self) -> "DeviceMatrix":
        """Row after row. The owner may change the original as soon as this returns."""
        target = DeviceMatrix.of(self.gpu, self.gpu.empty(self.shape, self.dtype))
        self.gpu.launch(_copy_cells, self._bits(), target._bits()[0])
        self.gpu.synchronize()
        return target

    def to_host(self) -> np.ndarray:
        (rows, columns), (row_step, column_step) = self.shape, self.steps
        if not rows * columns:
            return np.empty(self.shape, self.dtype)
        if (rows > 1 and row_step != columns) or (columns > 1 and column_step != 1):
            return self.copy().to_host()
        return self.gpu.read(self.cells[self.first : self.first + rows * columns]).reshape(self.shape)

    def hash(self) -> int:
        slots = self.gpu.zeros((SLOTS,), np.int64)
        self.gpu.launch(_hash_cells, self._bits(), slots)
        return int(self.gpu.read(slots).sum())

    def _bits(self) -> Strided:
        """The same for all types of one size, so that fewer kernels are compiled."""
        return replace(self, cells=self.cells.view(f"u{self.dtype.itemsize}")).strided


def view_of(array: Any) -> DeviceMatrix | np.ndarray:
    """One dimension is one column. An array without cells is on no GPU, and comes back as one of numpy's."""
    described = array.__cuda_array_interface__
    dtype, given = np.dtype(described["typestr"]), tuple(described["shape"])
    if dtype.kind not in "biuf" or described.get("mask") is not None:
        kind = "a mask" if dtype.kind in "biuf" else f"the type {getattr(array, 'dtype', dtype)}"
        raise DataError(f"An array on a GPU cannot have {kind}. Convert it to float32, with NaN for missing values.")
    if len(given) not in (1, 2):
        raise DataError(f"An array on a GPU must have one or two dimensions, but has the shape {given}.")
    shape, size, pointer = (given[0], math.prod(given[1:])), dtype.itemsize, described["data"][0]
    if not math.prod(shape):
        return np.empty(shape, dtype)
    strides = (*(described.get("strides") or (shape[1] * size, size)), size)[:2]
    if any(each % size for each in (pointer, *strides)):
        raise DataError("The cells of the array on the GPU are not aligned. Pass a copy of it.")
    steps = strides[0] // size, strides[1] // size
    spans = [(length - 1) * step for length, step in zip(shape, steps, strict=True)]
    first, gpu = -sum(span for span in spans if span < 0), gpu_holding(pointer)
    gpu.synchronize()  # its owner may still be writing to it, on any stream
    cells = gpu.view(pointer - first * size, (sum(map(abs, spans)) + 1,), dtype, array)
    return DeviceMatrix(gpu, cells, first, shape, steps)


def download(array: Any) -> np.ndarray:
    found = view_of(array)
    values = found.to_host() if isinstance(found, DeviceMatrix) else found
    return values.reshape(array.__cuda_array_interface__["shape"])


def cell_of(matrix: Strided, row: int, column: int) -> Any:
    """On the GPU."""
    cells, first, _, steps = matrix
    return cells[np.uint64(first + row * steps[0] + column * steps[1])]


@gpu_kernel()
def _copy_cells(matrix: Strided, target: Array) -> None:
    columns = matrix[2][1]
    for at in range(cuda.grid(1), len(target), cuda.gridsize(1)):
        target[at] = cell_of(matrix, at // columns, at % columns)


@gpu_kernel()
def _hash_cells(matrix: Strided, slots: Array) -> None:
    (rows, columns), total = matrix[2], np.uint64(0)
    for at in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
        total += derive(derive(np.uint64(0), at), cell_of(matrix, at // columns, at % columns))
    cuda.atomic.add(slots, cuda.grid(1) % SLOTS, signed(total))
