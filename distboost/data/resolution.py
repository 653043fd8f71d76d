"""Features whose values are so large, and so close together, that float32 thresholds cannot tell them apart."""

import warnings

import numpy as np

from distboost.data.request import option
from distboost.errors import DataError
from distboost.wording import counted

_EXACT_INTEGERS = 2.0**24
_FLAT_STEPS = 8
_COARSE_STEPS = 256


def may_be_coarse(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether a feature with these bounds on some rows can be coarse on all. NaN bounds mean that it had no values."""
    return ~(np.minimum(abs(low), abs(high)) < _EXACT_INTEGERS) & ~(_steps(low, high) >= _COARSE_STEPS)


def check_resolution(name: str, low: float, high: float) -> None:
    bounds = np.array([low]), np.array([high])
    if not high - low >= 1 or not may_be_coarse(*bounds)[0]:
        return
    steps = _steps(*bounds)[0]
    if np.isnan(steps):  # beyond float32 altogether, which is refused with its row later
        return
    message = (
        f"Feature {name!r} runs only from {low:.15g} to {high:.15g}. Thresholds are float32, which has "
        f"{counted(int(steps) + 1, 'value')} in that range. Subtract an offset such as {low:.15g} from it, "
        f"or leave it out with {option('drop')}."
    )
    if steps < _FLAT_STEPS:
        raise DataError(message)
    warnings.warn(message, stacklevel=2)


def _steps(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (high - low) / np.spacing(np.maximum(abs(low), abs(high)).astype(np.float32))
