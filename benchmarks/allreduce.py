"""The driver's allreduce beside the reduce-scatter, over separate hosts with limited links. It needs root.

    python -m benchmarks.allreduce [--hosts 2 4 8 16] [--gigabits 1 25] [--shapes narrow usual] [--workers-per-host 1]

The driver and each worker have a network namespace, and a link that is limited in both directions. They all share this
machine's cores, so with more workers than cores a round's time holds the sum of their work, not its maximum. The
projection is for hosts with cores of their own: one worker's CPU time, the driver's, the time of the busiest link, and
50 microseconds a hop. The CPU times are those over the fastest link, since Linux limits a slow one packet by packet,
at the sender's cost. Workers do not busy-wait here, so that their CPU time is all work. "Alone" is a round of one
thread with one worker's rows and no exchanges. All models are compared.
"""

import argparse
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import distboost as db
from benchmarks.generators import continuous
from benchmarks.hosts import Host, isolate, make_bridge
from distboost.tree import allreduce_choice
from distboost_actors import processes, remote_worker

WAYS = ("driver", "reduce_scatter")
_TURNS = 3
_LEAST_ROUNDS, _LEAST_SECONDS = 2, 0.1  # in a turn
_HOP_SECONDS = 50e-6


class Shape(NamedTuple):
    features: int
    settings: dict

    @property
    def params(self):
        return {"objective": "binary:logistic", "eta": 0.1} | self.settings


SHAPES = {
    "tiny": Shape(4, {"max_depth": 3}),
    "narrow": Shape(4, {"max_depth": 6}),
    "shallow": Shape(28, {"max_depth": 3}),
    "usual": Shape(28, {"max_depth": 6}),
    "leaf-wise": Shape(28, {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}),
    "classes": Shape(4, {"max_depth": 4, "objective": "multi:softprob", "num_class": 7}),
}


class Rounds(db.callback.TrainingCallback):
    """Measures the rounds after the first, for a short while in each run that it is given to."""

    def __init__(self, group):
        self.group, self.seconds, self._totals = group, [], np.zeros(5)

    def before_iteration(self, model, epoch, evals_log):
        self._began = time.perf_counter()

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 0:
            self._totals -= [*self._read(), time.process_time()]
            return False
        self.seconds.append(time.perf_counter() - self._began)
        if epoch < _LEAST_ROUNDS or sum(self.seconds[-epoch:]) < _LEAST_SECONDS:
            return False
        driver_seconds = time.process_time()
        calls, *others = self._read()
        self._totals += [calls - 2, *others, driver_seconds]  # reading takes two calls
        means = self._totals / len(self.seconds)
        self.calls, self.worker_seconds, self.driver_bytes, self.peer_bytes, self.driver_seconds = means
        return True

    def _read(self):
        calls, cpu = zip(*self.group.call(lambda worker: (worker.calls, time.process_time())), strict=True)
        return calls[0], statistics.mean(cpu), *self.group.traffic()


def place_workers(hosts, per_host):
    """Make the processes backend start its workers on these hosts."""

    class Launcher(processes.ProcessLauncher):
        def launch(self, slot):
            host = hosts[slot // per_host]
            with host.entered():
                super().launch(slot, host.address)

    processes.ProcessLauncher = Launcher


def stop_busy_waiting(worker):
    remote_worker._SPIN_SECONDS = 0


def make_matrix(rows, shape):
    rng = np.random.default_rng(0)
    x, (score,) = continuous(rng, rows, 28, 1)
    noisy = score + rng.logistic(size=rows)
    classes = shape.params.get("num_class", 2)
    labels = np.digitize(noisy, np.quantile(noisy, np.arange(1, classes) / classes))
    return db.DMatrix(np.ascontiguousarray(x[:, : shape.features]), labels)


def compare(workers, matrix, shape):
    """The way that `auto` takes, and the `Rounds` of each. The ways take turns, since the machine's speed drifts."""
    settings, summary, measured = workers.settings, {}, {way: Rounds(workers.group()) for way in WAYS}
    expected = db.train(shape.params, matrix, 1, workers=workers, summary=summary).save_raw()
    for way in WAYS * _TURNS:
        workers.settings = replace(settings, allreduce=way)
        model = db.train(shape.params, matrix, 10**6, workers=workers, callbacks=[measured[way]])
        assert model[:1].save_raw() == expected, way
    workers.settings = settings
    return summary["allreduce"], measured


def time_alone(rows, shape):
    """The seconds of a round on one thread that has only one worker's rows, and sends nothing."""
    with db.Workers("threads", threads=1) as workers:
        rounds = Rounds(workers.group())
        db.train(shape.params, make_matrix(rows, shape), 10**6, workers=workers, callbacks=[rounds])
    return statistics.median(rounds.seconds)


def print_rows(name, hosts, gigabits, workers, alone, auto, measured, on_fastest):
    for way, rounds in measured.items():
        # All exchanges but one are for a level.
        hops = 2 * rounds.calls + (rounds.calls - 1) * (way == "reduce_scatter")
        sending = 8 * (rounds.driver_bytes + rounds.peer_bytes / hosts) / (gigabits * 1e9)
        projected = on_fastest[way].worker_seconds + on_fastest[way].driver_seconds + sending + hops * _HOP_SECONDS
        cells = [
            name,
            hosts,
            f"{gigabits:g}",
            way + " (auto)" * (way == auto),
            f"{statistics.median(rounds.seconds) * 1e3:.1f}",
            f"{projected * 1e3:.1f}",
            f"{alone * 1e3:.1f}",
            f"{rounds.calls:.0f}",
            f"{rounds.driver_seconds * 1e3:.2f}",
            f"{rounds.worker_seconds * 1e3:.2f}",
            f"{rounds.driver_bytes / 1e3:,.0f}",
            f"{rounds.peer_bytes / workers / 1e3:,.0f}",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--gigabits", type=float, nargs="+", default=[1, 25])
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--workers-per-host", type=int, default=1)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    isolate()
    make_bridge()
    driver, *hosts = (Host(number + 1) for number in range(1 + max(options.hosts)))
    place_workers(hosts, options.workers_per_host)
    matrices = {name: make_matrix(options.rows, SHAPES[name]) for name in options.shapes}
    print("All figures are for one round.\n")
    print(
        "| Shape | Hosts | Gbit/s | Way | ms | Projected | Alone | Exchanges | Driver's CPU, ms | A worker's CPU, ms ",
        end="",
    )
    print("| Through the driver, kB | From a worker to others, kB |\n|---|---:|---:|---|" + "---:|" * 8)
    for count in options.hosts:
        with db.Workers("processes", count * options.workers_per_host, 1) as workers:
            with driver.entered():
                workers.group().call(stop_busy_waiting)
            for name, matrix in matrices.items():
                alone, on_fastest = time_alone(options.rows // workers.settings.count, SHAPES[name]), None
                for gigabits in sorted(options.gigabits, reverse=True):  # the rows are loaded over the fastest
                    for host in [driver, *hosts[:count]]:
                        host.limit(gigabits)
                    allreduce_choice._chosen.clear()  # real links keep their speed
                    with driver.entered():
                        auto, measured = compare(workers, matrix, SHAPES[name])
                    on_fastest = on_fastest or measured
                    print_rows(name, count, gigabits, workers.settings.count, alone, auto, measured, on_fastest)


if __name__ == "__main__":
    main()
