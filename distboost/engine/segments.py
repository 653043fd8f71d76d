"""Segments: the rows that have the same values in some columns. Each is measured where its rows are."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distboost.data.batch import starts_of
from distboost.data.category_names import canonical, number_of
from distboost.data.decoding.values import to_names
from distboost.data.spec import listed, option, quoted
from distboost.errors import DataError

MAX_SEGMENTS = 1000
BY_OPTION = "by= (--by)"  # `option` would name the `by` of a holdout

SegmentKey = tuple[str | None, ...]  # a value for each column, as text; None where it is missing


class SegmentIndex:
    """Which of one shard's rows are in which segment."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self._codes: dict[SegmentKey, int] = {}
        self._by_batch: list[np.ndarray] = []

    def add(self, batch: pa.RecordBatch) -> None:
        """The next rows' values in the columns."""
        self.columns = batch.schema.names
        keys: list[SegmentKey] = [()]
        places = np.zeros(len(batch), np.int64)
        for column, array in zip(self.columns, batch.columns, strict=True):
            names, indices = _names(array, column)
            pairs, places = np.unique(places * len(names) + indices.astype(np.int64), return_inverse=True)
            keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
        codes = [self._codes.setdefault(key, len(self._codes)) for key in keys]
        check_segment_count(len(self._codes), self.columns)
        self._by_batch.append(np.array(codes, np.int16)[places])

    def sorted_rows(self) -> dict[SegmentKey, np.ndarray]:
        """Each segment's rows, in ascending order."""
        codes = np.concatenate(self._by_batch)
        order, starts = codes.argsort(kind="stable"), starts_of(np.bincount(codes, minlength=len(self._codes)))
        return {key: order[starts[code] : starts[code + 1]] for key, code in self._codes.items()}


def _names(array: pa.Array, column: str) -> tuple[list[str | None], np.ndarray]:
    if pa.types.is_nested(array.type):
        raise DataError(f"{BY_OPTION} needs single values, but the column {quoted(column)} holds {array.type}.")
    names, indices = to_names(array, column)
    spell = canonical if pa.types.is_temporal(array.type) else str
    return [spell(name) if name else None for name in names], indices


def check_segment_count(count: int, columns: Sequence[str]) -> None:
    if count > MAX_SEGMENTS:
        raise DataError(
            f"{BY_OPTION} makes more than {MAX_SEGMENTS:,} segments of {listed(columns)}, which is the limit. "
            f"Choose a column with fewer values, or keep some of them with {option('filters')}."
        )


def in_order(by_shard: Sequence[Counter[SegmentKey]]) -> list[SegmentKey]:
    """The segments of all shards. Numbers come first, by value, then text, and then the missing value."""
    return sorted(set().union(*by_shard), key=lambda key: [_rank(name) for name in key])


def _rank(name: str | None) -> tuple[int, float, str]:
    if name is None:
        return 2, 0, ""
    number = number_of(name)
    return (1, 0, name) if number is None or number != number else (0, number, name)
