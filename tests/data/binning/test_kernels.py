"""Each binning kernel by itself, against numpy. Dense values are given in both memory orders."""

from contextlib import ExitStack

import numpy as np
import pytest

from distboost.data.batch import Batch, SparseRows, Targets, read_only, starts_of
from distboost.data.binned import BYTE, SPARSE, WIDE, BinnedBatch, Cuts
from distboost.data.binning.bundling import column_count, make_bundling
from distboost.data.binning.commonest import find_commonest
from distboost.data.binning.cuts import find_cuts
from distboost.data.binning.dense import DenseBinner
from distboost.data.binning.fingerprint import cell_term, multiplier
from distboost.data.binning.sample import CUTS_STREAM, sample_batch
from distboost.data.binning.search import make_search_tables
from distboost.data.binning.sparse import SparseBinner
from distboost.data.binning.statistics import Survey, block_statistics, merge_statistics
from distboost.data.binning.stores import StoreWriter
from distboost.data.binning.tally import FeatureValues, map_tallies
from distboost.numerics.randomness import uniform
from distboost.numerics.sorting import grouped_key
from tests.data.binning.blocks import compress, edges_of, expected_bins, split, stored_bins
from tests.guards import guarded

pytestmark = pytest.mark.kernel

# One on each side of every size at which the search changes its method.
BIN_COUNTS = [0, 1, 2, 15, 16, 17, 254, 255, 256, 257, 513, 1024, 3000, 4096, 4097]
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
    np.negative(x, x, where=((x == 0) | np.isnan(x)) & (rng.random(shape) < 0.3))  # equal values with other bits
    return Cuts(edges, starts_of(bins), categorical), x


def bundling_for(cuts):
    """A third of the features are sparse, with the first, the missing or any other bin as their default."""
    bins, rng = np.diff(cuts.starts), np.random.default_rng(len(cuts.edges))
    default = np.choose(rng.integers(0, 3, len(bins)), [0, bins, rng.integers(0, bins + 1)])
    return make_bundling(np.where(bins > 0, bins + 2, 1), np.arange(len(bins)) % 3 == 0, default, bundle=True)


def expected_states(x):
    with np.errstate(over="ignore"):
        factors = [multiplier(feature) for feature in range(x.shape[1])]
        return [sum(map(int, map(cell_term, factors, row))) % 2**64 for row in x]


def bin_values(values, cuts, bundling, byte_columns, wide_columns, states):
    tables = make_search_tables(cuts, bundling)
    if isinstance(values, SparseRows):
        return SparseBinner(tables, len(byte_columns), len(wide_columns)).bin(
            values, byte_columns, wide_columns, states
        )
    binner = DenseBinner(tables)
    with ExitStack() as stack:
        binner._scratch = binner._scratch._make(stack.enter_context(guarded(len(a), a.dtype)) for a in binner._scratch)
        return binner.bin(values, byte_columns, wide_columns, states)


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_values_get_their_bins(shape, form):
    cuts, x = cuts_and_values(shape)
    bundling = bundling_for(cuts)
    with (
        guarded((max(column_count(bundling, BYTE), 1), len(x)), np.uint8) as byte_columns,
        guarded((column_count(bundling, WIDE), len(x)), np.uint16) as wide_columns,
        guarded(len(x), np.uint64) as states,
    ):
        misfit, entries = bin_values(stored_as(x, form), cuts, bundling, byte_columns, wide_columns, states)
    assert misfit == -1
    expected, sparse = expected_bins(x, cuts), bundling.store == SPARSE
    has_entry = expected[:, sparse] != bundling.default[sparse]
    np.testing.assert_equal(entries, (has_entry.sum(axis=1), has_entry.nonzero()[1], expected[:, sparse][has_entry]))
    writer = StoreWriter(len(x), bundling, by_row=False, by_column=True)
    writer.add(BinnedBatch(byte_columns, wide_columns, entries))
    binned = writer.finish()._replace(byte_columns=byte_columns)
    np.testing.assert_array_equal(stored_bins(binned, cuts, bundling), expected)
    assert states.tolist() == expected_states(x)


@pytest.mark.parametrize("form, sparse", [("C", False), ("F", False), ("C", True), ("F", True), ("sparse", True)])
def test_a_bin_that_does_not_fit_is_reported(form, sparse):
    cuts = Cuts(np.float32([1, 2, 1, 2]), starts_of([2, 2]), np.zeros(2, bool))
    bundling = make_bundling(np.array([2, 2]), np.array([False, sparse]), 0, bundle=True)
    stores = np.zeros((1, 2), np.uint8), np.zeros((0, 2), np.uint16)
    values = stored_as(np.float32([[0, 1], [1, np.nan]]), form)
    assert bin_values(values, cuts, bundling, *stores, np.zeros(2, np.uint64))[0] == 1


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_counts_largest_values_and_distinct_values_up_to_a_limit(shape, form):
    x, limit = with_gaps(shape), 12
    x[:, ::2] = 2 * x[:, ::2] + 18  # whole numbers
    x[-1, ::4] = 63
    survey = Survey(np.full(shape[1], limit), np.ones(shape[1], bool), 1.0, 0.5)
    blocks = split(x, [1], 100, sparse=form == "sparse", order=form[0].replace("s", "C"))
    found = merge_statistics([block_statistics(block, survey) for block in blocks], survey.limits, 2)
    np.testing.assert_array_equal(found.present, np.sum(x == x, axis=0))
    np.testing.assert_array_equal(found.largest, np.fmax.reduce(x, initial=-np.inf))
    distinct = [np.unique(column[column == column]) for column in x.T]
    assert found.many_valued.tolist() == [len(each) > limit for each in distinct]
    for feature, (column, each) in enumerate(zip(x.T, distinct, strict=True)):
        assert values_of([found.distinct], feature) == each.tolist() * (len(each) <= limit)
        assert values_of(found.sample, feature) == sorted(column[column == column])
        with np.errstate(over="ignore"):
            drawn = uniform(CUTS_STREAM, np.arange(len(x))) < 0.5
        assert values_of(found.small_sample, feature) == sorted(column[drawn & (column == column)])


def values_of(parts, feature):
    values = np.concatenate([part.values[part.starts[feature] :][: part.sizes[feature]] for part in parts])
    return sorted(values[values == values])


@pytest.mark.parametrize("weighted", [False, True])
def test_values_are_sorted_and_their_weights_summed(weighted):
    rng = np.random.default_rng(0)
    sizes = np.array([0, 1, 12, 13, 200, 750, 1100, 40_000, 5, 3000, 300])  # around each change of method, doubled
    parts = []
    for _ in range(2):
        values = rng.choice(np.append(rng.standard_normal(5000) ** 5, [0, -0.0, np.nan] * 100), sizes.sum())
        values[-3300:] = rng.integers(1, 9, 3300)  # their keys differ in few digits
        weights = rng.integers(0, 2**36, sizes.sum() * weighted).astype(np.float64)
        weights[:1] = 2**36
        parts.append(FeatureValues.of(sizes, values.astype(np.float32))._replace(weights=weights))
    features = 0
    for tally, own in map_tallies(lambda *found: found, parts, 3):
        for feature, cells in zip(range(own.start, own.stop), map(slice, tally.starts, tally.starts[1:]), strict=True):
            given = slice(parts[0].starts[feature], parts[0].starts[feature] + sizes[feature])
            values, weights = (np.concatenate([part[field][given] for part in parts]) for field in (2, 3))
            distinct, places = np.unique(values[values == values], return_inverse=True)
            np.testing.assert_array_equal(tally.values[cells], distinct)
            totals = np.bincount(places, weights[values == values] + 1 if weighted else None)
            np.testing.assert_array_equal(tally.totals[cells], totals)
            features += 1
    assert features == len(sizes)


def test_the_commonest_value_is_found_if_most_present_cells_have_it():
    nan = np.nan
    columns = np.float32([[1, 2, 7, 7, 7, 7], [nan, 3, nan, 3, 4, nan], [1, 1, 1, 2, 2, 2], [nan] * 6])
    parts = [FeatureValues.of(np.full(4, 3), half.ravel()) for half in np.hsplit(columns, 2)]
    np.testing.assert_equal(find_commonest(parts, 4), ([7, 3, 0, 0], [4 / 6, 2 / 3, 0, 0]))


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
            if value == value and uniform(CUTS_STREAM, first + row) < chance:
                expected.append((grouped_key(feature, value), float(weight[row]) / min(chance, 1.0)))
    assert sorted(sample.keys) == sorted(key for key, _ in expected)
    if weighted:
        assert sorted(zip(*sample, strict=True)) == sorted(expected)


def cut(values, bins, weights=()):
    part = FeatureValues.of(np.array([len(values)]), np.float32(values))._replace(weights=np.float64(weights))
    cuts = find_cuts([part], np.array([bins]), np.array([np.inf]), np.float32([max(values)]), np.zeros(1, bool), 1)
    return edges_of(cuts, 0)[:-1].tolist()


def test_cuts_are_quantiles():
    shuffled = np.random.default_rng(0).permutation(1000)
    assert cut(shuffled, 8) == list(range(125, 1000, 125))
    assert cut(shuffled % 5, 8) == [1, 2, 3, 4]
    assert cut(range(6), 2, [4, 4, 2, 2, 2, 2]) == [2]
    assert cut([*range(91), *[30] * 1000], 4) == [30, 31, 61]  # a frequent value gets a bin of its own
