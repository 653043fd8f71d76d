"""Reading a matrix as workers would, and comparing what comes out."""

import pickle

import numpy as np

from distboost.data.batch import Batch, SparseRows
from distboost.data.dataset import describe


def decode(dataset, blocks=3):
    """All rows as one batch, from blocks that have been through a pickle."""
    batches, row = [], 0
    for block in dataset.blocks(blocks):
        assert block.first_row == row
        for batch in pickle.loads(pickle.dumps(block)).batches():
            assert batch.first_row == row
            arrays = [*(batch.values if dataset.sparse else [batch.values]), *batch.targets.arrays().values()]
            assert all(array.flags.c_contiguous for array in arrays)
            row += batch.targets.rows
            batches.append(batch)
        assert row == block.first_row + block.rows
    assert row == dataset.rows
    return Batch.concatenate(batches)


def read(matrix, reference=None, blocks=3, **options):
    """The schema, the features as a dense array, and the targets."""
    dataset = describe(matrix, reference=reference, **options)
    batch = decode(dataset, blocks)
    return dataset.schema, dense(batch.values, dataset.schema.feature_count), batch.targets


def dense(values, width):
    if not isinstance(values, SparseRows):
        assert values.dtype == np.float32
        return values
    assert [array.dtype for array in values] == [np.int64, np.int32, np.float32]
    assert not np.isnan(values.values).any()
    result = np.full((len(values.starts) - 1, width), np.nan, np.float32)
    result[np.repeat(np.arange(len(result)), np.diff(values.starts)), values.features] = values.values
    return result


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected, np.float32), strict=True)


def assert_same_rows(found, expected):
    """Of two results of `read`."""
    assert found[0] == expected[0]
    assert_equal(found[1], expected[1])
    assert found[2].arrays().keys() == expected[2].arrays().keys()
    for role, array in found[2].arrays().items():
        np.testing.assert_array_equal(array, expected[2].arrays()[role], strict=True)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
