"""XGBoost's `DataIter`. Its batches are written to temporary Arrow files, one at a time, and read from there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distboost.data.batch import on_host
from distboost.data.dataset import MatrixInputs
from distboost.data.queries import QueryRuns
from distboost.data.sources.arrays import ArraySource, SparseSource
from distboost.data.sources.base import Projection, scan_here
from distboost.data.spec import ROLE_KEYWORDS, DataSpec
from distboost.errors import DataError, ParameterError
from distboost.storage.files import Location, local_path, redacted
from distboost.storage.temporary import TemporaryFolder

if TYPE_CHECKING:
    from distboost.data.matrix import DMatrix
    from distboost.data.sources.columnar import RowGroupFragment


class DataIter(ABC):
    """Data in batches, for `QuantileDMatrix`, `ExtMemQuantileDMatrix` or `DMatrix`, which go through it once.

    The batches are kept in a private folder, beside `cache_prefix` or else in the system's temporary folder. The other
    arguments tune XGBoost's caches. Here a batch is always released as soon as it is on disk.
    """

    cache_prefix: Any = None

    def __init__(
        self,
        cache_prefix: Any = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix

    @abstractmethod
    def reset(self) -> None:
        """Go back to before the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=..., ...)` with a batch and return True, or return False at the end."""


def read_batches(
    iterator: DataIter, spec: DataSpec, borrow: Callable[[Any], "DMatrix"]
) -> tuple[MatrixInputs, np.ndarray | None]:
    """The inputs of a matrix of all the batches, and its feature weights. Only the targets stay in memory."""
    from distboost.data.sources.stored import IteratorSource

    folder = _folder_for(iterator.cache_prefix)
    fragments: list[RowGroupFragment] = []
    arrays: list[dict[str, np.ndarray]] = []
    runs: list[QueryRuns] = []
    form, queries, feature_weights = None, 0, None
    try:
        for number, given in enumerate(_calls(iterator)):
            batch = borrow(on_host(given.pop("data")))
            batch.set_info(**given)
            inputs = batch.inputs
            if inputs.source.rows == 0:
                continue
            now = _Form(inputs, number)
            (form := form or now).check_same(now)
            fragments += _write(inputs, folder, number)
            arrays.append(inputs.arrays)
            if inputs.queries is not None:
                ids, sizes = inputs.queries
                runs.append(
                    inputs.queries if given.get("group") is None else QueryRuns(queries + np.arange(len(ids)), sizes)
                )
                queries += len(ids)
            feature_weights = feature_weights if batch.feature_weights is None else batch.feature_weights
            del batch, inputs  # before the next is loaded
        if form is None:
            raise DataError("The iterator gave no rows.")
    except BaseException:
        folder.remove()  # the traceback would keep it
        raise
    joined = {role: np.concatenate([each[role] for each in arrays], axis=-1) for role in arrays[0]}
    spec = replace(
        spec, roles=form.spec.roles, feature_names=form.spec.feature_names, feature_types=form.spec.feature_types
    )
    source = IteratorSource(tuple(fragments), form.width, folder)
    return MatrixInputs(source, spec, joined, QueryRuns.concatenate(runs) if runs else None), feature_weights


class _Form:
    """What all batches must have in common."""

    def __init__(self, inputs: MatrixInputs, number: int) -> None:
        from distboost.data.sources.table import TableSource

        source, self.spec, self.number = inputs.source, inputs.spec, number
        self.width: int | None = None
        if isinstance(source, ArraySource | SparseSource) and source.width:
            self.width = source.width
            data = f"{source.width:,} {'sparse' if source.sparse else 'dense'} features"
        elif isinstance(source, TableSource):
            data = f"the columns {sorted(source.table.column_names)}"
        else:
            raise DataError(f"Batch {number} must be an array, a sparse matrix or a table in memory, with features.")
        targets = [
            f"{ROLE_KEYWORDS[role]}{f' of {len(array)} columns' * (array.ndim > 1 and len(array) > 1)}"
            for role, array in inputs.arrays.items()
        ]
        targets += [f"{ROLE_KEYWORDS[role]}={list(keys)}" for role, keys in inputs.spec.roles.items()]
        targets += ["queries"] * (inputs.queries is not None)
        self.in_words = ", ".join([data, *sorted(targets)])

    def check_same(self, later: "_Form") -> None:
        if later.in_words != self.in_words:
            raise DataError(
                f"The batches must be alike, but batch {self.number} has {self.in_words}, and batch {later.number} "
                f"has {later.in_words}."
            )
        for name in ("feature_names", "feature_types"):
            first, now = getattr(self.spec, name), getattr(later.spec, name)
            if first and now and first != now:
                raise DataError(f"Batch {later.number} has other {name} than the batches before it.")
            self.spec = replace(self.spec, **{name: first or now})


def _calls(iterator: DataIter) -> Iterator[dict[str, Any]]:
    """The arguments that it gives to `input_data`, for each batch."""
    calls: list[dict[str, Any]] = []

    def input_data(*, data: Any, **info: Any) -> None:
        calls.append({"data": data, **info})

    iterator.reset()
    while iterator.next(input_data):
        if len(calls) != 1:
            raise DataError(f"next() must call input_data once before it returns True, not {len(calls)} times.")
        yield calls.pop()
    if calls:
        raise DataError("next() called input_data, but did not return True. That batch would be left out.")
    iterator.reset()


def _folder_for(cache_prefix: Any) -> TemporaryFolder:
    prefix = local_path(f"{cache_prefix}x") if cache_prefix else None  # a prefix may end with a slash
    if cache_prefix and not (prefix and prefix.parent.is_dir()):
        raise ParameterError(
            f"cache_prefix must be in a folder on this machine, which {redacted(cache_prefix)} is not."
        )
    return TemporaryFolder(prefix and prefix.parent)


def _write(inputs: MatrixInputs, folder: TemporaryFolder, number: int) -> "list[RowGroupFragment]":
    import pyarrow as pa

    from distboost.data.sources.columnar import open_ipc
    from distboost.data.sources.listing import File
    from distboost.data.sources.stored import as_lists

    fragment: Any = inputs.source.open(inputs.spec, scan_here)[0]
    header = getattr(fragment, "header", None)
    if header:
        batches = fragment.read(Projection(carried=tuple(header.fields)))
    else:
        batches = (pa.record_batch(as_lists(rows)) for rows in fragment.read(Projection()))
    first, path = next(batches), Path(folder.path, f"{number}.arrow")
    try:
        with pa.ipc.new_file(path, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
    except OSError as error:
        raise DataError(
            f"Cannot keep the batches in {folder.path.parent}: {error}. Give the iterator a cache_prefix on a disk "
            "with room for them."
        ) from None
    file = File(Location("", str(path)), f"batch {number}", path.stat().st_size, None)
    return [
        replace(each, header=replace(header or each.header, source=file.name, constants={})) for each in open_ipc(file)
    ]
