"""What every objective provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numba.extending import overload

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.errors import DataError
from distboost.objectives.links import IDENTITY, LinkFunction, link_kernel
from distboost.params import Params

ObjectiveState = dict[str, np.ndarray]
Formula = Callable[..., Any]
LabelColumns = tuple[np.ndarray, ...]  # one float32 column, or two bounds


class Objective(ABC):
    """A loss with its link, label check, intercept and default metric. It holds only `params`, and pickles."""

    name: ClassVar[str]
    link: ClassVar[LinkFunction] = IDENTITY
    label_rule: str = "finite"  # completes "labels must be ..."

    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    @abstractmethod
    def default_metric(self) -> str: ...

    @property
    def is_replayable(self) -> bool:
        """Whether `fill_gradients` makes the same kernel calls in every round, and does no other work on margins."""
        return is_built_in(self) and type(self).prepare is Objective.prepare

    def outputs(self, label_columns: int) -> int:
        """The number of margins for each row."""
        if label_columns > 1:
            raise DataError(f"{self.name} takes one label column, but the data has {label_columns}.")
        return 1

    def bad_labels(self, targets: Targets) -> np.ndarray:
        """bool[rows]: the rows that break `label_rule`. Raises DataError if the labels or bounds are absent."""
        label = labels_of(targets, self.name)
        return ~(np.isfinite(label) & self.allows(label)).all(axis=0)

    def allows(self, label: np.ndarray) -> np.ndarray | bool:
        """Which of the finite labels satisfy `label_rule`."""
        return True

    @abstractmethod
    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        """float32[outputs], from the labels alone. The margins of `data` are neither read nor changed."""

    def start_margin(self, base_score: np.ndarray) -> np.ndarray:
        """`base_score` as float32 margins."""
        return np.array([self.link.inverse(score) for score in base_score.tolist()], np.float32)

    def prepare(self, data: DistributedRows, round_index: int, state: ObjectiveState) -> Any:
        """On the driver, before each round: any reduction that the gradients need. Returns `prepared`."""
        return None

    @abstractmethod
    def fill_gradients(self, part: ScoredRows, prepared: Any, gradients: np.ndarray) -> None:
        """On a shard: write the weighted (gradient, hessian) pairs into C-contiguous float32[outputs, rows, 2]."""

    def next_state(self, data: DistributedRows, state: ObjectiveState) -> ObjectiveState:
        """On the driver, after the gradients: what the model must remember for the next round."""
        return state

    def fill_scores(self, margins: np.ndarray, first: int, scores: np.ndarray) -> None:
        """Write float32[outputs, some rows], the predictions that metrics take, for the margins from row `first` on."""
        link_kernel(self.link.forward)(margins, first, scores)

    def scores(self, margins: np.ndarray) -> np.ndarray:
        """`fill_scores` for all rows."""
        scores = np.empty(margins.shape, np.float32)
        self.fill_scores(np.ascontiguousarray(margins), 0, scores)
        return scores

    def transform(self, margins: np.ndarray) -> np.ndarray:
        """float64[rows, outputs] margins as float32[rows, columns] predictions."""
        return np.ascontiguousarray(self.scores(margins.T).T)


def is_built_in(rule: object) -> bool:
    """Of an objective or a metric. Nothing is assumed about what a user's subclass does."""
    return type(rule).__module__.startswith("distboost.")


def labels_of(targets: Targets, user: str) -> np.ndarray:
    """float32[label columns, rows], or an error that names `user`, the objective or metric that needs them."""
    if targets.label is None:
        raise DataError(f"{user} needs labels, but the data has none. Name them with `label` (--label).")
    return targets.label


def label_at(label: LabelColumns, row: int | np.integer) -> tuple[float, ...]:
    return tuple(np.float64(column[row]) for column in label)


@overload(label_at, jit_options={"forceinline": True}, strict=False)
def _label_at(label: Any, row: Any) -> Any:
    if len(label) == 1:
        return lambda label, row: (np.float64(label[0][row]),)
    return lambda label, row: (np.float64(label[0][row]), np.float64(label[1][row]))
