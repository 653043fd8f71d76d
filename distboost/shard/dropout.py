"""DART's margins: sums of weighted leaves on a grid so coarse that float64 adds and subtracts them without rounding.

A tree can therefore be taken out again exactly, and the sums depend on the model alone, not on how it came about.
"""

from typing import NamedTuple

import numpy as np

from distboost.shard.routing import Addend, add_addends
from distboost.shard.shard import Part, Shard


class Account(NamedTuple):
    start: np.ndarray  # the margins before any tree, in a shape that broadcasts to theirs
    # float64[2 * outputs, rows]. Even lines hold the trees that count now. During a round, odd lines hold the dropped
    # ones at their coming weights.
    sums: np.ndarray


def is_current(shard: Shard, rounds: int) -> bool:
    return shard.state.get("dropout rounds") == rounds


def rebuild(shard: Shard, start: np.ndarray, addends: list[Addend] | None, rounds: int) -> None:
    """Sum the whole model afresh, if `addends` are given. All addends here have two lines for each output."""
    if addends is not None:
        shard.state["dropout"] = [_open_account(part, start) for part in shard.parts]
    finish_round(shard, addends or [], rounds)


def drop(shard: Shard, addends: list[Addend], backup: bool) -> None:
    """Leave the training margins without the dropped trees."""
    _add(shard, addends, backup)
    start, sums = shard.state["dropout"][0]
    np.add(start, sums[::2], out=shard.training.margins)


def finish_round(shard: Shard, addends: list[Addend], rounds: int) -> None:
    _add(shard, addends, backup=False)
    for part, (start, sums) in zip(shard.parts, shard.state["dropout"], strict=True):
        sums[::2] += sums[1::2]
        sums[1::2] = 0
        np.add(start, sums[::2], out=part.margins)
    shard.end_round(rounds)
    shard.state["dropout rounds"] = rounds


def _add(shard: Shard, addends: list[Addend], backup: bool) -> None:
    shard.state["dropout rounds"] = None
    shard.begin_change(backup)
    for part, account in zip(shard.parts, shard.state["dropout"], strict=True):
        add_addends(part.holding, addends, account.sums)


def _open_account(part: Part, start: np.ndarray) -> Account:
    outputs, rows = part.margins.shape
    return Account(part.holding.binned.targets.start_margins(start), np.zeros((2 * outputs, rows)))
