"""What cross-validation can return besides its table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distboost.booster import Booster
from distboost.cross_validation.models import FoldModel
from distboost.errors import ParameterError
from distboost.objectives.registry import make_objective


class CVResult(NamedTuple):
    """The predictions and the models are those of the table's last round. Each is None unless it was asked for."""

    table: Any
    predictions: np.ndarray | None  # as from `Booster.predict`, with NaN for rows that no fold tests
    models: list[Booster] | None


def check_folds(folds: Sequence[FoldModel]) -> None:
    """Refuse folds whose predictions cannot be put together."""
    if len({(fold.run.model.params.objective, fold.run.model.outputs) for fold in folds}) > 1:
        raise ParameterError("prediction=True needs all folds to have the same objective and number of outputs.")
    for number, fold in enumerate(folds):
        if fold.test_rows is not None and len(fold.test_rows) != fold.run.evaluated_rows:
            raise ParameterError(
                f"prediction=True needs fpreproc to keep the test rows, but it changed fold {number}'s."
            )


def out_of_fold_predictions(folds: Sequence[FoldModel], rows: int) -> np.ndarray:
    """A row that several folds test gets the mean of their margins."""
    model = folds[0].run.model
    sums, counts = np.zeros((rows, model.outputs)), np.zeros(rows, np.int32)
    for fold in folds:
        tested, margins = fold.run.margins()
        tested = tested if fold.test_rows is None else fold.test_rows[tested]
        np.add.at(sums, tested, margins.T)
        np.add.at(counts, tested, 1)
    sums /= np.maximum(counts, 1)[:, None]
    predictions = make_objective(model.params).transform(sums)
    predictions[counts == 0] = np.nan
    return predictions[:, 0] if predictions.shape[1] == 1 else predictions
