"""The contents of an `xgboost.DMatrix`, as arguments for ours."""

from typing import Any

import numpy as np

from distboost.data.sources.base import is_instance
from distboost.errors import DataError

_FLOAT_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


def is_xgboost_matrix(data: Any) -> bool:
    return is_instance(data, "xgboost.core", "DMatrix")


def unpack(matrix: Any) -> tuple[Any, dict[str, Any]]:
    """A copy of the rows, and the keywords of `set_info`."""
    if type(matrix).__name__.endswith("QuantileDMatrix"):
        raise DataError(
            f"An xgboost.{type(matrix).__name__} keeps only bins, not the values. Make a distboost.DMatrix of its data."
        )
    info = {field: values for field in _FLOAT_FIELDS if (values := matrix.get_float_info(field)).size}
    for field in info.keys() & {"label", "base_margin"}:
        info[field] = info[field].reshape(matrix.num_row(), -1)
    if (groups := matrix.get_group()).size:
        info["group"] = groups
    return _rows(matrix), info | {"feature_names": matrix.feature_names, "feature_types": matrix.feature_types}


def _rows(matrix: Any) -> Any:
    """XGBoost gives any rows as a sparse matrix. They are made dense if they were a table, or take no more room."""
    sparse = matrix.get_data()
    has_names = hasattr(matrix, "get_categories") and not matrix.get_categories().empty()  # from XGBoost 3.1 on
    if not has_names and 2 * sparse.nnz < sparse.shape[0] * sparse.shape[1]:
        return sparse
    entries, values = sparse.tocoo(copy=False), np.full(sparse.shape, np.nan, np.float32)
    values[entries.row, entries.col] = entries.data
    return _table(values, matrix.get_categories(export_to_arrow=True)) if has_names else values


def _table(values: np.ndarray, categories: Any) -> Any:
    import pyarrow as pa

    columns = {}
    for (name, levels), numbers in zip(categories.to_arrow(), values.T, strict=True):
        columns[name] = pa.array(numbers, from_pandas=True)
        if levels is not None:
            own_levels = pa.array(levels.to_pylist(), levels.type)  # XGBoost frees its arrays with `categories`
            columns[name] = pa.DictionaryArray.from_arrays(columns[name].cast(pa.int32()), own_levels)
    return pa.table(columns)
