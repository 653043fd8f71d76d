"""How a round's trees enter the margins and the model: once and for all, or with weights that DART revises."""

import math

import numpy as np

from distboost.boosters.base import Context
from distboost.boosters.dropping import dropped_trees, weights_of
from distboost.model.tree import Tree
from distboost.numerics.narrowing import as_stored
from distboost.shard import dropout
from distboost.shard.routing import Addend, add_round

_EXACT_BITS = 51  # of a float64, less room for the dropped trees' second weights and for rounding
# The grid follows the size of the model in steps this large, since each step means summing all trees again.
_STEP_BITS = 8


class Ledger:
    def __init__(self, context: Context) -> None:
        self._model, self._shards = context.model, context.shards

    def begin_round(self) -> None:
        """Make the training margins those that the round's gradients are taken at."""

    def finish_round(self, trees: list[Tree], outputs: list[int]) -> None:
        self._shards.defer(add_round, trees, outputs, self._model.rounds + 1)
        self._model.add_round(trees, outputs)


class DartLedger(Ledger):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        model, shards = self._model, self._shards
        self._reaches = _reaches(model.trees)
        self._unit = _grid_unit(self._reaches, weights_of(model))
        current = shards.map(dropout.is_current, model.rounds)
        addends = [] if all(current) else self._addends(model.trees, model.tree_outputs, weights_of(model))
        start = model.start_margins()
        shards.map_each(dropout.rebuild, [(start, None if kept else addends, model.rounds) for kept in current])

    def begin_round(self) -> None:
        model = self._model
        dropped, eta = dropped_trees(model), model.params.eta
        share = len(dropped) if model.params.normalize_type == "tree" else 1
        before, self._weights = weights_of(model)[dropped], weights_of(model).copy()
        self._new_weight = 1 / (share + eta) if len(dropped) else 1.0
        if len(dropped):
            self._weights[dropped] *= np.float32(share / (share + eta))
            trees, outputs = [model.trees[i] for i in dropped], [model.tree_outputs[i] for i in dropped]
            addends = self._addends(trees, outputs, -before, self._weights[dropped])
            self._shards.defer(dropout.drop, addends, not self._shards.dispatcher.group.in_process)

    def finish_round(self, trees: list[Tree], outputs: list[int]) -> None:
        model, new_weights = self._model, np.full(len(trees), self._new_weight, np.float32)
        weights, self._reaches = np.append(self._weights, new_weights), np.append(self._reaches, _reaches(trees))
        unit, self._unit = self._unit, _grid_unit(self._reaches, weights)
        if unit == self._unit:
            self._shards.defer(dropout.finish_round, self._addends(trees, outputs, new_weights), model.rounds + 1)
        else:
            addends = self._addends(model.trees + trees, model.tree_outputs + outputs, weights)
            self._shards.defer(dropout.rebuild, model.start_margins(), addends, model.rounds + 1)
        model.tree_weights = weights
        model.add_round(trees, outputs)

    def _addends(
        self, trees: list[Tree], outputs: list[int], now: np.ndarray, later: np.ndarray | None = None
    ) -> list[Addend]:
        """The trees at one weight for the even lines of the sums, and at another for the odd ones."""
        factors = np.stack([now, np.zeros_like(now) if later is None else later], axis=1) / np.float64(self._unit)
        addends = []
        for tree, output, pair in zip(trees, outputs, factors, strict=True):
            # Rounding to float32 cannot take a value off the grid.
            values = as_stored(np.rint(tree.value[:, :, None] * pair) * self._unit)
            addends.append(Addend(tree, 2 * output, values.reshape(len(values), -1)))
        return addends


def _reaches(trees: list[Tree]) -> np.ndarray:
    return np.array([np.abs(tree.value).max() for tree in trees], np.float64)


def _grid_unit(reaches: np.ndarray, weights: np.ndarray) -> float:
    bound = np.cumsum(reaches * np.maximum(np.abs(weights), 1))[-1] if len(reaches) else 0.0
    return math.ldexp(1.0, -(-math.frexp(bound)[1] // _STEP_BITS) * _STEP_BITS - _EXACT_BITS)
