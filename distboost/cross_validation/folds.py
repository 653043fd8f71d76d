"""Splitting rows into folds. The folds are yielded one at a time and as masks, to save the driver's memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from distboost.data.batch import Block
from distboost.data.dataset import Dataset, describe
from distboost.data.matrix import DMatrix
from distboost.data.spec import option, option_given_as
from distboost.distributed.cluster import Cluster
from distboost.errors import DataError, ParameterError
from distboost.params.value_types import integer, parse_value
from distboost.workers import Workers

MAX_FOLDS = 100

# The training rows and the test rows of the input. Each is a mask, or row numbers if they repeat or are unsorted.
FoldSplit = tuple[np.ndarray, np.ndarray]


class FoldSplitter:
    def __init__(self, nfold: int, stratified: bool, shuffle: bool, seed: int, folds: Any) -> None:
        if not (folds is None or hasattr(folds, "split") or hasattr(folds, "__iter__")) or isinstance(folds, str):
            raise ParameterError(f"folds must be (train rows, test rows) pairs or a splitter, not {folds!r}.")
        self.count = parse_value("nfold", integer(2), nfold) if folds is None else 0
        self.seed = parse_value("seed", integer(0, 2**32 - 1), seed)
        self.stratified, self.shuffle, self.given = stratified, shuffle, folds

    def splits(self, matrix: DMatrix, dataset: Dataset) -> Iterator[FoldSplit]:
        if self.given is not None:
            return _given_splits(self.given, matrix, dataset)
        return _splits(self._assign(matrix, dataset), self.count)

    def _assign(self, matrix: DMatrix, dataset: Dataset) -> np.ndarray:
        """Each row's fold. numpy's legacy generator never changes, and gives the folds that XGBoost would."""
        queries, random = dataset.queries, np.random.RandomState(self.seed) if self.shuffle else None
        units, name = (dataset.rows, "rows") if queries is None else (len(queries.sizes), "queries")
        if units < self.count:
            raise DataError(f"{self.count} folds need as many {name}, but the data has {units}.")
        if self.stratified:
            if queries is not None:
                raise ParameterError("Stratified folds would cut queries apart. Leave out stratified (--stratified).")
            return self._assign_stratified(matrix.get_label(), random)
        order = np.arange(units, dtype=np.min_scalar_type(units))
        if random:
            random.shuffle(order)
        fold_of = np.empty(units, np.min_scalar_type(self.count))
        for fold, members in enumerate(np.array_split(order, self.count)):
            fold_of[members] = fold
        return fold_of if queries is None else queries.per_input_row(fold_of)

    def _assign_stratified(self, label: np.ndarray, random: np.random.RandomState | None) -> np.ndarray:
        """The classes, in order of appearance, are assigned to the folds round-robin, as in scikit-learn."""
        if label.ndim > 1 or not label.size or (label != np.floor(label)).any():
            raise DataError("Stratified folds need one label column of classes. Leave out stratified (--stratified).")
        order = label.argsort(kind="stable")
        classes = np.split(order, np.flatnonzero(np.diff(label[order])) + 1)
        fold_of, assigned = np.empty(len(label), np.min_scalar_type(self.count)), 0
        for members in sorted(classes, key=lambda members: members[0]):
            folds = np.sort((np.arange(assigned, assigned + len(members)) % self.count).astype(fold_of.dtype))
            if random:
                random.shuffle(folds)
            fold_of[members], assigned = folds, assigned + len(members)
        return fold_of


def in_training_order(mask: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Reorder a mask over the input rows to match the data set, in which each query's rows are adjacent."""
    return mask if dataset.queries is None or dataset.queries.order is None else mask[dataset.queries.order]


def _given_splits(given: Any, matrix: DMatrix, dataset: Dataset) -> Iterator[FoldSplit]:
    queries = dataset.queries
    if hasattr(given, "split"):
        label = matrix.get_label() if dataset.label_columns else np.zeros(dataset.rows)
        groups = {} if queries is None else {"groups": queries.per_input_row(np.arange(len(queries.sizes)))}
        given = given.split(X=label, y=label, **groups)
    number = -1
    for number, pair in enumerate(given):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ParameterError(f"Fold {number} is not a pair of training rows and test rows.")
        train = _checked_rows(pair[0], dataset, f"The training rows of fold {number}")
        yield train, _checked_rows(pair[1], dataset, f"The test rows of fold {number}")
    if number < 0:
        raise ParameterError("folds is empty. A generator of folds can be used only once.")


def _checked_rows(given: Any, dataset: Dataset, subject: str) -> np.ndarray:
    rows = np.asarray(given)
    if rows.dtype == np.bool_ and rows.shape == (dataset.rows,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= dataset.rows:
        raise ParameterError(f"{subject} must be one or more row numbers from 0 to {dataset.rows - 1}.")
    mask = np.zeros(dataset.rows, np.bool_)
    mask[rows] = True
    if dataset.queries is not None:
        taken = np.add.reduceat(in_training_order(mask, dataset), dataset.queries.starts[:-1], dtype=np.int64)
        if np.any((taken > 0) & (taken < dataset.queries.sizes)):
            raise DataError(f"{subject} hold part of a query. Split by query, as scikit-learn's GroupKFold does.")
    return mask if (rows[1:] > rows[:-1]).all() else rows


def folds_by_value(matrix: DMatrix, column: str, workers: Workers) -> Iterator[FoldSplit]:
    """A fold for each of the column's values."""
    fold_of, count = encode_column(matrix, column, workers, "--fold-column")
    if not 2 <= count <= MAX_FOLDS:
        raise DataError(f"--fold-column takes 2 to {MAX_FOLDS} values, but {column!r} has {count:,}. See --group-by.")
    return _splits(fold_of, count)


def group_folds(
    matrix: DMatrix, column: str, workers: Workers, nfold: int = 3, shuffle: bool = True, seed: int = 0
) -> Iterator[FoldSplit]:
    """Folds that keep rows with the same value in the column together."""
    group_of, groups = encode_column(matrix, column, workers, option("group_by"))
    if groups < nfold:
        raise DataError(f"{nfold} folds need as many groups, but {column!r} has {groups}.")
    order = np.random.RandomState(seed).permutation(groups) if shuffle else np.arange(groups)
    return _splits((order * nfold // groups)[group_of], nfold)


def _splits(fold_of: np.ndarray, count: int) -> Iterator[FoldSplit]:
    return ((fold_of != fold, fold_of == fold) for fold in range(count))


def encode_column(matrix: DMatrix, column: str, workers: Workers, named_by: str) -> tuple[np.ndarray, int]:
    """A code for each row's value, in order of first appearance, and the number of codes."""
    cluster = Cluster(workers)
    with option_given_as("keep", named_by), option_given_as("drop", named_by, [column]):
        dataset = describe(matrix, cluster.scan, labelled=False, carry=[column], verbatim=False)
    values = pa.chunked_array(cluster.scan(_read_column, dataset.blocks(cluster.shard_count)))
    encoded = values.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def _read_column(block: Block) -> pa.Array:
    columns = [batch.carried.column(0) for batch in block.batches() if batch.carried is not None]
    return pa.concat_arrays(
        [each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in columns]
    )
