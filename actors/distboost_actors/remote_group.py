"""The driver's side of workers in other processes, shared by the processes and Ray backends.

The supervisor starts workers and finds them lost at any time, but the members change only in `regroup` and `recover`.
"""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from distboost_actors import interrupts
from distboost_actors.connection import CALL, ERROR, LOG, PEER_LOST, RESULT, Connection, Message, poll
from distboost_actors.forks import after_fork, never_collect
from distboost_actors.group import Changes, Group, Loss, Member, Offer, Result, StartError, Traffic, WorkerLost
from distboost_actors.handshake import DRIVER, connect
from distboost_actors.import_path import ImportPath, extend_path
from distboost_actors.launcher import Launcher, WorkerHandle
from distboost_actors.log_forwarding import LogReceiver
from distboost_actors.remote_worker import RemoteWorker
from distboost_actors.serialization import deserialize, serialize
from distboost_actors.supervisor import Supervisor

_ATTEMPTS = 3
_POLL_SECONDS, _SPARE_POLL_SECONDS = 0.1, 0.02
_SLOW_CALL_SECONDS = 120  # a call may take any time, but after this long the driver logs which worker it waits for
# A replacement that starts on the spot spares the survivors from loading rows that they would soon give back.
_QUICK_REPLACEMENT_SECONDS = 5
_INHERITED = "These workers belong to the process that this one was forked from."


class _PeerUnreachable(Exception):
    """One worker cannot reach another. Which of them is at fault is not known yet."""


class RemoteGroup(Group):
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._settings = launcher, launcher.settings
        self._supervisor = Supervisor(launcher)
        self._log = logging.getLogger(self._settings.logger)
        self._log_receiver = LogReceiver(self._settings.logger)
        self._inherited = False  # True in a fork of the driver, which must leave the workers alone
        self._ranked: list[WorkerHandle] = []
        self._call_id = 0
        self._driver_bytes = 0
        self._sent_path: list[str] = []  # the `sys.path` that the workers were last sent
        self._failure = ""  # if set, calls raise WorkerLost with this message until `recover`
        after_fork(self, RemoteGroup._disown)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def call_each(self, function: Callable[..., Result], args: Sequence[tuple[Any, ...]]) -> list[Result]:
        if self._failure:
            raise WorkerLost(self._failure)
        if len(args) != self.size:
            raise ValueError(f"call_each needs arguments for each of {self.size} workers, not {len(args)}.")
        if sys.path != self._sent_path:
            path = list(sys.path)
            self._call(extend_path, [(ImportPath.current(),)] * self.size)
            self._sent_path = path
        return self._call(function, args)

    def call_in_background(self, member: Member, function: Callable[..., Result], *args: Any) -> Result:
        for worker in self._supervisor.workers:
            if worker.member == member:
                return self._supervisor.call(worker, function, *args)
        raise ConnectionError(f"{member} is lost")

    def traffic(self) -> Traffic:
        return Traffic(self._driver_bytes, sum(self.call(_bytes_to_peers)))

    def close(self) -> None:
        self._failure = "The workers have been closed."
        if not self._inherited:
            self._supervisor.close()
            for worker in self._ranked:
                worker.disconnect()

    def _disown(self) -> None:
        self._inherited, self._failure = True, _INHERITED
        never_collect(self)

    # Membership.

    @property
    def wanted_size(self) -> int:
        return self._launcher.slots

    def changes(self) -> Changes:
        self._check_backend()
        draining = [worker.member for worker in self._ranked if worker.is_draining]
        return Changes([worker.member for worker in self._spares()], draining, self._launcher.offers)

    def accept(self, offer: Offer) -> None:
        self._launcher.accept(offer)
        self._supervisor.wake()

    def regroup(self, members: Sequence[Member]) -> None:
        known = {worker.member: worker for worker in [*self._supervisor.workers, *self._ranked]}
        if gone := [member for member in members if member not in known]:
            raise self._fail(f"{gone[0]} was lost as it joined")
        for worker in self._ranked:
            if worker.member not in members:
                worker.mark_lost("has left")
        self._assign_ranks([known[member] for member in members])

    def wait_for_arrival(self) -> Member:
        return self._wait_for_spares("The workers that are left cannot hold the rows")[0].member

    def losses(self) -> list[Loss]:
        return [worker.loss() for worker in self._ranked if worker.is_lost]

    def recover(self) -> list[Loss]:
        if self._inherited:
            raise StartError(_INHERITED)
        self._failure = self._failure or "The recovery of the workers was interrupted."
        losses: list[Loss] = []
        failed_attempts = 0
        while True:
            self._supervisor.check_heartbeats()
            self._supervisor.wake()
            lost = [worker for worker in self._ranked if worker.is_lost]
            losses += [worker.loss() for worker in lost]
            survivors = [worker for worker in self._ranked if worker not in lost]
            with interrupts.allowed():
                workers = survivors + self._wait_for_replacements(lost, bool(survivors))
            try:
                self._assign_ranks(sorted(workers, key=lambda worker: worker.member))
                return losses
            except WorkerLost as loss:
                # The loss of a survivor is a new failure, not a failed attempt to recover.
                failed_attempts += not any(worker.is_lost for worker in survivors)
                if failed_attempts == _ATTEMPTS:
                    raise StartError(f"The workers could not be recovered in {_ATTEMPTS} attempts. {loss}") from None

    def _start(self) -> None:
        self._supervisor.start_monitoring()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._assign_ranks(self._supervisor.fill())
                break
            except WorkerLost as loss:
                if attempt == _ATTEMPTS:
                    raise StartError(f"The workers could not be started in {_ATTEMPTS} attempts. {loss}") from None
        self._supervisor.start_provisioning()

    def _assign_ranks(self, workers: list[WorkerHandle]) -> None:
        """Make these the members, and connect them to each other."""
        self._failure = self._failure or "The change of workers was interrupted."
        for worker in self._ranked:
            if worker not in workers:
                worker.disconnect()
        self._ranked, self.members, self._sent_path = workers, [worker.member for worker in workers], []
        for worker in workers:
            worker.has_rank = True
        self._supervisor.wake()
        addresses = [member.address for member in self.members]
        with interrupts.allowed():
            self._call(RemoteWorker.join, [(rank, addresses) for rank in range(len(workers))])
        for worker in workers:
            worker.is_ready = True
        self._failure = ""

    def _spares(self) -> list[WorkerHandle]:
        usable = (worker for worker in self._supervisor.workers if worker.is_ready and not worker.is_lost)
        return [worker for worker in usable if not (worker.is_draining or worker.has_rank)]

    def _wait_for_replacements(self, lost: list[WorkerHandle], has_survivors: bool) -> list[WorkerHandle]:
        """At most one for each lost worker. Those that come later turn up in `changes`."""
        timeout, hosts = self._settings.replace_timeout, {member.address[0] for member in self.members}
        began, failed_before = time.monotonic(), self._supervisor.failed_starts
        while True:
            self._check_backend()
            found, patience = self._spares(), timeout
            if patience is None:
                # One on another host would first have to compile, which it had better do while the others train.
                found = [worker for worker in found if worker.member.address[0] in hosts]
                patience = _QUICK_REPLACEMENT_SECONDS * any(map(self._launcher.replaces_at_once, lost))
            has_failed = self._supervisor.failed_starts > failed_before
            if len(found) >= len(lost) or time.monotonic() - began >= patience or has_failed:
                break
            time.sleep(_SPARE_POLL_SECONDS)
        return (found if found or has_survivors else self._wait_for_spares("All workers were lost"))[: len(lost)]

    def _wait_for_spares(self, need: str) -> list[WorkerHandle]:
        began, failed_before, has_warned = time.monotonic(), self._supervisor.failed_starts, False
        while not (spares := self._spares()):
            self._check_backend()
            option = "start_timeout" if self._launcher.expects_room() else "placement_timeout"
            waited, limit = time.monotonic() - began, getattr(self._settings, option)
            if waited > limit or self._supervisor.failed_starts - failed_before >= _ATTEMPTS:
                why = f"within {limit:g} s ({option})" if waited > limit else f"in {_ATTEMPTS} attempts"
                raise StartError(f"{need}, and no new one could be started {why}.")
            if waited > _QUICK_REPLACEMENT_SECONDS and not has_warned:
                has_warned = True
                self._log.warning("%s. Waiting up to %g s for a new one (%s).", need, limit, option)
            time.sleep(_SPARE_POLL_SECONDS)
        return spares

    def _check_backend(self) -> None:
        while self._supervisor.notices:
            self._log.warning("%s", self._supervisor.notices.popleft())
        if failure := self._launcher.failure():
            raise StartError(failure)

    # Calls.

    def _call(self, function: Callable[..., Any], args: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            return self._call_once(function, args)
        except _PeerUnreachable as report:
            self._mark_cut_off()
            raise self._fail(str(report)) from None

    def _call_once(self, function: Callable[..., Any], args: Sequence[tuple[Any, ...]]) -> list[Any]:
        shared = serialize((function, args[0]))
        calls = [shared if own is args[0] else serialize((function, own)) for own in args]
        self._call_id += 1
        try:
            # Even if a worker is known to be lost, the others get the call: they can do the part that needs no peer.
            for worker, buffers in zip(self._ranked, calls, strict=True):
                if not worker.is_lost:
                    connection = worker.connection or self._connect(worker)
                    self._driver_bytes += connection.send(self._call_id, CALL, buffers)
            self._raise_if_lost()
            replies = self._gather_replies([worker.connection for worker in self._ranked if worker.connection])
        except BaseException:
            # This aborts the call on all workers, and discards any message that an interrupt has cut short.
            for worker in self._ranked:
                worker.disconnect()
            raise
        finally:
            self._supervisor.call_began = None
        return [deserialize(reply.buffers) for reply in replies]

    def _connect(self, worker: WorkerHandle) -> Connection:
        address, credentials = worker.member.address, self._launcher.credentials
        timeout = self._settings.heartbeat_timeout
        try:
            if worker.heartbeat is None:
                self._supervisor.open_heartbeat(worker)
            sock = connect(address, credentials, DRIVER, self._call_id, timeout, self._raise_if_lost)
        except OSError as error:
            unreachable = f"cannot be reached on port {address[1]} ({error}), perhaps because of a firewall"
            raise self._mark_lost(worker, worker.cause_of_death() or unreachable) from None
        worker.connection = Connection(sock)
        return worker.connection

    def _gather_replies(self, connections: list[Connection]) -> list[Message]:
        replies: dict[int, Message] = {}
        pending = dict(enumerate(connections))
        started = checked = self._supervisor.call_began = time.monotonic()
        log_after = _SLOW_CALL_SECONDS
        failed = False
        while pending:
            poll(pending.values(), _POLL_SECONDS)
            for rank, connection in list(pending.items()):
                if reply := self._take_reply(rank, connection):
                    replies[rank] = reply
                    failed |= reply.kind != RESULT
                    del pending[rank]
                elif not connection.open:
                    raise self._mark_lost(self._ranked[rank])
            if failed:
                self._raise_first_error(replies)
            if pending and (now := time.monotonic()) - checked >= _POLL_SECONDS:
                checked = now
                self._check_backend()
                self._raise_if_lost()
                if now - started > log_after:
                    slowest = self.members[min(pending)]
                    self._log.info("Still waiting for %s, which is alive, after %d s.", slowest, log_after)
                    log_after *= 2
        return [replies[rank] for rank in range(len(connections))]

    def _take_reply(self, rank: int, connection: Connection) -> Message | None:
        while connection.inbox:
            message = connection.inbox.popleft()
            self._driver_bytes += sum(map(len, message.buffers))
            if message.kind == LOG:
                self._log_receiver.receive(rank, deserialize(message.buffers))
            elif message.call_id == self._call_id:
                return message
        return None

    # Failures.

    def _raise_first_error(self, replies: dict[int, Message]) -> None:
        """Raise the lowest rank's error, so that timing does not choose it. Return if a lower rank has not replied."""
        for rank, reply in replies.items():
            if reply.kind == PEER_LOST:
                raise _PeerUnreachable(f"{self.members[rank]} {deserialize(reply.buffers)}")
        for rank, worker in enumerate(self._ranked):
            if rank not in replies:
                return
            if replies[rank].kind == ERROR:
                error = deserialize(replies[rank].buffers)
                if isinstance(error, MemoryError):
                    raise self._mark_lost(worker, f"ran out of memory ({str(error) or 'MemoryError'})") from error
                error.add_note(f"Raised on {worker.member}.")
                raise error
        raise self._fail("the workers are out of sync")

    def _mark_cut_off(self) -> None:
        """Give up as few workers as will leave the rest all connected. If one has simply died, this finds that."""
        time.sleep(0.05)  # a dead worker's heartbeat socket is about to close
        self._supervisor.check_heartbeats()
        by_address = {worker.member.address: worker for worker in self._ranked}
        reports = self._call_once(RemoteWorker.find_unreachable, [(list(by_address),)] * self.size)
        cuts = {
            frozenset((worker, by_address[address]))
            for worker, addresses in zip(self._ranked, reports, strict=True)
            for address in addresses
        }
        while cuts:
            counts = Counter(worker for cut in cuts for worker in cut)
            worst = max(counts, key=lambda worker: (counts[worker], worker.member))
            others = sorted(other.member.slot for cut in cuts if worst in cut for other in cut - {worst})
            worst.is_cut_off = True
            worst.mark_lost(f"is cut off from worker {', '.join(map(str, others))}")
            cuts = {cut for cut in cuts if worst not in cut}
        self._raise_if_lost()

    def _raise_if_lost(self) -> None:
        for worker in self._ranked:
            if worker.is_lost:
                raise self._mark_lost(worker)

    def _mark_lost(self, worker: WorkerHandle, cause: str | None = None) -> WorkerLost:
        worker.mark_lost(cause)
        return self._fail(f"{worker.member} {worker.loss().cause}")

    def _fail(self, reason: str) -> WorkerLost:
        """Refuse calls until `recover`, and return the error to raise."""
        self._failure = f"{reason[0].upper()}{reason[1:]}."
        return WorkerLost(self._failure)


def _bytes_to_peers(worker: RemoteWorker) -> int:
    return worker.bytes_to_peers
