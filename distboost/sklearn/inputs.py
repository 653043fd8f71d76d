"""The data arguments of `fit`: converting them to plain arrays, and grouping them by data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distboost.data.batch import on_host
from distboost.errors import DataError, ParameterError


@dataclass
class NamedArray:
    """A label array with its column names, which let a DMatrix detect the label among the features."""

    values: np.ndarray
    column_names: tuple[str, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def plain_array(values: Any, name: str) -> Any:
    """An array of numbers or of text, with no missing values.

    `np.asarray` alone would drop a mask, keep numbers as Python objects, and turn NaN among text into "nan".
    """
    if np.ma.is_masked(values):
        raise DataError(f"{name} has {np.ma.count_masked(values):,} masked values. Fill them, or leave their rows out.")
    array = np.asarray(on_host(values))
    if not array.ndim:  # such as None or a sparse matrix, which later checks name
        return values
    from_objects = array.dtype == object or (array.dtype.kind == "U" and isinstance(values, list | tuple))
    if not from_objects:
        return array
    items = np.asarray(values, object).ravel().tolist()
    if all(isinstance(item, str) for item in items):
        return array
    if any(isinstance(item, str) for item in items):
        other = next(item for item in items if not isinstance(item, str))
        raise DataError(f"{name} holds text, and also {other!r}. Correct such values, or leave their rows out.")
    numbers = np.array(items)
    try:
        numbers = numbers if numbers.dtype.kind in "biuf" else np.array(list(map(float, items)))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} has a value that is missing, or is neither a number nor text: {error}.") from None
    return numbers.reshape(array.shape)


class FitData(NamedTuple):
    """The training set or one evaluation set."""

    X: Any
    y: Any
    meta_info: dict[str, Any]  # weight, base_margin, group and qid, to be passed to DMatrix as keywords
    feature_weights: Any = None

    def is_same(self, other: "FitData") -> bool:
        """Whether one matrix can serve for both."""
        same_meta_info = all(value is other.meta_info[name] for name, value in self.meta_info.items())
        return self.X is other.X and self.y is other.y and same_meta_info


def evaluation_sets(pairs: Sequence[tuple[Any, Any]] | None, **lists: Sequence[Any] | None) -> list[FitData]:
    pairs = pairs or []
    for name, values in lists.items():
        if values is not None and len(values) != len(pairs):
            raise ParameterError(f"eval_set has {len(pairs)} sets, but their {name} was given for {len(values)}.")
    return [
        FitData(X, y, {name: None if values is None else values[index] for name, values in lists.items()})
        for index, (X, y) in enumerate(pairs)
    ]
