"""Numbers within the range of float32, in which model files hold them."""

import numpy as np

from distboost.jit import formula

FLOAT32_MAX = float(np.finfo(np.float32).max)


@formula
def saturated(value: float) -> float:
    return min(max(value, -FLOAT32_MAX), FLOAT32_MAX)


def as_stored(values: np.ndarray) -> np.ndarray:
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
