"""The life of a worker in a process of its own: take a call, run it, answer."""

import contextlib
from collections.abc import Sequence
from queue import Empty
from typing import Any, NoReturn

from distboost_actors.door import Address, Door, dial
from distboost_actors.group import Worker
from distboost_actors.link import CUT_OFF, DATA, FAILURE, GAVE_UP, NOTICE, RESULT, Link, Message, pump
from distboost_actors.notices import Notice, forward_notices
from distboost_actors.packing import Failure, pack, unpack
from distboost_actors.settings import Settings

_NOTHING = pack(None)
# Most waits within a tree are shorter than this, and waking a sleeping core would add a good part to each.
_SPIN_SECONDS = 0.0005


class _GiveUp(BaseException):
    """The call has failed elsewhere. Not an Exception, so that the function that was called does not catch it."""


class _CutOff(BaseException):
    """Another worker is out of reach."""


class RemoteWorker(Worker):
    def __init__(self, threads: int, door: Door, secret: bytes, settings: Settings) -> None:
        super().__init__(threads)
        self.bytes_to_peers = 0
        self._door = door
        self._secret = secret
        self._settings = settings
        self._epoch = 0
        self._driver = Link(door.drivers.get())
        self._peers: dict[int, Link] = {}
        self._early: list[tuple[int, int, Any]] = []  # peers that have connected for a join still to come

    def serve(self) -> NoReturn:
        forward_notices(self._settings.logger, self._notify)
        while True:
            driver = self._driver
            if driver.inbox:
                self._answer(driver.inbox.popleft())
            elif driver.open:
                pump([driver, *(link for link in self._peers.values() if link.outbox)], spin=_SPIN_SECONDS)
            else:
                # The driver abandons a call by hanging up, and connects again for the next.
                driver.close()
                self._driver = Link(self._door.drivers.get())

    def all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        if len(messages) != self.size:
            raise ValueError(f"all_to_all needs a message for each of {self.size} workers, not {len(messages)}.")
        for rank, link in self._peers.items():
            self.bytes_to_peers += link.send(self._epoch, DATA, pack(messages[rank]))
        # Our own messages must be gone too, since the caller is free to overwrite them afterwards.
        while busy := [link for rank, link in self._peers.items() if not self._is_done(rank, link)]:
            self._check_driver()
            pump([self._driver, *busy], spin=_SPIN_SECONDS)
        received = list(messages)
        for rank, link in self._peers.items():
            received[rank] = unpack(link.inbox.popleft().parts)
        return received

    def join(self, rank: int, addresses: list[Address]) -> None:
        """Take a rank, connect to the lower ranks, and wait for the higher ones."""
        for link in self._peers.values():
            link.close()
        self.rank, self.size, self._peers = rank, len(addresses), {}
        for lower in range(rank):
            try:
                connection = dial(addresses[lower], self._secret, rank, self._epoch, self._settings.heartbeat_timeout)
            except OSError as error:
                raise _CutOff("cannot connect to {}:{} ({})".format(*addresses[lower], error)) from None
            self._peers[lower] = Link(*connection)
        while len(self._peers) < self.size - 1:
            self._admit_peers()
        # Each worker starts with its right neighbour, so that they do not all send to the same one at once.
        self._peers = dict(sorted(self._peers.items(), key=lambda item: (item[0] - rank) % self.size))

    def _admit_peers(self) -> None:
        pump([self._driver], timeout=0)
        self._check_driver()
        with contextlib.suppress(Empty):
            self._early.append(self._door.peers.get(timeout=0.05))
        arrived, self._early = self._early, []
        for epoch, rank, connection in arrived:
            if epoch == self._epoch:
                self._peers[rank] = Link(connection)
            elif epoch > self._epoch:
                self._early.append((epoch, rank, connection))
            else:
                connection.close()

    def _is_done(self, rank: int, link: Link) -> bool:
        inbox = link.inbox
        while inbox and inbox[0].epoch < self._epoch:
            inbox.popleft()
        if inbox and (inbox[0].kind == GAVE_UP or inbox[0].epoch > self._epoch):
            raise _GiveUp
        if not link.open:
            raise _CutOff(f"lost its connection to worker {rank}")
        return bool(inbox) and not link.outbox

    def _check_driver(self) -> None:
        if not self._driver.open:
            raise _GiveUp

    def _answer(self, call: Message) -> None:
        if call.epoch <= self._epoch:
            return
        self._epoch = call.epoch
        try:
            function, args = unpack(call.parts)
            kind, parts = RESULT, pack(function(self, *args))
        except _GiveUp:
            kind, parts = GAVE_UP, _NOTHING
        except _CutOff as reason:
            kind, parts = CUT_OFF, pack(str(reason))
        except BaseException as error:
            kind, parts = FAILURE, pack(Failure.of(error))
            for link in self._peers.values():
                link.send(self._epoch, GAVE_UP, _NOTHING)
        self._driver.send(self._epoch, kind, parts)

    def _notify(self, notice: Notice) -> None:
        self._driver.send(self._epoch, NOTICE, pack(notice))
