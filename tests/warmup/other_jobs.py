"""A program of ordinary runs, on data that the warm-up has not seen. It works in the current folder."""

import warnings

import numpy as np
import pandas as pd
import scipy.sparse
from click.testing import CliRunner
from pyarrow import csv, parquet

import distboost as db
from distboost.cli import main
from tests.boosters.features import CASES
from tests.objectives.tasks import TASKS
from tests.samples import base, few_valued, mixed_table


def shapes():
    rng = np.random.default_rng(5)
    x, y = base(30_000, 5, seed=3)
    frame = mixed_table(5000, seed=3).to_pandas()
    frame["user"] = pd.Categorical(rng.zipf(1.5, len(frame)) % 3000)
    yield x, y
    yield np.asfortranarray(x[:900], np.float64), y[:900]
    yield few_valued(70_000, missing=0.1)
    yield few_valued(50_000, features=3, values=5)
    yield base(60, 3000)
    yield np.eye(200, dtype=np.float32)[rng.integers(200, size=8000)], y[:8000]
    yield pd.DataFrame(x[:700], columns=list("abcde")), y[:700]
    yield frame.drop(columns=["y", "positive"]), frame["y"].to_numpy()
    yield scipy.sparse.random_array((4000, 900), density=0.01, rng=rng, format="csr"), y[:4000]
    yield scipy.sparse.csc_array(x[:500]), y[:500]


def use_estimators():
    for x, y in shapes():
        for estimator, label in (
            (db.XGBRegressor, y),
            (db.XGBClassifier, y > 0),
            (db.XGBClassifier, np.sign(y.round())),
        ):
            model = estimator(n_estimators=3).fit(x, label, eval_set=[(x, label)], verbose=False)
            model.predict(x)
            model.predict(x[:1])
        model.get_booster().predict(db.DMatrix(x[:20]), pred_contribs=True)
        db.cv({"eval_metric": "auc", "objective": "binary:logistic"}, db.DMatrix(x, y > 0), 2, nfold=2)


def use_objectives():
    x, signal = base(800, 4, seed=4)
    for task in TASKS:
        for weighted in (False, True):
            matrix = task.matrix(db, x, signal, weighted)
            db.train(task.all_params, matrix, 2, [(matrix, "train")], verbose_eval=False).predict(x)


def use_workers():
    for case in CASES.values():
        case.train(None, 2).predict(case.matrix(50))
    for allreduce in ("auto", "driver", "reduce_scatter"):
        with db.Workers("processes", count=3, threads=1, allreduce=allreduce) as workers:
            for x, y in shapes():
                matrix = db.DMatrix(x, y)
                db.train({"max_depth": 3}, matrix, 2, [(matrix, "train")], verbose_eval=False, workers=workers)


def use_command():
    table = mixed_table(40_000, seed=6)
    csv.write_csv(table, "data.csv")
    parquet.write_table(table, "data.parquet")
    for data in ("data.csv", "data.parquet"):
        given = "--label positive --drop y --rounds 3 -p objective=binary:logistic"
        for line in (
            f"train {data} {given} --valid-fraction 0.2 --save-period 2 --save-name %d.{data}.ubj --output {data}.json",
            f"train {data} {given} --backend processes --workers 2 --output {data}.ubj",
            f"cv {data} {given}",
            f"predict {data}.json {data} --output {data}.scores.csv",
            f"eval {data}.json {data}",
        ):
            result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
            assert result.exit_code == 0, result.output


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    use_estimators()
    use_objectives()
    use_workers()
    use_command()
