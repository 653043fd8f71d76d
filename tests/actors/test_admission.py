"""Only those who know the run's secret are listened to."""

import contextlib
import socket

import psutil
import pytest

from distboost_actors.door import DRIVER, Door, dial, listen
from distboost_actors.link import CALL, RESULT, Link, pump
from distboost_actors.packing import pack
from tests.actors.test_calls import exchange

SECRET = b"s" * 32


def listening(pid):
    return [c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]


def answer(connection):
    connection.settimeout(30)
    with connection, contextlib.suppress(ConnectionResetError):
        return connection.recv(100)
    return b""


def test_local_workers_listen_on_loopback_only(process_workers):
    assert [host for pid in process_workers.group().pids() for host, _ in listening(pid)] == ["127.0.0.1"] * 3


def test_a_caller_with_another_secret_is_not_run_and_disturbs_nothing(process_workers, tmp_path):
    group = process_workers.group()
    (address,) = listening(group.pids()[0])
    with socket.create_connection(address):  # says nothing at all
        link = Link(*dial(address, SECRET, DRIVER, 1, 30))
        link.send(2**60, CALL, pack((lambda worker: (tmp_path / "ran").touch(), ())))
        while link.open:
            pump([link])
        link.close()
        with pytest.raises(ZeroDivisionError):
            group.call(lambda worker: 1 / 0)  # makes the driver connect anew
        assert all(group.call(exchange, 1))
    assert not link.inbox
    assert not (tmp_path / "ran").exists()


def test_a_hello_is_good_once():
    listener = listen("127.0.0.1")
    address = listener.getsockname()
    connection, greeting = dial(address, SECRET, DRIVER, 1, 30)
    hello = answer(listener.accept()[0])
    connection.close()
    Door(listener, SECRET)
    for expected in (greeting, b""):
        again = socket.create_connection(address)
        again.sendall(hello)
        assert answer(again) == expected


def test_nothing_is_read_from_a_listener_without_the_secret():
    with listen("127.0.0.1") as listener:
        link = Link(*dial(listener.getsockname(), SECRET, DRIVER, 1, 30))
        other = listener.accept()[0]
    other.sendall(bytes(32))
    impostor = Link(other)
    impostor.send(1, RESULT, pack("trust me"))
    while link.open:
        pump([link])
    impostor.close()
    assert not link.inbox


def test_a_port_in_use_is_skipped_or_named():
    with listen("127.0.0.1") as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match="None of the ports"):
            listen("127.0.0.1", [port])
        with listen("127.0.0.1", [port, 0]) as other:
            assert other.getsockname()[1] != port
