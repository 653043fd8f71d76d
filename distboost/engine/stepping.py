"""Training by hand, a round at a time, as `Booster.update` and `Booster.eval_set` do."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any

from distboost.boosters import booster_class
from distboost.boosters.gbtree import check_update
from distboost.data.matrix import DMatrix, check_matrix
from distboost.engine.evaluation import evaluate_model
from distboost.engine.run import FIXED_PARAMS, Run
from distboost.model.model import Model
from distboost.params import Params
from distboost.workers import local_threads
from distboost_actors.forks import after_fork, never_collect

_SPARE_SETS = 4  # evaluation sets kept beyond those just asked for, for loops that evaluate them one by one


class Stepper:
    """Keeps a `Run`, with its bins and margins, for as long as the same model meets the same matrices."""

    def __init__(self, nthread: int) -> None:
        self.nthread = nthread
        self._workers = local_threads(nthread)
        self._train: DMatrix | None = None
        self._evals: list[DMatrix] = []
        self._custom = False
        self._updating: Model | None = None  # the model as it was before `process_type=update` began on it
        self._run: Run | None = None
        self._made_for: tuple[list[Any], tuple[Any, ...]] = [], ()
        weakref.finalize(self, self._workers.close)
        after_fork(self, Stepper._disown_run)

    def _disown_run(self) -> None:
        """A fork has new workers, which load the rows again."""
        never_collect(self._run)
        self._run = None

    def boost(self, model: Model | None, params: Params, train: DMatrix, objective: Any) -> Model:
        """Add a round to the model, or to a new one."""
        _check_matrices([train])
        self._train, self._custom = train, objective is not None
        if params.process_type != "update":
            self._updating = None
        elif self._updating is None and model is not None:
            earlier, model = check_update(model, 1), model.select_rounds(range(0))
            self._updating = earlier
        run = self._current_run(model, params, train)
        run.boost(objective)
        self._made_for = self._circumstances(run.model, train)
        return run.model

    def evaluate(self, model: Model, matrices: Sequence[DMatrix]) -> list[list[tuple[str, float]]]:
        """(metric, value) pairs for each matrix."""
        _check_matrices(matrices)
        if self._train is None:
            return [self._scores(model, matrix) for matrix in matrices]
        held = self._evals
        if any(matrix not in held for matrix in matrices):
            self._evals = [*dict.fromkeys(matrices), *[m for m in held if m not in matrices][:_SPARE_SETS]]
        try:
            results = self._current_run(model, model.params, self._train).evaluate()
        except BaseException:
            self._evals = held  # or a bad matrix would spoil the updates to come
            raise
        names = [str(self._evals.index(matrix)) for matrix in matrices]
        return [[(metric, value) for name, metric, value in results if name == wanted] for wanted in names]

    def _scores(self, model: Model, matrix: DMatrix) -> list[tuple[str, float]]:
        if model.params.disable_default_eval_metric and not model.params.eval_metric:
            return []
        return list(evaluate_model(model, matrix, self._workers).items())

    def untrained(self, params: Params, train: DMatrix) -> Model:
        """The model before its first round, as a custom objective would start from it."""
        _check_matrices([train])
        with Run(self._workers, params, train, custom_objective=True) as run:
            return run.model

    def _current_run(self, model: Model | None, params: Params, train: DMatrix) -> Run:
        if self._run and model and self._is_current(model, train):
            return self._run
        if self._run:
            stale, self._run = self._run, None
            stale.close()
        named = [(matrix, str(position)) for position, matrix in enumerate(self._evals)]
        self._run = Run(
            self._workers, params, train, named, model, custom_objective=self._custom, updating=self._updating
        )
        self._made_for = self._circumstances(self._run.model, train)
        return self._run

    def _is_current(self, model: Model, train: DMatrix) -> bool:
        (objects, values), (old_objects, old_values) = self._circumstances(model, train), self._made_for
        return values == old_values and all(map(operator.is_, objects, old_objects))

    def _circumstances(self, model: Model, train: DMatrix) -> tuple[list[Any], tuple[Any, ...]]:
        """What a run cannot follow when it changes. A matrix's setters replace its `inputs`."""
        objects = [model, train.feature_weights, *(matrix.inputs for matrix in (train, *self._evals))]
        loading = (
            booster_class(model.params).bins_to_load(model.params),
            *(getattr(model.params, name) for name in FIXED_PARAMS),
        )
        return objects, (len(objects), self._custom, model.rounds, model.base_score.tobytes(), loading)


def _check_matrices(matrices: Sequence[Any]) -> None:
    for matrix in matrices:
        check_matrix("The data of update, boost and eval", matrix)
