"""Training by hand, a round at a time, as `Booster.update` and `Booster.eval_set` do."""

import weakref
from collections.abc import Sequence
from typing import Any

from distboost.data.matrix import DMatrix
from distboost.engine.run import Run
from distboost.errors import ParameterError
from distboost.model.model import Model
from distboost.params import Params
from distboost.workers import Workers

_SPARE_SETS = 4  # evaluation sets kept beyond those just asked for, for loops that evaluate them one by one


class Stepper:
    """Keeps a `Run`, with its bins and margins, for as long as the same model meets the same matrices."""

    def __init__(self, nthread: int) -> None:
        self.nthread = nthread
        self.train: DMatrix | None = None
        self._workers = Workers(threads=nthread if nthread > 0 else None)
        self._evals: list[DMatrix] = []
        self._run: Run | None = None
        self._seen: Any = None
        weakref.finalize(self, self._workers.close)

    def boost(self, model: Model | None, params: Params, train: DMatrix, objective: Any) -> Model:
        """Add a round to the model, or to a new one."""
        run = self._run_for(model, params, train, self._evals, custom=objective is not None)
        run.boost(objective)
        self._seen = self._state(run.model, custom=objective is not None)
        return run.model

    def evaluate(self, model: Model, matrices: Sequence[DMatrix]) -> list[list[tuple[str, float]]]:
        """(metric, value) pairs for each matrix."""
        evals = self._evals
        if not all(_position(matrix, evals) is not None for matrix in matrices):
            evals = [*matrices, *[held for held in evals if _position(held, matrices) is None][:_SPARE_SETS]]
        custom = self._seen is not None and self._seen[0]
        train = matrices[0] if self.train is None else self.train
        results = self._run_for(model, model.params, train, evals, custom=custom).evaluate()
        names = [str(_position(matrix, evals)) for matrix in matrices]
        return [[(metric, value) for name, metric, value in results if name == wanted] for wanted in names]

    def untrained(self, params: Params, train: DMatrix) -> Model:
        """The model before its first round, as a custom objective would start from it."""
        with Run(self._workers, params, train, custom_objective=True) as run:
            return run.model

    def _run_for(self, model: Model | None, params: Params, train: DMatrix, evals: list[DMatrix], custom: bool) -> Run:
        if not all(isinstance(matrix, DMatrix) for matrix in (train, *evals)):
            raise ParameterError("Training and evaluation need a DMatrix.")
        same_data = train is self.train and evals is self._evals
        if self._run and model is self._run.model and same_data and self._seen == self._state(model, custom):
            return self._run
        if self._run:
            self._run, finished = None, self._run
            finished.close()
        named = [(matrix, str(position)) for position, matrix in enumerate(evals)]
        self._run = Run(self._workers, params, train, named, model, custom_objective=custom)
        self.train, self._evals = train, evals
        self._seen = self._state(self._run.model, custom)
        return self._run

    def _state(self, model: Model, custom: bool) -> tuple[Any, ...]:
        """What a run cannot follow when it changes."""
        contents = [matrix.content_key() for matrix in (self.train, *self._evals) if matrix is not None]
        return custom, model.rounds, model.base_score.tobytes(), model.params.max_bin, contents


def _position(matrix: DMatrix, matrices: Sequence[DMatrix]) -> int | None:
    return next((position for position, other in enumerate(matrices) if other is matrix), None)
