"""numpy arrays and scipy's sparse matrices. Each is a source, and also that source's only fragment."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from distboost.data.batch import BATCH_CELLS, SparseRows, rows_per_batch, unmasked
from distboost.data.read_buffers import reader_bytes
from distboost.data.schema import check_shape
from distboost.data.sources.base import Fragment, Projection, Scan
from distboost.data.sources.memory import copy_of, hash_of_arrays
from distboost.data.spec import DataSpec
from distboost.errors import DataError

_MOST_BATCH_CELLS, _MOST_BATCH_ROWS = 1 << 21, 1 << 13  # of a wide array
_BATCH_BYTES_PER_CELL = 16  # as float32, as a mask and as bins


def dense_batch_rows(width: int) -> int:
    """Binning pays for each feature of each batch, and for each batch in Python, where threads wait for each other."""
    cells = min(_MOST_BATCH_CELLS, reader_bytes() // _BATCH_BYTES_PER_CELL)
    return max(rows_per_batch(width), min(cells // max(width, 1), _MOST_BATCH_ROWS))


class ArrayFragment(Fragment, Protocol):
    """A fragment that yields dense arrays or `SparseRows`, in the type that the user gave."""

    @property
    def rows(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def sparse(self) -> bool: ...


@dataclass(frozen=True)
class ArraySource:
    values: np.ndarray
    first_row: int = 0
    threads: int = 0  # that copy and hash it, as `nthread` gives them
    sparse = False

    @staticmethod
    def of(data: Any) -> "ArraySource":
        try:
            values = unmasked(data)
            if values.dtype.kind in "OSUT":
                values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"The data is not an array of numbers: {error}. For text columns, pass a table.") from None
        if values.dtype.kind not in "biuf":
            raise DataError(f"An array of {values.dtype} cannot be trained on. For dates and times, pass a table.")
        if values.ndim not in (1, 2):
            raise DataError(f"The data must have rows and columns, but has the shape {values.shape}.")
        values = values if values.ndim == 2 else values[:, None]
        check_shape(*values.shape)
        return ArraySource(values)

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def mapped(self) -> bool:
        owner: Any = self.values
        while (base := getattr(owner, "base", getattr(owner, "obj", None))) is not None:
            owner = base
        return isinstance(owner, mmap.mmap)

    def copy(self) -> "ArraySource":
        return replace(self, values=copy_of(self.values, self.threads))

    def content_id(self) -> str:
        values = self.values
        description = f"{values.dtype}{values.shape}{values.flags.f_contiguous}"
        return hash_of_arrays(description, [values.T if values.flags.f_contiguous else values], self.threads)

    def open(self, spec: DataSpec, scan: Scan) -> list["ArraySource"]:
        return [self]

    def between(self, start: int, stop: int) -> "ArraySource":
        return ArraySource(self.values[start:stop], self.first_row + start)

    def read(self, projection: Projection) -> Iterator[np.ndarray]:
        step = dense_batch_rows(self.width)
        return (self.values[start : start + step] for start in range(0, self.rows, step))

    def locate(self, row: int, projection: Projection) -> str:
        return f"row {self.first_row + row}"


@dataclass(frozen=True)
class SparseSource:
    """An absent entry is missing, and a stored zero is a zero."""

    stored: SparseRows  # in scipy's types
    width: int
    first_row: int = 0
    threads: int = 0
    mapped = False
    sparse = True

    @staticmethod
    def of(matrix: Any) -> "SparseSource":
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise DataError(f"A sparse matrix of shape {matrix.shape} and type {matrix.dtype} cannot be trained on.")
        check_shape(*matrix.shape)
        try:
            rows = matrix.tocsr()
            rows.check_format()
        except ValueError as error:
            raise DataError(f"The sparse matrix is damaged: {error}.") from None
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return SparseSource(SparseRows(rows.indptr, rows.indices, rows.data), rows.shape[1])

    @property
    def rows(self) -> int:
        return len(self.stored.starts) - 1

    @property
    def dtype(self) -> np.dtype:
        return self.stored.values.dtype

    def copy(self) -> "SparseSource":
        return replace(self, stored=SparseRows(*(copy_of(array, self.threads) for array in self.stored)))

    def content_id(self) -> str:
        description = repr((self.width, self.rows, [array.dtype for array in self.stored]))
        return hash_of_arrays(description, self.stored, self.threads)

    def open(self, spec: DataSpec, scan: Scan) -> list["SparseSource"]:
        return [self]

    def between(self, start: int, stop: int) -> "SparseSource":
        starts, features, values = self.stored
        entries = slice(starts[start], starts[stop])
        stored = SparseRows(starts[start : stop + 1] - starts[start], features[entries], values[entries])
        return SparseSource(stored, self.width, self.first_row + start)

    def read(self, projection: Projection) -> Iterator[SparseRows]:
        starts = self.stored.starts
        edges = np.searchsorted(starts, np.arange(BATCH_CELLS, starts[-1], BATCH_CELLS))
        return (self.between(start, stop).stored for start, stop in pairwise([0, *edges.tolist(), self.rows]))

    def locate(self, row: int, projection: Projection) -> str:
        return f"row {self.first_row + row}"
