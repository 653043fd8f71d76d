"""Memory that several processes on one Linux host map together.

It is an anonymous file (memfd), which the others open through /proc. So it takes no room in /dev/shm, only processes of
the same user can reach it, and the kernel frees it when the last of them ends, however that happens.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CLOSE_ON_EXEC = 1
_TOKEN_BYTES = 16


class Ticket(NamedTuple):
    """What another process needs to map the memory."""

    pid: int
    descriptor: int
    size: int
    token: bytes  # random: both in the file's name and at the end of its content


@contextlib.contextmanager
def create(size: int) -> Iterator[tuple[mmap.mmap, Ticket]]:
    """At least `size` bytes of zeros, or OSError. The ticket is good within the block, and the memory outlasts it."""
    token, size = secrets.token_bytes(_TOKEN_BYTES), size + _TOKEN_BYTES
    descriptor = _anonymous_file(_name(token))
    try:
        os.fchmod(descriptor, 0o600)
        os.posix_fallocate(descriptor, 0, size)  # or a lack of memory would show later, as SIGBUS
        memory = mmap.mmap(descriptor, size)
        memory[-_TOKEN_BYTES:] = token
        yield memory, Ticket(os.getpid(), descriptor, size, token)
    finally:
        os.close(descriptor)


def attach(ticket: Ticket) -> mmap.mmap | None:
    """None unless this process really sees the creator's memory. In another container, the ticket leads elsewhere."""
    path = Path(f"/proc/{ticket.pid}/fd/{ticket.descriptor}")
    with contextlib.suppress(OSError):
        if _name(ticket.token) in str(path.readlink()):
            with path.open("r+b", buffering=0) as file:
                memory = mmap.mmap(file.fileno(), ticket.size)
            if memory[-_TOKEN_BYTES:] == ticket.token:
                return memory
    return None


def _name(token: bytes) -> str:
    return f"distboost-{token.hex()}"


def _anonymous_file(name: str) -> int:
    """Through the C library, since Pythons that were built for old systems lack `os.memfd_create`."""
    function = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    if function is None or (descriptor := function(name.encode(), _CLOSE_ON_EXEC)) < 0:
        code = ctypes.get_errno() if function else errno.ENOSYS
        raise OSError(code, os.strerror(code))
    return descriptor
