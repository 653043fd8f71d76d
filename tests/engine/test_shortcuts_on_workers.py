"""Trees from distinct rows, and from panels of columns, are the same on any workers and after a kill."""

from dataclasses import replace

import numpy as np
import pytest

import distboost as db
from distboost.tree.feature_parallel import PanelBuilder
from distboost.tree.grower import ShardGrower
from distboost.tree.shard_rows import DistinctRows
from tests.cluster.faults import MidTree, die
from tests.samples import base

ROUNDS = 4
SAMPLED = {"max_depth": 4, "subsample": 0.7, "colsample_bytree": 0.8}
CLASSES = {"objective": "multi:softprob", "num_class": 3, "grow_policy": "lossguide", "max_leaves": 9}


def duplicated_rows():
    """The last quarter is distinct, so the last shard grows its trees from all its rows."""
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.integers(0, 6, (36_000, 3)), rng.integers(0, 100, (12_000, 3))]).astype(np.float32)
    y = (x @ [1, 2, 4] + (rng.random(len(x)) < 0.3)) % 3
    x[rng.random(len(x)) < 0.05, 1] = np.nan
    return x, y


def train(params, x, y, workers=None, callbacks=()):
    rows, history, summary = db.DMatrix(x, y), {}, {}
    sets = [(rows, "train"), (db.DMatrix(x[::3], y[::3]), "some")]
    options = {"evals_result": history, "summary": summary, "verbose_eval": False, "callbacks": callbacks}
    return db.train(params, rows, ROUNDS, sets, workers=workers, **options).save_raw(), history, summary["restarts"]


def shortcuts(worker):
    """For each shard, the classes of its builder and of the rows that its last tree grew from."""
    growers = [each for key, objects in worker.state.items() if key[1:] == (ShardGrower.__name__,) for each in objects]
    builders = [grower.workspace.builders[0] for grower in growers]
    return [{type(builder), type(builder.shards[shard])} for shard, builder in enumerate(builders)]


class Uses(db.callback.TrainingCallback):
    """For each round, whether each shard has used a shortcut."""

    def __init__(self, workers, shortcut):
        self.workers, self.shortcut, self.rounds = workers, shortcut, []

    def after_iteration(self, model, epoch, evals_log):
        self.rounds.append([self.shortcut in used for own in self.workers.group().call(shortcuts) for used in own])
        return False


@pytest.fixture(scope="module", params=["processes", pytest.param("ray", marks=pytest.mark.slow)])
def backend(request):
    """These tests start workers of their own, since the shared ones may have uneven shares of the rows."""
    if request.param == "ray":
        request.getfixturevalue("ray_workers")  # which keeps Ray running
    return request.param


def test_distinct_rows_give_one_model_by_every_allreduce_and_after_a_kill(backend):
    x, y = duplicated_rows()
    expected = [train(params, x, y)[:2] for params in (SAMPLED, CLASSES)]
    with db.Workers(backend, 2, 1, replace_timeout=0) as workers:
        for way in ("driver", "reduce_scatter", "auto"):
            workers.settings = replace(workers.settings, allreduce=way)
            for params, undisturbed in zip((SAMPLED, CLASSES), expected, strict=True):
                assert train(params, x, y, workers, [uses := Uses(workers, DistinctRows)]) == (*undisturbed, 0)
                assert uses.rounds == [[True, False]] * ROUNDS
        callbacks = [MidTree(workers, die, rank=0), uses := Uses(workers, DistinctRows)]
        assert train(CLASSES, x, y, workers, callbacks) == (*expected[1], 1)
        assert all(map(any, uses.rounds))


def test_panels_give_one_model_before_and_after_a_kill(backend):
    """Only a lone worker with one shard builds panels."""
    x, y = base(300, 300)
    with db.Workers("threads", threads=2) as by_rows:
        expected = train(SAMPLED, x, y, by_rows)[:2]
    with db.Workers(backend, 1, 1) as workers:
        callbacks = [MidTree(workers, die, rank=0), uses := Uses(workers, PanelBuilder)]
        assert train(SAMPLED, x, y, workers, callbacks) == (*expected, 1)
        assert uses.rounds == [[True]] * ROUNDS
