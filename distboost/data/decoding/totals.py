"""Finding a spreadsheet's row of totals at the end of a file. It would be the heaviest outlier of the data."""

import math
from dataclasses import dataclass

import numpy as np

# Together these make it very unlikely that a real label is taken for a total.
_LEAST_TERMS, _LEAST_RATIO = 8, 3
_TOLERANCE = 1e-4  # the cells are often rounded, and their total is not


@dataclass(frozen=True)
class LabelSum:
    """Of consecutive labels: the last, and what is needed of those above it."""

    last: float = 0.0
    total: float = 0.0
    largest: float = 0.0  # in magnitude
    terms: int = 0  # that are not zero

    @staticmethod
    def of(labels: np.ndarray) -> "LabelSum":
        above = labels[:-1]
        with np.errstate(invalid="ignore"):
            total = float(above.sum(dtype=np.float64))
        return LabelSum(float(labels[-1]), total, float(np.abs(above).max(initial=0)), int(np.count_nonzero(above)))

    def followed_by(self, later: "LabelSum") -> "LabelSum":
        return LabelSum(
            later.last,
            self.total + self.last + later.total,
            max(self.largest, abs(self.last), later.largest),
            self.terms + (self.last != 0) + later.terms,
        )

    @property
    def ends_in_total(self) -> bool:
        stands_out = self.terms >= _LEAST_TERMS and abs(self.last) >= _LEAST_RATIO * self.largest
        return stands_out and math.isfinite(self.last) and math.isclose(self.last, self.total, rel_tol=_TOLERANCE)
