"""What every metric provides."""

from abc import ABC, abstractmethod

from distboost.data.spread import Spread


class Metric(ABC):
    name: str  # as it is reported
    maximize: bool = False

    @abstractmethod
    def evaluate(self, data: Spread) -> float:
        """The value over all rows, to the same bit however they are sharded."""
