"""Regression with a smooth loss."""

import math
from typing import Any

import numpy as np

from distboost.data.distributed_rows import DistributedRows
from distboost.jit import formula
from distboost.numerics.elementary import exp, log1p
from distboost.objectives.intercept import label_quantiles
from distboost.objectives.links import EPSILON, EXPONENTIAL
from distboost.objectives.rowwise import RowWise


@formula
def squared_error_derivatives(margin: float, label: float) -> tuple[float, float]:
    return margin - label, 1.0


class SquaredError(RowWise):
    name = "reg:squarederror"
    default_metric = "rmse"
    derivatives = squared_error_derivatives
    weighs_positives = True


@formula
def squared_log_error_derivatives(margin: float, label: float) -> tuple[float, float]:
    bounded = max(margin, EPSILON - 1.0)
    difference = log1p(bounded) - log1p(label)
    slope = 1.0 / (1.0 + bounded)
    return difference * slope, max((1.0 - difference) * slope * slope, EPSILON)


class SquaredLogError(RowWise):
    name = "reg:squaredlogerror"
    default_metric = "rmsle"
    label_rule = "above -1"
    derivatives = squared_log_error_derivatives
    starts_at_mean = False

    def allows(self, label: np.ndarray) -> np.ndarray:
        return label > -1


@formula
def pseudo_huber_derivatives(margin: float, label: float, slope: float) -> tuple[float, float]:
    residual = margin - label
    damping = abs(slope) / math.sqrt(slope * slope + residual * residual)
    return residual * damping, damping * damping * damping


class PseudoHuber(RowWise):
    name = "reg:pseudohubererror"
    default_metric = "mphe"
    derivatives = pseudo_huber_derivatives
    starts_at_mean = False

    def constants(self, output: int, prepared: Any) -> tuple[float, ...]:
        return (self.params.huber_slope,)

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        """Far from the labels the loss is almost straight. A Newton step then overshoots, and boosting diverges."""
        scores, slope = super().estimate_base_score(data, outputs), abs(self.params.huber_slope)
        for column in range(outputs):
            low, median, high = label_quantiles(data, (0.25, 0.5, 0.75), column)
            if not low - slope <= scores[column] <= high + slope:
                scores[column] = median
        return scores


class _LogLinear(RowWise):
    """The margin is the log of the mean."""

    link = EXPONENTIAL
    label_rule = "0 or more"

    def allows(self, label: np.ndarray) -> np.ndarray:
        return label >= 0

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        # If all labels are 0, their mean has no log.
        scores = super().estimate_base_score(data, outputs)
        return np.where(scores > 0, scores, np.float32(EPSILON))


@formula
def poisson_derivatives(margin: float, label: float, hessian_factor: float) -> tuple[float, float]:
    mean = exp(margin)
    return mean - label, mean * hessian_factor


class Poisson(_LogLinear):
    name = "count:poisson"
    default_metric = "poisson-nloglik"
    derivatives = poisson_derivatives

    def constants(self, output: int, prepared: Any) -> tuple[float, ...]:
        return (exp(self.params.max_delta_step),)


@formula
def gamma_derivatives(margin: float, label: float) -> tuple[float, float]:
    ratio = label * exp(-margin)
    return 1.0 - ratio, ratio


class Gamma(_LogLinear):
    name = "reg:gamma"
    default_metric = "gamma-deviance"
    label_rule = "above 0"
    derivatives = gamma_derivatives
    weighs_positives = True

    def allows(self, label: np.ndarray) -> np.ndarray:
        return label > 0


@formula
def tweedie_derivatives(margin: float, label: float, power: float) -> tuple[float, float]:
    observed = label * exp((1.0 - power) * margin)
    expected = exp((2.0 - power) * margin)
    return expected - observed, (2.0 - power) * expected - (1.0 - power) * observed


class Tweedie(_LogLinear):
    name = "reg:tweedie"
    derivatives = tweedie_derivatives

    @property
    def default_metric(self) -> str:
        # The name has XGBoost's six digits, which must not round up to 2.
        return f"tweedie-nloglik@{min(self.params.tweedie_variance_power, 1.99999):g}"

    def constants(self, output: int, prepared: Any) -> tuple[float, ...]:
        return (self.params.tweedie_variance_power,)
