"""`tune` beside its peers, on real tables: `python -m benchmarks.tuning`. It needs `catboost`, `flaml` and `optuna`.

The loss is the log loss or the squared error on the test rows.
"""

import argparse
import time
from functools import partial
from statistics import geometric_mean, median

import numpy as np
from sklearn.metrics import log_loss

import distboost
from benchmarks.tuning_peers import fit_catboost, fit_flaml, fit_optuna
from benchmarks.tuning_tables import DEVELOPMENT, HELD_OUT

HALVES = {"Development": DEVELOPMENT, "Held out": HELD_OUT}
_WARM_UP_ROWS = 2000
_MULTIPLE = 3  # of CatBoost's time
_THEIR_SECONDS, _OUR_SECONDS = 60, 12


def fit_tuned(table, x, y, **budget):
    params = {"objective": "multi:softprob", "num_class": int(y.max()) + 1} if table.task == "multiclass" else {}
    result = distboost.tune(params | {"verbosity": 0}, distboost.DMatrix(x, y), valid_by=table.time, **budget)
    return result.model.inplace_predict


def measure(table, train, test, fit, **options):
    """The test loss, and the seconds of training."""
    began = time.perf_counter()
    predict = fit(table, *train, **options)
    seconds, (x, y) = time.perf_counter() - began, test
    predicted = np.asarray(predict(x), np.float64)
    if table.task == "regression":
        return np.array([np.mean((predicted - y) ** 2), seconds])
    if predicted.ndim == 1:
        return np.array([log_loss(y, predicted), seconds])
    return np.array([log_loss(y, predicted / predicted.sum(1)[:, None], labels=range(predicted.shape[1])), seconds])


def beside_catboost(run):
    """CatBoost's loss | Its seconds | No budget: loss | Time | Three times its time: loss | Time"""
    theirs = run(fit_catboost)
    return theirs, [*run(fit_tuned) / theirs, *run(fit_tuned, max_time=_MULTIPLE * theirs[1]) / theirs]


def beside_searches(run):
    """Our loss | Our seconds | Over Optuna's loss | Over its time | Over FLAML's loss | Over its time"""
    ours = run(fit_tuned, max_time=_OUR_SECONDS)
    return ours, [*ours / run(fit_optuna, seconds=_THEIR_SECONDS), *ours / run(fit_flaml, seconds=_THEIR_SECONDS)]


def print_table(compare, names):
    """`compare` returns a loss and its seconds, and four ratios. Its docstring has their headings."""
    print(f"| Table | {compare.__doc__} |\n| --- |" + " ---: |" * 6)
    for half, tables in HALVES.items():
        found = []
        for name, table in ((name, table) for name, table in tables.items() if name in names):
            train, test = table.split()
            rows = np.linspace(0, len(train[1]) - 1, _WARM_UP_ROWS, dtype=int)
            fit_tuned(table, train[0].iloc[rows], train[1][rows])
            (loss, seconds), ratios = compare(partial(measure, table, train, test))
            found.append(ratios)
            print(f"| {name} | {loss:.4g} | {seconds:.1f} |", *(f"{each:.3f} |" for each in ratios), flush=True)
        for kind, average in {"geometric mean": geometric_mean, "median": median}.items() if found else ():
            print(f"| **{half}: {kind}** | | |", *(f"**{average(each):.3f}** |" for each in np.transpose(found)))


def main():
    comparisons = {"catboost": beside_catboost, "searches": beside_searches}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=[*DEVELOPMENT, *HELD_OUT], default=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--peers", nargs="+", choices=comparisons, default=list(comparisons))
    options = parser.parse_args()
    for peers in options.peers:
        print_table(comparisons[peers], options.tables)


if __name__ == "__main__":
    main()
