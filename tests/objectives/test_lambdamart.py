"""Ranking gradients, against swapping each pair and measuring again."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from distboost.errors import DataError
from distboost.objectives import lambdamart
from distboost.objectives.queries import rank_rows
from tests.guards import guarded
from tests.objectives.local_shards import LocalShards, objective_for, on_any_sharding, targets_of


def quality(name, ranked, top):
    ranks = np.arange(1, len(ranked) + 1)
    if name == "rank:map":
        return np.sum(ranked * np.cumsum(ranked) / ranks) / ranked.sum()
    gains, discounts = 2.0**ranked - 1, 1 / np.log2(ranks + 1)
    return gains @ discounts / (np.sort(gains)[::-1][:top] @ discounts[:top])


def slow_gradients(name, label, margin, top):
    order, pairs, lambda_sum = np.argsort(-margin, kind="stable"), np.zeros((len(label), 2)), 0.0
    for upper, lower in itertools.combinations(range(len(label)), 2):
        if upper < top and label[order[upper]] != label[order[lower]]:
            swapped = order.copy()
            swapped[[upper, lower]] = order[[lower, upper]]
            worse, better = sorted(order[[upper, lower]], key=label.__getitem__)
            weight = (
                1
                if name == "rank:pairwise"
                else abs(quality(name, label[swapped], top) - quality(name, label[order], top))
            )
            gap = margin[better] - margin[worse]
            weight /= abs(gap) + 0.01 if np.ptp(margin) else 1
            pairs[[better, worse], 0] += np.array([-1, 1]) * expit(-gap) * weight
            pairs[[better, worse], 1] += 2 * max(expit(gap) * expit(-gap), 1e-16) * weight
            lambda_sum += 2 * expit(-gap) * weight
    return pairs * (np.log2(1 + lambda_sum) / lambda_sum if lambda_sum else 1)


def guard_kernel(monkeypatch, name):
    """Give a kernel a table full of old values, and guard cells around it and the gradients. Returns its calls."""
    kernel, calls = getattr(lambdamart, name), []

    def call(*args):
        *others, table, gradients = args
        with guarded(table.shape, np.float32, 7) as used, guarded(gradients.shape, np.float32, np.nan) as written:
            kernel(*others, used, written)
        gradients[:] = written
        calls.append(name)

    monkeypatch.setattr(lambdamart, name, call)
    return calls


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["rank:ndcg", "rank:map", "rank:pairwise"])
@pytest.mark.parametrize(("spread", "top"), [(0, 32), (1, 3), (1, 1000), (200, 32)])
@pytest.mark.parametrize("unbiased", [False, True], ids=["simd", "batched"])
def test_gradients_follow_the_change_in_the_metric(name, spread, top, unbiased, monkeypatch):
    calls = guard_kernel(monkeypatch, "batched_pair_gradients" if unbiased else "top_pair_gradients")
    rng, sizes = np.random.default_rng(top), [1, 2, 16, 5, 35, 17]
    query = np.repeat(np.arange(len(sizes)), sizes)
    label = rng.integers(0, 2 if name == "rank:map" else 5, len(query))
    margin = np.round(rng.standard_normal(len(query)) * spread * 8) / 8
    # No bias has been learnt yet, so the correction only chooses the other kernel.
    objective = objective_for(name, lambdarank_num_pair_per_sample=top, lambdarank_unbiased=unbiased)
    ours = on_any_sharding(targets_of(label, query=query), margin, lambda data: data.gradients(objective))[:, 0]
    expected = [slow_gradients(name, label[query == each], margin[query == each], top) for each in range(len(sizes))]
    np.testing.assert_allclose(ours, np.concatenate(expected), rtol=2e-4, atol=2e-6)
    assert calls


@pytest.mark.kernel
def test_random_partners_average_to_all_pairs_with_another_label():
    label, margin = np.array([0, 2, 1, 0, 0, 2]), np.array([0.3, -0.2, 0.1, 0.5, -1, 0])
    settings = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 20_000}
    objective = objective_for("rank:pairwise", **settings, lambdarank_score_normalization=False)
    data = LocalShards(targets_of(label, query=np.zeros(6)), margin)
    sign = np.sign(label[:, None] - label[None, :])
    chance = np.abs(sign) / np.abs(sign).sum(axis=1, keepdims=True)
    expected = ((chance + chance.T) * -sign * expit(-sign * (margin[:, None] - margin[None, :]))).sum(axis=1)
    np.testing.assert_allclose(data.gradients(objective)[:, 0, 0], expected, atol=0.02)
    assert not np.array_equal(data.gradients(objective, round_index=1), data.gradients(objective))


@pytest.mark.parametrize("settings", [{}, {"lambdarank_pair_method": "mean", "lambdarank_unbiased": True}])
def test_rows_without_query_ids_are_one_query(settings):
    rng, objective = np.random.default_rng(0), objective_for("rank:ndcg", **settings)
    label, margin = rng.integers(0, 4, 100), rng.standard_normal(100)

    def gradients_and_state(data):
        return np.concatenate([data.gradients(objective).ravel(), *objective.next_state(data, {}).values()])

    without, with_ids = (
        on_any_sharding(targets_of(label, query=ids), margin, gradients_and_state) for ids in (None, np.zeros(100))
    )
    np.testing.assert_array_equal(without, with_ids)
    with pytest.raises(DataError, match="weights belong to queries"):
        LocalShards(targets_of(label, weight=np.ones(100)), margin).gradients(objective)


@pytest.mark.kernel
def test_queries_of_any_size_are_ranked_with_ties_in_row_order():
    sizes = [3, 9000, *[1] * 90, 40, 32, 96, 97, 1500, 1501, 7]
    query = np.repeat(np.arange(len(sizes)), sizes)
    score = np.random.default_rng(0).standard_normal(len(query)).round(2)
    (part,) = LocalShards(targets_of(score, query=query), score).parts
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    np.testing.assert_array_equal(starts + rank_rows(part, part.margins[0]), np.lexsort((-score, query)))
