"""The final model: the best trials are trained again on all rows, at a lower learning rate, and averaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distboost.model.model import Model
from distboost.params import Params
from distboost.tuning.search import BATCH, Search, Trial
from distboost.tuning.space import distance, rounded

# The learning rate is lowered until the models together take about this many rounds, for each of the first batches.
_ROUNDS, _COUNTED_BATCHES = 400, 5
_STRETCH, _MOST_ROUNDS = 2, 4000  # and until each takes this many times its trial's, within this many for all
_LEAST_ETA = 0.005
_MOST_GROWTH = 3  # of the rounds, for having more rows than a trial
_SAFETY = 1.25  # on the expected time

_MOST_AVERAGED = 6
_LEAST_DISTANCE = 6  # between two settings, for their models to err in different ways
# A trial is too poor to average if it trails the best by this share of the loss, or of what boosting took off the loss.
_LOSS_GAP, _GAINED_GAP = 0.03, 0.15


class FinalFit(NamedTuple):
    trial: Trial
    params: Params
    rounds: int
    seconds: float  # to be allowed for it


@dataclass(frozen=True)
class FinalPlanner:
    given: Params
    search: Search
    training_share: float  # of the rows, that a trial trains on
    averages: bool

    def plan(self, seconds: float = math.inf) -> list[FinalFit]:
        """As many models as the time allows, and then as many rounds. The first is the best trial's."""
        trials = self._choose_trials()
        least = np.cumsum([self._fit(trial, 0).seconds for trial in trials])
        trials = trials[: max(int((least <= seconds).sum()), 1)]
        stretch = seconds / least[len(trials) - 1]
        usual = _ROUNDS * min(self._batches, _COUNTED_BATCHES) / len(trials)
        fits = []
        for number, trial in enumerate(trials):
            own = self._fit(trial, 0).rounds
            wanted = min(max(usual, _STRETCH * own), _MOST_ROUNDS / len(trials), stretch * own)
            fits.append(self._fit(trial, wanted, number))
        return fits

    @property
    def _batches(self) -> int:
        return math.ceil(len(self.search.trials) / BATCH)

    def _choose_trials(self) -> list[Trial]:
        """The best, and others nearly as good. Those that differ most from the chosen ones come first."""
        best, *others = self.search.ranking
        loss, first_loss = best.best[0], float(best.curves[:, 0].max())
        limit = loss + min(_LOSS_GAP * abs(loss), _GAINED_GAP * (first_loss - loss))
        chosen, close = [best], [trial for trial in others if trial.is_finished and trial.best[0] <= limit]
        while self.averages and close and len(chosen) < min(self._batches + 1, _MOST_AVERAGED):
            gaps = [min(_LEAST_DISTANCE, *(distance(one.setting, two.setting) for two in chosen)) for one in close]
            chosen.append(close.pop(gaps.index(max(gaps))))
        return chosen

    def _fit(self, trial: Trial, wanted: float, number: int = 0) -> FinalFit:
        """More rows bear more rounds, and a lower learning rate takes more in proportion."""
        eta, rounds = trial.params["eta"], trial.best[1] * min(1 / self.training_share, _MOST_GROWTH)
        if "eta" not in self.given.given():
            lower = min(eta, rounded(max(eta * rounds / max(wanted, 1), _LEAST_ETA)))
            eta, rounds = lower, rounds * eta / lower
        # Further models draw other samples, and would only repeat the first one's warnings.
        further = {"seed": self.given.seed ^ number, "verbosity": 0} if number else {}
        params = self.given.updated(trial.params | {"eta": eta} | further, warn=False)
        in_trial = sum(fit.seconds for fit in trial.fits) / sum(len(fit.losses) for fit in trial.fits)
        return FinalFit(trial, params, math.ceil(rounds), _SAFETY * rounds * in_trial / self.training_share)


def average_models(models: Sequence[Model]) -> Model:
    """One model whose margin is the mean of theirs. Their rounds take turns, so its first rounds are a model too.

    It has the parameters of the first, with the learning rate at which that would take as many rounds.
    """
    first, total = models[0], sum(model.rounds for model in models)
    params = first.params.updated({"eta": rounded(first.params.eta * first.rounds / total)}, warn=False)
    mean = Model(first.schema, params, first.base_score, objective_state=first.objective_state)
    turns = [
        ((index + 0.5) / model.rounds, number, index)
        for number, model in enumerate(models)
        for index in range(model.rounds)
    ]
    for _, number, index in sorted(turns):
        model = models[number]
        own = slice(model.trees_before(index), model.round_ends[index])
        mean.trees += [replace(tree, value=tree.value / np.float32(len(models))) for tree in model.trees[own]]
        mean.tree_outputs += model.tree_outputs[own]
        mean.round_ends.append(len(mean.trees))
    return mean
