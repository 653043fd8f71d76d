"""What each method needs of the data and of the workers, known before the rows are loaded."""

from distboost.data.binned import MAX_BINS
from distboost.data.schema import Schema
from distboost.errors import ParameterError
from distboost.model.model import Model
from distboost.params import Params

# These reach the model: approx chooses each tree's cuts among this many for each one, and at least as many as below.
_FINE_PER_BIN = 16
_LEAST_FINE_BINS = 4096


def bins_to_load(params: Params) -> int:
    if _reads_raw_values(params):
        return 0
    if params.updater[0] == "grow_histmaker":
        return min(max(_FINE_PER_BIN * params.max_bin, _LEAST_FINE_BINS), MAX_BINS)
    return params.max_bin


def bytes_per_value(params: Params, sparse: bool) -> int:
    """What a method needs for each stored value, beyond what the bins of hist would take."""
    if params.booster == "gblinear":
        return 6 if sparse else 2
    if params.updater[0] == "grow_colmaker":
        return 22
    return (6 if sparse else 2) if params.updater[0] == "grow_histmaker" else 0


def check_workers(params: Params, count: int) -> None:
    if params.updater[0] == "grow_colmaker" and count > 1:
        raise ParameterError(
            f"tree_method=exact needs all rows in one process, not on {count} workers. Use one worker with several "
            "threads, or tree_method=approx or hist."
        )


def check_features(params: Params, schema: Schema) -> None:
    if _reads_raw_values(params) and "c" in (types := schema.feature_types or ()):
        name = schema.mention(types.index("c"))
        method = "booster=gblinear" if params.booster == "gblinear" else "tree_method=exact"
        raise ParameterError(
            f"{method} cannot use categorical features, such as {name}. Encode them as numbers, leave them out, "
            "or use trees with tree_method=hist or approx."
        )


def check_update(model: Model | None, rounds: int) -> Model:
    """Returns the model, if `process_type=update` can revise that many of its rounds."""
    if model is None:
        raise ParameterError("process_type=update needs the model to update, as xgb_model.")
    if model.is_linear or model.tree_weights is not None:
        raise ParameterError("process_type=update needs a gbtree model, not a dart or gblinear one.")
    if rounds > model.rounds:
        raise ParameterError(f"process_type=update adds no rounds: the model has {model.rounds}, not {rounds}.")
    return model


def _reads_raw_values(params: Params) -> bool:
    return params.booster == "gblinear" or params.updater[0] == "grow_colmaker"
