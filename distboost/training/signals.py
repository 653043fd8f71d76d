"""Letting SIGTERM end a run as Ctrl-C does: by an exception, on whose way out the finished rounds are saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def exit_on_sigterm(wanted: bool) -> Iterator[None]:
    """A handler of the user's stays in place. Only the main thread can have one."""
    before = signal.getsignal(signal.SIGTERM)
    is_default = before == signal.SIG_DFL or getattr(before, "__module__", "").startswith("ray.")
    if not (wanted and is_default and threading.current_thread() is threading.main_thread()):
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
