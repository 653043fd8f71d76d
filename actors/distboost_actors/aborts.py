"""Tells a worker that the driver has aborted a call, even while the worker's own thread is in compiled code."""

import os
import select
import socket
import threading
import weakref
from collections.abc import Callable

# Elsewhere than on Linux there is no such event, and workers wait for each other only on their sockets.
_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)


class AbortWatch:
    """For one connection of the driver, which aborts a call by closing it."""

    def __init__(self, sock: socket.socket) -> None:
        self._methods: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._is_aborted = False
        if _PEER_CLOSED:
            # A descriptor of its own, whose number cannot pass to another file while it is polled.
            threading.Thread(target=self._watch, args=(os.dup(sock.fileno()),), daemon=True).start()

    def add(self, method: Callable[[], None]) -> None:
        self._methods = [*(each for each in self._methods if each()), weakref.WeakMethod(method)]
        if self._is_aborted:
            method()

    def abort(self) -> None:
        self._is_aborted = True
        for each in self._methods:
            if method := each():
                method()

    def _watch(self, descriptor: int) -> None:
        poller = select.poll()
        poller.register(descriptor, _PEER_CLOSED)
        poller.poll()
        os.close(descriptor)
        self.abort()
