"""`cache_dir`: what is known of a data set, and its bins, kept on the workers' disks for later jobs.

An entry is a folder, named after a hash of all that its content depends on. Bins are stored as pieces of consecutive
rows, so they serve any number of workers. A worker fetches the pieces that are on another's disk from that worker.
"""

import io
import logging
import os
import pickle
import re
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import xxhash

from distboost.cache_files import read_cached, write_cached
from distboost.compiler.folders import package_hash
from distboost.data.binned import Bundling, Cuts
from distboost.data.binning.blocks import BinnedPiece
from distboost.data.dataset import Dataset
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.cluster import Cluster
from distboost.storage.files import Location
from distboost_actors import Member, Worker

if TYPE_CHECKING:
    from distboost.data.sources.listing import File

log = logging.getLogger("distboost")

_DESCRIPTION, _PLAN = "description", "plan"
_ROWS = re.compile(r"rows-(\d+)-(\d+)")
_ENTRY = re.compile(r"[0-9a-f]{32}")
_DEFAULT_DISK_SHARE = 0.5  # of the space that is free, or that the cache already takes
_STAMP_THREADS = 32

_warned: WeakSet[Worker] = WeakSet()


class Description(NamedTuple):
    schema: Schema
    dataset: Dataset | None  # only for files, since otherwise it holds the rows


class BinningPlan(NamedTuple):
    cuts: Cuts
    bundling: Bundling
    fingerprint: str
    dense_zeros: bool


class StoredPiece(NamedTuple):
    rows: range
    member: Member  # a worker that has it on its disk


class CacheMiss(Exception):
    """A piece is damaged, or has been deleted since it was listed."""


def make_key(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


class CachedSource:
    """A matrix's rows as they are now, under this version of the code."""

    def __init__(self, cluster: Cluster, matrix: DMatrix) -> None:
        self._cluster = cluster
        self._files: list[File] = getattr(matrix.inputs.source, "all_files", list)()
        with ThreadPoolExecutor(_STAMP_THREADS) as threads:
            stamps = list(threads.map(_stamp, self._files))
        self._identity = matrix.content_key(), stamps, package_hash(), version("pyarrow"), version("numpy")

    def key(self, reference: Schema | None, extend: bool) -> str:
        return make_key(self._identity, reference, extend)

    def is_known_as(self, schema: Schema | None) -> bool:
        """Whether an earlier job found this very schema in the rows, with no model to go by."""
        found = self.read_description(self.key(None, False))
        return found is not None and schema is not None and found.schema == replace(schema, dense_zeros=False)

    def read_description(self, key: str) -> Description | None:
        if (content := _read_anywhere(self._cluster, key, _DESCRIPTION)) is None:
            return None
        return _UnpicklerWithCredentials(content, self._files).load()

    def write_description(self, key: str, dataset: Dataset) -> None:
        stream = io.BytesIO()
        _PicklerWithoutCredentials(stream).dump(Description(dataset.schema, dataset if self._files else None))
        in_use = [key, *(each for cached in self._cluster.workers.datasets for each in cached.cache_keys)]
        self._cluster.attempt(self._cluster.group.call, _write, key, _DESCRIPTION, stream.getvalue(), in_use)


class _PicklerWithoutCredentials(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return value.path if isinstance(value, Location) else None


class _UnpicklerWithCredentials(pickle.Unpickler):
    def __init__(self, content: bytes, files: "list[File]") -> None:
        super().__init__(io.BytesIO(content))
        self._locations = {file.path: file.location for file in files}

    def persistent_load(self, path: str) -> Location:
        return self._locations[path]


def _stamp(file: "File") -> object:
    """Size and time of modification can stay the same through a change. These cannot."""
    from distboost.storage.stores import Store  # imports pyarrow

    with file.reading():
        if isinstance(file.filesystem, Store):
            return file.filesystem.read_version(file.path)
        status = Path(file.path).stat()
        return status.st_ino, status.st_ctime_ns


def read_plan(cluster: Cluster, key: str) -> BinningPlan | None:
    content = _read_anywhere(cluster, key, _PLAN)
    return None if content is None else pickle.loads(content)


def write_plan(cluster: Cluster, key: str, plan: BinningPlan, in_use: list[str]) -> None:
    cluster.group.call(_write, key, _PLAN, pickle.dumps(plan), in_use)


def discard(cluster: Cluster, key: str) -> None:
    cluster.group.call(_discard, key)


def list_pieces(cluster: Cluster, key: str) -> list[StoredPiece]:
    """Each once, though several workers may share a disk."""
    by_rank = zip(cluster.group.members, cluster.group.call(_list_rows, key), strict=True)
    return list({rows: StoredPiece(rows, member) for member, found in by_rank for rows in found}.values())


def _read_anywhere(cluster: Cluster, key: str, name: str) -> bytes | None:
    def read() -> bytes | None:
        group = cluster.group
        for rank in (rank for rank, has_it in enumerate(group.call(_exists, key, name)) if has_it):
            if content := group.call_each(_read, [(key, name * (rank == each)) for each in range(group.size)])[rank]:
                return content
        return None

    return cluster.attempt(read)


# The workers' half.


def cover(rows: range, pieces: Sequence[range]) -> list[range] | None:
    """As few pieces as hold all these rows, in order. None if they cannot, or there are no rows."""
    chosen, reached = [], rows.start
    waiting = sorted((piece for piece in pieces if piece.stop > rows.start), key=lambda piece: -piece.start)
    while reached < rows.stop:
        best = range(0)
        while waiting and waiting[-1].start <= reached:
            best = max(best, waiting.pop(), key=lambda piece: piece.stop)
        if best.stop <= reached:
            return None
        chosen.append(best)
        reached = best.stop
    return chosen or None


def fetch_pieces(worker: Worker, key: str, rows: range, stored: Sequence[StoredPiece]) -> Iterator[BinnedPiece]:
    """The rows from the cache, or else CacheMiss."""
    holders, own = {piece.rows: piece.member for piece in stored}, _list_rows(worker, key)
    if not (chosen := cover(rows, own) or cover(rows, list(holders))):
        raise CacheMiss
    reached = rows.start
    for held in chosen:
        content = _read_view(worker, key, _piece_name(held))
        if content is None and held not in own:
            with suppress(ConnectionError):
                content = worker.call_in_background(holders[held], _read, key, _piece_name(held))
        if content is None:
            raise CacheMiss
        yield pickle.loads(content).between(reached, min(held.stop, rows.stop))
        reached = held.stop


def store_pieces(worker: Worker, shards: list[BinnedShard], key: str, piece_rows: int, in_use: list[str]) -> None:
    """Store the shards that this disk lacks, if there is room. Only the entries `in_use` are not deleted to make it."""
    if (root := _root(worker)) is None:
        return
    own = _list_rows(worker, key)
    spans = {range(each.block.first_row, each.block.first_row + each.block.rows): each for each in shards}
    lacking = [rows for rows in spans if rows and not cover(rows, own)]

    def dump(shard_rows: range, start: int) -> tuple[range, bytes]:
        rows = range(start, min(start + piece_rows, shard_rows.stop))
        return rows, pickle.dumps(spans[shard_rows].piece(rows.start, rows.stop), protocol=5)

    def store(shard_rows: range) -> bool:
        dumped = (dump(shard_rows, start) for start in shard_rows[::piece_rows])
        return all(write_cached(root / key / _piece_name(rows), content) for rows, content in dumped)

    if not lacking:
        return
    rows, content = dump(lacking[0], lacking[0].start)
    expected = len(content) * sum(map(len, lacking)) // len(rows)
    # Other workers may be writing to the same disk, so the size is checked again afterwards.
    if not (_trim(worker, root, expected, in_use) and all(worker.pool.map(store, lacking))):
        log.warning("The bins are not kept in %s, which is full or cannot be written (cache_size).", root.parent)
    if not _trim(worker, root, 0, in_use):
        _discard(worker, key)


def _trim(worker: Worker, root: Path, wanted: int, in_use: list[str]) -> bool:
    """Delete the least recently used entries until `wanted` more bytes are within the limit, if that is possible."""
    entries = []
    for folder in root.iterdir():
        with suppress(OSError):  # another worker is deleting it
            if _ENTRY.fullmatch(folder.name):
                entries.append((folder.stat().st_mtime_ns, sum(map(_size, folder.iterdir())), folder))
    used = sum(size for _, size, _ in entries)
    limit = worker.settings.cache_size or _DEFAULT_DISK_SHARE * (used + shutil.disk_usage(root).free)
    if wanted and wanted + sum(size for _, size, folder in entries if folder.name in in_use) > limit:
        return False
    for _, size, folder in sorted(entries):
        if used + wanted > limit and folder.name not in in_use:
            shutil.rmtree(folder, ignore_errors=True)
            used -= size
    return used + wanted <= limit


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):  # a partial file has got its name
        return file.stat().st_size
    return 0


def _root(worker: Worker) -> Path | None:
    """The user's own folder in `cache_dir`. Entries are pickles, so nobody else may be able to write there."""
    root = Path(worker.settings.cache_dir or "").expanduser() / f"distboost-bins-{os.getuid()}"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = root.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{root} is not private to this user")
    except OSError as error:
        if worker not in _warned:
            _warned.add(worker)
            log.warning("cache_dir is not used: %s.", error)
        return None
    return root


def _piece_name(rows: range) -> str:
    return f"rows-{rows.start}-{rows.stop}"


def _list_rows(worker: Worker, key: str) -> list[range]:
    with suppress(OSError):
        if root := _root(worker):
            names = (_ROWS.fullmatch(file.name) for file in (root / key).iterdir())
            return [range(int(name[1]), int(name[2])) for name in names if name]
    return []


def _exists(worker: Worker, key: str, name: str) -> bool:
    """It also marks the entry as used."""
    with suppress(OSError):
        if root := _root(worker):
            os.utime(root / key)
            return (root / key / name).exists()
    return False


def _read_view(worker: Worker, key: str, name: str) -> memoryview | bytes | None:
    """A damaged file is deleted, so that it will be stored again."""
    if not (name and (root := _root(worker))):
        return None
    if (content := read_cached(root / key / name)) is None:
        with suppress(OSError):
            (root / key / name).unlink()
    return content


def _read(worker: Worker, key: str, name: str) -> bytes | None:
    content = _read_view(worker, key, name)
    return None if content is None else bytes(content)


def _write(worker: Worker, key: str, name: str, content: bytes, in_use: list[str]) -> None:
    if (root := _root(worker)) and not _exists(worker, key, name) and _trim(worker, root, len(content), in_use):
        write_cached(root / key / name, content)


def _discard(worker: Worker, key: str) -> None:
    if root := _root(worker):
        shutil.rmtree(root / key, ignore_errors=True)
