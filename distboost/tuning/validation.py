"""Choosing the rows that trials are trained and scored on."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distboost.cross_validation.folds import FoldSplitter, encode_column, in_training_order
from distboost.data.dataset import Dataset
from distboost.data.matrix import DMatrix
from distboost.data.selection import holdout_draws, latest_rows
from distboost.data.spec import ColumnKey, option, option_given_as
from distboost.distributed.loading import Fold
from distboost.errors import DataError, ParameterError, counted
from distboost.numerics.randomness import Purpose, stream, uniform_draws
from distboost.params.value_types import PROPER_FRACTION, integer, parse_value
from distboost.workers import Workers

FOLDS = 4
MOST_FOLDED_ROWS = 100_000  # with more, one holdout tells trials apart well enough
HOLDOUT = 0.2
MOST_SAMPLED_ROWS = 1_000_000  # for a trial to train on, and to be scored on
_FORWARD_SHARE = 0.5  # of the rows, the latest, that forward-only folds test


class Validation(NamedTuple):
    folds: list[Fold | None]  # None stands for all of the training data, scored on the given evaluation set
    description: str
    training_share: float  # of the rows that a trial trains on


@dataclass
class ValidationOptions:
    """The arguments of `tune` that say how trials are scored."""

    evaluation_set: str | None
    folds: Any
    nfold: int | None
    valid_fraction: float | None
    valid_by: ColumnKey | None
    group_by: str | None

    def __post_init__(self) -> None:
        names = {"evaluation_set": "evals (--eval)", "folds": "folds (--fold-column)"}
        given = [name for name, value in vars(self).items() if value is not None]
        for exclusive in (["nfold", "valid_fraction"], ["valid_by", "group_by"], given * bool(names.keys() & given)):
            if len(both := [names.get(name) or option(name) for name in exclusive if name in given]) > 1:
                raise ParameterError(f"{both[0]} and {both[1]} both say how to score the trials: give only one.")
        if self.nfold is not None:
            self.nfold = parse_value("nfold", integer(2, 100), self.nfold)
        if self.valid_fraction is not None:
            self.valid_fraction = parse_value("valid_fraction", PROPER_FRACTION, self.valid_fraction)

    def plan(self, matrix: DMatrix, dataset: Dataset, classes: np.ndarray | None, workers: Workers) -> Validation:
        """`classes` has each row's, if the label holds classes and the data has no queries."""
        if self.evaluation_set is not None:
            return Validation([None], f"the evaluation set {self.evaluation_set!r}", 1.0)
        fraction = self.valid_fraction or (HOLDOUT if self.nfold is None and dataset.rows > MOST_FOLDED_ROWS else None)
        count, given = self.nfold or FOLDS, self.folds
        if given is not None:
            description = "the given folds"
        elif self.valid_by is not None:
            with option_given_as("by", option("valid_by")):
                given, description = _split_by_time(matrix, dataset, self.valid_by, count, fraction)
        else:
            given, description = _split_at_random(self._units(matrix, dataset, workers), classes, count, fraction)
        splits = FoldSplitter(2, False, False, 0, given).splits(matrix, dataset)  # which checks that queries are whole
        folds = [Fold(*(in_training_order(_as_mask(rows, dataset), dataset) for rows in split)) for split in splits]
        if self.folds is None and max(map(np.count_nonzero, folds[-1])) > MOST_SAMPLED_ROWS:
            folds = [Fold(*(_sample(mask, dataset) for mask in fold)) for fold in folds]
            description += f", with samples of up to {MOST_SAMPLED_ROWS:,} rows"
        share = sum(np.count_nonzero(fold.train_rows) for fold in folds) / len(folds) / dataset.rows
        return Validation([*folds], description, share)

    def _units(self, matrix: DMatrix, dataset: Dataset, workers: Workers) -> "_Units":
        if self.group_by is not None:
            codes = encode_column(matrix, self.group_by, workers, option("group_by"))
            return _Units(*codes, f"groups of {self.group_by!r}")
        if dataset.queries is None:
            return _Units(None, dataset.rows, "rows")
        count = len(dataset.queries.sizes)
        return _Units(dataset.queries.per_input_row(np.arange(count)), count, "queries")


class _Units(NamedTuple):
    """What stays together in a split."""

    of_row: np.ndarray | None  # None if they are the rows
    size: int
    name: str


def _split_at_random(
    units: _Units, classes: np.ndarray | None, count: int, fraction: float | None
) -> tuple[list[tuple[np.ndarray, np.ndarray]], str]:
    """The units are shuffled, and dealt to the folds class by class."""
    if units.size < (2 if fraction else count):
        raise DataError(f"There are too few {units.name} to tune on: {units.size}.")
    draws, is_stratified = holdout_draws(np.arange(units.size)), classes is not None and units.of_row is None
    if fraction:
        tests = [draws < np.clip(fraction, np.nextafter(draws.min(), 1), draws.max())]
        description = f"a random {fraction:.0%} of the {units.name}"
    else:
        fold_of = np.empty(units.size, np.uint8)
        keys: Any = (draws, classes) if is_stratified else (draws,)
        fold_of[np.lexsort(keys)] = np.arange(units.size) % count
        tests = [fold_of == fold for fold in range(count)]
        description = f"{count} {'stratified ' * is_stratified}folds of the {units.name}"
    tests = [test if units.of_row is None else test[units.of_row] for test in tests]
    return [(~test, test) for test in tests], description


def _split_by_time(
    matrix: DMatrix, dataset: Dataset, column: ColumnKey, count: int, fraction: float | None
) -> tuple[list[tuple[np.ndarray, np.ndarray]], str]:
    """Each fold trains only on rows that are earlier than those it tests. Equal times stay together."""
    times = matrix.times(column)
    shares = [fraction] if fraction else [_FORWARD_SHARE * (count - fold) / count for fold in range(count)]
    later = [*(latest_rows(times, share, dataset.queries, column) for share in shares), np.zeros(dataset.rows, bool)]
    splits = [(~own, own & ~beyond) for own, beyond in pairwise(later) if (own & ~beyond).any()]
    kind = f"the latest {fraction:.0%} of the rows" if fraction else counted(len(splits), "forward-only fold")
    return splits, f"{kind} by {column!r}"


def _as_mask(rows: np.ndarray, dataset: Dataset) -> np.ndarray:
    return rows if rows.dtype == np.bool_ else np.bincount(rows, minlength=dataset.rows) > 0


def _sample(mask: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Of whole queries."""
    queries, rate = dataset.queries, MOST_SAMPLED_ROWS / np.count_nonzero(mask)
    drawn = uniform_draws(stream(Purpose.TUNING), dataset.rows if queries is None else len(queries.sizes)) < rate
    return mask & (drawn if queries is None else np.repeat(drawn, queries.sizes))
