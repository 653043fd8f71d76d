import numpy as np
import pytest
import xgboost

from distboost.data.binned import MAX_BINS
from distboost.data.schema import Schema
from distboost.errors import DataError
from tests.data.binning.blocks import edges_of, expected_bins, plan
from tests.oracle import XGBOOST_34

ROWS = 150_000  # more than are sampled
LIMIT = np.finfo(np.float32).max


@pytest.fixture(scope="module")
def large():
    """Columns: smooth, a third missing, nearly all missing, mostly zero, and few-valued with one rare value."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 5)).astype(np.float32)
    x[rng.random(ROWS) < 0.3, 1] = np.nan
    x[rng.random(ROWS) < 0.99, 2] = np.nan
    x[rng.random(ROWS) < 0.8, 3] = 0
    x[:, 4] = rng.integers(0, 255, ROWS)
    x[-1, 4] = 0.5
    return x


def masses(x, cuts, feature, weight=None):
    size = len(edges_of(cuts, feature))
    return np.bincount(expected_bins(x, cuts)[:, feature], weight, size)[:size]


@pytest.mark.parametrize("max_bin", [16, 256, 1000])
def test_few_valued_features_get_xgboosts_cuts(max_bin):
    rng = np.random.default_rng(max_bin)
    pools = [rng.standard_normal(size) * scale for size in (1, 2, 9, max_bin) for scale in (1e-7, 1, 1e12)]
    x = np.column_stack([rng.permutation(np.resize(pool, 3000)) for pool in pools]).astype(np.float32)
    x[rng.random(x.shape) < 0.1] = np.nan
    starts, edges = xgboost.QuantileDMatrix(x, max_bin=max_bin, nthread=1).get_quantile_cut()
    cuts, _ = plan(x, max_bin, bounds=[100, 2000], batch_rows=700)
    for feature in range(x.shape[1]):
        ours, theirs = edges_of(cuts, feature), edges[starts[feature] + 1 : starts[feature + 1]]
        compared = slice(None if XGBOOST_34 else -1)  # 3.2 has another sentinel for tiny values
        np.testing.assert_array_equal(ours[compared], theirs[compared])


@pytest.mark.parametrize("weighted", [False, True])
def test_cuts_do_not_depend_on_the_layout(large, weighted):
    weight = np.random.default_rng(1).lognormal(0, 3, ROWS).astype(np.float32) if weighted else None
    expected, _ = plan(large, weight=weight)
    for layout in (
        {"bounds": [0, 3, 200, 70_001], "batch_rows": 9_999},
        {"bounds": [50_000], "sparse": True},
        {"order": "F"},
    ):
        np.testing.assert_equal(plan(large, weight=weight, **layout)[0], expected)


def test_quantile_bins_are_even_and_none_is_wasted(large):
    cuts, _ = plan(large)
    assert np.diff(cuts.starts).tolist() == [256, 255, 255, 256, 256]
    for feature in range(4):
        counts = masses(large, cuts, feature)
        if feature == 3:
            assert counts.max() < (large[:, 3] == 0).sum() + 20
            counts = np.delete(counts, counts.argmax())
        assert counts.std() < 0.17 * counts.mean()
        assert counts.max() < 1.6 * counts.mean()
    assert 0.5 in edges_of(cuts, 4)


def test_many_heavy_values_among_light_ones_stay_apart():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.repeat(np.arange(200), 100), rng.uniform(0, 200, 1000)])[:, None]
    edges = edges_of(plan(x)[0], 0)
    assert len(set(np.searchsorted(edges, np.arange(200), side="right"))) == 200


def test_quantiles_are_weighted(large):
    weight = np.where(large[:, 0] > 1, 20, 1).astype(np.float32)
    totals = masses(large, plan(large, weight=weight)[0], 0, weight)
    assert totals.std() < 0.1 * totals.mean()


def test_a_heavy_row_is_always_kept_and_leaves_the_other_bins_in_use(large):
    weight = np.ones(ROWS, np.float32)
    weight[1000:1005] = 1e9
    edges = edges_of(plan(large, weight=weight)[0], 0)
    assert np.isin(large[1000:1005, 0], edges).all()
    assert len(edges) == 256


def test_equal_weights_change_nothing(large):
    np.testing.assert_equal(plan(large, weight=np.full(ROWS, 0.25, np.float32)), plan(large))


def test_one_pass_is_enough_and_sends_a_bounded_sample():
    sizes = []
    for rows in (100_000, 400_000):
        passes = []
        plan(np.random.default_rng(0).random((rows, 2)), passes=passes)
        ((survey,),) = passes
        sizes.append(sum(len(part.values) for part in [survey.distinct, *survey.sample, *survey.small_sample]))
    assert sizes[1] < 1.05 * sizes[0]


def test_both_zeros_are_one_value():
    edges = edges_of(plan(np.array([[-0.0], [-1], [0.0], [-0.0]]))[0], 0)
    assert edges.tobytes() == np.float32([0, 1e-5]).tobytes()


@pytest.mark.parametrize("largest", [-LIMIT, -1e10, 0, 2e38, np.nextafter(LIMIT, np.float32(0)), LIMIT])
def test_the_sentinel_lies_above_every_value(largest):
    sentinel = plan(np.float32([[-LIMIT], [largest]]))[0].edges[-1]
    assert sentinel > largest
    assert np.isfinite(sentinel) or largest == LIMIT


def test_the_sentinel_covers_rows_outside_the_sample(large):
    x = large[:, :1].repeat(8, axis=1)
    x[np.arange(8), np.arange(8)] = 1000
    cuts, _ = plan(x)
    assert (cuts.edges[cuts.starts[1:] - 1] > 1000).all()


def test_categories_are_counted_by_largest_code_or_by_dictionary():
    x = np.float32([[0, 0, np.nan], [700, 1, np.nan], [np.nan, 1, np.nan]])
    cuts, _ = plan(x, 16, Schema(3, feature_types=("c",) * 3, categories={1: ("a", "b", "c")}))
    assert cuts.edges.tolist() == [*range(1, 702), 1, 2, 3]
    assert cuts.starts.tolist() == [0, 701, 704, 704]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("codes", "cause"),
    [([1, -1], "-1"), ([1, 0.5], "0.5"), ([MAX_BINS], "65534"), ([3e38], "3e.38"), (range(70_000), "more than 65,534")],
)
def test_bad_category_codes_are_refused_by_name(codes, cause, sparse):
    with pytest.raises(DataError, match=f"'town' has .*{cause}"):
        plan(np.float32(codes)[:, None], schema=Schema(1, ("town",), ("c",)), sparse=sparse)
