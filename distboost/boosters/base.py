"""What a booster is given, and what it does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distboost.data.binned import Cuts, Packing
from distboost.data.spread import Spread
from distboost.model.model import Model
from distboost.shard.dispatch import Shards
from distboost.tree.task import Magnitudes

# Fills every shard's gradients from its margins.
ComputeGradients = Callable[[], Magnitudes]


@dataclass
class Context:
    model: Model
    shards: Shards
    training: Spread
    rows: int  # of the binned training data, which a fold uses only in part
    cuts: Cuts
    packing: Packing
    feature_weights: np.ndarray | None
    custom_objective: bool
    updating: Model | None  # for `process_type=update`: the model whose trees are revised


class Method(ABC):
    """A way to add rounds. It is made anew after a worker is lost, so all that must last is in the model."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def boost(self, compute_gradients: ComputeGradients) -> None:
        """Add a round to the margins and, as the last thing and with no exchange after it, to the model."""
