"""Objectives in which a row's gradient depends on that row alone, and each output is independent."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.jit import interleaved, kernel, kernel_factory
from distboost.objectives.base import Formula, LabelColumns, Objective, label_at, labels_of
from distboost.objectives.intercept import label_means, newton_step


class RowWise(Objective):
    """A subclass sets `derivatives`, and overrides any default that does not fit."""

    derivatives: ClassVar[Formula]  # (margin, label, *constants) -> (gradient, hessian)
    weighs_positives: ClassVar[bool] = False  # whether it obeys `scale_pos_weight`
    starts_at_mean: ClassVar[bool] = True  # if not, it starts one Newton step from a margin of 0

    def constants(self, output: int, prepared: Any) -> tuple[float, ...]:
        """The formula's further arguments."""
        return ()

    def label(self, targets: Targets, output: int) -> LabelColumns:
        """The columns that the formula takes after the margin. A single label column serves all outputs."""
        label = labels_of(targets, self.name)
        return (label[output % len(label)],)

    @property
    def positive_weight(self) -> float:
        """The factor on the weight of a row whose label is 1."""
        return float(self.params.scale_pos_weight) if self.weighs_positives else 1.0

    def outputs(self, label_columns: int) -> int:
        return max(label_columns, 1)

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        if self.starts_at_mean and self.positive_weight == 1:
            return np.array(label_means(data), np.float32)
        return np.array([self.link.forward(margin) for margin in newton_step(self, data, [0.0] * outputs)], np.float32)

    def fill_gradients(self, part: ScoredRows, prepared: Any, gradients: np.ndarray) -> None:
        fill, targets = _gradient_kernel(type(self).derivatives), part.targets
        for output in range(len(gradients)):
            label, constants = self.label(targets, output), self.constants(output, prepared)
            fill(part.margins[output], label, targets.weight, self.positive_weight, constants, gradients[output])


@kernel_factory
def _gradient_kernel(derivatives: Callable[..., tuple[float, float]]) -> Callable[..., None]:
    """The kernel that writes `derivatives(margin, *label, *constants)` for each row, times the row's weight."""

    def fill(
        margin: np.ndarray,
        label: LabelColumns,
        weight: np.ndarray | None,
        positive_weight: float,
        constants: tuple[float, ...],
        pairs: np.ndarray,
    ) -> None:
        for row in range(len(margin)):
            gradient, hessian = derivatives(margin[row], *(label_at(label, row) + constants))
            factor = positive_weight if label[0][row] == 1 else 1.0
            if weight is not None:
                factor *= weight[row]
            # Through `flat` the compiler sees that the pairs are adjacent, and can store whole vectors.
            pairs.flat[2 * row] = gradient * factor
            pairs.flat[2 * row + 1] = hessian * factor

    return kernel(interleaved(fill))
