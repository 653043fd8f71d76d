"""The actor. This module must not import numpy or pyarrow, which size their thread pools when they are imported."""

import os
import signal

import ray

from distboost_actors.handshake import Address, Credentials, listen
from distboost_actors.machine import thread_limits
from distboost_actors.settings import GroupSettings
from distboost_actors.worker_main import run_worker

# Ray reports an actor that exits by itself as a failure, so a worker waits this long for Ray to kill it.
_EXIT_DELAY_SECONDS = 5


@ray.remote
class DistboostWorker:
    def __init__(self, threads: int) -> None:
        # With a runtime environment for these, Ray could use no idle process, and would start Python twice.
        os.environ.update(thread_limits(threads))
        self._threads = threads

    def listen(self, ports: range | None) -> tuple[Address, int, str]:
        self._listener = listen(ray.util.get_node_ip_address(), ports)
        return self._listener.getsockname()[:2], os.getpid(), ray.get_runtime_context().get_node_id()

    def serve(self, credentials: Credentials, settings: GroupSettings) -> None:
        # Ray's handler raises SystemExit, which would look like an error in the running call, not a lost worker.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        run_worker(self._listener, credentials, self._threads, settings, exit_delay=_EXIT_DELAY_SECONDS)
