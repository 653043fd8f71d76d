"""The data arguments of `fit`, gathered by the set that they belong to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from distboost.errors import ParameterError


class Rows(NamedTuple):
    X: Any
    y: Any
    extras: dict[str, Any]  # by DMatrix's keywords
    feature_weights: Any = None

    def is_same(self, other: "Rows") -> bool:
        """Whether one matrix can serve for both."""
        same_extras = all(value is other.extras[name] for name, value in self.extras.items())
        return self.X is other.X and self.y is other.y and same_extras


def evaluation_sets(pairs: Sequence[tuple[Any, Any]] | None, **lists: Sequence[Any] | None) -> list[Rows]:
    pairs = pairs or []
    for name, values in lists.items():
        if values is not None and len(values) != len(pairs):
            raise ParameterError(f"eval_set has {len(pairs)} sets, but their {name} was given for {len(values)}.")
    return [
        Rows(X, y, {name: None if values is None else values[index] for name, values in lists.items()})
        for index, (X, y) in enumerate(pairs)
    ]
