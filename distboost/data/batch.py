"""Decoded rows: the one form in which every source hands over its data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class SparseRows(NamedTuple):
    """Compressed rows. Within a row the features ascend and do not repeat. Missing values are absent, never NaN."""

    starts: np.ndarray  # int64[rows + 1], from 0
    features: np.ndarray  # int32[entries]
    values: np.ndarray  # float32[entries]


@dataclass(frozen=True)
class Targets:
    """All that belongs to rows apart from their features. Arrays are C-contiguous, with rows on the last axis."""

    rows: int
    label: np.ndarray | None = None  # float32[label columns, rows]
    weight: np.ndarray | None = None  # float32[rows]; a query's weight is repeated for each of its rows
    base_margin: np.ndarray | None = None  # float32[outputs, rows]
    lower_bound: np.ndarray | None = None  # float32[rows]
    upper_bound: np.ndarray | None = None  # float32[rows]
    query: np.ndarray | None = None  # int64[rows]: equal within a query, different between neighbouring queries

    @staticmethod
    def concatenate(parts: "list[Targets]") -> "Targets":
        arrays = {name: np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in parts[0].arrays()}
        return Targets(sum(part.rows for part in parts), **arrays)

    def take(self, rows: np.ndarray) -> "Targets":
        return Targets(len(rows), **{name: array.take(rows, axis=-1) for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. They may be a read-only view of the user's array."""

    first_row: int
    # Dense values are C-contiguous float32[rows, features]: finite or NaN for missing, with categories as codes.
    values: np.ndarray | SparseRows
    targets: Targets


class Block(Protocol):
    """A run of consecutive rows with whole queries, which any worker can read, and read again. It pickles."""

    @property
    def first_row(self) -> int: ...

    @property
    def rows(self) -> int: ...

    def batches(self) -> Iterator[Batch]:
        """The rows in order, a few megabytes at a time. A block with no rows yields one empty batch."""
