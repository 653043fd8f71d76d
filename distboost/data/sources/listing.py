"""From paths, folders and globs to files, in natural sorted order."""

import fnmatch
import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from distboost.data.request import listed
from distboost.errors import DataError
from distboost.files import local_path, resolve, shown, split_options

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz", "zip": "zip"}
GROUP_SUFFIXES = (".query", ".group")
_FORMATS = {
    **dict.fromkeys(["parquet", "parq", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm"),
    **dict.fromkeys(["csv", "tsv", "tab"], "csv"),
}
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class File:
    filesystem: FileSystem
    path: str
    name: str  # for messages
    size: int
    modified: int | None
    root: str = ""  # the folder that the user pointed at

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.rpartition(".")[2].lower())

    @property
    def format(self) -> str | None:
        """As far as the file's name tells."""
        stem = self.path.rpartition(".")[0] if self.compression else self.path
        return _FORMATS.get(stem.rpartition(".")[2].lower())

    def partitions(self, *, below_root: bool = False) -> dict[str, str | None]:
        """The `key=value` folders that the file is in."""
        folders = (self.path.removeprefix(self.root) if below_root else self.path).split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
        return {
            unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) or None for key, text in pairs
        }

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever goes wrong with the file becomes an error that names it."""
        try:
            yield
        except FileNotFoundError:
            raise DataError(
                f"A worker cannot see {self.name}. Every node must reach the data under the same path: put it on "
                "shared storage or in an object store such as s3://, and leave it there while training runs."
            ) from None
        except (OSError, pa.ArrowException, UnicodeError, EOFError) as error:
            raise DataError(f"Cannot read {self.name}: {str(error).strip()}") from None


def list_files(paths: Sequence[str]) -> list[File]:
    """The files under each path, sorted; the paths themselves keep the user's order."""
    files = []
    for path in paths:
        try:
            files += _files_under(path)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"Cannot list {shown(path)}: {error}") from None
    root = posixpath.commonpath([f"/{file.root}" for file in files])
    return [replace(file, root=root if file.path.startswith("/") else root[1:]) for file in files]


def natural_key(path: str) -> list[tuple[list[str | int], str]]:
    """Sorts part-9 before part-10, folder by folder."""
    pieces = ((re.split(r"([0-9]+)", name), name) for name in path.split("/"))
    return [([int(run) if index % 2 else run for index, run in enumerate(runs)], name) for runs, name in pieces]


def _files_under(path: str) -> list[File]:
    filesystem, inner = resolve(path)
    entry = None if _WILDCARD.search(inner) and not local_path(path) else filesystem.get_file_info(inner)
    if entry is not None and entry.type == FileType.File:
        return [File(filesystem, inner, shown(path), entry.size, entry.mtime_ns, posixpath.dirname(inner))]
    if entry is not None and entry.type == FileType.Directory:
        root, entries = inner, list(_walk(filesystem, inner))
    elif _WILDCARD.search(inner):
        root, entries = _glob(filesystem, inner)
    elif entry is not None and entry.type == FileType.Unknown:
        raise DataError(
            f"{shown(path)} is a pipe or a device. Data is read more than once, so save it to a file first."
        )
    else:
        raise DataError(f"There is no file or folder {shown(path)}.")
    prefix = _shown_root(path, inner, root)
    files = [
        File(
            filesystem, entry.path, prefix + entry.path.removeprefix(root).lstrip("/"), entry.size, entry.mtime_ns, root
        )
        for entry in sorted(entries, key=lambda entry: natural_key(entry.path))
        if not entry.path.endswith(GROUP_SUFFIXES)
    ]
    if not files:
        raise DataError(f"There are no data files in {shown(path)}.")
    return _without_strays(files)


def _shown_root(path: str, inner: str, root: str) -> str:
    """The folder as the user wrote it."""
    written = shown(split_options(path)[0]).rstrip("/").removesuffix(inner.removeprefix(root).strip("/"))
    return written.rstrip("/") + "/" if written else ""


def _is_marker(name: str) -> bool:
    """Such as _SUCCESS, _temporary/, .part-0.crc and an office program's lock file; not a partition like _day=1."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")


def _walk(filesystem: FileSystem, folder: str) -> Iterator[FileInfo]:
    for entry in filesystem.get_file_info(FileSelector(folder, recursive=True)):
        if entry.type == FileType.File and not any(map(_is_marker, entry.path.removeprefix(folder).split("/"))):
            yield entry


def _glob(filesystem: FileSystem, pattern: str) -> tuple[str, list[FileInfo]]:
    names = pattern.split("/")
    first = len(names) - 1
    while first and filesystem.get_file_info("/".join(names[:first]) or "/").type != FileType.Directory:
        first -= 1
    root = "/".join(names[:first]) or "/"
    return root, list({entry.path: entry for entry in _matches(filesystem, root, names[first:])}.values())


def _matches(filesystem: FileSystem, folder: str, patterns: list[str]) -> Iterator[FileInfo]:
    if not patterns or patterns == ["**"]:
        yield from _walk(filesystem, folder)
        return
    pattern, *rest = patterns
    if pattern == "**":
        yield from _matches(filesystem, folder, rest)
    for entry in filesystem.get_file_info(FileSelector(folder)):
        if fnmatch.fnmatchcase(entry.base_name, pattern) and not _is_marker(entry.base_name):
            if entry.type == FileType.Directory:
                yield from _matches(filesystem, entry.path, patterns if pattern == "**" else rest)
            elif entry.type == FileType.File and not rest:
                yield entry


def _without_strays(files: list[File]) -> list[File]:
    """Beside files that are named as data, a README or a schema.json is not data."""
    data = [file for file in files if file.format]
    if data and len(data) < len(files):
        strays = [file.name for file in files if not file.format]
        warnings.warn(f"Skipping {listed(strays)}. List such files by name if they are data.", stacklevel=2)
    return data or files
