"""A run's shards: making them from loaded data, and bringing their margins into line with the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distboost.data.matrix import DMatrix
from distboost.engine.loading import Loaded, holdings
from distboost.model.model import Model
from distboost.shard.dispatch import Key, Shards
from distboost.shard.shard import Part, Selection, Shard
from distboost_actors import Worker


class Fold(NamedTuple):
    """Masks over the rows of the training data."""

    train_rows: np.ndarray
    test_rows: np.ndarray


@dataclass
class RowSet:
    """Rows that are trained on or evaluated."""

    matrix: DMatrix
    loaded: Loaded
    mask: np.ndarray | None = None  # bool[rows of the data], if only some count

    @property
    def rows(self) -> int:
        return self.loaded.dataset.rows if self.mask is None else int(np.count_nonzero(self.mask))

    def select(self, part: int) -> list[Selection]:
        """Its rows in each shard."""
        if self.mask is None:
            return [Selection(part, block.first_row) for block in self.loaded.blocks]
        masks = [self.mask[block.first_row : block.first_row + block.rows] for block in self.loaded.blocks]
        firsts = np.cumsum([0, *map(np.count_nonzero, masks)]).tolist()
        return [Selection(part, first, mask) for first, mask in zip(firsts, masks, strict=False)]

    def locate(self, row: int) -> str:
        return self.loaded.dataset.locate(row if self.mask is None else int(np.flatnonzero(self.mask)[row]))


def make_shards(shards: Shards, sets: Sequence[RowSet], outputs: int) -> None:
    """Give each worker whichever of its shards it lacks."""
    dispatcher, data = shards.dispatcher, list(dict.fromkeys(rows.loaded for rows in sets))
    selections = list(zip(*(rows.select(data.index(rows.loaded)) for rows in sets), strict=True))
    shared = shards.key, [loaded.key for loaded in data], outputs, dispatcher.shard_count
    each = [(*shared, [(index, selections[index]) for index in indices]) for indices in dispatcher.placement]
    dispatcher.group.call_each(_make_shards, each)


def restore_margins(shards: Shards, model: Model) -> None:
    # A model can be large, so it goes only to the shards that need it.
    current = shards.map(_holds, model.rounds)
    if not all(current):
        shards.map_each(_rebuild, [(None if is_current else model,) for is_current in current])


def _make_shards(
    worker: Worker, key: Key, data: list[Key], outputs: int, count: int, wanted: list[tuple[int, Sequence[Selection]]]
) -> None:
    shards = worker.state.setdefault(key, [])
    for index, selections in wanted[len(shards) :]:
        parts = [Part(holdings(worker, data_key)[len(shards)], outputs) for data_key in data]
        shards.append(Shard(index, count, parts, list(selections)))


def _holds(shard: Shard, rounds: int) -> bool:
    return all(part.holds(rounds) for part in shard.parts)


def _rebuild(shard: Shard, model: Model | None) -> None:
    for part in shard.parts:
        if model is not None and not part.holds(model.rounds):
            part.reset(model.start_margins())
            if model.trees or model.linear_weights is not None:
                part.add_model(model)
            part.end_round(model.rounds)
