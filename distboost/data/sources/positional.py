"""The schema of sources whose features are known by position alone: arrays, sparse matrices and LIBSVM files."""

import numpy as np

from distboost.data.request import Request, listed, option
from distboost.data.schema import Category, Schema
from distboost.errors import DataError, ParameterError


def positional_schema(request: Request, width: int, *, zeros_absent: bool = False) -> Schema:
    check_feature_lists(request, width)
    reference = request.reference
    if reference is None:
        return Schema(width, request.feature_names, request.feature_types, sparse=zeros_absent)
    if width != reference.feature_count:
        raise DataError(f"The data has {width:,} features, but the model has {reference.feature_count:,}.")
    if request.feature_names and reference.feature_names and request.feature_names != reference.feature_names:
        raise DataError(
            f"The features are named {listed(request.feature_names)}, "
            f"but the model's are {listed(reference.feature_names)}."
        )
    return reference


def check_feature_lists(request: Request, width: int) -> None:
    for keyword, values in (("feature_names", request.feature_names), ("feature_types", request.feature_types)):
        if values is not None and len(values) != width:
            raise DataError(f"{keyword} has {len(values):,} entries, but the data has {width:,} features.")


def integer_categories(request: Request) -> dict[int, tuple[Category, ...]]:
    """The reference's categories that numbers name, unless `feature_types` says that the numbers are codes."""
    if request.reference is None or "c" in (request.feature_types or ()):
        return {}
    return {
        index: names for index, names in request.reference.categories.items() if names and isinstance(names[0], int)
    }


def refuse_column_options(request: Request, what: str) -> None:
    if integer_categories(request):
        raise DataError(
            f"The model's categories are named by integers, which cannot be told from codes in {what}. "
            "Pass a table, or give feature_types with 'c' for the features that hold codes."
        )
    if used := request.column_options():
        raise ParameterError(f"{option(used[0])} picks columns of a table, and does not apply to {what}.")


def missing_marker(request: Request) -> np.float32 | None:
    """The value that means "missing" beside NaN. Values are compared with it as float32, as in XGBoost."""
    if request.missing is None or np.isnan(request.missing):
        return None
    with np.errstate(over="ignore"):
        return np.float32(request.missing)


def array_markers(schema: Schema, marker: np.float32 | None) -> np.ndarray | np.float32 | None:
    """For an array, which holds named categories as codes. Training's marker never stood for one of those."""
    if marker is None or marker != schema.missing or not schema.categories:
        return marker
    markers = np.full(schema.feature_count, marker)
    markers[[feature for feature, names in schema.categories.items() if 0 <= marker < len(names)]] = np.nan
    return markers
