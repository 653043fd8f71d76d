"""What every objective provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from distboost.data.batch import Targets
from distboost.data.spread import ScoredRows, Spread
from distboost.params import Params

State = dict[str, np.ndarray]


class Objective(ABC):
    """A loss with its link, label check, starting score and default metric. It holds only `params`, and pickles."""

    name: ClassVar[str]
    label_rule: ClassVar[str] = "finite"  # completes "labels must be ..."

    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    @abstractmethod
    def default_metric(self) -> str: ...

    @abstractmethod
    def outputs(self, label_columns: int) -> int:
        """The number of margins for each row."""

    @abstractmethod
    def bad_labels(self, targets: Targets) -> np.ndarray:
        """bool[rows]: the rows that break `label_rule`. Raises DataError if the labels or bounds are absent."""

    @abstractmethod
    def estimate_base_score(self, data: Spread, outputs: int) -> np.ndarray:
        """float32[outputs], from the labels alone. The margins of `data` are neither read nor changed."""

    @abstractmethod
    def start_margin(self, base_score: np.ndarray) -> np.ndarray:
        """The float32 margins that `base_score` stands for."""

    def prepare(self, data: Spread, round_index: int, state: State) -> Any:
        """On the driver, before each round: any reduction that the gradients need. Its result becomes `shared`."""
        return None

    @abstractmethod
    def fill_gradients(self, part: ScoredRows, shared: Any, gradients: np.ndarray) -> None:
        """On a shard: write the weighted (gradient, hessian) pairs into C-contiguous float32[outputs, rows, 2]."""

    def next_state(self, data: Spread, state: State) -> State:
        """On the driver, after the gradients: what the model must remember for the next round."""
        return state

    @abstractmethod
    def transform(self, margins: np.ndarray) -> np.ndarray:
        """float64[rows, outputs] margins as float32[rows, columns] predictions."""
