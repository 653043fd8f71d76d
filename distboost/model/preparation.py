"""Rows as distboost decodes them, in the form that XGBoost reads in the same way from the model's file."""

import warnings
from typing import Any

import numpy as np

from distboost.data.batch import Batch, SparseRows
from distboost.data.dataset import describe
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.data.sources.base import is_instance, is_keyed
from distboost.data.spec import listed
from distboost.errors import require
from distboost.model.value_codes import stored_schema, values_in_file


def prepare(schema: Schema, data: Any) -> Any:
    """A pandas frame of the model's features. Sparse rows stay sparse, as a CSR matrix."""
    if is_keyed(data):
        from distboost.data.decoding.records import unambiguous  # imports pyarrow

        data = unambiguous(data, schema)
    dataset = describe(data if isinstance(data, DMatrix) else DMatrix.borrowing(data), reference=schema, labelled=False)
    if dataset.margin_columns:
        source = f"column {listed(schema.margin_names)}" if schema.margin_names else "matrix's"
        warnings.warn(
            f"A base margin is not a feature, so the prepared rows lack it. Give XGBoost the {source} base_margin.",
            stacklevel=3,
        )
    values = Batch.concatenate(list(dataset.block(0, dataset.rows).decoded())).values
    if isinstance(values, SparseRows):
        sparse = require("scipy.sparse", purpose="Preparing sparse rows")
        return sparse.csr_matrix(values[::-1], shape=(dataset.rows, schema.feature_count))
    return _frame(schema, values, data.index if is_instance(data, "pandas", "DataFrame", "Series") else None)


def _frame(schema: Schema, values: np.ndarray, index: Any) -> Any:
    pd = require("pandas", purpose="Booster.prepare")
    stored = stored_schema(schema)
    for feature, numbers in values_in_file(schema).items():
        values[:, feature] = np.array([*numbers, np.nan], np.float32)[_codes(values[:, feature], len(numbers))]
    frame = pd.DataFrame(values, index, stored.feature_names and list(stored.feature_names), copy=False)
    for feature, names in stored.categories.items():
        if names:
            levels = pd.Index(names, dtype=level_type(stored, feature))
            frame.isetitem(feature, pd.Categorical.from_codes(_codes(values[:, feature], len(names)), levels))
    return frame


def level_type(schema: Schema, feature: int) -> str:
    """XGBoost refuses a category column whose levels have another type than those in the file."""
    names: tuple[Any, ...] = schema.categories[feature]
    if isinstance(names[0], str):
        return "str"
    return "uint64" if max(names) >= 2**63 else schema.category_types.get(feature, "int64")


def _codes(column: np.ndarray, count: int) -> np.ndarray:
    """-1 where the value is missing."""
    return np.where((column >= 0) & (column < count), column, -1).astype(np.int32)
