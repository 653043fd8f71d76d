"""The weight of a leaf and the gain of a split. G and H are sums of gradients and of hessians."""

from typing import NamedTuple

import numpy as np

from distboost.data.schema import Schema
from distboost.jit import formula
from distboost.params.params import Params


class Penalty(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float  # infinite if off
    min_child_weight: float


class CategoryPenalty(NamedTuple):
    """For splits of ordered categories."""

    smooth: float  # added to lambda in their order
    reg_lambda: float  # added to it in the gain
    group_rows: int


class TreeParams(NamedTuple):
    """The parameters that shape a tree, in the form that kernels take."""

    penalty: Penalty
    category_penalty: CategoryPenalty
    min_child_samples: int
    gamma: float
    max_depth: int  # never 0
    max_leaves: int  # 0 for no limit
    best_first: bool
    clipped: bool  # whether weights can be clipped, which needs the longer formula for the gain
    colsample_bytree: float
    colsample_bylevel: float
    colsample_bynode: float
    max_cat_to_onehot: int
    max_cat_threshold: int
    monotone: np.ndarray  # int8[features]
    groups: np.ndarray  # bool[interaction groups, features]
    feature_weights: np.ndarray  # float64[features]


def make_tree_params(params: Params, schema: Schema, feature_weights: np.ndarray | None) -> TreeParams:
    count = schema.feature_count
    monotone = np.array(params.monotone_signs(schema.feature_names, count), np.int8)
    members = params.interaction_groups(schema.feature_names, count)
    groups = np.zeros((len(members), count), np.bool_)
    for group, features in zip(groups, members, strict=True):
        group[features] = True
    # XGBoost holds its parameters as float32, which decides cases such as a hessian of exactly `min_child_weight`.
    penalties = (params.reg_lambda, params.reg_alpha, params.max_delta_step or np.inf, params.min_child_weight)
    return TreeParams(
        penalty=Penalty(*(float(np.float32(value)) for value in penalties)),
        category_penalty=CategoryPenalty(float(params.cat_smooth), float(params.cat_l2), params.min_data_per_group),
        min_child_samples=params.min_child_samples,
        gamma=float(params.gamma),
        max_depth=params.max_depth or 2**31 - 1,
        max_leaves=params.max_leaves,
        best_first=params.grow_policy == "lossguide",
        clipped=bool(params.max_delta_step or monotone.any()),
        colsample_bytree=float(params.colsample_bytree),
        colsample_bylevel=float(params.colsample_bylevel),
        colsample_bynode=float(params.colsample_bynode),
        max_cat_to_onehot=params.max_cat_to_onehot,
        max_cat_threshold=params.max_cat_threshold,
        monotone=monotone,
        groups=groups,
        feature_weights=np.ones(count) if feature_weights is None else np.array(feature_weights, np.float64),
    )


@formula
def with_more_lambda(penalty: Penalty, more: float) -> Penalty:
    return Penalty(penalty.reg_lambda + more, penalty.reg_alpha, penalty.max_delta_step, penalty.min_child_weight)


@formula
def soft_threshold(g: float, reg_alpha: float) -> float:
    """The size of G after the L1 penalty."""
    excess = abs(g) - reg_alpha
    return excess if excess > 0.0 else 0.0


@formula
def leaf_weight(g: float, h: float, penalty: Penalty, lower: float, upper: float) -> float:
    size = soft_threshold(g, penalty.reg_alpha) / (h + penalty.reg_lambda) if h > 0.0 else 0.0
    size = size if size < penalty.max_delta_step else penalty.max_delta_step
    weight = 0.0 - size if g > 0.0 else size
    weight = weight if weight > lower else lower
    return weight if weight < upper else upper


@formula
def leaf_score(g: float, h: float, weight: float, penalty: Penalty) -> float:
    """Twice the fall in loss from giving a leaf this weight."""
    return -(2.0 * g * weight + (h + penalty.reg_lambda) * weight * weight + 2.0 * penalty.reg_alpha * abs(weight))


@formula
def unclipped_scores(left_g: float, left_h: float, right_g: float, right_h: float, penalty: Penalty) -> float:
    """The scores of two children at their best weights, over one denominator since division is slow."""
    left, right = soft_threshold(left_g, penalty.reg_alpha), soft_threshold(right_g, penalty.reg_alpha)
    left_h, right_h = left_h + penalty.reg_lambda, right_h + penalty.reg_lambda
    return (left * left * right_h + right * right * left_h) / (left_h * right_h)


@formula
def child_weights(
    sums: tuple[float, float, float, float], penalty: Penalty, lower: float, upper: float, sign: int
) -> tuple[float, float, bool]:
    """The two weights for (left G, left H, right G, right H), and whether they broke the monotone constraint.

    If they did, both children get the weight of their mean.
    """
    left_g, left_h, right_g, right_h = sums
    left = leaf_weight(left_g, left_h, penalty, lower, upper)
    right = leaf_weight(right_g, right_h, penalty, lower, upper)
    if sign * (left - right) > 0.0:
        pooled = leaf_weight((left_g + right_g) / 2, (left_h + right_h) / 2, penalty, lower, upper)
        return pooled, pooled, True
    return left, right, False


@formula
def meets_min_child_weight(left_h: float, right_h: float, penalty: Penalty) -> bool:
    lighter = left_h if left_h < right_h else right_h
    return (lighter > 0.0) & (lighter >= penalty.min_child_weight)
