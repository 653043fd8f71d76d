"""What every metric provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows, cached_per_shard
from distboost.errors import ParameterError
from distboost.objectives.base import Objective, labels_of
from distboost.objectives.softmax import SoftProbabilities


class Metric(ABC):
    """An evaluation metric. It holds no data, and can be pickled."""

    stem: ClassVar[str]  # the name up to any "@" or closing "-"
    maximize: ClassVar[bool] = False
    ranks_rows: ClassVar[bool] = False  # whether rows of equal score count in their given order
    multiclass: ClassVar[bool | None] = False  # whether it is for the multi:* objectives; None if for any
    label_rule: str = "finite"  # completes "labels must be ..."

    def __init__(self, name: str, objective: Objective) -> None:
        self.name = name  # as it is reported
        self.objective = objective
        if self.multiclass not in (None, isinstance(objective, SoftProbabilities)):
            remedy = "It is for multi:softprob and multi:softmax" if self.multiclass else "Use mlogloss, merror or auc"
            raise ParameterError(f"The metric {name} does not fit {objective.name}. {remedy}.")
        if isinstance(objective, SoftProbabilities):
            self.label_rule = objective.label_rule
        self.configure(name.removeprefix(self.stem))

    def configure(self, suffix: str) -> None:
        """Read what follows the stem in the name."""
        if suffix:
            raise ParameterError(f"The metric {self.stem} takes nothing after its name, so {self.name} is unknown.")

    def bad_labels(self, targets: Targets) -> np.ndarray:
        """bool[rows]: the rows that break `label_rule`. Raises DataError if the labels or bounds are absent."""
        if isinstance(self.objective, SoftProbabilities):
            return self.objective.bad_labels(targets)
        label = labels_of(targets, self.name)
        return ~(np.isfinite(label) & self.allows(label, targets)).all(axis=0)

    def allows(self, label: np.ndarray, targets: Targets) -> np.ndarray | bool:
        """Which of the finite labels satisfy `label_rule`."""
        return True

    def only_margin(self, part: ScoredRows) -> np.ndarray:
        if len(part.margins) > 1:
            raise ParameterError(
                f"The metric {self.name} needs one score a row, but the model has {len(part.margins)}."
            )
        return part.margins[0]

    @abstractmethod
    def measure(self, part: ScoredRows) -> Any:
        """On each shard: its partial result. All metrics compute theirs in one exchange."""

    def is_replayable(self, part: ScoredRows) -> bool:
        """Whether `measure` makes the same kernel calls in every round, and does no other work on margins."""
        return False

    @abstractmethod
    def finalize(self, measures: list[Any], data: DistributedRows) -> float:
        """On the driver: the value over all rows. Its bits do not depend on the sharding."""

    def number_after_at(self, suffix: str, meaning: str, low: float, high: float) -> float:
        """The number in a suffix such as "@0.7", from `low` to `high`."""
        with suppress(ValueError):
            if suffix.startswith("@") and low <= (number := float(suffix[1:])) <= high:
                return number
        raise ParameterError(f"The metric {self.name} must be written {self.stem}@N, where N is {meaning}.")


@cached_per_shard
def has_partial_labels(part: ScoredRows) -> bool:
    """Whether any label lies between 0 and 1."""
    label = part.targets.label
    return label is not None and bool(((label > 0) & (label < 1)).any())


def evaluate_all(metrics: Sequence[Metric], data: DistributedRows) -> list[float]:
    """Each metric's value, in as few exchanges as possible."""
    by_shard = data.map(_measure_all, metrics)
    return [metric.finalize([shard[i] for shard in by_shard], data) for i, metric in enumerate(metrics)]


def _measure_all(part: ScoredRows, metrics: Sequence[Metric]) -> list[Any]:
    return [metric.measure(part) for metric in metrics]
