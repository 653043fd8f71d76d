import pickle
from itertools import pairwise

import numpy as np
import pytest

import distboost as db
from distboost.data.batch import SparseRows
from distboost.data.binned import SPARSE
from distboost.data.binning import evaluation_bundling
from distboost.distributed.binned_shard import assemble
from distboost.distributed.memory import MemoryBudget
from distboost.model.predictor import add_margins
from tests.data.binning.blocks import bin_block, expected_bins, plan, split
from tests.data.binning.test_bin_block import assorted
from tests.tree.references import KINDS, as_matrix, binned_rows


@pytest.mark.parametrize("histograms", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("old_limit", "new_limit"), [(None, None), (1, None), (None, 1)])
def test_shards_assembled_from_pieces_are_those_that_binning_gives(
    sparse, histograms, old_limit, new_limit, monkeypatch
):
    monkeypatch.setattr("distboost.distributed.budget._LEAST_PAGE_BYTES", 3000)
    x, schema = assorted(1000, 40, 1)
    cuts, bundling = plan(x, 700, schema, sparse=sparse)
    assert ((bundling.store == SPARSE) & (bundling.default < np.diff(cuts.starts))).any()
    bundling = bundling if histograms else evaluation_bundling(cuts, bundling)
    layout = {"sparse": sparse, "label": x.T[:2].copy(), "query": np.arange(1000) // 10}
    old = [bin_block(block, cuts, bundling, histograms, old_limit) for block in split(x, [400], 300, **layout)]
    ends, total = [0, 1, 135, 400, 777, 1000], 0
    for block in split(x, [0, 250, 900], **layout):
        first, last = block.first_row, block.first_row + block.rows
        ranges = pairwise([first, *(end for end in ends if first < end < last), last])
        pieces = (pickle.loads(pickle.dumps(old[start >= 400].piece(start, stop))) for start, stop in ranges)
        new = assemble(block, cuts, bundling, histograms, MemoryBudget(new_limit, 1), pieces)
        assert (new.pages.disk_bytes > 0) == bool(new_limit and block.rows)
        binned = bin_block(block, cuts, bundling, histograms)
        np.testing.assert_equal(tuple(new.bins), tuple(binned.bins))
        np.testing.assert_equal(vars(new.targets), vars(binned.targets))
        np.testing.assert_equal(new.checksums, binned.checksums)
        assert new.fingerprint % 2**32 == binned.fingerprint % 2**32 == new.checksums.sum(dtype=np.uint32)
        total += new.fingerprint
    assert total % 2**32 == sum(shard.fingerprint for shard in old) % 2**32


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize("histograms", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
def test_representative_values_lie_in_their_bins(sparse, histograms, limit):
    x, schema = assorted(3000, 60, 1)
    cuts, bundling = plan(x, 700, schema, sparse=sparse)
    if not histograms:
        bundling = evaluation_bundling(cuts, bundling)
        x[::3] = np.random.default_rng(2).choice([np.nan, -3e38, -1, 2, 9999, 3e38], x[::3].shape)
    (block,) = split(x, sparse=sparse)
    found = np.full(x.shape, np.nan, np.float32)
    for rows, values in bin_block(block, cuts, bundling, histograms, limit).representative_batches():
        if isinstance(values, SparseRows):
            cells = np.repeat(np.arange(rows.start, rows.stop), np.diff(values.starts)) * x.shape[1] + values.features
            assert (np.diff(cells) > 0).all()
            found.flat[cells] = values.values
        else:
            found[rows] = values
    np.testing.assert_array_equal(expected_bins(found, cuts), expected_bins(x, cuts))


@pytest.mark.parametrize("kind", KINDS)
def test_representative_values_get_the_margins_of_the_rows(kind):
    binned, x, _ = binned_rows(kind)
    y = np.sin(np.nan_to_num(x, nan=0.3) @ np.cos(np.arange(x.shape[1])))
    model = db.train({"max_bin": 700 if kind == "wide" else 256}, as_matrix(kind, x, label=y), 5).model
    found, expected = np.zeros((2, 1, len(x)))
    add_margins(model, x, expected)
    for rows, values in binned.representative_batches():
        add_margins(model, values, found[:, rows])
    np.testing.assert_array_equal(found, expected)
