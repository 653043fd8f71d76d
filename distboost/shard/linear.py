"""A shard's side of the linear booster. The bias is the coefficient of a last feature, which is 1 in every row."""

from typing import NamedTuple

import numpy as np

from distboost.numerics.sums import exact_sum
from distboost.shard import products
from distboost.shard.products import Products, Question
from distboost.shard.raw import SparseColumns, read_columns
from distboost.shard.shard import Holding, Shard
from distboost.shard.stand_in import row_weights


class Survey(NamedTuple):
    largest: np.ndarray  # float32[features]: the greatest magnitudes
    loads: np.ndarray | None  # int64[features], of sparse data: the entries of all the rows in which each is present
    weight: np.ndarray  # the exact sum of the training rows' weights


def survey(shard: Shard) -> Survey:
    columns, weight = _columns(shard.training.holding), exact_sum(row_weights(shard))
    if isinstance(columns, np.ndarray):
        return Survey(np.maximum(columns.max(axis=1, initial=0), -columns.min(axis=1, initial=0)), None, weight)
    largest, loads = np.zeros(len(columns.starts) - 1, np.float32), np.zeros(len(columns.starts) - 1, np.int64)
    products.survey_sparse(columns, np.zeros(shard.training.holding.block.rows, np.int64), largest, loads)
    return Survey(largest, loads, weight)


def set_up(shard: Shard, scales: np.ndarray) -> None:
    """`scales` bring each feature's values under 1."""
    holding = shard.training.holding
    columns = _columns(holding)
    kind = _DenseRows if isinstance(columns, np.ndarray) else _SparseRows
    shard.state["linear"] = kind(columns, scales, holding.block.rows)  # type: ignore[arg-type]


def begin_output(shard: Shard, output: int) -> None:
    shard.state["linear"].begin(shard.gradients[output])


def answer(shard: Shard, features: np.ndarray, changes: np.ndarray, question: Question) -> Products:
    """Follow the changes to the coefficients of `features`, which include the last block, and sum the next block."""
    return shard.state["linear"].answer(features, changes, question)


def set_margins(shard: Shard, start: np.ndarray, weights: np.ndarray, rounds: int) -> None:
    """Add the terms in the order that prediction does, so that margins rebuilt from the model have the same bits."""
    order = np.roll(np.arange(len(weights)), 1)
    for part in shard.parts:
        columns = _columns(part.holding)
        add_terms = products.add_dense_terms if isinstance(columns, np.ndarray) else products.add_sparse_terms
        part.reset(start)
        for coefficients, margins in zip(weights.T, part.margins, strict=True):
            features = order[coefficients[order] != 0]
            add_terms(columns, features, coefficients[features].astype(np.float64), margins)
        part.end_round(rounds)


def _columns(holding: Holding) -> np.ndarray | SparseColumns:
    if "linear columns" not in holding.scratch:
        columns = read_columns(holding, ones=True)
        for column in columns if isinstance(columns, np.ndarray) else ():
            np.copyto(column, 0, where=np.isnan(column))
        holding.scratch["linear columns"] = columns
    return holding.scratch["linear columns"]


def _most_crossings(question: Question) -> int:
    return len(question.features) * (len(question.features) - 1) // 2 * question.crossing


def _empty_products(question: Question, later: np.ndarray, crossed: np.ndarray) -> Products:
    places = len(question.features)
    return Products(np.zeros((places, 2), np.int64), np.zeros(places + 1, np.int64), later, crossed)


class _DenseRows:
    def __init__(self, columns: np.ndarray, scales: np.ndarray, rows: int) -> None:
        self._columns, self._scales, self._moved = columns, scales, np.zeros(rows)

    def begin(self, gradients: np.ndarray) -> None:
        self._pairs = gradients.reshape(-1)
        self._moved[:] = 0

    def answer(self, features: np.ndarray, changes: np.ndarray, question: Question) -> Products:
        products.add_dense_terms(self._columns, features[changes != 0], changes[changes != 0], self._moved)
        crossings = _most_crossings(question)
        found = _empty_products(question, np.zeros(crossings, np.uint32), np.zeros(crossings, np.int64))
        tile = products.make_tile(len(question.features) if question.crossing else 1)
        products.dense_products(self._columns, self._scales, self._pairs, self._moved, question, tile, found)
        return found


class _SparseRows:
    def __init__(self, columns: SparseColumns, scales: np.ndarray, rows: int) -> None:
        self._columns, self._scales, self._rows = columns, scales, np.zeros(rows, products.ROW)
        self._sizes = np.diff(columns.starts)
        self._links, self._later, self._crossed = (
            np.empty(0, products.LINK),
            np.empty(0, np.uint32),
            np.empty(0, np.int64),
        )

    def begin(self, gradients: np.ndarray) -> None:
        self._rows["g"], self._rows["h"], self._rows["last"] = gradients[:, 0], gradients[:, 1], 0

    def answer(self, features: np.ndarray, changes: np.ndarray, question: Question) -> Products:
        products.move_sparse(self._columns, features, changes, self._rows)
        links, crossings = int(self._sizes[question.features].sum()) * question.crossing, _most_crossings(question)
        if len(self._links) <= links:
            self._links = np.empty(links + 1, products.LINK)
        if len(self._later) <= crossings:  # of which few are ever touched
            self._later, self._crossed = np.empty(crossings + 1, np.uint32), np.empty(crossings + 1, np.int64)
        found, met = (
            _empty_products(question, self._later, self._crossed),
            np.zeros((2, len(question.features)), np.int64),
        )
        products.sparse_products(self._columns, self._scales, self._rows, question, self._links, met, found)
        return found._replace(later=found.later[: found.ends[0]], crossed=found.crossed[: found.ends[0]])
