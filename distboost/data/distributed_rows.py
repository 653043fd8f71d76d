"""How code on the driver computes over rows that are spread across shards."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from distboost.data.batch import Targets

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class ScoredRows:
    """One shard's part of a data set with the model's margins: what objectives and metrics work on."""

    shard: int
    shard_count: int
    first_row: int  # the rows of the set in earlier shards
    targets: Targets
    margins: np.ndarray  # float64[outputs, rows]
    scratch: dict[Hashable, object] = field(default_factory=dict)  # used only through `cached_per_shard`
    on_driver: bool = False  # whether all shards are in the driver's process, so that sending it rows costs nothing

    def clear_scratch(self) -> None:
        self.scratch.clear()


def cached_per_shard(function: Function) -> Function:
    """Like `functools.cache` for `function(part, *args)`, whose result must not depend on the margins.

    The result is kept with the shard's rows. A shard that replaces a lost one computes it again.
    """

    @functools.wraps(function)
    def cached(part: ScoredRows, *args: Hashable) -> object:
        if (key := (function, *args)) not in part.scratch:
            part.scratch[key] = function(part, *args)
        return part.scratch[key]

    return cast(Function, cached)


class DistributedRows(Protocol):
    """A data set's shards, in row order. Some may be empty.

    Each call is one exchange with the workers. The functions are pickled, and run on several threads at once.
    """

    @property
    def rows(self) -> int: ...

    @property
    def shard_count(self) -> int: ...

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(part, *args)` for each shard's part."""

    def exchange(self, send: Callable[..., list[Any]], receive: Callable[..., Result], *args: Any) -> list[Result]:
        """Send messages from shard to shard, without passing them through the driver.

        `send(part, *args)` returns one message for each shard. Then `receive(part, messages, *args)` gets those that
        were addressed to its shard, in the order of their senders.
        """
