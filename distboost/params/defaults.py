"""What parameters imply for one another."""

from collections.abc import Mapping
from typing import Any

from distboost.params.declarations import DECLARATIONS, GPU_GROWERS, GROWERS

_DEFAULTS = {name: declared.default for name, declared in DECLARATIONS.items()}
_UPDATERS = {method: (grower, "prune") if method == "exact" else (grower,) for grower, method in GROWERS.items()}


def defaults_beside(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter's default, given these values of the others."""
    defaults = _DEFAULTS | {"updater": _UPDATERS[values.get("tree_method", "hist")]}
    if values.get("booster") == "gblinear":
        defaults |= {"eta": 0.5, "reg_lambda": 0.0, "updater": ("shotgun",)}
    if values.get("num_class", 0) > 1:
        defaults["objective"] = "multi:softmax"
    if values.get("objective") == "count:poisson":
        defaults["max_delta_step"] = 0.7
    if values.get("lambdarank_pair_method") == "mean":
        defaults["lambdarank_num_pair_per_sample"] = 1
    return defaults


def with_implications(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values with one spelling for each meaning: the device, the method and the booster stand alone."""
    values = dict(given)
    steps = values.pop("updater", ())
    if values.get("tree_method") == "gpu_hist" or not GPU_GROWERS.keys().isdisjoint(steps):
        values["device"] = values.get("device", "cpu").replace("cpu", "cuda")
    if values.get("tree_method") == "gpu_hist":
        values["tree_method"] = "hist"
    if steps := tuple(GPU_GROWERS.get(step, step) for step in steps if step != "sync"):
        values["updater"] = steps
        if steps[0] in GROWERS:
            values["tree_method"] = GROWERS[steps[0]]
    if values.get("booster", "gbtree") == "gbtree" and (values.get("rate_drop") or values.get("one_drop")):
        values["booster"] = "dart"
    if values.get("base_score") == ():
        del values["base_score"]
    return values
