"""A shard: one thread's share of the rows. All of it can be rebuilt, to the bit, from the data and the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from distboost.data.distributed_rows import ScoredRows
from distboost.distributed.binned_shard import BinnedShard
from distboost.distributed.cluster import Cluster, Ref, brief
from distboost.distributed.raw_values import read_rows
from distboost.jit import kernel
from distboost.model.model import Model
from distboost.model.predictor import add_margins
from distboost_actors import Worker

Result = TypeVar("Result")


class Margins:
    """One model's margins for the rows of a binned shard."""

    def __init__(self, binned: BinnedShard, outputs: int) -> None:
        self.binned = binned
        self.values = binned.budget.zeros((outputs, binned.block.rows), np.float64)
        self.rounds: int | None = None  # how many rounds the values hold; None in the middle of a round
        self.download: Callable[[np.ndarray], None] | None = None  # set while a GPU has newer values
        self._backup: tuple[int, np.ndarray] | None = None
        self._spare: np.ndarray | None = None  # the backups' memory, since a new array's pages take long to map

    def fetch(self) -> None:
        """Bring the values up to date from the GPU, if it has newer ones."""
        if self.download is not None:
            self.download(self.values)
            self.download = None

    def begin_change(self, backup: bool) -> None:
        """With `backup`, an unfinished round can be rolled back without reading the rows again."""
        if backup and self.rounds is not None:
            if self._spare is None:
                self._spare = self.binned.budget.copy(self.values)
            else:
                self._backup, self._spare[:] = None, self.values
            self._backup = self.rounds, self._spare
        self.rounds = None

    def end_round(self, rounds: int) -> None:
        self.rounds, self._backup = rounds, None

    def roll_back(self, rounds: int) -> None:
        """Go back to the values after this many rounds, if there is a backup of them."""
        if self._backup is not None and self._backup[0] == rounds:
            self.values[:] = self._backup[1]
            self.end_round(rounds)

    def reset(self, start: np.ndarray) -> None:
        self.rounds = self.download = None
        self.values[:] = self.binned.targets.start_margins(start)

    def add_model(self, model: Model, on_bins: bool) -> None:
        """Add the whole model. That takes the raw values, unless all its thresholds are among the cuts."""
        for rows, values in self.binned.representative_batches() if on_bins else read_rows(self.binned):
            add_margins(model, values, self.values[:, rows])


class RowSubset(NamedTuple):
    """The rows that a shard has of a training or evaluation set."""

    dataset: int  # the index into `Shard.margins`
    first_row: int  # the rows of the set in earlier shards
    mask: np.ndarray | None = None  # bool[rows of the binned shard], for a fold


class Shard:
    """What one thread has of a run. The first data set, and the first subset, are those that are trained on."""

    def __init__(self, index: int, count: int, subsets: list[RowSubset], outputs: int, *datasets: BinnedShard) -> None:
        self.margins = [Margins(binned, outputs) for binned in datasets]
        self.subsets = subsets
        self.training, self.mask = self.margins[0], subsets[0].mask
        # float32[outputs, rows, 2] of gradients and hessians. Rows outside the training set have zeros.
        self.gradients = datasets[0].gradient_buffer(outputs)
        self._scored = []
        for dataset, first_row, mask in subsets:
            targets = datasets[dataset].targets
            if mask is not None:
                targets = targets.take(np.flatnonzero(mask))
                datasets[dataset].budget.count(mask, *targets.arrays().values())
            self._scored.append(ScoredRows(index, count, first_row, targets, self.margins[dataset].values))

    def renumber(self, index: int, count: int) -> None:
        """Other shards have changed, and with them anything that objectives and metrics have kept about them."""
        self._scored = [replace(rows, shard=index, shard_count=count, scratch={}) for rows in self._scored]

    @brief
    def note_on_driver(self) -> None:
        for rows in self._scored:
            rows.on_driver = True

    def fetch_scored(self, subset: int) -> ScoredRows:
        """A subset's targets and current margins."""
        dataset, _, mask = self.subsets[subset]
        margins, whole = self.margins[dataset], self._scored[subset]
        margins.fetch()
        if mask is None:
            return whole
        chosen = np.empty((len(margins.values), whole.targets.rows))
        _compress(margins.values, mask, chosen)
        return replace(whole, margins=chosen)

    def scored_at(self, subset: int, start: np.ndarray) -> ScoredRows:
        """A subset's targets, with the margins of a model that has no rounds yet."""
        rows = self._scored[subset]
        margins = np.empty((len(start), rows.targets.rows))
        margins[:] = rows.targets.start_margins(start)
        return replace(rows, margins=margins, scratch={})

    def fetch_margins(self) -> None:
        for margins in self.margins:
            margins.fetch()

    def row_weights(self) -> np.ndarray:
        """float32[rows of the training data], with zeros outside the training set."""
        targets = self.training.binned.targets
        weights = np.ones(targets.rows, np.float32) if targets.weight is None else targets.weight
        return weights if self.mask is None else weights * self.mask

    def begin_change(self, backup: bool) -> None:
        for margins in self.margins:
            margins.begin_change(backup)

    @brief
    def end_round(self, rounds: int) -> None:
        for margins in self.margins:
            margins.end_round(rounds)

    def roll_back(self, rounds: int) -> bool:
        """Undo an unfinished round where that is possible. Returns whether all margins now hold `rounds` rounds."""
        for margins in self.margins:
            margins.roll_back(rounds)
        return all(margins.rounds == rounds for margins in self.margins)

    def rebuild(self, model: Model | None, on_bins: bool) -> None:
        for margins in self.margins:
            if model is not None and margins.rounds != model.rounds:
                margins.reset(model.start_margins())
                if model.trees or model.linear_weights is not None:
                    margins.add_model(model, on_bins)
                margins.end_round(model.rounds)


@kernel
def _compress(values: np.ndarray, mask: np.ndarray, chosen: np.ndarray) -> None:
    for output in range(len(values)):
        row = taken = np.uint64(0)
        while taken < np.uint64(chosen.shape[1]):  # with no branch on the mask: a later row overwrites one that is out
            chosen[output, taken] = values[output, row]
            row, taken = row + np.uint64(1), taken + np.uint64(mask[row])


class TreeInput:
    """What a shard's next tree is grown from.

    By default these are the shard's own bins, gradients and training rows. `approx` puts other bins in their place,
    MART other gradients, and gradient-based sampling other gradients and another mask.
    """

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.binned, self.gradients, self.mask = shard.training.binned, shard.gradients, shard.mask

    def detach_gradients(self) -> None:
        """Use a buffer of its own from now on, so that writing to it leaves the round's gradients as they are."""
        self.gradients = self.binned.budget.zeros(self.shard.gradients.shape, np.float32)


class HasScoredRows(Protocol):
    def fetch_scored(self, subset: int) -> ScoredRows: ...


@dataclass
class ShardedRows:
    """One of a run's sets as objectives and metrics see it: the implementation of `DistributedRows`."""

    cluster: Cluster
    ref: Ref[Any]  # of objects that are `HasScoredRows`
    subset: int
    rows: int

    @property
    def shard_count(self) -> int:
        return self.cluster.shard_count

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self.cluster.map(self.ref, _on_scored_rows, self.subset, function, args)

    def gather_margins(self) -> np.ndarray:
        return np.concatenate(self.map(margins_of), axis=1)

    def exchange(self, send: Callable[..., list[Any]], receive: Callable[..., Result], *args: Any) -> list[Result]:
        cluster, placement = self.cluster, self.cluster.placement.shards
        return cluster.in_shard_order(
            cluster.map_workers(self.ref, _all_to_all, placement, self.subset, send, receive, args)
        )


class ConstantRows:
    """A shard's part of one set, with the margins that a model has before its first round. It is `HasScoredRows`."""

    def __init__(self, shard: Shard, subset: int, start: np.ndarray) -> None:
        self._rows = shard.scored_at(subset, start)

    def fetch_scored(self, subset: int) -> ScoredRows:
        return self._rows


def margins_of(part: ScoredRows) -> np.ndarray:
    return part.margins


def _on_scored_rows(
    shard: HasScoredRows, subset: int, function: Callable[..., Result], args: tuple[Any, ...]
) -> Result:
    return function(shard.fetch_scored(subset), *args)


def _all_to_all(
    worker: Worker,
    shards: list[HasScoredRows],
    placement: list[list[int]],
    subset: int,
    send: Callable[..., list[Any]],
    receive: Callable[..., Result],
    args: tuple[Any, ...],
) -> list[Result]:
    scored = [shard.fetch_scored(subset) for shard in shards]
    sent = dict(zip(placement[worker.rank], worker.pool.map(lambda rows: send(rows, *args), scored), strict=True))
    by_rank = [{sender: [messages[to] for to in held] for sender, messages in sent.items()} for held in placement]
    arrived = {sender: messages for part in worker.all_to_all(by_rank) for sender, messages in part.items()}

    def deliver(thread: int) -> Result:
        return receive(scored[thread], [arrived[sender][thread] for sender in sorted(arrived)], *args)

    return worker.pool.map(deliver, range(len(scored)))
