"""The kernels behind the areas under curves, against counting rows and pairs."""

import numpy as np
import pytest
from scipy import integrate
from sklearn.metrics import roc_auc_score

import distboost as db
from distboost.jit import formula
from distboost.metrics import threshold_counts
from distboost.metrics.threshold_counts import join_ranges, reduce_range, split_into_ranges
from distboost.numerics.exact_sums import add_and_clear, to_float
from tests.objectives.local_shards import metric_value, objective_for, targets_of

pytestmark = pytest.mark.kernel

RANKER = objective_for("rank:pairwise")


@formula
def mix(above, step, factor):
    """It changes if any total is wrong, or if a step is cut in two."""
    return (above[0] + factor * above[1] + 53 * above[2] + 1) * (step[0] + 11 * step[1] + 101 * step[2]) ** 2


@pytest.mark.parametrize("splitters", [[], [0.0], [-9.0, 0.5, 0.5, 0.55, 9.0]], ids=str)
def test_the_totals_are_those_of_the_rows_above_each_score(splitters, monkeypatch):
    monkeypatch.setattr(threshold_counts, "_STEPS", 5)
    rng = np.random.default_rng(0)
    score, label, weight = np.float32([rng.normal(size=400).round(1), *rng.integers(0, [[2], [4]], (2, 400))])
    shards = [
        split_into_ranges(score[rows], label[rows], weight[rows], np.float32(splitters), 1.0)
        for rows in np.split(np.arange(400), [0, 150])
    ]
    parts = [reduce_range(mix, add_and_clear, join_ranges(ranges), 1.0, (7.0,)) for ranges in zip(*shards, strict=True)]
    amounts = np.column_stack([label * weight, (1 - label) * weight, np.ones(400)]).astype(np.float64)
    steps = [(amounts[score > each].sum(axis=0), amounts[score == each].sum(axis=0)) for each in np.unique(score)]
    assert to_float(sum(part.reduced for part in parts)) == sum(mix(above, step, 7.0) for above, step in steps)
    assert parts[-1].totals.tolist() == amounts.sum(axis=0).tolist()


@pytest.mark.parametrize("rows", [40_000, 70_000])
def test_threads_get_the_same_areas_by_gathering_and_by_a_sample_sort(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    data, log = db.DMatrix(x, x[:, 0] > rng.normal(size=rows)), {}
    params = {"objective": "binary:logistic", "eval_metric": "auc"}
    with db.Workers("threads", threads=3) as workers:
        model = db.train(params, data, 3, [(data, "train")], evals_result=log, verbose_eval=False, workers=workers)
    assert log["train"]["auc"][-1] == pytest.approx(roc_auc_score(data.get_label(), model.predict(data)), rel=1e-12)


@pytest.mark.parametrize("size", [3, 4, 33])
def test_a_querys_auc_is_the_fraction_of_pairs_in_the_order_of_their_labels(size):
    rng = np.random.default_rng(size)
    label, score = rng.permutation(size), rng.integers(0, 5, size)
    pairs = [(np.sign(score[a] - score[b]) + 1) / 2 for a in range(size) for b in range(size) if label[a] > label[b]]
    found = metric_value("auc", RANKER, targets_of(label, query=np.zeros(size)), score)
    assert found == pytest.approx(np.mean(pairs), rel=1e-12)


@pytest.mark.parametrize("as_query", [False, True])
def test_aucpr_integrates_the_precision_with_tied_rows_evenly_mixed(as_query):
    rng = np.random.default_rng(0)
    label, score = rng.integers(0, 2, 60), rng.integers(0, 12, 60)

    def area_of_step(threshold):
        above, tied = label[score > threshold], label[score == threshold]
        precision, _ = integrate.quad(lambda t: (above.sum() + t * tied.sum()) / (len(above) + t * len(tied)), 0, 1)
        return precision * tied.sum() / label.sum()

    found = metric_value("aucpr", RANKER, targets_of(label, query=np.zeros(60) if as_query else None), score)
    assert found == pytest.approx(sum(map(area_of_step, np.unique(score))), rel=1e-9)
