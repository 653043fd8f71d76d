"""Kill the driver or a worker at seeded random moments, and require the files of an undisturbed run.

    python benchmarks/faults.py [--faults 100] [--seed 0] [--backend processes|ray]

The driver reports each round and waits for a go-ahead, so it cannot outrun the plan. A fault strikes a random time
after that go-ahead, or as soon as a checkpoint's unfinished file appears. A killed driver is started again with the
same command, on a random number of workers.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROWS, FEATURES = 50_000, 20
ROUNDS, SAVE_PERIOD, FAULTS_PER_RUN = 150, 5, 10
PARAMS = {"objective": "binary:logistic", "eval_metric": "auc", "eta": 0.05, "subsample": 0.7, "colsample_bynode": 0.7}
FAULTS = ["worker killed"] * 3 + ["driver killed", "driver killed while saving", "driver sent SIGTERM"]


def drive(folder: Path, backend: str, count: int) -> None:
    import numpy as np

    import distboost as db

    def report(rounds: int) -> None:
        print(rounds, *workers.group().pids(), flush=True)
        input()

    class Reporting(db.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            report(epoch + 1)

    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, FEATURES), np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] + rng.standard_normal(ROWS) > 0
    x[rng.random(x.shape) < 0.05] = np.nan
    train, valid = db.DMatrix(x[5000:], y[5000:]), db.DMatrix(x[:5000], y[:5000])
    options = {"save_period": SAVE_PERIOD, "save_name": folder / "%d.ubj", "resume": True, "verbose_eval": False}
    with db.Workers(backend, count, 1, max_restarts=FAULTS_PER_RUN) as workers:
        report(0)
        model = db.train(PARAMS, train, ROUNDS, {"valid": valid}, callbacks=[Reporting()], workers=workers, **options)
    model.save_model(folder / "model.ubj")


class Driver:
    """A driver process, which is waiting for its go-ahead between any two calls. `rounds` is 0 before it loads."""

    def __init__(self, folder: Path, backend: str, count: int) -> None:
        command = [sys.executable, __file__, "--backend", backend, "--drive", str(folder), str(count)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.listen()

    def go(self) -> None:
        print(file=self.process.stdin)

    def listen(self) -> None:
        if not (line := self.process.stdout.readline()):
            sys.exit(f"The driver ended early, with status {self.process.wait()}.")
        self.rounds, *self.pids = map(int, line.split())

    def step(self) -> float:
        began = time.perf_counter()
        self.go()
        self.listen()
        return time.perf_counter() - began

    def finish(self) -> None:
        self.process.communicate("\n" * (ROUNDS + 1))
        if self.process.returncode:
            sys.exit(f"The driver failed, with status {self.process.returncode}.")

    def end(self, number: int) -> float:
        began = time.perf_counter()
        self.process.send_signal(number)
        self.process.wait()
        return time.perf_counter() - began


class FaultRun:
    def __init__(self, root: Path, backend: str, seed: int) -> None:
        self.backend, self.random = backend, random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.seconds: dict[str, list[float]] = {}
        self.reference = root / "undisturbed"
        driver = Driver(self.reference, backend, 2)
        driver.finish()  # this also fills the compile cache
        driver = Driver(root / "timed", backend, 2)
        self.loading_seconds = driver.step()
        self.round_seconds = statistics.median(driver.step() for _ in range(20))
        driver.finish()

    def run(self, folder: Path, faults: int) -> None:
        self.folder = folder
        self.restart()
        for rounds in sorted(self.random.sample(range(1, ROUNDS * 3 // 4), faults)):
            fault = self.random.choice(FAULTS)
            # A third of the faults that find a driver newly started strike while it loads.
            if self.driver.rounds or self.random.random() > 1 / 3:
                while self.driver.rounds < rounds:
                    self.driver.step()
            self.strike(fault)
            self.compare(path for path in folder.glob("*.ubj") if (self.reference / path.name).exists())
        self.driver.finish()
        self.compare(folder / path.name for path in self.reference.iterdir())

    def restart(self) -> None:
        self.driver = Driver(self.folder, self.backend, self.random.choice((2, 3)))

    def strike(self, fault: str) -> None:
        if fault == "driver killed while saving":
            self.counts[fault if self.kill_while_saving() else "driver killed"] += 1
            self.restart()
            return
        loading = not self.driver.rounds
        fault += " while loading" * loading
        self.counts[fault] += 1
        self.driver.go()
        time.sleep(self.random.uniform(0, self.loading_seconds if loading else self.round_seconds))
        if fault.startswith("worker"):
            seconds = self.kill_worker()
        else:
            seconds = self.driver.end(signal.SIGTERM if "SIGTERM" in fault else signal.SIGKILL)
            self.restart()
        if not fault.startswith("driver killed"):
            self.seconds.setdefault(fault, []).append(seconds)

    def kill_worker(self) -> float:
        """The seconds until a round is finished without it."""
        victim, began = self.random.choice(self.driver.pids), time.perf_counter()
        os.kill(victim, signal.SIGKILL)
        self.driver.listen()
        while victim in self.driver.pids:
            self.driver.step()
        return time.perf_counter() - began

    def kill_while_saving(self) -> bool:
        """Whether the kill really left a file unfinished."""
        while not self.driver.rounds or self.driver.rounds % SAVE_PERIOD:
            self.driver.step()
        whole = self.folder / f"{self.driver.rounds}.ubj"
        self.driver.go()
        while not any(self.folder.glob(".*.partial")) and not whole.exists():
            pass
        self.driver.end(signal.SIGKILL)
        return any(self.folder.glob(".*.partial"))

    def compare(self, paths) -> None:
        for path in paths:
            if path.read_bytes() != (self.reference / path.name).read_bytes():
                sys.exit(f"{path.name} differs from the undisturbed run's, after {dict(self.counts)}.")

    def print_table(self) -> None:
        print(f"An undisturbed round takes {self.round_seconds:.3f} s, and loading {self.loading_seconds:.2f} s.\n")
        print("| Fault | Times | Seconds to the next round or to the exit: median | Longest |\n|---|---|---|---|")
        for fault, count in sorted(self.counts.items()):
            seconds = self.seconds.get(fault)
            times = f"{statistics.median(seconds):.2f} | {max(seconds):.2f}" if seconds else " | "
            print(f"| {fault} | {count} | {times} |")
        print(f"\nAfter all {self.counts.total()} faults, every model and checkpoint was the undisturbed run's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=["processes", "ray"], default="processes")
    parser.add_argument("--drive", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(Path(options.drive[0]), options.backend, int(options.drive[1]))
        return
    with tempfile.TemporaryDirectory() as root:
        faults = FaultRun(Path(root), options.backend, options.seed)
        for done in range(0, options.faults, FAULTS_PER_RUN):
            faults.run(Path(root, f"run {done}"), min(FAULTS_PER_RUN, options.faults - done))
        faults.print_table()


if __name__ == "__main__":
    main()
