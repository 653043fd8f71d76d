"""A batch's feature values, dense or sparse."""

import numpy as np

from distboost.data.batch import SparseRows
from distboost.errors import DataError

Values = np.ndarray | SparseRows


def row_count(values: Values) -> int:
    return len(values.starts) - 1 if isinstance(values, SparseRows) else len(values)


def take_rows(values: Values, first: int, last: int) -> Values:
    if not isinstance(values, SparseRows):
        return values[first:last]
    starts = values.starts[first : last + 1]
    return SparseRows(
        starts - starts[0], values.features[starts[0] : starts[-1]], values.values[starts[0] : starts[-1]]
    )


def check_width(values: Values, feature_count: int) -> None:
    """The kernels index by feature without checks."""
    if isinstance(values, SparseRows):
        width = max(feature_count, int(values.features.max(initial=-1)) + 1)
    else:
        width = values.shape[1]
    if width != feature_count:
        raise DataError(f"The data has {width:,} features, but the model has {feature_count:,}.")


def frozen(values: Values) -> Values:
    """Read-only views. Arrays that can be written to are another type, for which kernels would be compiled again."""
    return SparseRows(*map(_read_only, values)) if isinstance(values, SparseRows) else _read_only(values)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.setflags(write=False)
    return view
