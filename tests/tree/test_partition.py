import numpy as np
import pytest

import distboost as db
from distboost.data.binning.stores import without_columns
from distboost.numerics.randomness import uniform
from distboost.tree.convert import import_tree
from distboost.tree.partition import _BLOCK_ROWS, add_leaves, init_root_rows, make_partition
from distboost.tree.sampling import RowSample
from tests.guards import guarded
from tests.tree.references import KINDS, ROWS, as_matrix, bin_matrix, binned_rows, leaves_of

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("rate", [1.0, 0.3])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 777])
def test_the_root_gets_the_sampled_rows_and_the_others_follow(rate, masked, rows):
    sample, mask = RowSample(np.uint64(5), rate), np.arange(rows) % 3 > 0
    chosen = (np.asarray(uniform(sample.key, 1000 + np.arange(rows))) < rate) & (mask | (not masked))
    with guarded((2, rows), np.uint32) as order:
        partition = make_partition(rows, 4)._replace(order=order)
        init_root_rows(partition, rows, 1000, sample, mask if masked else mask[:0])
    start, stop = partition.ranges[0]
    assert order[0, start:stop].tolist() == np.flatnonzero(chosen).tolist()
    assert sorted(order[0, stop:]) == np.flatnonzero(~chosen).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("grown_here", [False, True])
@pytest.mark.parametrize("one_copy", [False, True])
def test_each_row_gets_the_value_of_the_leaf_that_its_raw_values_reach(kind, grown_here, one_copy):
    binned, x, _ = binned_rows(kind)
    bins = without_columns(binned.bins) if one_copy else binned.bins
    y = np.sin(np.nan_to_num(x, nan=0.3) @ np.cos(np.arange(x.shape[1])))
    params = {"max_depth": 6, "max_bin": 700 if kind == "wide" else 256}
    (tree,) = db.train(params, as_matrix(kind, x, label=y), 1).model.trees
    assert binned.bundling.store.max() in binned.bundling.store[tree.feature[tree.left >= 0]]
    nodes, count = import_tree(tree, binned.cuts, binned.bundling), len(tree.left)
    with guarded((1, 3 + ROWS), np.float64, fill=1) as margins, guarded((2, ROWS), np.uint32) as order:
        partition = make_partition(ROWS, count)._replace(order=order)
        if grown_here:
            init_root_rows(partition, ROWS, 0, RowSample(np.uint64(1), 0.5), np.zeros(0, bool))
        add_leaves(partition, nodes, count, tree.value, bins, binned.cuts, binned.bundling, margins, 3, grown_here)
    np.testing.assert_array_equal(margins[0], 1 + np.append([0.0] * 3, tree.value[leaves_of(tree, x), 0]))
    assert not partition.unpacked.any()


@pytest.mark.parametrize("rate", [1.0, 0.5])
def test_margins_of_several_blocks_get_each_leaf_once(rate):
    x = np.random.default_rng(0).standard_normal((3 * _BLOCK_ROWS + 5, 9)).astype(np.float32)
    model = db.train({"max_depth": 5, "base_score": 0}, db.DMatrix(x, np.sin(x.sum(axis=1))), 1)
    binned, (tree,) = bin_matrix(db.DMatrix(x), 256), model.model.trees
    nodes, count = import_tree(tree, binned.cuts, binned.bundling), len(tree.left)
    partition, margins = make_partition(len(x), count), np.zeros((1, len(x)))
    init_root_rows(partition, len(x), 0, RowSample(np.uint64(1), rate), np.zeros(0, bool))
    add_leaves(partition, nodes, count, tree.value, binned.bins, binned.cuts, binned.bundling, margins, 0, True)
    np.testing.assert_array_equal(margins[0], model.inplace_predict(x))


def test_a_threshold_inside_a_bin_cannot_be_followed_on_the_bins():
    binned, x, _ = binned_rows("bytes")
    (tree,) = db.train({"max_depth": 2}, db.DMatrix(x[:50], x[:50, 0]), 1).model.trees
    assert import_tree(tree, binned.cuts, binned.bundling) is None
