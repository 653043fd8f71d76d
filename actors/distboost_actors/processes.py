"""The processes backend: workers on this machine, without Ray."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Collection, Sequence
from itertools import chain

from distboost_actors import interrupts
from distboost_actors.forks import fork_lock
from distboost_actors.group import Member, StartError
from distboost_actors.handshake import Credentials, listen
from distboost_actors.import_path import ImportPath
from distboost_actors.launcher import Launcher, WorkerHandle
from distboost_actors.machine import thread_limits
from distboost_actors.remote_group import RemoteGroup
from distboost_actors.settings import GroupSettings
from distboost_actors.sizing import plan_local

# A fresh interpreter. Forking is unsafe with threads, and multiprocessing would run the user's script again.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import distboost_actors.worker_main as m; m.run_local_worker()"


def start_group(settings: GroupSettings) -> RemoteGroup:
    return RemoteGroup(ProcessLauncher(settings))


class ProcessLauncher(Launcher):
    def __init__(self, settings: GroupSettings) -> None:
        super().__init__(settings)
        self.count, self.slots, self._threads = plan_local(settings)
        self._started: dict[int, WorkerHandle] = {}  # by slot

    def launch(self, slot: int, host: str = "127.0.0.1") -> None:
        try:
            with interrupts.deferred(), fork_lock:
                serial = next(self._serials)
                self._started[slot] = _ProcessHandle(slot, serial, self._threads, host, self.credentials, self.settings)
        except OSError as error:
            raise StartError(f"Worker {slot} of {self.slots} cannot be started: {error}.") from None

    def collect(self, initial: bool) -> WorkerHandle | None:
        return self._started.popitem()[1] if self._started else None

    def pending_slots(self) -> Collection[int]:
        return list(self._started)

    def close(self, workers: Sequence[WorkerHandle]) -> None:
        for worker in [*workers, *self._started.values()]:
            worker.stop()


class _ProcessHandle(WorkerHandle):
    def __init__(
        self, slot: int, serial: int, threads: int, host: str, credentials: Credentials, settings: GroupSettings
    ) -> None:
        with listen(host) as listener:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *chain(*ImportPath.current())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env={**os.environ, **thread_limits(threads)},
                process_group=0,  # so that the terminal's Ctrl-C does not reach it
            )
            super().__init__(Member(slot, serial, threads, listener.getsockname(), self._process.pid))
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
                pickle.dump((listener.fileno(), credentials, threads, settings, os.getpid()), pipe)

    def cause_of_death(self) -> str | None:
        try:
            code = self._process.wait(timeout=1)
        except subprocess.TimeoutExpired:
            return None
        if code == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        return f"ended with exit code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"

    def kill(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it dies when its blocked system call returns
            self._process.wait(timeout=5)
