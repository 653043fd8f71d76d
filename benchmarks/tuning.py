"""`tune` beside CatBoost at its defaults, on real tables: `python -m benchmarks.tuning`. It needs `catboost`.

The loss is the log loss or the squared error on the test rows. Both it and the time are given as ratios to CatBoost's,
and the geometric means are those of each half of the tables.
"""

import argparse
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn.metrics import log_loss

import distboost
from benchmarks.tuning_tables import DEVELOPMENT, HELD_OUT

HALVES = {"Development": DEVELOPMENT, "Held out": HELD_OUT}
_WARM_UP_ROWS = 2000


def fit_catboost(table, x, y):
    """Returns the function that predicts. CatBoost takes no missing category, so those get a name."""
    import catboost

    categories = list(x.select_dtypes("category"))

    def named(frame):
        return frame.astype(dict.fromkeys(categories, object)).fillna(dict.fromkeys(categories, "missing"))

    kind = catboost.CatBoostRegressor if table.task == "regression" else catboost.CatBoostClassifier
    model = kind(verbose=0, allow_writing_files=False).fit(named(x), y, cat_features=categories)
    return lambda frame: (model.predict if table.task == "regression" else model.predict_proba)(named(frame))


def fit_tuned(table, x, y, **budget):
    params = {"objective": "multi:softprob", "num_class": int(y.max()) + 1} if table.task == "multiclass" else {}
    result = distboost.tune(params | {"verbosity": 0}, distboost.DMatrix(x, y), valid_by=table.time, **budget)
    return result.model.inplace_predict


def measure(fit, table, train, test):
    """The test loss, and the seconds of training."""
    began = time.perf_counter()
    predict = fit(table, *train)
    seconds, (x, y) = time.perf_counter() - began, test
    predicted = np.asarray(predict(x), np.float64)
    if table.task == "regression":
        return float(np.mean((predicted - y) ** 2)), seconds
    return log_loss(y, predicted, labels=range(predicted.shape[1] if predicted.ndim > 1 else 2)), seconds


def compare(table, multiples):
    """CatBoost's loss and seconds, and ours over them: with no budget, and then with these multiples of its time."""
    train, test = table.split()
    rows = np.linspace(0, len(train[1]) - 1, _WARM_UP_ROWS, dtype=int)
    fit_tuned(table, train[0].iloc[rows], train[1][rows])
    theirs = np.array(measure(fit_catboost, table, train, test))
    budgets = [{}, *({"max_time": multiple * theirs[1]} for multiple in multiples)]
    return theirs, np.concatenate(
        [measure(partial(fit_tuned, **each), table, train, test) / theirs for each in budgets]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=[*DEVELOPMENT, *HELD_OUT], default=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--multiples", type=float, nargs="*", default=[3], help="budgets, in CatBoost's times")
    options = parser.parse_args()
    budgets = ["No budget", *(f"{multiple:g} times its time" for multiple in options.multiples)]
    print("| Table | CatBoost's loss | Its seconds |", *(f"{each}: loss | Time |" for each in budgets))
    print("| --- |" + " ---: |" * (2 + 2 * len(budgets)))
    for half, tables in HALVES.items():
        found = []
        for name in (name for name in tables if name in options.tables):
            (loss, seconds), ratios = compare(tables[name], options.multiples)
            found.append(ratios)
            print(f"| {name} | {loss:.4g} | {seconds:.1f} |", *(f"{each:.3f} |" for each in ratios), flush=True)
        if found:
            print(f"| **{half}** | | |", *(f"**{geometric_mean(each):.3f}** |" for each in np.transpose(found)))


if __name__ == "__main__":
    main()
