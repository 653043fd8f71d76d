import itertools

import numpy as np
import pytest

import distboost as db
from distboost.data.binned import BYTE_CODES, SPARSE
from distboost.jit import kernel
from distboost.tree.fixed_point import RUN_ROWS
from distboost.tree.histogram import _CACHED_BINS, SCRATCH_WORDS, HistogramPart, RowGradients, build_histogram
from distboost.tree.layout import BYTE_STRIDE, describe_features, make_layout, place_features
from distboost.tree.occupancy import LINE_BINS, histogram_rows, mark_all
from tests.guards import guarded
from tests.tree.references import KINDS, ROWS, bin_matrix, binned_rows, draw_gradients, in_fixed_point, marked_lines

pytestmark = pytest.mark.kernel

build = kernel(build_histogram)
UNITS = np.full(2, 2.0**-19)
ROW_SETS = {
    "none": np.arange(0),
    "one": np.array([ROWS - 1]),
    "few, descending": np.arange(500, 0, -7),
    "more than one packed run": np.arange(RUN_ROWS + 600),
}


def feature_histogram(histogram, entry, binned):
    """One feature's stored bins, out of the column that it may share, and their numbers."""
    bundling, feature = binned.bundling, entry["feature"]
    numbers, stored = np.arange(bundling.radix[feature]), histogram[entry["offset"] :][: entry["stored"]]
    if bundling.store[feature] == SPARSE:
        return stored, np.delete(numbers, bundling.default[feature])
    own = np.zeros((len(numbers), 2), np.int64)
    np.add.at(own, np.arange(len(stored)) // bundling.stride[feature] % len(own), stored)
    return own, numbers


def as_gradients(pairs, packed):
    return RowGradients(pairs.ctypes.data, False, (*1 / UNITS, 0), packed)


def build_all(binned, layout, rows, packed=False, scratch=None, pairs=None):
    histogram = np.zeros((histogram_rows(layout.slices[-1]), 2), np.int64)
    scratch = np.zeros(SCRATCH_WORDS, np.int64) if scratch is None else scratch
    pairs, rows = draw_gradients() if pairs is None else pairs, rows.astype(np.uint32)
    whole = HistogramPart(0, layout.slices[-1], 0)
    build(binned.bins, binned.bundling, layout, whole, rows, as_gradients(pairs, packed), scratch, histogram, True)
    return histogram


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", ROW_SETS.values(), ids=ROW_SETS)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("every, searchers", [(1, 1), (2, 1), (1, 3)])
def test_each_bin_of_a_slice_has_the_sums_of_its_rows(kind, rows, packed, every, searchers):
    binned, _, bins = binned_rows(kind)
    pairs, in_tree = draw_gradients(), np.arange(bins.shape[1]) % every == 0
    layout = make_layout(binned.cuts, binned.bundling, in_tree, searchers)
    fixed, size = in_fixed_point(pairs[rows], UNITS).reshape(-1, 2), layout.slices[-1]
    assert sorted(layout.entries["feature"]) == np.flatnonzero(in_tree).tolist()
    for searcher in range(searchers):
        own = HistogramPart(*layout.slices[searcher : searcher + 2], 0)
        with guarded((histogram_rows(size), 2), np.int64, 77) as histogram, guarded(SCRATCH_WORDS, np.int64) as scratch:
            mark_all(histogram)
            parts = np.split(rows.astype(np.uint32), [len(rows) * 9 // 10])
            sums = [
                build(
                    binned.bins,
                    binned.bundling,
                    layout,
                    own,
                    part,
                    as_gradients(pairs, packed),
                    scratch,
                    histogram,
                    clear,
                )
                for part, clear in zip(parts, [True, False], strict=True)
            ]
        assert np.sum(sums, axis=0).tolist() == fixed.sum(axis=0).tolist()
        assert not histogram[:size][~marked_lines(histogram).repeat(LINE_BINS)[:size]].any()
        for entry in layout.entries[slice(*layout.first_entries[searcher : searcher + 2])]:
            found, numbers = feature_histogram(histogram, entry, binned)
            expected = np.zeros((binned.bundling.radix[entry["feature"]], 2), np.int64)
            np.add.at(expected, bins[rows, entry["feature"]], fixed)
            np.testing.assert_array_equal(found, expected[numbers])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (-1, -1)])
def test_the_largest_packed_gradients_do_not_overflow_over_many_runs(kind, signs):
    binned, _, bins = binned_rows(kind)
    layout = make_layout(binned.cuts, binned.bundling, np.ones(bins.shape[1], bool), 1)
    pairs, scratch = np.tile(np.float32(signs), (ROWS, 1)), np.zeros(SCRATCH_WORDS, np.int64)
    # After the first run, row 0's bins are as full as they may stay. The next run has no other row.
    rows = np.concatenate([np.zeros(500), 1 + np.arange(RUN_ROWS - 500), np.zeros(2 * RUN_ROWS), np.arange(ROWS)])
    found = build_all(binned, layout, rows, True, scratch, pairs)
    np.testing.assert_array_equal(found, build_all(binned, layout, rows, False, None, pairs))
    np.testing.assert_array_equal(found, build_all(binned, layout, rows, True, scratch, pairs))


def test_all_rows_of_a_large_sparse_store_give_the_sum_of_their_halves():
    """They are added column by column, and fewer rows row by row."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 270)) * (rng.random((ROWS, 270)) < np.linspace(0.06, 0.15, 270))
    binned = bin_matrix(db.DMatrix(np.where(rng.random(x.shape) < 0.01, np.nan, x)), 256)
    layout = make_layout(binned.cuts, binned.bundling, np.ones(270, bool), 1)
    assert layout.slices[-1] - layout.wide_offsets[-1] > _CACHED_BINS
    whole, *halves = (build_all(binned, layout, np.arange(*span)) for span in [(ROWS,), (0, ROWS, 2), (1, ROWS, 2)])
    np.testing.assert_array_equal(whole[: layout.slices[-1]], sum(halves)[: layout.slices[-1]])
    assert (marked_lines(whole) >= marked_lines(halves[0])).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_node_marks_no_more_than_its_parent_and_a_small_one_only_its_own_lines(kind):
    binned, _, bins = binned_rows(kind)
    layout = make_layout(binned.cuts, binned.bundling, np.ones(bins.shape[1], bool), 1)
    marks = [marked_lines(build_all(binned, layout, np.arange(rows))) for rows in (0, 3, 96, 97, 400, ROWS)]
    assert all((child <= parent).all() for child, parent in itertools.pairwise(marks))
    assert not marks[0].any()
    assert marks[1].sum() <= 3 * bins.shape[1]


@pytest.mark.parametrize("packed, rows, taken", [(True, 512, True), (True, 511, False), (False, 512, False)])
def test_packed_sums_are_used_for_enough_rows_of_packed_gradients(packed, rows, taken):
    """A number left in the packed sums reaches the histogram only if they are used."""
    binned, _, bins = binned_rows("bytes")
    layout = make_layout(binned.cuts, binned.bundling, np.ones(bins.shape[1], bool), 1)
    scratch, pairs = np.ones(SCRATCH_WORDS, np.int64), np.zeros((ROWS, 2), np.float32)
    assert build_all(binned, layout, np.arange(rows), packed, scratch, pairs)[:BYTE_CODES].any() == taken


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("searchers", [1, 3, 200])
def test_the_slices_divide_a_histogram_between_whole_columns(kind, searchers):
    binned, _, bins = binned_rows(kind)
    layout = make_layout(binned.cuts, binned.bundling, np.ones(bins.shape[1], bool), searchers)
    assert len(layout.slices) == searchers + 1
    assert (np.diff(layout.slices) >= 0).all()
    assert set(layout.slices) <= {*layout.entries["offset"], layout.slices[-1]}


@pytest.mark.parametrize("searchers", [2, 3])
@pytest.mark.parametrize("cost", [0, 900, 10**6])
def test_costly_sparse_columns_leave_more_dense_ones_to_the_other_slices(searchers, cost):
    x = np.random.default_rng(0).standard_normal((ROWS, 40))
    x[:, 12:] = x[:, 12:] > 2
    binned = bin_matrix(db.DMatrix(x), 256)
    described = describe_features(binned.cuts, binned.bundling)
    even, found = (place_features(described, binned.bundling, np.ones(40, bool), searchers, each) for each in (0, cost))
    sparse_start, bins = found.wide_offsets[-1], found.slices[-1]
    assert sparse_start < bins == even.slices[-1]
    assert (found.slices[1] > even.slices[1]) == (cost > 0)
    assert (found.slices[:-1] <= sparse_start).all()
    assert np.diff(found.slices).max() <= (bins + cost) // searchers + BYTE_STRIDE
