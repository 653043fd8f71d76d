"""The same rows, parameters and seed give the same bytes, however they are laid out."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import distboost as db
from distboost.tree import planning
from tests.samples import base, few_valued, mixed_table

SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bylevel": 0.7, "colsample_bynode": 0.7, "seed": 3}
BINARY = SAMPLED | {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}


def model_bytes(params, data, workers=None, evals=(), rounds=5):
    evals = [(matrix, f"set{i}") for i, matrix in enumerate(evals)]
    workers = workers or db.Workers("threads", 1, 1)
    return db.train(params, data, rounds, evals=evals, verbose_eval=False, workers=workers).save_raw()


def binary(source):
    return db.DMatrix(source, label="positive", drop=["y"])


@pytest.fixture(scope="module")
def table():
    return mixed_table().sort_by("y")


@pytest.fixture(scope="module", params=[(1, 3), (3, 1), (7, 1), (2, 2)], ids=str)
def processes(request):
    with db.Workers("processes", *request.param) as workers:
        yield workers


def test_every_backend(workers, table):
    evals = [binary(mixed_table(500, seed=5))]
    assert model_bytes(BINARY, binary(table), workers, evals) == model_bytes(BINARY, binary(table), None, evals)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_thread_counts(table, count):
    assert model_bytes(BINARY, binary(table), db.Workers("threads", count, 1)) == model_bytes(BINARY, binary(table))


@pytest.mark.parametrize(
    "params",
    [
        BINARY,
        BINARY | {"grow_policy": "lossguide", "max_leaves": 30, "max_depth": 0},
        {"max_leaves": 21, "max_bin": 700, "num_parallel_tree": 2, "monotone_constraints": [1]},
    ],
    ids=["depthwise", "lossguide", "constrained"],
)
def test_process_and_thread_counts(processes, table, params):
    evals = [binary(table.take([0, 1, 2, 1998, 1999]))]
    assert model_bytes(params, binary(table), processes, evals) == model_bytes(params, binary(table), None, evals)


@pytest.mark.parametrize("ends", [[2000], [700, 700, 2000], [1, 30, 31, 1500, 2000]], ids=str)
def test_any_split_into_files(tmp_path, table, process_workers, ends):
    for number, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
        pq.write_table(table[start:stop], tmp_path / f"part-{number * 5}.parquet")
    assert model_bytes(BINARY, binary(tmp_path), process_workers) == model_bytes(BINARY, binary(table))


@pytest.mark.parametrize(("name", "write"), [("one.csv", pyarrow.csv.write_csv), ("one.parquet", pq.write_table)])
def test_one_file_on_four_workers(tmp_path, name, write):
    x, y = few_valued(1003)
    write(pa.table({"a": x[:, 0], "b": x[:, 1], "y": y}), tmp_path / name)
    model = db.train({}, db.DMatrix(tmp_path / name, label="y"), 1, workers=db.Workers("threads", 4, 1))
    assert model.model.trees[0].cover[0] == 1003


def test_fewer_rows_than_workers():
    data, params = db.DMatrix([[1.0], [2.0], [3.0]], [1, 5, 2]), {"min_child_weight": 0}
    assert model_bytes(params, data, db.Workers("threads", 4, 1), [data]) == model_bytes(params, data, None, [data])


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_class_and_a_nan_in_the_last_shard_alone(process_workers, strategy):
    x, y = base()
    labels = np.digitize(y, [-1, 0, 1])
    labels[-20:], x[-1, 0] = 4, np.nan
    params, data = {"objective": "multi:softprob", "num_class": 5, "multi_strategy": strategy}, db.DMatrix(x, labels)
    assert model_bytes(params, data, process_workers, [data]) == model_bytes(params, data, None, [data])


def test_sparse_rows(process_workers):
    x, y = few_valued(3000, features=40, missing=0.9)
    data, valid = (db.DMatrix(scipy.sparse.csr_array(np.nan_to_num(x[:rows] + 1)), y[:rows]) for rows in (3000, 99))
    assert model_bytes(SAMPLED, data, process_workers, [valid]) == model_bytes(SAMPLED, data, None, [valid])


def test_auc_is_over_all_rows():
    (x, y), (valid_x, valid_y) = base(), base(seed=1)
    order, history = np.argsort(valid_x[:, 0]), {}
    evals = [(db.DMatrix(valid_x[order], valid_y[order] > 0), "valid")]
    options = {"evals_result": history, "verbose_eval": False, "workers": db.Workers("threads", 4, 1)}
    model = db.train(BINARY, db.DMatrix(x, y > 0), 10, evals, **options)
    assert history["valid"]["auc"][-1] == pytest.approx(roc_auc_score(valid_y > 0, model.inplace_predict(valid_x)))


@pytest.mark.parametrize(
    "limits", [{"MOST_KEPT_BYTES": 1}, {"_FIRST_NODES": 4}, {"_MOST_CELLS_IN_ONE_CALL": 0}], ids=str
)
@pytest.mark.parametrize("params", [{"max_depth": 16}, {"grow_policy": "lossguide", "max_leaves": 60, "max_depth": 0}])
def test_memory_limits_change_no_tree(monkeypatch, limits, params):
    data = db.DMatrix(*base(features=30))
    expected = model_bytes(params, data, rounds=2)
    for name, value in limits.items():
        monkeypatch.setattr(planning, name, value)
    assert model_bytes(params, data, db.Workers("threads", 2, 1), rounds=2) == expected


@pytest.mark.parametrize("sparse", [False, True])
def test_evaluation_equals_prediction_beyond_the_training_values(sparse):
    x, y = few_valued(3000, features=12, missing=0.85 if sparse else 0.2)
    y += 3 * np.isnan(x[:, :3]).sum(axis=1)
    valid, history = x * 3 - 8, {}
    valid[:, 2] = x[:, 2] + 4
    matrices = [
        db.DMatrix(
            scipy.sparse.csr_array(np.nan_to_num(rows)) if sparse else rows, y, feature_types=list("qqc" + 9 * "q")
        )
        for rows in (x, valid)
    ]
    evals = list(zip(matrices, ("train", "valid"), strict=True))
    model = db.train(SAMPLED, matrices[0], 8, evals, evals_result=history, verbose_eval=False)
    for matrix, name in evals:
        assert history[name]["rmse"][-1] == pytest.approx(np.sqrt(np.mean((model.predict(matrix) - y) ** 2)), rel=1e-6)


@pytest.mark.parametrize(
    "params", [SAMPLED, {"grow_policy": "lossguide", "max_leaves": 40}], ids=["sampled", "lossguide"]
)
def test_threads_that_share_one_small_shard(params):
    x, y = few_valued(9000, features=30, values=40, missing=0.1)
    data = db.DMatrix(x, y, feature_types=list("qqc" * 10))
    assert db.train(params | {"nthread": 3}, data, 5).save_raw() == model_bytes(params, data)
