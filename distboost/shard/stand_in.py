"""Stand-ins for shards: the same training rows, with gradients, a choice of rows and perhaps bins of their own.

A grower that is given them need not know how those were changed, and the round's true gradients stay as they are.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from distboost.shard.dispatch import Result, Shards
from distboost.shard.gradients import measure
from distboost.shard.shard import Shard
from distboost_actors import Worker


class StandIns(Shards):
    """A handle like the shards' own, whose functions get the stand-ins."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards.dispatcher, shards.key)
        shards.defer(_make_stand_in)

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return super().map(_on_stand_in, function, *args)

    def on_workers(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return super().on_workers(_on_stand_ins, function, *args)

    def defer(self, function: Callable[..., None], *args: Any) -> None:
        super().defer(_on_stand_in, function, *args)


def copy_gradients(shard: Shard, outputs: slice) -> None:
    stand_in_of(shard).gradients[outputs] = shard.gradients[outputs]


def copy_first_order(shard: Shard, outputs: slice) -> np.ndarray:
    """Copy the gradients with the rows' weights for hessians, which makes a least-squares fit of a Newton step.

    Returns `measure`.
    """
    copy_gradients(shard, outputs)
    gradients = stand_in_of(shard).gradients[outputs]
    gradients[..., 1] = row_weights(shard)
    return measure(gradients)


def row_weights(shard: Shard) -> np.ndarray:
    """float32[rows of the training part], with zeros outside the training set."""
    targets, mask = shard.training.holding.binned.targets, shard.selections[0].rows
    weights = np.ones(targets.rows, np.float32) if targets.weight is None else targets.weight
    return weights if mask is None else weights * mask


def stand_in_of(shard: Shard) -> Shard:
    return shard.state["stand-in"]


def _make_stand_in(shard: Shard) -> None:
    stand_in, part = copy.copy(shard), copy.copy(shard.training)
    part.holding = replace(part.holding, scratch={})
    stand_in.parts, stand_in.selections, stand_in.state = [part], shard.selections[:1], {}
    shard.state["stand-in"] = stand_in


def _on_stand_in(shard: Shard, function: Callable[..., Result], *args: Any) -> Result:
    return function(stand_in_of(shard), *args)


def _on_stand_ins(worker: Worker, shards: list[Shard], function: Callable[..., Result], *args: Any) -> Result:
    return function(worker, [stand_in_of(shard) for shard in shards], *args)
