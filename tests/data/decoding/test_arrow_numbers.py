import numpy as np
import pyarrow as pa
import pytest

from distboost.data.decoding.arrow_numbers import convert_columns, largest_magnitudes
from tests.guards import guarded

pytestmark = pytest.mark.kernel

TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8"]
ROWS = 203


def columns_of_every_type():
    rng, columns = np.random.default_rng(0), []
    for name in TYPES:
        small = rng.integers(-9, 9, ROWS).astype(name)
        extreme = small.copy()
        if name[0] == "f":
            extreme[20:25] = np.nan, -np.inf, np.finfo(name).max, 0.1, -0.0
        else:
            extreme[20:22] = np.iinfo(name).min, np.iinfo(name).max
        nulls = (rng.random(ROWS) < 0.3) | (np.arange(ROWS) < 25)
        columns += [
            pa.array(small),
            pa.array(extreme),
            pa.array(extreme, mask=nulls),
            pa.nulls(ROWS, pa.type_for_alias(name)),
        ]
    return columns + [pa.array(np.full(ROWS, edge)) for edge in (2**31 - 1, 2**31, -(2**31), -(2**31) - 1)]


@pytest.mark.parametrize(("start", "rows"), [(0, ROWS), (13, 150), (21, 1)])
@pytest.mark.parametrize("missing", [np.nan, 3, -np.inf])
def test_columns_get_the_values_that_numpy_gives(start, rows, missing):
    arrays = columns_of_every_type()
    batch = pa.record_batch(arrays, list(map(str, range(len(arrays))))).slice(start, rows)
    with np.errstate(over="ignore"):
        expected = np.array([column.to_numpy(False).astype(np.float32) for column in batch.columns])
    expected[expected == missing] = np.nan
    order = np.random.default_rng(0).permutation(len(arrays))
    columns = np.array([(place, arrays[place].type.id, row) for row, place in enumerate(order)])
    with guarded(expected.shape, np.float32) as target:
        convert_columns(batch, columns, np.float32(missing), target)
        np.testing.assert_array_equal(target, expected[order])
    magnitudes = np.fmax.reduce(np.abs(expected[order]), axis=1, initial=0)
    np.testing.assert_array_equal(largest_magnitudes(batch, columns, np.float32(missing)), magnitudes)


@pytest.mark.parametrize("shape", [(1, 2), (0, 3)])
def test_a_target_that_does_not_fit_is_refused(shape):
    batch, columns = pa.record_batch({"x": [1, 2, 3]}), np.array([[0, pa.int64().id, 0]])
    with pytest.raises(ValueError, match="does not fit"):
        convert_columns(batch, columns, np.float32(np.nan), np.empty(shape, np.float32))
