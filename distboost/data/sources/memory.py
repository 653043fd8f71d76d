"""Copying and hashing rows in memory. One thread reaches only a part of the memory's bandwidth, so several do it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from distboost.background import map_on_threads
from distboost.data.batch import starts_of
from distboost_actors import usable_cores

_TASK_BYTES = 1 << 22
_MOST_THREADS = 8


def copy_of(array: np.ndarray, threads: int) -> np.ndarray:
    """In the same order in memory."""
    copy = np.empty_like(array, subok=False)
    tasks = list(zip(*(pieces_of(each.T if copy.flags.fnc else each) for each in (copy, array)), strict=True))
    map_on_threads(lambda task: np.copyto(*task), tasks, _thread_count(threads, tasks))
    return copy


def pieces_of(array: np.ndarray) -> list[np.ndarray]:
    """Views of a few megabytes each, along the first axis."""
    step = max(_TASK_BYTES * len(array) // max(array.nbytes, 1), 1)
    return [array[start : start + step] for start in range(0, len(array), step)]


def hash_of(description: bytes, pieces: Sequence[Any], sizes: list[int], threads: int) -> str:
    """Of arrays or buffers, with their sizes in bytes. It is the same for any number of threads."""
    starts = starts_of(sizes)
    bounds = dict.fromkeys(starts.searchsorted(np.arange(_TASK_BYTES, starts[-1], _TASK_BYTES)).tolist())
    tasks = [pieces[start:stop] for start, stop in pairwise([0, *bounds, len(pieces)])]
    digests = map_on_threads(_digest, tasks, _thread_count(threads, tasks))
    return xxhash.xxh3_128_hexdigest(b"".join([description, starts.tobytes(), *digests]))


def hash_of_arrays(description: str, arrays: Sequence[np.ndarray], threads: int) -> str:
    pieces = [piece for array in arrays for piece in pieces_of(array)]
    return hash_of(description.encode(), pieces, [piece.nbytes for piece in pieces], threads)


def _digest(pieces: Sequence[Any]) -> bytes:
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece.ravel().view(np.uint8).data if isinstance(piece, np.ndarray) else piece)
    return digest.digest()


def _thread_count(threads: int, tasks: Sequence[Any]) -> int:
    """`threads` is as `nthread` gives it."""
    return 1 if len(tasks) <= 2 else min(threads if threads > 0 else usable_cores(), _MOST_THREADS)
