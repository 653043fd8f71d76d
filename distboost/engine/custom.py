"""Users' own objectives and metrics. They see all rows at the driver, unless they are marked as row-wise."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distboost.boosters.row_passes import fill_gradients
from distboost.data.batch import Targets, on_host
from distboost.data.distributed_rows import ScoredRows
from distboost.data.matrix import DMatrix
from distboost.distributed.loading import RowSet
from distboost.distributed.shard import ShardedRows, margins_of
from distboost.errors import DataError
from distboost.numerics.exact_sums import exact_sum, to_float
from distboost.objectives.base import Objective


class _RunsOnWorkers:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def row_wise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declare that each row's result depends on that row alone, so that the function can run on the workers.

    It is called with some of the rows, and an object that has their `get_label()` and `get_weight()`. An objective
    returns `(gradients, hessians)` as usual. A metric returns `(name, a value for each row)`, and their weighted mean
    is reported.
    """
    return _RunsOnWorkers(function)


class GivenGradients(NamedTuple):
    """An objective whose results were computed beforehand, for the rows in input order."""

    gradients: Any
    hessians: Any


class RowTargets:
    """What a row-wise function gets in place of a DMatrix."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets

    def num_row(self) -> int:
        return self._targets.rows

    def get_label(self) -> np.ndarray:
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        return self.get_float_info("base_margin")

    def get_float_info(self, field: str) -> np.ndarray:
        values = getattr(self._targets, field.removeprefix("label_"))
        return np.zeros(0, np.float32) if values is None else _by_row(np.atleast_2d(values))


class CustomFunctions:
    """Calls users' functions on one set of rows."""

    def __init__(self, rows: RowSet, data: ShardedRows) -> None:
        self._rows = rows
        self._data = data

    def fill_gradients(self, function: Callable[..., Any] | GivenGradients) -> list[np.ndarray]:
        cluster, shards = self._data.cluster, self._data.ref
        if isinstance(function, _RunsOnWorkers):
            return cluster.map(shards, fill_gradients, _fill_row_wise, function.function)
        parts = self._data.map(margins_of)
        margins = np.concatenate(parts, axis=1)
        if isinstance(function, GivenGradients):
            pairs = _as_pairs(function, *margins.shape)[:, slice(None) if self._order is None else self._order]
        else:
            pairs = _as_pairs(function(_by_row(margins), self._matrix), *margins.shape)
        ends = np.cumsum([part.shape[1] for part in parts[:-1]], dtype=np.int64)
        return cluster.map_each(
            shards, fill_gradients, [(_fill_given, piece) for piece in np.split(pairs, ends, axis=1)]
        )

    def evaluate(self, function: Callable[..., Any], link: Objective | None) -> list[tuple[str, float]]:
        """The function gets the predictions of `link`, or margins without one."""
        if isinstance(function, _RunsOnWorkers):
            parts = [part for part in self._data.map(_sum_row_wise, function.function, link) if part is not None]
            total, weight = map(to_float, np.sum([sums for _, sums in parts], axis=0))
            return [(parts[0][0], total / weight if weight else np.nan)]
        results = function(_predictions(self._data.gather_margins(), link), self._matrix)
        try:
            return [(str(name), float(value)) for name, value in (results if isinstance(results, list) else [results])]
        except (TypeError, ValueError):
            raise DataError(
                f"A custom metric must return (name, number) or a list of those, not {results!r}."
            ) from None

    @property
    def _order(self) -> np.ndarray | None:
        """The input row at each place, if queries were regrouped."""
        queries = self._rows.cached.dataset.queries
        return None if queries is None else queries.order

    @functools.cached_property
    def _matrix(self) -> DMatrix:
        if self._order is not None:
            warnings.warn(
                "The rows of some queries are not adjacent, so custom functions get them regrouped. Take labels and "
                "all else from the DMatrix that the function is given, or sort the data by query.",
                stacklevel=2,
            )
        matrix = self._rows.matrix.as_trained(self._rows.cached.dataset.schema)
        return matrix if self._rows.mask is None else matrix.slice(np.flatnonzero(self._rows.mask), allow_groups=True)


def _by_row(values: np.ndarray) -> np.ndarray:
    """[columns, rows] as a float32 copy in the shape that XGBoost gives: [rows] or [rows, columns]."""
    return np.array(values[0] if len(values) == 1 else values.T, np.float32, order="C")


def _predictions(margins: np.ndarray, link: Objective | None) -> np.ndarray:
    return _by_row(margins if link is None else link.transform(np.ascontiguousarray(margins.T)).T)


def _as_pairs(result: Any, outputs: int, rows: int) -> np.ndarray:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DataError(f"A custom objective must return (gradients, hessians), not {type(result).__name__}.")
    pairs = np.empty((outputs, rows, 2), np.float32)
    for i, name in enumerate(("gradients", "hessians")):
        values = np.asarray(on_host(result[i]))
        if values.shape not in ((rows, outputs), (rows * outputs,), (rows * outputs, 1)):
            raise DataError(f"The custom objective's {name} have shape {values.shape}, not ({rows}, {outputs}).")
        pairs[..., i] = values.reshape(rows, outputs).T
    return pairs


def _fill_given(part: ScoredRows, pairs: np.ndarray, gradients: np.ndarray) -> None:
    gradients[:] = pairs


def _fill_row_wise(part: ScoredRows, function: Callable[..., Any], gradients: np.ndarray) -> None:
    if part.targets.rows:
        gradients[:] = _as_pairs(function(_by_row(part.margins), RowTargets(part.targets)), *part.margins.shape)


def _sum_row_wise(
    part: ScoredRows, function: Callable[..., Any], link: Objective | None
) -> tuple[str, np.ndarray] | None:
    targets = part.targets
    if not targets.rows:
        return None
    name, values = function(_predictions(part.margins, link), RowTargets(targets))
    if np.shape(values) != (targets.rows,):
        raise DataError(f"A row-wise metric must return a value for each row, but {name} has shape {np.shape(values)}.")
    weights = np.ones(targets.rows) if targets.weight is None else targets.weight.astype(np.float64)
    return str(name), np.stack([exact_sum(weights * values), exact_sum(weights)])
