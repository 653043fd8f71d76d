"""From arrays in memory to a model."""

from functools import partial

from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.libraries import OURS, PEERS, held_out_loss, make_library
from benchmarks.measure import Case, Meter, typical
from benchmarks.workloads import METHODS, WARM_UP_ROUNDS, WARM_UP_ROWS, Workload, training_workloads

_FOLDS = 5


def training(scale, threads, seed=0):
    return _cases(training_workloads(seed), (OURS, *PEERS), _train, scale, threads)


def methods(scale, threads):
    return _cases(METHODS, (OURS, "xgboost"), _train, scale, threads)


def cross_validation(scale, threads):
    workloads = {"folds": Workload(f"{_FOLDS} folds of 500k x 28", Data(continuous, 500_000, 28), 50)}
    return _cases(workloads, (OURS, "xgboost"), _cross_validate, scale, threads)


def _cases(workloads, contenders, trial, scale, threads):
    for name, workload in workloads.items():
        workload = workload.scaled(scale)
        trials = {contender: partial(trial, contender, workload, threads) for contender in contenders}
        yield Case(name, workload.caption, trials, workload.data.prepare)


def _train(name, workload, threads):
    library = make_library(name, workload, threads)
    train, test = workload.data.load("train"), workload.data.load("test")
    model = None

    def fit():
        nonlocal model
        # Before every repeat, since workers that stay open keep the bins of their latest run.
        library.fit(train.head(WARM_UP_ROWS), test.head(WARM_UP_ROWS), min(workload.rounds, WARM_UP_ROUNDS))
        with Meter() as meter:
            model = library.fit(train, test, workload.rounds)
        return meter.measures(library.first_round)

    measures = typical(fit)
    loss = held_out_loss(workload.data.task, test.y, library.predict(model, test))
    leaves = {"leaves": library.leaves(model)} if "max_depth" in workload.params else {}
    return measures | {"loss": loss} | leaves


def _cross_validate(name, workload, threads):
    library, train = make_library(name, workload, threads), workload.data.load("train")

    def validate(rows, rounds):
        return library.module.cv(library.params, library.module.DMatrix(rows.x, rows.y), rounds, nfold=_FOLDS)

    validate(train.head(WARM_UP_ROWS), WARM_UP_ROUNDS)
    with Meter() as meter:
        table = validate(train, workload.rounds)
    return meter.measures() | {"loss": table["test-logloss-mean"].iloc[-1]}
