"""Workers killed at a chosen exchange, so that every step of a run is the one that fails."""

import os
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import distboost as db
from distboost.distributed.shard import Margins
from distboost.engine.run import Run
from distboost.params import Params
from distboost.tree import planning
from distboost.tree.rounds import RoundBuilder
from tests.cluster.faults import die
from tests.samples import base, mixed_table

THREE_CLASSES = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2, "subsample": 0.8}


def classes():
    x, y = base(600)
    return db.DMatrix(x, np.digitize(y, [-1, 1]))


def before_exchange(monkeypatch, group, number, action):
    call_each, count = group.call_each, iter(range(10**6))

    def counted(*args):
        if next(count) == number:
            action()
        return call_each(*args)

    monkeypatch.setattr(group, "call_each", counted)


def kill(group, rank):
    pid = group.pids()[rank]
    return lambda: os.kill(pid, signal.SIGKILL)


def forbid_reading_again(worker):
    def refuse(*args):
        raise AssertionError("A survivor read its rows again.")

    Margins.add_model = refuse


def die_before_tree(worker, position):
    grow = RoundBuilder._grow
    if worker.rank == 1:
        RoundBuilder._grow = lambda self, request: die() if request.position == position else grow(self, request)


@pytest.mark.parametrize(
    ("allreduce", "params", "position"),
    [("reduce_scatter", THREE_CLASSES, 2), ("auto", THREE_CLASSES, 2), ("auto", {"max_depth": 2}, 0)],
    ids=["by levels", "whole trees", "one tree"],
)
def test_a_round_is_rolled_back_without_reading_rows(allreduce, params, position, monkeypatch):
    data, workers = classes(), db.Workers("processes", 2, 1, allreduce=allreduce)
    monkeypatch.setattr(planning, "_TOGETHER_BYTES", 0)
    with workers, Run(workers, Params.parse(params), data) as run:
        group = workers.group()
        run.boost()
        group.call(forbid_reading_again)
        if allreduce == "auto":
            group.call(die_before_tree, position)
        else:  # the gradients take one exchange and each tree two
            before_exchange(monkeypatch, group, 2 + 2 * position, kill(group, 1))
        run.boost()
        run.boost()
        assert run.restarts == 1
    assert db.Booster.from_model(run.model).save_raw() == db.train(params, data, 3).save_raw()


@pytest.mark.parametrize("exchange", range(4))
def test_an_interrupted_round_adds_nothing(monkeypatch, exchange):
    def interrupt():
        raise KeyboardInterrupt

    data, workers = classes(), db.Workers("threads", 2, 1)
    with Run(workers, Params.parse(THREE_CLASSES), data) as run:
        before_exchange(monkeypatch, workers.group(), exchange, interrupt)
        with pytest.raises(KeyboardInterrupt):
            while True:
                run.boost()
        assert run.model.rounds == exchange // 2
        while run.model.rounds < 3:
            run.boost()
    assert db.Booster.from_model(run.model).save_raw() == db.train(THREE_CLASSES, data, 3).save_raw()


def test_rows_that_changed_meanwhile_are_not_trained_on(tmp_path):
    table, path = mixed_table(400), Path(tmp_path / "rows.parquet")
    pq.write_table(table, path)
    with db.Workers("processes", 2, 1) as workers, Run(workers, Params(), db.DMatrix(path, label="y")) as run:
        pq.write_table(table.take(np.arange(400)[::-1]), path)
        kill(workers.group(), 0)()
        with pytest.raises(db.DataError, match="changed"):
            run.boost()
