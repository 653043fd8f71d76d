"""Each objective in real training: beside XGBoost, and on every backend."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from scipy.special import expit

import distboost as db
from tests.objectives import tasks
from tests.objectives.tasks import TASKS, Task, matrix_of
from tests.oracle import XGBOOST_34
from tests.samples import base, few_valued

X, SIGNAL = few_valued(600)
SIGNAL = SIGNAL / 2

MORE_METRICS = {
    "binary:logistic": ["auc", "aucpr", "ams@0.3", "error"],
    "multi:softprob": ["mlogloss", "merror", "auc"],
    "survival:aft": ["aft-nloglik", "interval-regression-accuracy"],
    "rank:map": ["map@5", "pre@3", "ndcg-", "auc", "aucpr"],
}


def train(library, params, matrix, rounds=4, **options):
    history = {}
    evals = [(matrix, "train")]
    booster = library.train(params, matrix, rounds, evals=evals, evals_result=history, verbose_eval=False, **options)
    return booster, history["train"]


def is_random(task):
    return task.params.get("lambdarank_pair_method") == "mean"


@pytest.mark.parametrize("task", [t for t in TASKS if t.name != "binary:exponential" and not is_random(t)], ids=str)
def test_margins_predictions_and_metric_are_xgboosts(task):
    if task.needs_34 and not XGBOOST_34:
        pytest.skip("XGBoost 3.2 does this another way")
    params = {**task.all_params, "max_depth": 3, "nthread": 1}
    if task.name == "survival:aft":
        params["eval_metric"] = "aft-nloglik"
    ours, theirs = task.matrix(db, X, SIGNAL), task.matrix(xgboost, X, SIGNAL)
    (booster, history), (oracle, expected) = train(db, params, ours), train(xgboost, params, theirs)
    for options in ({}, {"output_margin": True}):
        np.testing.assert_allclose(
            booster.predict(ours, **options), oracle.predict(theirs, **options), rtol=1e-5, atol=1e-5
        )
    assert list(history) == list(expected)
    # These two metrics differ on purpose, and are tested with the others.
    for name in history.keys() - {"logloss" if task.name == "binary:logitraw" else None}:
        if not name.startswith("ndcg"):
            np.testing.assert_allclose(history[name], expected[name], rtol=1e-5)


@pytest.mark.parametrize("task", [task for task in TASKS if is_random(task)], ids=str)
def test_random_pairs_rank_as_well_as_xgboosts(task):
    x, signal = few_valued(3000)
    params = {**task.all_params, "max_depth": 3, "nthread": 1, "eval_metric": "ndcg@10"}
    ours, theirs = (train(lib, params, task.matrix(lib, x, signal, False), 20)[1]["ndcg@10"] for lib in (db, xgboost))
    assert ours[-1] > ours[0] + 0.03
    assert ours[-1] == pytest.approx(theirs[-1], abs=0.015)


def test_exponential_loss_learns_probabilities_that_xgboost_reads_alike():
    x = np.tile(np.float32([[0], [1]]), (100, 1))
    label = np.repeat(np.arange(100), 2) < np.tile([20, 70], 100)
    booster = db.train({"objective": "binary:exponential"}, db.DMatrix(x, label), 60)
    np.testing.assert_allclose(booster.inplace_predict(x[:2]), [0.2, 0.7], atol=2e-3)
    oracle = xgboost.Booster(model_file=booster.save_raw("json"))
    np.testing.assert_allclose(oracle.inplace_predict(x), booster.inplace_predict(x), rtol=1e-5)


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_one_model_and_history_on_any_workers_and_through_a_resume(task, workers, tmp_path):
    params = {**task.all_params, "max_depth": 3, "subsample": 0.8, "eval_metric": MORE_METRICS.get(task.name, [])}
    matrix = task.matrix(db, X, SIGNAL)
    expected, expected_history = train(db, {**params, "nthread": 1}, matrix)
    saving = {"save_name": tmp_path / "model_%d.ubj", "resume": True}
    train(db, {**params, "nthread": 7}, matrix, 2, **saving)
    resumed, history = train(db, params, matrix, workers=workers, **saving)
    assert history == expected_history
    assert resumed.save_raw() == expected.save_raw()


@pytest.mark.parametrize(
    ("params", "labels", "field", "bad", "rule"),
    [
        ({"objective": "binary:logistic"}, tasks.binary, "label", 2, "between 0 and 1"),
        ({"objective": "binary:hinge"}, tasks.binary, "label", -1, "between 0 and 1"),
        ({"objective": "reg:squaredlogerror"}, tasks.positive, "label", -1, "above -1"),
        ({"objective": "count:poisson"}, tasks.counts, "label", -1, "0 or more"),
        ({"objective": "reg:gamma"}, tasks.positive, "label", 0, "above 0"),
        ({"objective": "multi:softmax", "num_class": 5}, tasks.classes, "label", 7, "from 0 to 4"),
        ({"objective": "multi:softmax", "num_class": 5}, tasks.classes, "label", 1.5, "whole numbers"),
        ({"objective": "rank:ndcg"}, tasks.grades, "label", 32, "from 0 to 31"),
        ({"objective": "rank:map"}, tasks.hits, "label", 2, "0 or 1"),
        ({"objective": "survival:aft"}, tasks.bounds, "upper_bound", 1e-9, "lower <= upper"),
        ({"eval_metric": "auc"}, tasks.binary, "label", 2, "between 0 and 1"),
        ({"objective": "rank:pairwise", "eval_metric": "map"}, tasks.hits, "label", 2, "0 or 1"),
    ],
)
def test_a_bad_label_is_refused_with_its_row(params, labels, field, bad, rule, threads_workers):
    arrays = labels(SIGNAL, np.random.default_rng(0))
    arrays[field] = arrays[field].astype(np.float32)
    row = 400 + np.argmax(arrays.get("lower_bound", np.ones(600))[400:] > 0)
    arrays[field][row] = bad
    with pytest.raises(db.DataError, match=rf"{rule}.* row {row}\b"):
        train(db, params, matrix_of(db, X, arrays), workers=threads_workers)


@pytest.mark.parametrize("name", ["reg:squarederror", "survival:aft", "rank:ndcg"])
def test_absent_labels_are_named(name):
    with pytest.raises(db.DataError, match="label"):
        db.train({"objective": name}, db.DMatrix(X))


def test_queries_stay_whole_across_files_and_shuffled_ones_are_regrouped(tmp_path, process_workers):
    x, signal = base(1000)
    table = pa.table(
        {"qid": np.arange(1000) // 20, "grade": np.digitize(signal, [0, 1, 2])} | {f"x{f}": x[:, f] for f in range(8)}
    )
    # The queries are interleaved, but each keeps the order of its own rows, which settles ties.
    shuffled = table.take(np.argsort(np.argsort(np.random.default_rng(0).permutation(1000) // 20, kind="stable")))
    models = []
    for rows, edges, workers in [
        (table, [0, 1000], None),
        (table, [0, 508, 1000], process_workers),
        (shuffled, [0, 100, 450, 700, 1000], process_workers),
    ]:
        folder = tmp_path / str(len(edges))
        folder.mkdir()
        for number in range(len(edges) - 1):
            pq.write_table(rows[edges[number] : edges[number + 1]], folder / f"{number}.parquet")
        booster, history = train(
            db, {"objective": "rank:ndcg"}, db.DMatrix(folder, "grade", qid="qid"), workers=workers
        )
        models.append((booster.save_raw(), history))
    assert models[0] == models[1] == models[2]


def r_squared(params, x, label, rounds):
    predicted = db.train(params, db.DMatrix(x, label), rounds).inplace_predict(x).astype(np.float64)
    return 1 - np.mean((predicted - label) ** 2) / np.var(label)


@pytest.mark.parametrize(
    ("params", "rounds"),
    [
        ({}, 20),
        ({"eta": 0.01}, 100),
        ({"objective": "reg:absoluteerror"}, 80),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.5}, 80),
    ],
    ids=str,
)
def test_the_scale_and_offset_of_the_labels_do_not_matter(params, rounds):
    x, label = base()
    label = label.astype(np.float64)
    expected = r_squared(params, x, label, rounds)
    assert expected > 0.5
    for changed in (label * 1e-5, label * 1e20, label + 1e6):
        assert r_squared(params, x, changed, rounds) == pytest.approx(expected, abs=0.01)


def test_one_huge_weight_hides_no_split():
    x = np.tile(np.float32([[-1], [1]]), (500, 1))
    booster = db.train({}, db.DMatrix(x, x[:, 0], weight=np.append(1e6, np.ones(999))), 30)
    np.testing.assert_allclose(booster.inplace_predict(x), x[:, 0], atol=1e-3)


def test_separable_labels_with_wild_weights_follow_a_float64_reference():
    label = np.arange(2000) % 2
    weight = np.float64(np.float32(10 ** np.random.default_rng(0).uniform(-6, 6, 2000)))
    matrix = db.DMatrix(label[:, None], label, weight=weight)
    booster = db.train({"objective": "binary:logistic", "base_score": 0.5, "min_child_weight": 0}, matrix, 300)
    totals, confidence = np.bincount(label, weight), np.zeros(2)
    for _ in range(300):
        confidence += 0.3 * totals * expit(-confidence) / (totals * expit(confidence) * expit(-confidence) + 1)
    margin = booster.predict(matrix, output_margin=True).astype(np.float64)
    loss = weight @ np.logaddexp(0, (1 - 2 * label) * margin)
    assert loss == pytest.approx(totals @ np.logaddexp(0, -confidence), rel=0.01)


@pytest.mark.parametrize(
    ("task", "weight"),
    [
        (Task("binary:logistic", tasks.binary), 1 / 2000),
        (Task("binary:logistic", lambda signal, rng: {"label": np.arange(2000) < 2}), 1),
        *[
            (Task(name, lambda signal, rng: {"label": np.zeros(2000)}, params), 1)
            for name, params in {task.name: task.params for task in TASKS}.items()
            if name not in ("reg:gamma", "survival:aft") and not name.startswith("rank")
        ],
    ],
    ids=str,
)
def test_data_with_little_to_learn_gives_a_finite_model_and_says_why(task, weight):
    x, signal = base()
    matrix = matrix_of(db, x, {**task.arrays(signal), "weight": np.full(2000, weight)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        booster = db.train(task.all_params, matrix, 5)
    assert np.isfinite(booster.predict(matrix, output_margin=True)).all()
    assert bool(booster.get_score()) != any("min_child_weight" in str(each.message) for each in caught)


@pytest.mark.parametrize(("centre", "spread"), [(2, 0.3), (10, 3), (-100, 10)])
def test_pseudo_huber_learns_labels_that_are_far_from_zero(centre, spread):
    label = centre + spread * SIGNAL / SIGNAL.std()
    model = db.train({"objective": "reg:pseudohubererror"}, db.DMatrix(X, label), 100)
    assert model.model.base_score[0] == pytest.approx(np.median(label))
    assert np.abs(model.inplace_predict(X) - label).mean() < 0.3 * spread


def test_pseudo_huber_keeps_the_newton_step_of_each_label_column_that_is_near_zero():
    params, near = {"objective": "reg:pseudohubererror"}, SIGNAL + 0.3
    alone = db.train(params, db.DMatrix(X, near), 1).model.base_score[0]
    with db.Workers("threads", count=3) as workers:
        both = db.train(params, db.DMatrix(X, np.c_[near, near + 50]), 1, workers=workers).model.base_score
    assert alone != pytest.approx(np.median(near))
    assert both == pytest.approx([alone, np.median(near) + 50])
