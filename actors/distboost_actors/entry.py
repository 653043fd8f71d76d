"""Where a worker process begins. It imports little, so that the heartbeat starts before the slow imports."""

import contextlib
import os
import pickle
import signal
import socket
import sys
from queue import Empty
from typing import NoReturn

from distboost_actors.door import Door
from distboost_actors.lifeline import start_beating
from distboost_actors.settings import Settings


def run_worker(listener: socket.socket, secret: bytes, threads: int, settings: Settings, linger: float = 0) -> NoReturn:
    door = Door(listener, secret)
    try:
        start_beating(door.lifelines.get(timeout=settings.start_timeout), linger)
    except Empty:
        sys.exit(f"No driver has connected to this worker within {settings.start_timeout:g} s (start_timeout).")

    from distboost_actors.serving import RemoteWorker

    RemoteWorker(threads, door, secret, settings).serve()


def run_local_worker() -> None:
    """The driver hands over a listening socket, and the rest on standard input, where other users cannot read it."""
    # Terminals and job managers signal every process. The driver saves first, and its end then ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(EOFError):  # the driver is gone already
        descriptor, *arguments = pickle.load(sys.stdin.buffer)
        os.set_inheritable(descriptor, False)
        run_worker(socket.socket(fileno=descriptor), *arguments)
