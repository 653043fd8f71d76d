"""Accelerated failure time: the log of a time is the margin plus noise, and the time is known to lie between bounds."""

import math
from typing import Any

import numpy as np

from distboost.data.batch import Targets
from distboost.data.distributed_rows import DistributedRows
from distboost.errors import DataError
from distboost.jit import formula
from distboost.numerics.elementary import exp, log
from distboost.numerics.special import expm1, mills_ratio, normal_density
from distboost.objectives.binary import SMALLEST_HESSIAN
from distboost.objectives.intercept import check_weight
from distboost.objectives.links import EXPONENTIAL
from distboost.objectives.rowwise import RowWise
from distboost.params import Params

BOUNDS_RULE = "bounds with lower <= upper, a lower one that is -inf or finite and at least 0, and an upper one above 0"

_NORMAL, _LOGISTIC, _EXTREME = 0.0, 1.0, 2.0
_DISTRIBUTIONS = {"normal": _NORMAL, "logistic": _LOGISTIC, "extreme": _EXTREME}
_LARGEST_DERIVATIVE = 15.0
_LARGEST_POWER = 1e100  # keeps an infinite bound from giving 0 times infinity
_SMALLEST_MASS = 1e-250


def bounds_of(targets: Targets, user: str) -> tuple[np.ndarray, np.ndarray]:
    if targets.lower_bound is None or targets.upper_bound is None:
        raise DataError(f"{user} needs both `label_lower_bound` and `label_upper_bound`, but the data lacks them.")
    return targets.lower_bound, targets.upper_bound


def bad_bounds(targets: Targets, user: str) -> np.ndarray:
    lower, upper = bounds_of(targets, user)
    return ~(((lower >= 0) | (lower == -np.inf)) & (lower <= upper) & (lower < np.inf) & (upper > 0))


def noise_constants(params: Params) -> tuple[float, float]:
    return _DISTRIBUTIONS[params.aft_loss_distribution], params.aft_loss_distribution_scale


@formula
def _noise_at(z: float, distribution: float) -> tuple[float, float, float, float, float]:
    """The density; the mass below z and above it; the slope of the log density, and minus its second derivative."""
    if distribution == _EXTREME:
        power = min(exp(z), _LARGEST_POWER)
        above = exp(-power)
        return power * above, -expm1(-power), above, 1.0 - power, power
    if distribution == _LOGISTIC:
        odds = exp(-abs(z))
        tail = odds / (1.0 + odds)
        density = tail * (1.0 - tail)
        slope, curvature = math.copysign(1.0 - 2.0 * tail, -z), 2.0 * density
    else:
        density = normal_density(z)
        tail, slope, curvature = density * mills_ratio(abs(z)), min(max(-z, -_LARGEST_POWER), _LARGEST_POWER), 1.0
    return density, tail if z < 0 else 1.0 - tail, 1.0 - tail if z < 0 else tail, slope, curvature


@formula
def likelihood_terms(
    margin: float, lower: float, upper: float, distribution: float, scale: float
) -> tuple[float, float, float]:
    """The likelihood, and the two derivatives of its negative log."""
    lower = max(lower, 0.0)  # -inf also means that there is no lower bound
    z_lower, z_upper = (log(lower) - margin) / scale, (log(upper) - margin) / scale
    density_lower, below_lower, above_lower, slope_lower, curvature_lower = _noise_at(z_lower, distribution)
    density_upper, below_upper, above_upper, slope_upper, curvature_upper = _noise_at(z_upper, distribution)
    # The two differences are equal in theory. The one between smaller numbers loses fewer digits.
    mass = above_lower - above_upper if z_lower > 0 else below_upper - below_lower
    if lower == upper or not mass > _SMALLEST_MASS:
        # This far out in a tail, an interval has the derivatives of an exact time at its nearer end.
        slope, curvature = (slope_lower, curvature_lower) if z_lower > 0 else (slope_upper, curvature_upper)
        return density_lower / (scale * lower) if lower == upper else mass, slope / scale, curvature / (scale * scale)
    slope = (density_upper - density_lower) / mass
    curvature = slope * slope - (density_upper * slope_upper - density_lower * slope_lower) / mass
    return mass, slope / scale, curvature / (scale * scale)


@formula
def aft_derivatives(
    margin: float, lower: float, upper: float, distribution: float, scale: float
) -> tuple[float, float]:
    _, gradient, hessian = likelihood_terms(margin, lower, upper, distribution, scale)
    gradient = min(max(gradient, -_LARGEST_DERIVATIVE), _LARGEST_DERIVATIVE)
    return gradient, min(max(hessian, SMALLEST_HESSIAN), _LARGEST_DERIVATIVE)


class AcceleratedFailureTime(RowWise):
    name = "survival:aft"
    default_metric = "aft-nloglik"
    link = EXPONENTIAL
    label_rule = BOUNDS_RULE
    derivatives = aft_derivatives

    def outputs(self, label_columns: int) -> int:
        return 1

    def bad_labels(self, targets: Targets) -> np.ndarray:
        return bad_bounds(targets, self.name)

    def label(self, targets: Targets, output: int) -> tuple[np.ndarray, np.ndarray]:
        return bounds_of(targets, self.name)

    def constants(self, output: int, prepared: Any) -> tuple[float, ...]:
        return noise_constants(self.params)

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        check_weight(data)
        return np.full(outputs, 0.5, np.float32)
