import numpy as np
import pytest

import distboost as db
from distboost.tree import duplicates, shard_rows
from distboost.tree.duplicates import find_duplicates
from tests.tree.references import bin_matrix

pytestmark = pytest.mark.kernel

ROWS = 60_000


def draw_table(levels):
    rng = np.random.default_rng(len(levels))
    x = rng.integers(0, levels, (ROWS, len(levels))).astype(np.float32)
    y = (x @ rng.integers(1, 5, len(levels)) + (rng.random(ROWS) < 0.3)) % 3
    x[rng.random(ROWS) < 0.05, 1] = np.nan
    return x, y


@pytest.mark.parametrize(
    "levels, found", [([3, 2], True), ([20, 7, 30], True), ([200, 200, 9], False), ([300, 2], True)]
)
def test_each_row_is_the_distinct_row_of_its_number(levels, found):
    binned = bin_matrix(db.DMatrix(draw_table(levels)[0]), 256)
    assert (find_duplicates(binned) is not None) == found
    if found:
        distinct, numbers = find_duplicates(binned)
        np.testing.assert_array_equal(distinct.byte_columns[:, numbers], binned.bins.byte_columns)
        np.testing.assert_array_equal(distinct.byte_rows[:, : len(distinct.byte_columns)].T, distinct.byte_columns)
        assert len(distinct.byte_rows) == np.unique(binned.bins.byte_columns, axis=1).shape[1]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"subsample": 0.4, "colsample_bytree": 0.7, "num_parallel_tree": 2},
        {"sampling_method": "gradient_based", "subsample": 0.5},
        {"objective": "multi:softprob", "num_class": 3, "grow_policy": "lossguide", "max_leaves": 9},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        {"booster": "dart", "rate_drop": 0.5},
    ],
    ids=lambda params: ",".join(params),
)
def test_distinct_rows_give_the_model_and_the_scores_of_all_rows(params, monkeypatch):
    x, y = draw_table([5, 7, 3, 12])

    def train():
        rows, history = db.DMatrix(x, y, feature_types=list("qqqc")), {}
        sets = [(rows, "train"), (db.DMatrix(x[::3], y[::3], feature_types=list("qqqc")), "some")]
        return db.train(params, rows, 3, evals=sets, evals_result=history, verbose_eval=False).save_raw(), history

    found = []
    monkeypatch.setattr(
        shard_rows, "find_duplicates", lambda binned: found.append(find_duplicates(binned)) or found[-1]
    )
    from_distinct = train()
    assert found and all(found)
    monkeypatch.setattr(duplicates, "_LEAST_ROWS", ROWS + 1)
    assert train() == from_distinct
    assert found[-1] is None


def test_more_distinct_rows_than_sixteen_bits_can_number():
    x = np.random.default_rng(0).integers(0, [50, 50, 30], (320_000, 3)).astype(np.float32)
    binned = bin_matrix(db.DMatrix(x), 256)
    distinct, numbers = find_duplicates(binned)
    assert len(distinct.byte_rows) > 2**16
    np.testing.assert_array_equal(distinct.byte_columns[:, numbers], binned.bins.byte_columns)
