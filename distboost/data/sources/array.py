"""numpy arrays, and whatever turns into one. A C-contiguous float32 array is never copied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from distboost.data.batch import Batch, Targets, rows_per_batch
from distboost.data.request import Request
from distboost.data.resolution import check_resolution, may_be_coarse
from distboost.data.sources.base import Contents, Scan
from distboost.data.sources.positional import array_markers, integer_categories, missing_marker, positional_schema
from distboost.errors import DataError

_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class ArrayPiece:
    values: np.ndarray
    missing: np.ndarray | np.float32 | None = None
    first_row: int = 0

    @property
    def rows(self) -> int:
        return len(self.values)

    def between(self, start: int, stop: int) -> "ArrayPiece":
        return replace(self, values=self.values[start:stop], first_row=self.first_row + start)

    def batches(self) -> Iterator[Batch]:
        step = rows_per_batch(self.values.shape[1])
        for start in range(0, max(self.rows, 1), step):
            with np.errstate(over="ignore"):
                values = np.require(self.values[start : start + step], np.float32, ["C", "A"])
            if self.missing is not None:
                values = np.where(values == self.missing, np.float32(np.nan), values)
            yield Batch(0, values, Targets(len(values)))

    def locate(self, row: int) -> str:
        return f"row {self.first_row + row}"


@dataclass(frozen=True)
class ArraySource:
    values: np.ndarray

    @staticmethod
    def of(data: Any) -> "ArraySource":
        try:
            values = np.asarray(data.astype(float).filled(np.nan) if hasattr(data, "filled") else data)
            if values.dtype.kind in "OSUT":
                values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"The data is not an array of numbers: {error}. For text columns, pass a table.") from None
        if values.dtype.kind not in "biuf":
            raise DataError(f"An array of {values.dtype} cannot be trained on. For dates and times, pass a table.")
        if values.ndim not in (1, 2):
            raise DataError(f"The data must have rows and columns, but has the shape {values.shape}.")
        return ArraySource(values if values.ndim == 2 else values[:, None])

    @property
    def rows(self) -> int:
        return len(self.values)

    def stamp(self) -> str:
        values = self.values
        digest = xxhash.xxh3_128(f"{values.dtype}{values.shape}{values.flags.f_contiguous}".encode())
        values = values.T if values.flags.f_contiguous else values
        step = len(values) + 1 if values.flags.c_contiguous else rows_per_batch(values.shape[1])
        for start in range(0, len(values), step):
            digest.update(values[start : start + step].ravel().view(np.uint8).data)
        return digest.hexdigest()

    def survey(self, request: Request, scan: Scan) -> Contents:
        if request.column_options() or integer_categories(request):
            return self._survey_as_table(request, scan)
        schema = positional_schema(request, self.values.shape[1])
        if request.targets_only:
            return Contents([ArrayPiece(self.values[:, :0])], schema, 0)
        if request.training and request.labelled and self.values.dtype != np.float32 and self.rows:
            self._check_resolution(request)
        markers = array_markers(schema, missing_marker(request))
        return Contents([ArrayPiece(self.values, markers)], schema, self.values.size)

    def _survey_as_table(self, request: Request, scan: Scan) -> Contents:
        """An array can hold the names of categories only if they are integers. For the others it holds codes."""
        from distboost.data.sources.table import TableSource

        table, reference = TableSource.of_array(self.values), request.reference
        if reference is None:
            return table.survey(request, scan)
        contents = table.survey(
            replace(request, reference=replace(reference, categories=integer_categories(request))), scan
        )
        contents.schema = replace(reference, categories=reference.categories | contents.schema.categories)
        return contents

    def _check_resolution(self, request: Request) -> None:
        sample = self.values[:: 1 + self.rows // _SAMPLED_ROWS]
        for feature in np.flatnonzero(may_be_coarse(*_bounds(sample, request.missing))):
            name = request.feature_names[feature] if request.feature_names else f"f{feature}"
            low, high = _bounds(self.values[:, feature], request.missing)
            check_resolution(name, float(low), float(high))


def _bounds(values: np.ndarray, missing: float | None) -> tuple[np.ndarray, np.ndarray]:
    present = np.where(values == missing, np.nan, values) if missing is not None else values.astype(np.float64)
    return np.fmin.reduce(present), np.fmax.reduce(present)
