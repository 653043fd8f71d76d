"""Rows move between running workers, for every kind of training, and the model stays the same."""

import itertools

import numpy as np
import pytest

import distboost as db
from distboost.data.block import DatasetBlock
from distboost.distributed import loading
from distboost.distributed.layout import contiguous_layout
from distboost.distributed.memory import budget_of
from tests.boosters.features import CASES, sparse
from tests.samples import base

pytestmark = pytest.mark.slow

_turns = itertools.count()


class Resharing(db.callback.TrainingCallback):
    """Before each of `rounds`, the rows are shared in new proportions, in which a worker may get nearly none."""

    def __init__(self, workers, rounds=(2, 3), meanwhile=lambda: None):
        self.workers, self.rounds, self.meanwhile, self.layouts = workers, rounds, meanwhile, set()

    def before_iteration(self, model, epoch, evals_log):
        placement = self.workers.placement
        self.layouts.add(placement.layout)
        if epoch in self.rounds:
            shares = np.roll([1e-5, 0.3, 0.7], next(_turns))
            elasticity = placement.elasticity
            elasticity.stop()
            elasticity._start(placement.group.members, lambda members, _: contiguous_layout(members, shares.tolist()))
            elasticity._handover.staged.result()
            elasticity._next_check = 0
            self.meanwhile()
        return False


@pytest.fixture(scope="module")
def three():
    with db.Workers("processes", count=3, threads=2) as workers:
        yield workers


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(loading, "_PIECE_CELLS", 4000)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("exact")])
def test_every_feature(name, three):
    resharing = Resharing(three)
    assert CASES[name].train(three, callbacks=[resharing]).save_raw() == CASES[name].train(None).save_raw()
    assert len(resharing.layouts) >= 3


def forbid_reading(worker, is_forbidden):
    def refuse(block):
        raise AssertionError("Rows were read again.")

    if is_forbidden:
        worker.decoded, DatasetBlock.decoded = DatasetBlock.decoded, refuse
    else:
        DatasetBlock.decoded = worker.decoded


def ranking():
    x, y = base(900)
    return db.DMatrix(x, np.digitize(y, [-1, 0, 1]), qid=np.sort(np.random.default_rng(0).integers(0, 40, 900)))


def survival():
    x, y = base(900)
    return db.DMatrix(x, np.round(np.exp(y / 2), 1) * np.where(np.arange(900) % 4, 1, -1) + 0.01)


def sparse_classes():
    x, y = sparse(900, 0)
    return db.DMatrix(x, y > 0)


@pytest.mark.parametrize(
    ("params", "make"),
    [
        ({"objective": "rank:ndcg"}, ranking),
        ({"objective": "survival:cox"}, survival),
        ({"objective": "binary:logistic", "eval_metric": "auc", "max_bin": 400}, sparse_classes),
    ],
)
def test_no_row_is_read_again(params, make, three):
    def train(workers, **options):
        return db.train(params, make(), 6, [(make(), "valid")], verbose_eval=False, workers=workers, **options)

    db.train(params, make(), 0, [(make(), "valid")], workers=three)
    three.group().call(forbid_reading, True)
    try:
        assert train(three, callbacks=[Resharing(three)]).save_raw() == train(None).save_raw()
    finally:
        three.group().call(forbid_reading, False)


def test_the_folds_of_a_cross_validation_move_together(three):
    data, resharing = db.DMatrix(*base(900)), Resharing(three)
    assert db.cv({}, data, 6, workers=three, callbacks=[resharing]).equals(db.cv({}, data, 6))
    assert len(resharing.layouts) >= 3


def pages_on_disk(worker):
    return sum(bins.disk_bytes for bins in budget_of(worker).all_bins())


def test_rows_that_are_on_disk_move_too(tmp_path):
    data = db.DMatrix(*base(20_000, 60))
    with db.Workers("processes", count=3, threads=1, max_memory="1MB", cache_dir=tmp_path) as workers:
        model = db.train({"max_depth": 3}, data, 5, workers=workers, callbacks=[Resharing(workers)])
        assert sum(workers.group().call(pages_on_disk)) == pytest.approx(20_000 * 64, rel=0.1)
    assert model.save_raw() == db.train({"max_depth": 3}, data, 5).save_raw()


def test_a_worker_that_dies_as_its_rows_are_taken_over(three):
    def kill():
        three.group()._ranked[1].kill()

    data, summary = db.DMatrix(*base(900)), {}
    model = db.train({}, data, 6, workers=three, callbacks=[Resharing(three, [2], kill)], summary=summary)
    assert model.save_raw() == db.train({}, data, 6).save_raw()
    assert summary["restarts"] == 1
