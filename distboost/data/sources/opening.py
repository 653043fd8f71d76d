"""Which source reads what the user passed, and whether rows in memory are copied.

Each source is imported when needed, so that arrays need no pyarrow.
"""

import enum
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlencode

from distboost.data.batch import is_on_gpu
from distboost.data.sources.arrays import ArraySource, SparseSource
from distboost.data.sources.base import Fragment, Scan, Source, is_instance, is_keyed
from distboost.data.spec import DataSpec, FileOptions, option
from distboost.errors import DataError, ParameterError

if TYPE_CHECKING:
    from distboost.data.sources.device_arrays import DeviceSource
    from distboost.data.sources.table import TableSource

_URI_OPTIONS = ("format", "label_column", "indexing_mode")


class CopyPolicy(enum.Enum):
    """How a DMatrix holds rows in the caller's memory, which the caller may change afterwards."""

    COPY = "a copy, unless the rows are mapped from a file"
    CHECK = "no copy, and an error if they have changed"
    BORROW = "neither: the matrix is used at once"


@dataclass(frozen=True)
class CheckedSource:
    """Rows that were not copied, and so must not change."""

    source: Source
    first_content_id: str

    @property
    def rows(self) -> int | None:
        return self.source.rows

    def content_id(self) -> str:
        return self.source.content_id()

    def open(self, spec: DataSpec, scan: Scan) -> Sequence[Fragment]:
        if (not spec.targets_only or spec.roles or spec.filters) and self.content_id() != self.first_content_id:
            raise DataError(
                "The data has changed since its matrix was made. A QuantileDMatrix, or a DMatrix of a memory map, "
                "keeps no copy. Make the matrix again, or use a DMatrix of an array in memory, which does."
            )
        return self.source.open(spec, scan)


def _copied_or_checked(
    source: "ArraySource | SparseSource | DeviceSource | TableSource", policy: CopyPolicy, threads: int
) -> Source:
    source = replace(source, threads=threads)
    if policy is CopyPolicy.BORROW:
        return source
    if policy is CopyPolicy.CHECK or source.mapped:  # a copy would defeat a memory map
        return CheckedSource(source, source.content_id())
    return source.copy()


def single_path(data: Any) -> str | None:
    paths = data if isinstance(data, list | tuple) else [data]
    return os.fspath(paths[0]) if len(paths) == 1 and isinstance(paths[0], str | os.PathLike) else None


def open_source(data: Any, options: FileOptions, policy: CopyPolicy, version: Any = None, threads: int = 0) -> Source:
    if is_instance(data, "deltalake", "DeltaTable"):
        data, version = unquote(data.table_uri), data.version() if version is None else version
    if (path := single_path(data)) is not None:
        from distboost.data.sources.delta import DeltaSource, is_delta_table

        if is_delta_table(path):
            if given := options.given():
                warnings.warn(
                    f"Not used, since the data is a Delta table: {', '.join(map(option, given))}.", stacklevel=2
                )
            return DeltaSource.of(path, version)
    if version is not None:
        raise ParameterError(f"{option('version')} is for the path of one Delta table, which the data is not.")
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        from distboost.data.sources.files import FileSource

        return FileSource.of(paths, options)
    if given := options.given():
        raise ParameterError(f"{option(given[0])} says how a file is written, but the data is not a path.")
    if is_instance(data, "scipy.sparse", "spmatrix", "sparray"):
        return _copied_or_checked(SparseSource.of(data), policy, threads)
    if is_on_gpu(data) and not hasattr(data, "columns"):
        from distboost.data.sources.device_arrays import DeviceSource

        return _copied_or_checked(DeviceSource.of(data), policy, threads)
    if is_instance(data, "ray.data", "Dataset"):
        from distboost.data.sources.ray_data import RaySource

        return RaySource.of(data)
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        data = data.compute()
    if is_instance(data, "pandas", "DataFrame", "Series") or _is_table(data):
        from distboost.data.sources.table import TableSource

        return _copied_or_checked(TableSource.of(data), policy, threads)
    if is_keyed(data):
        from distboost.data.sources.records import keyed_source

        return _copied_or_checked(keyed_source(data), policy, threads)
    # Read as an array, a table of an unknown kind would lose its names and be matched by position.
    if isinstance(data, list | tuple) or (hasattr(data, "__array__") and not hasattr(data, "columns")):
        return _copied_or_checked(
            ArraySource.of(data), CopyPolicy.BORROW if isinstance(data, list | tuple) else policy, threads
        )
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass an array, a sparse matrix, a pandas, polars or "
        "Arrow table, a dict of columns, a list of records, a Ray dataset, a path or a distboost.DataIter."
    )


def split_uri(data: Any) -> tuple[Any, dict[str, str]]:
    """A path without XGBoost's "?format=libsvm" ending, and the options that were in it."""
    if not isinstance(data, str | os.PathLike):
        return data, {}
    path, _, query = os.fspath(data).rpartition("?")
    pairs = parse_qsl(query.partition("#")[0])  # after "#" XGBoost names a cache, which is of no use here
    found = {key: value for key, value in pairs if key in _URI_OPTIONS}
    if not path or not found:
        return data, {}
    others = urlencode([pair for pair in pairs if pair[0] not in found], safe=":/")
    return f"{path}?{others}" if others else path, found


def _is_table(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") or is_instance(data, "polars", "LazyFrame")
