"""What the matplotlib pictures share."""

from typing import Any

from distboost.booster import Booster
from distboost.extras import require

# For every text that holds a user's name: matplotlib would read what stands between two dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(width: float, height: float) -> Any:
    pyplot = require("matplotlib.pyplot", purpose="Plots")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def booster_of(model: Any) -> Booster:
    """The model itself, or the one inside a fitted estimator."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"Expected a Booster or a fitted estimator, not {type(model).__name__}.")
    return booster
