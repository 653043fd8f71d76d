"""Rows as distboost decodes them, in the form that XGBoost reads in the same way from the model's file."""

import warnings
from typing import Any

import numpy as np

from distboost.data.batch import Batch, SparseRows
from distboost.data.dataset import describe
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.data.sources.base import is_instance, is_keyed
from distboost.errors import require
from distboost.model.value_codes import stored_schema, values_in_file


def prepare(schema: Schema, data: Any) -> Any:
    """A pandas frame of the model's features. Sparse rows stay sparse, as a CSR matrix."""
    if is_keyed(data):
        from distboost.data.decoding.records import unambiguous  # imports pyarrow

        data = unambiguous(data, schema)
    dataset = describe(data if isinstance(data, DMatrix) else DMatrix.borrowing(data), reference=schema, labelled=False)
    if dataset.margin_columns:
        warnings.warn(
            "The data has a base margin, which the prepared rows lack. Give it to XGBoost as base_margin.", stacklevel=3
        )
    values = Batch.concatenate(list(dataset.block(0, dataset.rows).decoded())).values
    if isinstance(values, SparseRows):
        sparse = require("scipy.sparse", purpose="Preparing sparse rows")
        return sparse.csr_matrix(
            (values.values, values.features, values.starts), shape=(dataset.rows, schema.feature_count)
        )
    return _frame(schema, values, data.index if is_instance(data, "pandas", "DataFrame", "Series") else None)


def _frame(schema: Schema, values: np.ndarray, index: Any) -> Any:
    pd = require("pandas", purpose="Booster.prepare")
    stored = stored_schema(schema)
    for feature, numbers in values_in_file(schema).items():
        values[:, feature] = np.array([*numbers, np.nan], np.float32)[_codes(values[:, feature])]
    frame = pd.DataFrame(values, index, stored.feature_names and list(stored.feature_names), copy=False)
    for feature, names in stored.categories.items():
        column = values[:, feature]
        # An array may hold codes that no category has. They are not missing, so they can only stay numbers.
        if names and not ((column < 0) | (column >= len(names))).any():
            levels = pd.Index(names, dtype=level_type(stored, feature))
            frame.isetitem(feature, pd.Categorical.from_codes(_codes(column), levels))
    return frame


def level_type(schema: Schema, feature: int) -> str | None:
    """XGBoost refuses a category column whose levels have another type than those in the file."""
    names: tuple[Any, ...] = schema.categories.get(feature, ())
    if not names:
        return None
    if isinstance(names[0], str):
        return "str"
    return "uint64" if max(names) >= 2**63 else schema.category_types.get(feature, "int64")


def _codes(column: np.ndarray) -> np.ndarray:
    return np.nan_to_num(column, nan=-1).astype(np.int32)
