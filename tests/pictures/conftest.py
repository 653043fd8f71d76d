import numpy as np
import pyarrow as pa
import pytest

import distboost as db
from tests.pictures.names import HOSTILE
from tests.samples import base


@pytest.fixture(scope="package")
def model():
    """Its features, categories and evaluation sets are all named in markup."""
    x, y = base(600, len(HOSTILE) - 1)
    town = np.arange(600) % len(HOSTILE)
    y = y + x.sum(axis=1) + 8 * (town % 2)
    table = pa.table([np.array(HOSTILE)[town], *x.T.copy()], HOSTILE)
    train, valid = db.DMatrix(table[:400], y[:400]), db.DMatrix(table[400:], y[400:])
    evals = [(train, HOSTILE[0]), (valid, "_" + HOSTILE[2])]
    params = {"max_depth": 3, "eta": 0.7, "eval_metric": ["mae", "rmse"]}
    return db.train(params, train, 60, evals=evals, early_stopping_rounds=3, verbose_eval=False)
