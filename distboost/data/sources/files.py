"""Data in files. The driver lists them; all the opening and reading is done by workers."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distboost.data.sources.base import Fragment, Scan
from distboost.data.sources.columnar import RowGroupFragment, open_ipc, open_parquet
from distboost.data.sources.csv import CsvFragment, open_csv
from distboost.data.sources.libsvm import LibsvmFragment, group_files, open_libsvm
from distboost.data.sources.listing import File, list_files
from distboost.data.sources.stored import RESERVED
from distboost.data.sources.text import open_text
from distboost.data.spec import DataSpec, FileOptions, option
from distboost.errors import DataError
from distboost.storage.files import local_path

_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_LIBSVM_LINE = re.compile(
    rb"^(\xef\xbb\xbf)?[ \t]*[-+]?[\d.]+([eE][-+]?\d+)?(:[\d.]+)?([ \t]+(qid|\d+):[^\s:]+)+[ \t]*(#|\r?$)", re.MULTILINE
)
_SNIFFED_BYTES = 1 << 20


@dataclass(frozen=True)
class FileSource:
    paths: tuple[str, ...]
    options: FileOptions
    folder: str  # where relative paths started from when they were given
    rows = None

    @staticmethod
    def of(paths: Sequence[Any], options: FileOptions) -> "FileSource":
        return FileSource(tuple(map(os.fspath, paths)), options, str(Path.cwd()))

    def content_id(self) -> str:
        return repr([(file.path, file.name, file.size, file.modified) for file in self.all_files()])

    def all_files(self) -> list[File]:
        files = self._files()
        return files + [side for file in files if file.format in (None, "libsvm") for side in group_files(file)]

    def open(self, spec: DataSpec, scan: Scan) -> Sequence[Fragment]:
        files = self._files()
        if spec.where is not None:
            from distboost.data.sources.predicate import in_matching_partitions  # imports pyarrow.dataset

            files = in_matching_partitions(files, spec.where, spec.files)
        opened = scan(partial(_open, spec), [file for file in files if file.size])
        fragments = [fragment for found in opened for fragment in found]
        if not fragments:
            raise DataError(f"{files[0].name} is empty.")
        _refuse_failed_writes(files, fragments, spec.files)
        sparse = [fragment for fragment in fragments if isinstance(fragment, LibsvmFragment)]
        if spec.files.indexing_mode and not sparse:
            raise DataError(f"indexing_mode is for LIBSVM files, which {files[0].name} is not.")
        if not any(isinstance(fragment, CsvFragment) for fragment in fragments):
            _warn_unused(spec.files, ("format", "encoding", "skip_rows", "indexing_mode") if sparse else ("format",))
        if 0 < len(sparse) < len(fragments):
            other = next(fragment for fragment in fragments if not isinstance(fragment, LibsvmFragment))
            raise DataError(
                f"{sparse[0].file.name} is a LIBSVM file, but {other.header.source} is not. "
                f"Read one kind at a time, or give the {option('format')} of all."
            )
        return fragments

    def _files(self) -> list[File]:
        moved = Path.cwd() != Path(self.folder)
        paths = [str(Path(self.folder, Path(p).expanduser())) if moved and _is_plain(p) else p for p in self.paths]
        return list_files(paths)


def _refuse_failed_writes(files: list[File], fragments: list[Fragment], options: FileOptions) -> None:
    """Only plain text can have no bytes. Any other format has a header or a footer, even without rows."""
    columnar = all(isinstance(fragment, RowGroupFragment) for fragment in fragments)
    for file in (file for file in files if not file.size):
        kind = options.format or file.format
        if file.compression or kind in ("parquet", "arrow") or (kind is None and columnar):
            raise DataError(
                f"{file.name} is empty, with no bytes at all, so its writing failed or has not finished. "
                "Write it again, or delete it to go on without its rows."
            )


def _warn_unused(options: FileOptions, applicable: tuple[str, ...]) -> None:
    if unused := [option(name) for name in options.given() if name not in applicable]:
        warnings.warn(f"Not used, since the data is not in CSV files: {', '.join(unused)}.", stacklevel=2)


def _is_plain(path: str) -> bool:
    return local_path(path) is not None and "://" not in path


def _open(spec: DataSpec, file: File) -> Sequence[Fragment]:
    with file.reading():
        kind = spec.files.format or file.format or _sniffed_format(file, spec.files)
        if kind in ("csv", "tsv"):
            return open_csv(file, spec)
        if kind == "libsvm":
            return open_libsvm(file, spec.files)
        fragments = open_parquet(file) if kind == "parquet" else open_ipc(file)
    if any(name.startswith(RESERVED) for name in fragments[0].header.fields):
        raise DataError(f"{file.name} is a saved DMatrix. Give its path by itself, once the file is there.")
    return fragments


def _sniffed_format(file: File, options: FileOptions) -> str:
    with open_text(file, options.encoding) as stream:
        head = stream.read(_SNIFFED_BYTES)
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    return "libsvm" if _LIBSVM_LINE.search(head) else "csv"
