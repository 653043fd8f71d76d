"""Writing a large file past the page cache.

A checkpoint is synced at once and seldom read, and filling and freeing the cache is most of the CPU time of saving it.
"""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

BLOCK_BYTES = 1 << 20

Piece = bytes | bytearray | memoryview


def write_pieces(stream: IO[bytes], pieces: Sequence[Piece]) -> None:
    """`stream` is a new, regular file."""
    if not hasattr(os, "O_DIRECT") or sum(map(len, pieces)) < BLOCK_BYTES:
        stream.writelines(pieces)
        return
    # A direct write needs whole pages, in memory that starts on one.
    with mmap.mmap(-1, BLOCK_BYTES, mmap.MAP_PRIVATE) as block:
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                rest = rest[block.write(rest[: BLOCK_BYTES - block.tell()]) :]
                if block.tell() == BLOCK_BYTES:
                    _write_block(stream, block)
                    block.seek(0)
        stream.write(block[: block.tell()])


def _write_block(stream: IO[bytes], block: mmap.mmap) -> None:
    """What a file system will not take directly goes the ordinary way, which also reports a true failure."""
    import fcntl

    flags, written = fcntl.fcntl(stream, fcntl.F_GETFL), 0
    with suppress(OSError):
        fcntl.fcntl(stream, fcntl.F_SETFL, flags | os.O_DIRECT)
        try:
            written = os.write(stream.fileno(), block)
        finally:
            fcntl.fcntl(stream, fcntl.F_SETFL, flags)
    stream.write(block[written:])
    stream.flush()
