"""A worker in a process of its own: it runs the driver's calls, and exchanges data with the other workers."""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import Empty
from typing import Any, NoReturn

from distboost_actors import background
from distboost_actors.aborts import AbortWatch
from distboost_actors.connection import ABORTED, DATA, ERROR, LOG, PEER_LOST, RESULT, Connection, Message, poll
from distboost_actors.group import CallAborted, Member, Result, Worker
from distboost_actors.handshake import Acceptor, Address, Credentials, PeerSocket, connect, is_reachable
from distboost_actors.log_forwarding import ForwardedLog, forward_logs
from distboost_actors.serialization import deserialize, serialize, serialize_exception
from distboost_actors.settings import GroupSettings

_NO_PAYLOAD = serialize(None)
# Most waits within a round, and between two, are shorter than this. A worker that slept would wake late, and often on
# another worker's core, since the driver has its own just then.
_SPIN_SECONDS = 0.003


class _PeerLost(BaseException):
    """Another worker cannot be reached."""


class RemoteWorker(Worker):
    def __init__(self, threads: int, acceptor: Acceptor, credentials: Credentials, settings: GroupSettings) -> None:
        super().__init__(threads, settings)
        self.bytes_to_peers = 0
        self._acceptor = acceptor
        self._credentials = credentials
        self._call_id = 0
        self._addresses: list[Address] = []  # by rank
        self._peers: dict[int, Connection] = {}  # by rank
        self._early_peers: list[PeerSocket] = []  # opened for a `join` that this worker has not reached yet

    def serve(self) -> NoReturn:
        threading.Thread(target=background.serve, args=(self, self._acceptor), daemon=True).start()
        self._accept_driver()  # it comes when this worker first gets a rank
        forward_logs(self.settings.logger, self._send_log)
        while True:
            driver = self._driver
            if driver.inbox:
                self._run_call(driver.inbox.popleft())
            elif driver.open:
                poll([driver, *(peer for peer in self._peers.values() if peer.outbox)], spin=_SPIN_SECONDS)
            else:
                # The driver aborts a call by disconnecting, and connects again for the next one.
                driver.close()
                self._accept_driver()

    def _accept_driver(self) -> None:
        sock = self._acceptor.drivers.get()
        self._driver, self._aborts = Connection(sock), AbortWatch(sock)
        self.epoch += 1

    def on_abort(self, method: Callable[[], None]) -> None:
        self._aborts.add(method)

    def all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        if len(messages) != self.size:
            raise ValueError(f"all_to_all needs a message for each of {self.size} workers, not {len(messages)}.")
        for rank, peer in self._peers.items():
            self.bytes_to_peers += peer.send(self._call_id, DATA, serialize(messages[rank]))
        # Wait until our own messages are sent too, since the caller may overwrite them afterwards.
        began = time.perf_counter()
        while pending := [rank for rank, peer in self._peers.items() if not self._advance_exchange(rank, peer)]:
            self._check_driver()
            connections = [self._driver, *(self._peers[rank] for rank in pending)]
            # A peer may be silent for any time because it is slow, but then its port can still be reached.
            if not poll(connections, self.settings.probe_seconds, _SPIN_SECONDS):
                for address in self.find_unreachable([self._addresses[rank] for rank in pending]):
                    raise _PeerLost(f"cannot reach {address[0]}:{address[1]}")
        self.busy_seconds -= time.perf_counter() - began
        received = list(messages)
        for rank, peer in self._peers.items():
            received[rank] = deserialize(peer.inbox.popleft().buffers)
        return received

    def call_in_background(self, member: Member, function: Callable[..., Result], *args: Any) -> Result:
        if member.address == self._acceptor.address:
            return function(self, *args)
        return background.call(member, self._credentials, self.settings, lambda: None, function, args)

    def find_unreachable(self, addresses: list[Address]) -> list[Address]:
        with ThreadPoolExecutor(len(addresses) + 1) as threads:
            reached = threads.map(lambda address: is_reachable(address, self.settings.probe_seconds), addresses)
            return [address for address, is_reached in zip(addresses, reached, strict=True) if not is_reached]

    def join(self, rank: int, addresses: list[Address]) -> None:
        """Take a rank, connect to the lower ranks, and accept the higher ones. It runs whenever membership changes."""
        for peer in self._peers.values():
            peer.close()
        self.rank, self.size, self._peers, self._addresses = rank, len(addresses), {}, addresses
        self.epoch += 1
        timeout = 2 * self.settings.probe_seconds
        for lower, address in enumerate(addresses[:rank]):
            try:
                sock = connect(address, self._credentials, rank, self._call_id, timeout, self._poll_driver)
            except OSError as error:
                raise _PeerLost(f"cannot connect to {address[0]}:{address[1]} ({error})") from None
            self._peers[lower] = Connection(sock)
        while len(self._peers) < self.size - 1:
            self._poll_driver()
            self._accept_peers()
        # Each worker sends to the next rank first, so that they do not all send to the same one at once.
        self._peers = dict(sorted(self._peers.items(), key=lambda item: (item[0] - rank) % self.size))

    def _accept_peers(self) -> None:
        arrived, self._early_peers = self._early_peers, []
        with contextlib.suppress(Empty):
            arrived.append(self._acceptor.peers.get(timeout=0.05))
        for peer in arrived:
            if peer.call_id == self._call_id:
                self._peers[peer.rank] = Connection(peer.sock)
            elif peer.call_id > self._call_id:
                self._early_peers.append(peer)
            else:
                peer.sock.close()

    def _advance_exchange(self, rank: int, peer: Connection) -> bool:
        """Drop the messages of earlier calls. Return True once the peer's message has arrived and ours is sent."""
        inbox = peer.inbox
        while inbox and inbox[0].call_id < self._call_id:
            inbox.popleft()
        if inbox and (inbox[0].kind == ABORTED or inbox[0].call_id > self._call_id):
            raise CallAborted
        if not peer.open:
            raise _PeerLost(f"lost its connection to {self._addresses[rank][0]}:{self._addresses[rank][1]}")
        return bool(inbox) and not peer.outbox

    def _poll_driver(self) -> None:
        poll([self._driver], timeout=0)
        self._check_driver()

    def _check_driver(self) -> None:
        if not self._driver.open:
            raise CallAborted

    def _run_call(self, call: Message) -> None:
        if call.call_id <= self._call_id:
            return
        self._call_id = call.call_id
        self.calls += 1
        began = time.perf_counter()
        try:
            function, args = _unpack_call(call)
            kind, buffers = RESULT, serialize(function(self, *args))
        except CallAborted:
            kind, buffers = ABORTED, _NO_PAYLOAD
        except _PeerLost as reason:
            kind, buffers = PEER_LOST, serialize(str(reason))
        except BaseException as error:
            self._aborts.abort()  # the driver waits for the lower ranks' replies before it aborts the call
            kind, buffers = ERROR, serialize_exception(error)
            for peer in self._peers.values():
                peer.send(self._call_id, ABORTED, _NO_PAYLOAD)
        self.busy_seconds += time.perf_counter() - began
        self._driver.send(self._call_id, kind, buffers)

    def _send_log(self, entry: ForwardedLog) -> None:
        self._driver.send(self._call_id, LOG, serialize(entry))


def _unpack_call(call: Message) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """It imports what the call needs. That makes many objects and little garbage, so the collector waits."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return deserialize(call.buffers)
    finally:
        if was_enabled:
            gc.enable()
