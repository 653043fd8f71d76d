"""Which decoder a source gets. Those for tables and files are imported when needed, so that arrays need no pyarrow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distboost.data.decoding.arrays import check_times, inspect_array, inspect_sparse
from distboost.data.decoding.base import SourceInfo
from distboost.data.decoding.positional import numbers_may_be_names
from distboost.data.sources.arrays import ArraySource
from distboost.data.sources.base import Scan, Source, scan_here
from distboost.data.spec import DataSpec, option
from distboost.errors import ParameterError

if TYPE_CHECKING:
    from distboost.data.decoding.filtering import RowFiltering
    from distboost.data.sources.header import TabularFragment


def inspect_source(source: Source, spec: DataSpec, scan: Scan) -> SourceInfo:
    """Open a source, and read as much of it as its schema, its size and the checks of its targets need."""
    fragments: Sequence[Any] = source.open(spec, scan)
    first = fragments[0]
    if hasattr(first, "width"):  # an `ArrayFragment`
        check_times(fragments, spec)
        if first.sparse:
            return inspect_sparse(fragments, spec)
        if not (spec.column_options() or numbers_may_be_names(spec)):
            return inspect_array(fragments, spec)
    if (tables := _as_tables(fragments)) is None:
        from distboost.data.decoding.libsvm import inspect_libsvm

        return inspect_libsvm(fragments, spec, scan)

    from distboost.data.decoding.lists import with_elements
    from distboost.data.decoding.tables import TableInspection
    from distboost.data.sources.header import Origin
    from distboost.data.sources.table import MemoryFragment

    if isinstance(tables[0], MemoryFragment):
        scan = scan_here  # looking at a few columns here is quicker than sending them all to a worker
        if tables[0].header.origin in (Origin.COLUMNS, Origin.RECORDS) and spec.reference and not spec.feature_names:
            from distboost.data.decoding.records import as_in_training

            tables = [as_in_training(tables[0], spec.reference)]
    if spec.filters:
        from distboost.data.decoding.filtering import RowFiltering

        tables = RowFiltering(tables, spec, scan).remaining()
    return TableInspection(with_elements(tables, spec, scan), spec, scan).run()


def filter_here(source: Source, opened_as: DataSpec, spec: DataSpec, keyword: str) -> "RowFiltering":
    """Apply the filters of `spec` in this process. Only those of `opened_as` can keep a file from being opened."""
    from distboost.data.decoding.filtering import RowFiltering

    if (tables := _as_tables(source.open(opened_as, scan_here))) is None:
        raise ParameterError(f"{option(keyword)} picks columns of a table, and does not apply to sparse rows.")
    return RowFiltering(tables, spec, scan_here)


def has_columns(source: Source, spec: DataSpec) -> bool:
    """Whether it is a table or a tabular file, rather than an array or sparse rows."""
    return hasattr(source.open(spec, scan_here)[0], "header")


def _as_tables(fragments: Sequence[Any]) -> "Sequence[TabularFragment] | None":
    """None for sparse rows, which have no columns."""
    first = fragments[0]
    if isinstance(first, ArraySource):
        from distboost.data.sources.table import MemoryFragment

        return [MemoryFragment.of_array(first.values)]
    if hasattr(first, "width"):
        return None if first.sparse else [fragment.as_table() for fragment in fragments]
    return fragments if hasattr(first, "header") else None
