"""Keeps a group's slots filled, and watches the heartbeats. It works in the background, and so holds up no call."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from distboost_actors import background, interrupts
from distboost_actors.group import Result, StartError
from distboost_actors.handshake import HEARTBEAT, connect
from distboost_actors.heartbeat import HEARTBEAT_SECONDS, HeartbeatMonitor
from distboost_actors.import_path import ImportPath, extend_path
from distboost_actors.launcher import Launcher, WorkerHandle
from distboost_actors.remote_worker import RemoteWorker

STARTUP_GRACE_SECONDS = 15  # added to heartbeat_timeout while a worker's interpreter starts

_TICK_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 60
_CLOSE_SECONDS = 10


class Supervisor:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.workers: list[WorkerHandle] = []  # all that run, ranked or not. The list is replaced, never changed
        self.notices: deque[str] = deque()  # for the log, which only the caller's thread writes
        self.failed_starts = 0  # in a row
        self.call_began: float | None = None  # of the group's current call
        self._settings = launcher.settings
        self._next_launch = 0.0
        self._heartbeats_lock = threading.Lock()
        self._closed, self._woken = threading.Event(), threading.Event()
        self._provisioner = threading.Thread(target=self._provision, name="distboost-provisioner", daemon=True)

    def fill(self) -> list[WorkerHandle]:
        """Start the workers that the group begins with, in place of any that have failed, and wait for them."""
        self._remove_lost()
        for slot in self._empty_slots(self.launcher.count):
            interrupts.check()
            self.launcher.launch(slot)
        while self.launcher.pending_slots():
            interrupts.check()
            if worker := self.launcher.collect(initial=True):
                self.workers = [*self.workers, worker]
        return sorted(self.workers, key=lambda worker: worker.member)

    def start_monitoring(self) -> None:
        threading.Thread(target=self._monitor, name="distboost-heartbeats", daemon=True).start()

    def start_provisioning(self) -> None:
        self._provisioner.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        self._closed.set()
        self.wake()
        is_stuck = self.launcher.failure() is not None
        if self._provisioner.is_alive() and self._provisioner is not threading.current_thread():
            self._provisioner.join(0 if is_stuck else _CLOSE_SECONDS)
        workers, self.workers = self.workers, []
        self.launcher.close(workers)

    def open_heartbeat(self, worker: WorkerHandle) -> None:
        timeout = self._settings.heartbeat_timeout + STARTUP_GRACE_SECONDS
        sock = connect(worker.member.address, self.launcher.credentials, HEARTBEAT, 0, timeout)
        worker.heartbeat = HeartbeatMonitor(sock)

    def check_heartbeats(self, waited: float = 0) -> None:
        """Mark as lost the workers whose heartbeat socket has closed, or has been silent for too long."""
        timeout = self._settings.heartbeat_timeout
        with self._heartbeats_lock:
            for worker in self.workers:
                if worker.heartbeat and not worker.is_lost:
                    worker.heartbeat.update(waited)
                    if worker.heartbeat.disconnected:
                        worker.mark_lost()
                    elif worker.heartbeat.silent_seconds > timeout + HEARTBEAT_SECONDS:
                        worker.mark_lost(f"sent no heartbeat for {timeout:g} s (heartbeat_timeout)")

    def call(self, worker: WorkerHandle, function: Callable[..., Result], *args: Any) -> Result:
        """A background call."""

        def check() -> None:
            if worker.is_lost or self._closed.is_set():
                raise ConnectionError(f"{worker.member} is lost")

        check()
        return background.call(worker.member, self.launcher.credentials, self._settings, check, function, args)

    def _monitor(self) -> None:
        checked = time.monotonic()
        while not self._closed.wait(_TICK_SECONDS):
            # If the driver itself was paused, as on a suspended machine, that time does not count as silence.
            now = time.monotonic()
            waited, checked = min(now - checked, 2 * HEARTBEAT_SECONDS), now
            self.check_heartbeats(waited)
            if self._provisioner.is_alive():
                self.launcher.failure(waited)

    def _provision(self) -> None:
        while not self._closed.is_set():
            try:
                self._provision_once()
            except Exception as error:  # such as Ray's, while its head restarts. The thread must outlast any
                self._note_failure(str(error))
            self._woken.wait(_TICK_SECONDS)
            self._woken.clear()

    def _provision_once(self) -> None:
        began = self.call_began
        may_launch = self.launcher.observe(self.workers, 0 if began is None else time.monotonic() - began)
        self._remove_lost()
        if may_launch and time.monotonic() >= self._next_launch:
            for slot in self._empty_slots(self.launcher.slots):
                if not self._closed.is_set():
                    self.launcher.launch(slot)
        while not self._closed.is_set() and (worker := self.launcher.collect(initial=False)):
            self.workers = [*self.workers, worker]
            threading.Thread(target=self._make_ready, args=(worker,), daemon=True).start()

    def _empty_slots(self, count: int) -> list[int]:
        """A draining worker's slot counts as empty, so that its replacement is asked for while it still works."""
        filled = {worker.member.slot for worker in self.workers if not (worker.is_draining or worker.is_lost)}
        return sorted(set(range(count)) - filled - set(self.launcher.pending_slots()))

    def _remove_lost(self) -> None:
        for worker in [worker for worker in self.workers if worker.is_lost]:
            worker.loss()  # the cause is asked for before the kill can change it
            worker.stop()
            self.workers = [other for other in self.workers if other is not worker]

    def _make_ready(self, worker: WorkerHandle) -> None:
        try:
            self.open_heartbeat(worker)
            self.call(worker, extend_path, ImportPath.current())
            others = [other for other in self.workers if other.is_ready and not other.is_lost]
            addresses = [other.member.address for other in others]
            unreachable = self.call(worker, RemoteWorker.find_unreachable, addresses)
            # A worker that has just failed cannot be reached by anyone, and its heartbeat will soon show that.
            for other in others:
                if other.member.address in unreachable and self._answers(other):
                    worker.is_cut_off = True
                    raise StartError(f"it cannot reach {other.member}")
        except Exception as error:
            self._note_failure(f"A new {worker.member} cannot be used: {worker.cause_of_death() or error}.")
            worker.mark_lost("did not start")
        else:
            worker.is_ready, self.failed_starts = True, 0

    def _answers(self, worker: WorkerHandle) -> bool:
        with contextlib.suppress(ConnectionError):
            return not self.call(worker, RemoteWorker.find_unreachable, [])
        return False

    def _note_failure(self, message: str) -> None:
        self._next_launch = time.monotonic() + min(2 ** min(self.failed_starts, 10) - 1, _LONGEST_BACKOFF_SECONDS)
        self.failed_starts += 1
        if message not in self.notices and not self._closed.is_set():
            self.notices.append(message)
