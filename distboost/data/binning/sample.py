"""The sample that quantiles are taken from. Whether a cell is in it depends only on its row's number and weight."""

from functools import partial
from typing import NamedTuple

import numpy as np

from distboost.data.batch import Batch, Block, SparseRows, checked_batches, strided_cells
from distboost.data.binning.tally import FeatureValues, group_by_feature
from distboost.data.binning.zero_weights import mask_zero_weight_rows
from distboost.jit import formula, kernel
from distboost.numerics.randomness import Purpose, stream, uniform
from distboost.numerics.sorting import grouped_key

CUTS_STREAM = stream(Purpose.CUTS)
_MOST_ROOM = 1 << 24  # cells
_DRAWN_ROWS = 1 << 16  # at a time
_GROUP_ROWS = 64  # read together, one feature at a time, which suits both orders in memory


class QuantileSample(NamedTuple):
    keys: np.ndarray  # int64[cells]: the `grouped_key` of its feature and its value
    weights: np.ndarray  # float64[cells]: the weight that each cell stands for. Empty if all stand for the same.


class SampleBuffer:
    """Joins samples in one array, which goes back to the system when it is freed, as many small ones do not."""

    def __init__(self, cells: float) -> None:
        """It has room for about that many at first. What is not used takes no memory."""
        self._keys, self._weights, self._size = (
            np.empty(min(int(1.1 * cells) + 1, _MOST_ROOM), np.int64),
            np.empty(0),
            0,
        )

    def add(self, sample: QuantileSample) -> None:
        start, self._size = self._size, self._size + len(sample.keys)
        if len(sample.weights) and not len(self._weights):
            self._weights = np.zeros(len(self._keys))
        for array, part in zip((self._keys, self._weights), sample, strict=True):
            if len(part) and self._size > len(array):
                array.resize(5 * self._size // 4, refcheck=False)
            array[start : start + len(part)] = part

    def sample(self) -> QuantileSample:
        return QuantileSample(self._keys[: self._size], self._weights[: self._size])


class RowSampler:
    """Samples the marked features of a block's batches, all at one rate. `rows` are those that `draw_rows` gave."""

    def __init__(self, first_row: int, rows: np.ndarray, rate: float, features: np.ndarray) -> None:
        self._first_row, self._rows, self._marked = first_row, rows, features
        self._rates, self._features = rate * features, np.flatnonzero(features).astype(np.uint32)
        self._columns: np.ndarray | None = None  # of dense rows
        self._filled = 0
        self._cells: SampleBuffer | None = None  # of sparse rows

    def add(self, batch: Batch) -> None:
        if isinstance(batch.values, SparseRows):
            self._cells = self._cells or SampleBuffer(len(self._rows) * len(self._features))
            self._cells.add(sample_batch(batch, self._rates))
            return
        if self._columns is None:
            self._columns = np.empty((len(self._features), len(self._rows)), np.float32)
        start = batch.first_row - self._first_row
        rows = self._rows[slice(*self._rows.searchsorted([start, start + batch.targets.rows]))] - start
        _copy_cells(*strided_cells(batch.values), rows, self._features, self._columns, self._filled)
        self._filled += len(rows)

    def parts(self) -> list[FeatureValues]:
        parts = [group_by_feature(*self._cells.sample(), len(self._marked))] if self._cells else []
        if self._columns is not None:
            whole = FeatureValues.of(len(self._rows) * self._marked.astype(np.int64), self._columns.reshape(-1))
            parts.append(whole._replace(sizes=self._filled * self._marked.astype(np.int64)))
        return parts


def draw_rows(block: Block, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The places in the block of the rows whose draws are under `rate`, and those draws."""
    found, draws = [], np.empty(min(block.rows, _DRAWN_ROWS))
    for start in range(0, max(block.rows, 1), _DRAWN_ROWS):
        own = draws[: block.rows - start]
        _draw(CUTS_STREAM, block.first_row + start, own)
        rows = np.flatnonzero(own < rate)
        found.append((rows + start, own[rows]))
    all_rows, all_draws = map(np.concatenate, zip(*found, strict=True))
    return all_rows, all_draws


def sample_block(block: Block, rates: np.ndarray, mean_weight: float | None) -> FeatureValues:
    buffer = SampleBuffer(block.rows * rates.sum())
    for batch in checked_batches(block, len(rates), row_major=False):
        buffer.add(sample_batch(mask_zero_weight_rows(batch, rates > 0), rates, mean_weight))
    return group_by_feature(*buffer.sample(), len(rates))


def sample_batch(batch: Batch, rates: np.ndarray, mean_weight: float | None = None) -> QuantileSample:
    """Sample each present cell at its feature's rate. With `mean_weight`, heavier rows are proportionally likelier."""
    draws = np.empty(batch.targets.rows)
    _draw(CUTS_STREAM, batch.first_row, draws)
    return sample_drawn(batch, draws, rates, mean_weight)


def sample_drawn(batch: Batch, draws: np.ndarray, rates: np.ndarray, mean_weight: float | None) -> QuantileSample:
    """`sample_batch` for rows that need not be consecutive, each with its draw."""
    weights = batch.targets.weight
    if mean_weight is None or weights is None:
        return QuantileSample(_take(batch.values, draws, rates, with_rows=False)[0], np.empty(0))
    boosts = np.maximum(weights.astype(np.float64) / mean_weight, 1.0)
    keys, rows = _take(batch.values, draws / boosts, rates, with_rows=True)
    return QuantileSample(keys, weights[rows] / np.minimum(boosts[rows] * rates[keys >> 32], 1.0))


def _take(
    values: np.ndarray | SparseRows, draws: np.ndarray, rates: np.ndarray, *, with_rows: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the cells whose row's draw is under their feature's rate and, if asked for, the row of each."""
    rows = np.flatnonzero(draws < rates.max(initial=0.0))
    if isinstance(values, SparseRows):
        take, most = partial(_take_sparse, values), len(values.values)
    else:
        features = np.flatnonzero(rates).astype(np.uint32)
        take, most = partial(_take_dense, *strided_cells(values), features), len(rows) * len(features)
    keys, key_rows = np.empty(most, np.int64), np.empty(most * with_rows, np.int64)
    taken = take(rows, draws, rates, keys, key_rows)
    return keys if taken == len(keys) else keys[:taken].copy(), key_rows[:taken]


@kernel
def _draw(key: np.uint64, first_row: int, draws: np.ndarray) -> None:
    for i in range(len(draws)):
        draws[i] = uniform(key, first_row + i)


@formula
def _take_cell(feature: int, row: int, value: np.float32, at: int, keys: np.ndarray, key_rows: np.ndarray) -> None:
    """Every cell is written, and then counted only if it is taken. That is quicker than a branch."""
    keys[np.uint64(at)] = grouped_key(feature, value)
    if len(key_rows):
        key_rows[np.uint64(at)] = row


@kernel
def _copy_cells(
    cells: np.ndarray, steps: tuple[int, int], rows: np.ndarray, features: np.ndarray, columns: np.ndarray, filled: int
) -> None:
    together = max(len(rows), 1) if steps[0] == 1 else _GROUP_ROWS
    for top in range(0, len(rows), together):
        group = rows[top : top + together]
        for place in range(len(features)):
            source, target = cells[features[place] * steps[1] :], columns[place][filled + top :]
            for i in range(len(group)):
                target[i] = source[np.uint64(group[i] * steps[0])]


@kernel
def _take_dense(
    cells: np.ndarray,
    steps: tuple[int, int],
    features: np.ndarray,
    rows: np.ndarray,
    draws: np.ndarray,
    rates: np.ndarray,
    keys: np.ndarray,
    key_rows: np.ndarray,
) -> int:
    taken = 0
    for top in range(0, len(rows), _GROUP_ROWS):
        for feature in features:
            source, rate = cells[feature * steps[1] :], rates[feature]
            for row in rows[top : top + _GROUP_ROWS]:
                value = source[np.uint64(row * steps[0])]
                _take_cell(feature, row, value, taken, keys, key_rows)
                taken += (value == value) & (draws[np.uint64(row)] < rate)
    return taken


@kernel
def _take_sparse(
    sparse: SparseRows, rows: np.ndarray, draws: np.ndarray, rates: np.ndarray, keys: np.ndarray, key_rows: np.ndarray
) -> int:
    taken = 0
    for row in rows:
        draw = draws[row]
        for entry in range(np.uint64(sparse.starts[row]), np.uint64(sparse.starts[row + 1])):
            _take_cell(sparse.features[entry], row, sparse.values[entry], taken, keys, key_rows)
            taken += draw < rates[np.uint32(sparse.features[entry])]
    return taken
