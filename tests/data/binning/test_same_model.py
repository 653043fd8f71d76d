"""Which store a feature is in never changes a model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import distboost as db
from distboost.data.binned import SPARSE
from distboost.data.binning import bundling, plan
from distboost.distributed import loading
from distboost.engine.run import Run
from distboost.params import Params
from tests.tree.references import as_matrix, draw_values

KIND = "mostly zeros"


def matrix(form, x):
    label = np.nan_to_num(x).clip(-2, 2) @ np.cos(np.arange(x.shape[1])) + np.isnan(x).sum(axis=1)
    if form == "sparse":
        return db.DMatrix(scipy.sparse.csr_array((x[x == x], (x == x).nonzero()), x.shape), label)
    if form == "zeros missing":
        return db.DMatrix(x, label, missing=0)
    return db.DMatrix(pd.DataFrame(x), label) if form == "frame" else as_matrix(KIND, x, label=label)


@pytest.mark.parametrize(
    ("form", "params"),
    [
        ("array", {}),
        ("array", {"max_bin": 700, "subsample": 0.7, "colsample_bytree": 0.7}),
        ("zeros missing", {"tree_method": "approx", "max_bin": 16}),
        ("frame", {"grow_policy": "lossguide", "max_leaves": 20}),
        ("sparse", {}),
    ],
)
def test_sparse_and_dense_stores_give_one_model(form, params, monkeypatch):
    x, stores, choose = draw_values(KIND), [], plan.training_bundling
    monkeypatch.setattr(plan, "training_bundling", lambda *args: stores.append(choose(*args)) or stores[-1])

    def train():
        data, history = matrix(form, x[:4000]), {}
        options = {"evals": [(matrix(form, x[4000:]), "test")], "evals_result": history, "verbose_eval": False}
        first = db.train(params, data, 3)
        # Going on from a model rebuilds the margins from the bins.
        return db.train(params, data, 3, xgb_model=first, **options).save_raw(), history

    found = train()
    monkeypatch.setattr(bundling, "SPARSE_SHARE", 0)
    assert found == train()
    assert SPARSE in stores[0].store
    assert SPARSE not in stores[-1].store


def test_threads_that_divide_the_reading_of_one_shard_give_the_same_rows(monkeypatch):
    x, blocks, survey = draw_values(KIND), [], plan.block_statistics
    monkeypatch.setattr(
        plan, "block_statistics", lambda block, *args: blocks.append(block.rows) or survey(block, *args)
    )

    def load():
        with Run(None, Params(nthread=3), matrix("array", x)) as run:
            return run.fingerprint, db.train({"nthread": 3}, matrix("array", x), 2).save_raw()

    whole = load()
    monkeypatch.setattr(loading, "_LEAST_PART_CELLS", 1000)
    assert load() == whole
    assert set(blocks) == {1666, 1667, 5000}
