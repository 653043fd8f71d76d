"""A list of objects with the same members, stored member by member, so that numpy works on all of them at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distboost.data.batch import starts_of
from distboost.errors import ModelError


def slices(data: Any, starts: np.ndarray, ends: np.ndarray) -> list[Any]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


@dataclass(frozen=True)
class Ragged:
    """Arrays of different lengths, laid end to end."""

    values: np.ndarray
    sizes: np.ndarray

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.sizes[:index].sum() :][: self.sizes[index]]

    def __iter__(self) -> Iterator[np.ndarray]:
        bounds = starts_of(self.sizes)
        return iter(
            slices(self.values, bounds[:-1], bounds[1:]) if len(self.values) else [self.values] * len(self.sizes)
        )


@dataclass(frozen=True)
class Columns:
    """Iterating gives the objects."""

    count: int
    members: "dict[str, list[Any] | Ragged | Columns]"

    @staticmethod
    def of(objects: "list[Any] | Columns") -> "Columns":
        """Anything but a dict counts as an object without members."""
        if isinstance(objects, Columns):
            return objects
        objects = [each if isinstance(each, dict) else {} for each in objects]
        keys = objects[0].keys()
        if any(each.keys() != keys for each in objects):
            raise ModelError("the objects of a list have different members")
        return Columns(len(objects), {key: [each[key] for each in objects] for key in keys})

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {key: column[index] for key, column in self.members.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*self.members.values(), strict=True) if self.members else [()] * self.count
        return (dict(zip(self.members, row, strict=False)) for row in rows)
