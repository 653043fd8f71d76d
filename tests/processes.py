"""Waiting for processes and conditions."""

import time

import psutil


def wait_until(condition, seconds=120):
    """The condition's first true value, or its last false one."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def survivors(processes):
    """The command lines of those that do not end within a generous time."""
    wait_until(lambda: not any(map(_lives, processes)), 60)
    return [process.cmdline() for process in processes if _lives(process)]


def _lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
