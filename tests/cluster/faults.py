"""Fault injection: training in which a worker fails at a chosen moment."""

import os
import signal
import time
from typing import NamedTuple

import psutil

import distboost as db
from distboost.distributed.team import Team
from distboost.tree.level_exchange import Workspace
from tests.samples import mixed_table

ROUNDS = 6
PARAMS = {"objective": "binary:logistic", "max_depth": 4, "subsample": 0.7, "colsample_bynode": 0.7, "seed": 3}


def matrix(source=None):
    return db.DMatrix(source or mixed_table(3000), label="positive", drop=["y"])


def train(workers, source=None, **options):
    data = matrix(source)
    model = db.train(PARAMS, data, ROUNDS, [(data, "train")], verbose_eval=False, workers=workers, **options)
    return bytes(model.save_raw())


class Script(db.callback.TrainingCallback):
    """Trains until a generator ends. It yields conditions, and rounds go on until each one holds."""

    def __init__(self, steps, seconds=150):
        self.steps, self.seconds = steps, seconds
        self.condition, self.deadline = lambda: True, None

    def after_iteration(self, model, epoch, evals_log):
        if not self.condition():
            assert time.monotonic() < self.deadline, f"Still waiting at line {self.steps.gi_frame.f_lineno}."
            time.sleep(0.03)
            return False
        self.condition, self.deadline = next(self.steps, None), time.monotonic() + self.seconds
        return self.condition is None


def train_through(workers, steps, source=None, params=PARAMS, **options):
    """Train for as long as the steps take, and compare with an undisturbed run. Returns the summary."""
    summary, data = {}, source if isinstance(source, db.DMatrix) else matrix(source)
    options |= {"callbacks": [Script(steps)], "summary": summary, "workers": workers}
    model = db.train(params | {"eta": 0.01}, data, 10**6, **options)
    assert model.save_raw() == db.train(params | {"eta": 0.01}, matrix(), summary["rounds"]).save_raw()
    return summary


def events(summary):
    """Without the moves that only balance, which a busy machine may cause at any time."""
    return [(event["event"], event["worker"]) for event in summary["events"] if event["event"] != "balance"]


def has(workers, count):
    return lambda: workers.group().size == count


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def lose_node():
    """A Ray worker's parent is the raylet, which is its node."""
    node = psutil.Process().parent()
    assert node.name() == "raylet"
    for process in [node, *node.children(recursive=True)]:
        if process.pid != os.getpid():
            process.kill()
    die()


class MidTree(db.callback.TrainingCallback):
    """In each of `rounds`, one worker calls `fault` while the others wait for its histograms."""

    def __init__(self, workers, fault, rounds=(2,), rank=1):
        self.workers, self.fault, self.rounds, self.rank = workers, fault, rounds, rank

    def before_iteration(self, model, epoch, evals_log):
        if epoch in self.rounds:
            self.workers.group().call(_inject, self.fault, self.rank)
        return False


def _inject(worker, fault, rank):
    enter, grow_level = Team.__enter__, Workspace.grow_level

    def in_shared_memory(team):
        return fault() if len(team.hosts) == 1 else enter(team)

    def by_levels(workspace, picks):
        return grow_level(workspace, picks) if all(picked is None for picked in picks.values()) else fault()

    if worker.rank == rank:
        Team.__enter__, Workspace.grow_level = in_shared_memory, by_levels


class _DieAfter(NamedTuple):
    function: object

    def __call__(self, worker, *args):
        result = self.function(worker, *args)
        return die() if worker.rank == 1 else result


def die_in_calls(group, numbers):
    """One worker dies at the end of each of these calls, counted from now. Returns the functions called so far."""
    called, call_each = [], group.call_each

    def counted(function, args):
        called.append(function)
        return call_each(_DieAfter(function) if len(called) in numbers else function, args)

    group.call_each = counted
    return called
