"""Refusing data and models that do not fit the parameters, and explaining a model that learnt nothing."""

import warnings
from collections.abc import Callable

import numpy as np

from distboost.boosters import booster_class
from distboost.boosters.base import GradientBooster
from distboost.data.distributed_rows import DistributedRows, ScoredRows
from distboost.data.schema import Schema
from distboost.distributed.loading import RowSet
from distboost.errors import DataError, ModelError, ParameterError
from distboost.metrics.base import Metric
from distboost.model.format import MAX_OUTPUTS
from distboost.model.model import Model
from distboost.model.predictor import check_margin_columns
from distboost.objectives.base import Objective
from distboost.params import Params
from distboost.params.dependencies import with_implications
from distboost.workers import Workers


def check_workers(booster: type[GradientBooster], params: Params, count: int) -> None:
    if booster.needs_one_worker and count > 1:
        raise ParameterError(
            f"{booster.option} needs all rows in one process, not on {count} workers. Use one worker with several "
            "threads, or tree_method=approx or hist."
        )
    check_device(booster, params)


def check_device(booster: type[GradientBooster], params: Params) -> None:
    if params.device != "cpu" and not booster.builds_histograms:
        raise ParameterError(f"{booster.option} builds no histograms, so it does not run on a GPU. Use device=cpu.")


def on_available_device(params: Params, workers: Workers | None) -> Params:
    """As in XGBoost, a process without a GPU trains on the CPU. For workers in other processes it stays an error."""
    if params.device == "cpu" or getattr(workers, "backend", "threads") != "threads":
        return params
    from distboost.device.devices import count_gpus  # a run on the CPU imports nothing of the GPU's
    from distboost.device.gpu import NoGpuError

    check_device(booster_class(params), params)
    try:
        count_gpus()
    except NoGpuError as error:
        if params.verbosity:
            warnings.warn(f"Training on the CPU, which gives the same model: {error}", stacklevel=3)
        return Params.parse(with_implications(params.given()) | {"device": "cpu"}, warn=False)  # gpu_hist implies cuda
    return params


def check_features(booster: type[GradientBooster], schema: Schema) -> None:
    if not booster.takes_categories and "c" in (types := schema.feature_types or ()):
        raise ParameterError(
            f"{booster.option} cannot use categorical features, such as {schema.mention(types.index('c'))}. Encode "
            "them as numbers, leave them out, or use trees with tree_method=hist or approx."
        )


def check_shapes(rows: RowSet, training: RowSet, outputs: int) -> None:
    dataset, labels = rows.cached.dataset, training.cached.dataset.label_columns
    check_margin_columns(dataset.margin_columns, outputs)
    if labels and dataset.label_columns not in (0, labels):
        raise DataError(
            f"An evaluation set has {dataset.label_columns} label columns, but the training data has {labels}."
        )


def check_labels(data: DistributedRows, objective: Objective | Metric, locate: Callable[[int], str]) -> None:
    found = [(first, count) for first, count in data.map(_find_bad_labels, objective) if count]
    if found:
        count, where = sum(count for _, count in found), locate(found[0][0])
        raise DataError(
            f"For {objective.name}, labels must be {objective.label_rule}. "
            f"{count:,} {'row breaks' if count == 1 else 'rows break'} that, first {where}."
        )


def _find_bad_labels(part: ScoredRows, objective: Objective | Metric) -> tuple[int, int]:
    bad = np.flatnonzero(objective.bad_labels(part.targets))
    return part.first_row + (int(bad[0]) if len(bad) else 0), len(bad)


def check_continuation(model: Model, params: Params, outputs: int) -> None:
    if model.rounds and (model.params.booster == "gblinear") != (params.booster == "gblinear"):
        raise ModelError(f"A {model.params.booster} model cannot be continued with booster={params.booster}.")
    if model.outputs != outputs:
        raise ModelError(f"The model has {model.outputs} outputs, but these parameters and labels make {outputs}.")


def count_outputs(objective: Objective, label_columns: int, custom: bool) -> int:
    params, outputs = objective.params, objective.outputs(max(label_columns, 1))
    if custom:
        outputs = max(outputs, params.num_class, params.num_target)
    if outputs > MAX_OUTPUTS:
        raise ParameterError(f"The model would have {outputs:,} classes or outputs, and the limit is {MAX_OUTPUTS:,}.")
    if not custom and params.num_target not in (0, outputs) and not (params.num_target == 1 and params.num_class):
        raise ParameterError(f"num_target is {params.num_target}, but the labels and objective make {outputs} outputs.")
    return outputs


def given_base_score(params: Params, outputs: int) -> np.ndarray | None:
    if params.base_score is None:
        return None
    if len(params.base_score) not in (1, outputs):
        raise ParameterError(f"base_score has {len(params.base_score)} values, but the model has {outputs} outputs.")
    return np.full(outputs, params.base_score, np.float32)


def check_gradients(largest: np.ndarray, round_index: int) -> None:
    if not sum(largest.ravel().tolist()) < np.inf:
        raise DataError(
            f"In round {round_index} a gradient or hessian is not a finite float32. Scale down the labels or weights, "
            "lower eta, set max_delta_step, or check the custom objective."
        )


def warn_if_no_splits(model: Model) -> None:
    if not model.trees or any(len(tree.left) > 1 for tree in model.trees) or model.params.max_leaves == 1:
        return
    params, cover = model.params, float(model.trees[0].cover[0])
    if cover < 2 * params.min_child_weight:
        reason = f"all hessians add up to {cover:.3g}, under twice min_child_weight ({params.min_child_weight:g})"
    else:
        rows = f", in min_child_samples ({params.min_child_samples}) rows," if params.min_child_samples > 1 else ""
        reason = (
            f"no split has both a gain above gamma ({params.gamma:g}) and a hessian sum of min_child_weight "
            f"({params.min_child_weight:g}){rows} on each side. The labels or the features may be constant"
        )
    warnings.warn(f"No tree has a split, so the model predicts a constant: {reason}.", stacklevel=2)
