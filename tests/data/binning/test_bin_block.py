from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from distboost.data.binned import BYTE, MAX_BINS, SPARSE, WIDE
from distboost.data.binning import evaluation_bundling
from distboost.data.binning.stores import padded_width
from distboost.data.schema import Schema
from distboost.distributed.memory import estimate_bytes
from distboost.errors import DataError
from tests.data.binning.blocks import bin_block, expected_bins, plan, split, stored_bins
from tests.samples import base

DTYPES = ["uint8", "uint8", "uint16", "uint16", "int64", "uint32", "uint16", "int64", "uint32", "uint32"]


def assorted(rows, features, seed):
    """Columns of every size of cut and degree of missingness, some mostly one value, and a quarter categorical."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3, 7, 15, 16, 17, 32, 100, 255, 256, 257, 512, 3000], features)
    x = rng.integers(0, sizes, (rows, features)).astype(np.float32)
    categorical = rng.random(features) < 0.25
    x[:, ~categorical] = x[:, ~categorical] / 7 - 3
    x[rng.random(x.shape) < rng.choice([0, 0, 0.3, 0.9, 1], features)] = np.nan
    x = np.where(rng.random(x.shape) < rng.choice([0, 0, 0.93], features), x[0], x)
    return x, Schema(features, feature_types=tuple(np.where(categorical, "c", "float").tolist()))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("features", "max_bin"), [(1, 256), (7, 2), (16, 256), (45, 256), (70, 700), (33, MAX_BINS)])
def test_training_rows_get_their_bins_in_every_layout(features, max_bin, sparse):
    x, schema = assorted(4000, features, features)
    cuts, bundling = plan(x, max_bin, schema, sparse=sparse)
    for block in split(x, [0, 5, 1500], 777, sparse):
        rows = bin_block(block, cuts, bundling, histograms=True).bins
        expected = expected_bins(block.values, cuts)
        np.testing.assert_array_equal(stored_bins(rows, cuts, bundling), expected)
        np.testing.assert_array_equal(rows.byte_rows[:, : len(rows.byte_columns)], rows.byte_columns.T)
        np.testing.assert_array_equal(rows.wide_rows[:, : len(rows.wide_columns)], rows.wide_columns.T)
        assert [array.dtype.name for array in rows] == DTYPES
        assert all(array.flags.c_contiguous and array.flags.writeable for array in rows)
        assert not rows.byte_rows.size or rows.byte_rows.ctypes.data % 64 == 0

        stored = bundling.store == SPARSE
        sizes, default, bins = bundling.radix[stored] - 1, bundling.default[stored], expected[:, stored]
        numbers = bins - (bins > default) + np.cumsum(sizes) - sizes
        np.testing.assert_array_equal(rows.row_bins, numbers[bins != default])
        assert rows.row_starts.tolist() == ([0, *np.cumsum((bins != default).sum(axis=1))] if len(sizes) else [])


@pytest.mark.parametrize("trained_sparse", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("max_bin", [256, 512])
def test_evaluation_keeps_missing_and_unseen_values_apart(trained_sparse, sparse, max_bin):
    x, schema = assorted(4000, 60, 1)
    cuts, bundling = plan(x, max_bin, schema, sparse=trained_sparse)
    bundling = evaluation_bundling(cuts, bundling)
    rng = np.random.default_rng(2)
    other = np.where(rng.random(x.shape) < 0.5, x, rng.choice([np.nan, -3e38, -1, -0.0, 2, 999, 3e38], x.shape))
    (block,) = split(other, batch_rows=1000, sparse=sparse)
    rows = bin_block(block, cuts, bundling, histograms=False).bins
    np.testing.assert_array_equal(stored_bins(rows, cuts, bundling), expected_bins(block.values, cuts))
    assert (bundling.stride == 1).all()
    assert rows.byte_rows.size == rows.wide_rows.size == rows.row_starts.size == rows.row_bins.size == 0


def test_few_valued_features_share_bytes():
    sizes = [2] * 16 + [3] * 10 + [16] * 2 + [100, 2, 256, 1]
    x = np.arange(1000)[:, None] % np.array(sizes)
    _, bundling = plan(np.column_stack([x, np.full(1000, np.nan)]))
    assert bundling.radix.tolist() == [*sizes, 1]
    assert (bundling.store == BYTE).all()
    assert bundling.column.max() + 1 == 7


def test_stores_follow_radix_and_density():
    x = np.column_stack([np.arange(1000) % size for size in (256, 256, 1000, 5, 5)]).astype(np.float32)
    x[0, 1:3] = x[100:, 3] = x[:, 4] = np.nan
    _, bundling = plan(x, sparse=True)
    assert bundling.store.tolist() == [BYTE, WIDE, BYTE, SPARSE, SPARSE]
    assert bundling.radix.tolist() == [256, 257, 256, 6, 1]
    assert plan(x)[1].store.tolist() == [BYTE, WIDE, BYTE, BYTE, BYTE]


@pytest.mark.parametrize("layout", [{}, {"bounds": [7, 900], "order": "F"}, {"bounds": [5000], "sparse": True}])
def test_a_feature_with_a_common_value_is_sparse_with_that_bin_as_its_default(layout):
    rng = np.random.default_rng(0)
    x = rng.integers(-5, 60, (20_000, 35)).astype(np.float32)
    common = np.resize(np.float32([0, -5, 59, np.nan, 3]), 35)
    x = np.where(rng.random(x.shape) < np.resize([0.95, 0.95, 0.95, 0.95, 0.3], 35), common, x)
    cuts, bundling = plan(x, **layout)
    assert bundling.store.tolist() == [SPARSE, SPARSE, SPARSE, SPARSE, BYTE] * 7
    assert bundling.default.tolist() == [5, 0, 64, 65, 0] * 7
    assert bundling.row_entries == pytest.approx(28 * 0.05, rel=0.1)
    assert bundling.row_entries == plan(x)[1].row_entries
    assert evaluation_bundling(cuts, bundling).store.tolist() == [BYTE, BYTE, BYTE, SPARSE, BYTE] * 7
    assert SPARSE not in plan(x[:, :3])[1].store, "too few to repay having the store"


def test_the_frequent_levels_of_one_hot_columns_are_sparse_too_if_no_dense_store_is_then_needed():
    rng = np.random.default_rng(0)
    codes = rng.choice(20, (10_000, 5), p=[0.3] + [0.7 / 19] * 19)
    x = (codes[:, :, None] == np.arange(20)).reshape(len(codes), -1)
    assert (plan(x)[1].store == SPARSE).all()
    stores = plan(np.column_stack([x, rng.random(len(x))]))[1].store
    assert np.flatnonzero(stores == BYTE).tolist() == [0, 20, 40, 60, 80, 100]


def test_rows_are_padded_only_where_it_costs_little():
    assert [padded_width(n) for n in (0, 3, 14, 20, 28, 50, 56, 100, 1000)] == [0, 3, 16, 20, 32, 50, 64, 112, 1024]


def fingerprint(x, **layout):
    cuts, bundling = plan(x)
    return sum(bin_block(block, cuts, bundling, histograms=False).fingerprint for block in split(x, **layout)) % 2**64


def test_fingerprint_follows_the_rows_and_not_their_layout():
    x, y = base(300, 20)
    x[x > 1], x[0, 0] = np.nan, 0
    targets = {"label": y[None], "query": np.arange(300) // 10}
    whole = fingerprint(x, **targets)
    assert fingerprint(x, bounds=[0, 10, 200], batch_rows=33, sparse=True, **targets) == whole
    assert fingerprint(x, bounds=[10, 200], batch_rows=33, order="F", **targets) == whole
    assert fingerprint(np.where(x == 0, -0.0, x), label=y[None], query=targets["query"] * 5) == whole

    nudged, blanked = x.copy(), x.copy()
    nudged[0, 0], blanked[0, 0] = 1e-45, np.nan
    changes = [fingerprint(other, **targets) for other in (nudged, blanked, x[::-1], x[:, ::-1], -x)]
    for other in ({"label": y[None, ::-1]}, {"weight": np.ones(300, np.float32)}, {"query": np.arange(300) // 20}):
        changes.append(fingerprint(x, **targets | other))
    assert len({whole, *changes}) == len(changes) + 1


def test_targets_are_joined():
    x, y = base(100)
    (block,) = split(x, batch_rows=30, label=np.stack([y, -y]), weight=np.abs(y))
    targets = bin_block(block, *plan(x), histograms=True).targets
    np.testing.assert_equal(vars(targets), vars(block.targets))


@pytest.mark.parametrize("sparse", [False, True])
def test_data_that_changed_between_the_passes_is_refused(sparse):
    x, _ = base(100)
    cuts, bundling = plan(x, sparse=sparse)
    (block,) = split(x, sparse=sparse)
    for values in (x + 100, x[:50], np.tile(x, 2)):
        with pytest.raises(DataError, match="changed while"):
            bin_block(replace(block, values=values), cuts, bundling, histograms=True)


@pytest.mark.parametrize("sparse", [False, True])
def test_estimate_is_close_to_what_is_held(sparse):
    x, y = base(3000, 50)
    x[x < (1.5 if sparse else 0)] = np.nan
    (block,) = split(x, sparse=sparse, label=y[None])
    held = sum(array.nbytes for array in bin_block(block, *plan(x, sparse=sparse), histograms=True).bins)
    dataset = SimpleNamespace(schema=Schema(50), rows=3000, sparse=sparse, entries=np.isfinite(x).sum())
    vars(dataset).update(label_columns=1, margin_columns=0, weighted=False, has_queries=False)
    assert estimate_bytes(dataset, 3) == pytest.approx(held + 3000 * (4 + 3 * 16 + 8), rel=0.02)
