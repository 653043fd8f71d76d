"""LIBSVM files. Indices start at 0 unless `indexing_mode` is given, and queries come from `qid:` or a side file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pyarrow.fs import FileType

from distboost.data.sources.base import Projection
from distboost.data.sources.libsvm_parser import LibsvmRows, ParseStatus, parse_libsvm
from distboost.data.sources.listing import GROUP_SUFFIXES, File
from distboost.data.sources.text import TextRange, chunk_offsets, end_of_lines, open_text, read_head
from distboost.data.spec import FileOptions, quoted
from distboost.errors import DataError


@dataclass(frozen=True)
class LibsvmFragment(TextRange):
    group_sizes: np.ndarray | None = None  # of the whole file, on its first fragment
    counts_from_one: bool = False

    def read(self, projection: Projection, dtype: type = np.float32) -> Iterator[LibsvmRows]:
        kept_as = "libsvm" if dtype is np.float32 else None
        for index, parsed in enumerate(self.parsed_chunks(partial(self._parse, dtype), kept_as)):
            rows = self.rows_in(index, len(parsed.labels))
            yield self._numbered_from_zero(parsed.between(rows.start, rows.stop))

    def locate(self, row: int, projection: Projection) -> str:
        return self.locate_row(row, _row_lines)

    def _numbered_from_zero(self, parsed: LibsvmRows) -> LibsvmRows:
        if not self.counts_from_one:
            return parsed
        if not parsed.features.all():
            raise DataError(f"{self.file.name} has the index 0, but indexing_mode=1 says that its indices start at 1.")
        return parsed._replace(features=parsed.features - 1)

    def _parse(self, dtype: type, offset: int, chunk: bytes) -> LibsvmRows:
        parsed, status, fault = parse_libsvm(chunk, dtype)
        if status is ParseStatus.MALFORMED:
            found = quoted(chunk[fault : fault + 60].splitlines()[0].decode(errors="replace"))
            raise DataError(
                f"Cannot read {found} in {self.line_at(offset + fault)}. "
                "A LIBSVM line has one label, perhaps qid:N, and then index:value pairs."
            )
        return self._sorted(parsed, offset) if status is ParseStatus.UNSORTED else parsed

    def _sorted(self, parsed: LibsvmRows, offset: int) -> LibsvmRows:
        rows = np.repeat(np.arange(len(parsed.labels)), np.diff(parsed.starts))
        keys = rows << 32 | parsed.features
        order = np.argsort(keys, kind="stable")
        repeats = order[1:][np.diff(keys[order]) == 0]
        if len(repeats):
            place = self.line_at(offset + int(parsed.offsets[rows[repeats[0]]]))
            raise DataError(f"Feature {parsed.features[repeats[0]]} is given twice in {place}.")
        return parsed._replace(features=parsed.features[order], values=parsed.values[order])


def open_libsvm(file: File, options: FileOptions) -> list[LibsvmFragment]:
    start, _ = read_head(file, options.encoding, options.skip_rows)
    offsets = chunk_offsets(file, options.encoding, start, end_of_lines)
    first, *others = LibsvmFragment(file, options.encoding, offsets).spans()
    return [replace(first, group_sizes=_group_sizes(file)), *others]


def group_files(file: File) -> list[File]:
    """The files of query sizes, such as rank.train.query beside rank.train or rank.train.gz."""
    stems = [file.path, file.path.rpartition(".")[0]] if file.compression else [file.path]
    with file.reading():
        entries = file.filesystem.get_file_info([stem + suffix for stem in stems for suffix in GROUP_SUFFIXES])
    found = (entry for entry in entries if entry.type == FileType.File)
    folder = file.name.removesuffix(file.path.rpartition("/")[2])
    return [File(file.location.at(entry.path), folder + entry.base_name, entry.size, entry.mtime_ns) for entry in found]


def _group_sizes(file: File) -> np.ndarray | None:
    for side in group_files(file):
        with open_text(side, None) as stream:
            words = stream.read().decode("utf-8-sig").split()
        if not all(word.isascii() and word.isdigit() and len(word) < 13 for word in words):
            raise DataError(f"{side.name} must hold the number of rows in each query, one to a line.")
        return np.array(words, np.int64)
    return None


def _row_lines(chunk: bytes) -> list[int]:
    line_ends = np.cumsum([len(line) for line in chunk.splitlines(keepends=True)])
    return np.searchsorted(line_ends, parse_libsvm(chunk)[0].offsets, side="right").tolist()
