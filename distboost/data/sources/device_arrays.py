"""An array in a GPU's memory. Binning can use it where it is, and all other readers get copies on the host."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distboost.data.schema import check_shape
from distboost.data.sources.arrays import ArraySource, dense_batch_rows
from distboost.data.sources.base import Projection, Scan
from distboost.data.spec import DataSpec
from distboost.device.arrays import DeviceMatrix, view_of

if TYPE_CHECKING:
    from distboost.data.sources.table import MemoryFragment


@dataclass(frozen=True)
class DeviceSource:
    device_values: DeviceMatrix
    first_row: int = 0
    threads: int = 0
    mapped = False
    sparse = False

    @staticmethod
    def of(data: Any) -> "DeviceSource | ArraySource":
        values = view_of(data)
        check_shape(*values.shape)
        return DeviceSource(values) if isinstance(values, DeviceMatrix) else ArraySource(values)

    @property
    def rows(self) -> int:
        return self.device_values.shape[0]

    @property
    def width(self) -> int:
        return self.device_values.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.device_values.dtype

    def copy(self) -> "DeviceSource":
        return replace(self, device_values=self.device_values.copy())

    def content_id(self) -> str:
        self.device_values.gpu.synchronize()
        return f"{self.dtype}{self.device_values.shape}{self.device_values.hash()}"

    def open(self, spec: DataSpec, scan: Scan) -> list["DeviceSource"]:
        return [self]

    def between(self, start: int, stop: int) -> "DeviceSource":
        return DeviceSource(self.device_values.between(start, stop), self.first_row + start)

    def read(self, projection: Projection) -> Iterator[np.ndarray]:
        step = dense_batch_rows(self.width)
        for start in range(0, self.rows, step):
            yield self.device_values.between(start, min(start + step, self.rows)).to_host()

    def locate(self, row: int, projection: Projection) -> str:
        return f"row {self.first_row + row}"

    def as_table(self) -> "MemoryFragment":
        from distboost.data.sources.table import MemoryFragment

        return MemoryFragment.of_array(self.device_values.to_host())

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot use this one's addresses."""
        return ArraySource, (self.device_values.to_host(), self.first_row)
