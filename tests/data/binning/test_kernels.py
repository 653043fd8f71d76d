"""Each binning kernel by itself, against numpy. Dense values are given in both memory orders."""

import numpy as np
import pytest

from distboost.data.batch import Batch, Targets, read_only, starts_of
from distboost.data.binned import BYTE, SPARSE, WIDE, BinnedBatch, BinnedRows, Cuts
from distboost.data.binning import dense, statistics
from distboost.data.binning.bundling import column_count, make_bundling
from distboost.data.binning.cuts import make_cuts
from distboost.data.binning.fingerprint import cell_term, multiplier
from distboost.data.binning.sample import _STREAM, QuantileSample, sample_batch
from distboost.data.binning.search import make_search_tables
from distboost.data.binning.sparse import SparseBinner
from distboost.data.binning.stores import StoreWriter
from distboost.numerics.randomness import uniform
from distboost.numerics.simd import LANES
from distboost.numerics.sorting import grouped_key
from tests.data.binning.blocks import compress, edges_of, expected_bins, stored_bins
from tests.guards import guarded

pytestmark = pytest.mark.kernel

# One on each side of every size at which the search changes its method.
BIN_COUNTS = [0, 1, 2, 15, 16, 17, 254, 255, 256, 257, 513, 3000]
SHAPES = [(2, 2), (15, 17), (16, 16), (257, 3), (1100, 35)]


def stored_as(x, form):
    return read_only(compress(x) if form == "sparse" else np.asarray(x, order=form))


def with_gaps(shape, distinct=40):
    rng = np.random.default_rng(shape)
    x = (rng.integers(0, rng.integers(1, distinct, shape[1]) + 1, shape) / 2 - 9).astype(np.float32)
    x[rng.random(shape) < rng.choice([0, 0.3, 1], shape[1])] = np.nan
    return x


def cuts_and_values(shape):
    """Values on the edges, between them and beyond them. Every fifth feature is categorical."""
    rng = np.random.default_rng(shape)
    bins, categorical = np.resize(rng.permutation(BIN_COUNTS), shape[1]), np.arange(shape[1]) % 5 == 4
    edges = np.concatenate([np.arange(1, count + 1) for count in bins]).astype(np.float32)
    x = (rng.integers(-2, 2 * bins + 3, shape) / 2).astype(np.float32)
    x[:, categorical] = np.floor(x[:, categorical])
    x[rng.random(shape) < 0.2] = np.nan
    return Cuts(edges, starts_of(bins), categorical), x


def bundling_for(cuts, sparse=False):
    bins = np.diff(cuts.starts)
    return make_bundling(np.where(bins > 0, bins + 2, 1), sparse & (np.arange(len(bins)) % 3 == 0), bins, bundle=True)


def expected_states(x):
    with np.errstate(over="ignore"):
        factors = [multiplier(feature) for feature in range(x.shape[1])]
        return [sum(map(int, map(cell_term, factors, row))) % 2**64 for row in x]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", SHAPES)
def test_dense_values_get_their_bins(shape, order):
    cuts, x = cuts_and_values(shape)
    bundling, rows = bundling_for(cuts), len(x)
    with (
        guarded((max(column_count(bundling, BYTE), 1), rows), np.uint8) as byte_columns,
        guarded((column_count(bundling, WIDE), rows), np.uint16) as wide_columns,
        guarded(rows, np.uint64) as states,
        guarded(LANES, np.float32) as pivots,
        guarded(dense._RUN_ROWS, np.int32) as ranks,
        guarded(LANES * dense._TILE_ROWS, np.float32) as tile,
    ):
        values = stored_as(x, order)
        arguments = make_search_tables(cuts, bundling), byte_columns, wide_columns, states, pivots, ranks
        if order == "C":
            assert dense._bin_rows(values.reshape(-1), *arguments, tile) == -1
        else:
            assert dense._bin_columns(values.T, *arguments) == -1
    binned = BinnedRows(byte_columns, None, wide_columns, *[None] * 7)
    np.testing.assert_array_equal(stored_bins(binned, cuts, bundling), expected_bins(x, cuts))
    assert states.tolist() == expected_states(x)


@pytest.mark.parametrize("order, unused", [("C", "_bin_columns"), ("F", "_bin_rows")])
def test_a_bin_that_does_not_fit_is_reported_by_the_kernel_for_that_order(monkeypatch, order, unused):
    monkeypatch.delattr(dense, unused)
    cuts = Cuts(np.float32([1, 2, 1, 2]), starts_of([2, 2]), np.zeros(2, bool))
    tables = make_search_tables(cuts, make_bundling(np.array([2, 2]), np.zeros(2, bool), 0, bundle=True))
    stores = np.zeros((1, 2), np.uint8), np.zeros((0, 2), np.uint16)
    values = stored_as(np.float32([[0, 1], [1, np.nan]]), order)
    assert dense.bin_dense(values, tables, *stores, np.zeros(2, np.uint64)) == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_sparse_rows_get_their_bins(shape):
    cuts, x = cuts_and_values(shape)
    bundling = bundling_for(cuts, sparse=True)
    with (
        guarded((max(column_count(bundling, BYTE), 1), len(x)), np.uint8) as byte_columns,
        guarded((column_count(bundling, WIDE), len(x)), np.uint16) as wide_columns,
        guarded(len(x), np.uint64) as states,
    ):
        binner = SparseBinner(make_search_tables(cuts, bundling), len(byte_columns), len(wide_columns))
        misfit, entries = binner.bin(compress(x), byte_columns, wide_columns, states)
    assert misfit == -1
    writer = StoreWriter(len(x), bundling, by_row=False, by_column=True)
    writer.add(BinnedBatch(byte_columns, wide_columns, entries))
    binned = writer.finish()._replace(byte_columns=byte_columns)
    assert SPARSE in bundling.store
    np.testing.assert_array_equal(stored_bins(binned, cuts, bundling), expected_bins(x, cuts))
    assert states.tolist() == expected_states(x)


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_counts_and_largest_values(shape, form):
    x, found = with_gaps(shape), statistics._CountAndMax(shape[1])
    for batch in np.array_split(x, 2):
        found.add(stored_as(batch.copy(), form))
    np.testing.assert_array_equal(found.present(), np.sum(x == x, axis=0))
    np.testing.assert_array_equal(found.largest(), np.fmax.reduce(x, initial=-np.inf))


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_distinct_values_up_to_a_limit(shape, form):
    x, limit = with_gaps(shape), 12
    found, values = statistics.DistinctValues(np.full(shape[1], limit)), stored_as(x, form)
    if form == "sparse":
        found.add_sparse(values)
    else:
        found.add_dense(values, 0, 1)
        found.add_dense(values, 1, len(x))
    distinct = [np.unique(column[column == column]) for column in x.T]
    keys = [
        grouped_key(feature, value) for feature, each in enumerate(distinct) if len(each) <= limit for value in each
    ]
    assert found.sorted_keys().tolist() == keys
    assert (found.limits == statistics.OVER_LIMIT).tolist() == [len(each) > limit for each in distinct]


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_cell_is_sampled_if_its_rows_draw_is_under_its_features_rate(form, weighted):
    x, first = with_gaps((300, 20)), 1000
    rates, weight = np.resize([0, 0.1, 0.5, 1], 20), np.resize(np.float32([0.5, 1, 3]), 300)
    batch = Batch(first, stored_as(x, form), Targets(300, weight=weight))
    sample = sample_batch(batch, rates, 1.0 if weighted else None)
    expected = []
    for (row, feature), value in np.ndenumerate(x):
        chance = rates[feature] * (max(float(weight[row]), 1.0) if weighted else 1.0)
        with np.errstate(over="ignore"):
            if value == value and uniform(_STREAM, first + row) < chance:
                expected.append((grouped_key(feature, value), float(weight[row]) / min(chance, 1.0)))
    assert sorted(sample.keys) == sorted(key for key, _ in expected)
    if weighted:
        assert sorted(zip(*sample, strict=True)) == sorted(expected)


def cut(values, bins, weights=()):
    keys = np.array([grouped_key(0, value) for value in np.float32(values)])
    sample = QuantileSample(keys, np.array(weights, np.float64))
    return edges_of(make_cuts(sample, np.array([bins]), np.float32([max(values)]), np.zeros(1, bool)), 0)[:-1].tolist()


def test_cuts_are_quantiles():
    shuffled = np.random.default_rng(0).permutation(1000)
    assert cut(shuffled, 8) == list(range(125, 1000, 125))
    assert cut(shuffled % 5, 8) == [1, 2, 3, 4]
    assert cut(range(6), 2, [4, 4, 2, 2, 2, 2]) == [2]
    assert cut([*range(91), *[30] * 1000], 4) == [30, 31, 61]  # a frequent value gets a bin of its own
