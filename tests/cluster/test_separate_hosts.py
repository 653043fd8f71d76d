"""One run over hosts with their own addresses: `make hosts`."""

import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.hosts import Hosts, isolate

HEARTBEAT_TIMEOUT = 15  # the default


@pytest.mark.hosts
@pytest.mark.timeout(600)
def test_a_host_joins_a_cable_is_pulled_and_two_workers_are_cut_off():
    command = [sys.executable, "-m", __name__]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], text=True, capture_output=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def main(hosts):
    import distboost as db
    from tests.cluster.faults import has, train_through

    def addresses():
        return sorted(member.address[0] for member in workers.group().members)

    def until_lost():
        """The seconds until a round has finished without the worker."""
        began = time.monotonic()
        yield has(workers, workers.group().size - 1)
        return time.monotonic() - began

    def steps():
        assert addresses() == [first.address, second.address]
        third = threads.submit(hosts.add)
        yield has(workers, 3)
        assert third.result().address in addresses()

        second.pull_cable()
        assert (yield from until_lost()) < HEARTBEAT_TIMEOUT + 5
        fourth = threads.submit(hosts.add)
        yield has(workers, 3)

        first.cut_off_from(fourth.result())
        assert (yield from until_lost()) < HEARTBEAT_TIMEOUT
        left = addresses()
        assert third.result().address in left

        # The host that was given up has a free CPU, but the replacement must wait for one that all can reach.
        fifth = threads.submit(hosts.add)
        yield has(workers, 3)
        assert addresses() == [*left, fifth.result().address]

    first, second = hosts.add(), hosts.add()
    # If the driver summed the histograms, workers that cannot reach each other would simply go on.
    workers = db.Workers("ray", min_count=2, max_count=3, threads=1, allreduce="reduce_scatter")
    with workers, ThreadPoolExecutor(1) as threads:
        summary = train_through(workers, steps())
    changes = [event for event in summary["events"] if event["event"] != "balance"]
    assert [event["event"] for event in changes] == ["join", "loss", "join", "loss", "join"]
    assert changes[1]["host"] == second.address
    assert "cut off" in changes[3]["message"]


if __name__ == "__main__":
    isolate()
    logging.basicConfig(level=logging.INFO, format="%(relativeCreated)6d %(message)s")
    with Hosts() as started:
        main(started)
