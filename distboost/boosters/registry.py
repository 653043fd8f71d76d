"""Which method the parameters ask for. Each is imported only then, so that none loads the kernels of another."""

from distboost.boosters.base import Context, Method
from distboost.boosters.trees import TreeBoosting
from distboost.model.model import Model


def make_method(context: Context) -> Method:
    params = context.model.params
    if params.booster == "gblinear":
        from distboost.boosters.linear import LinearBoosting

        return LinearBoosting(context)
    if params.process_type == "update":
        from distboost.boosters.revision import Updating

        return Updating(context)
    if only_grows(context.model) and (params.sampling_method == "uniform" or params.subsample == 1):
        return TreeBoosting(context)
    from distboost.boosters.stages import StagedBoosting

    return StagedBoosting(context)


def only_grows(model: Model) -> bool:
    """Whether nothing happens to a round's trees but that they are grown from the loaded bins, and added."""
    params = model.params
    newton_on_bins = params.updater == ("grow_quantile_histmaker",) and params.boosting_step == "newton"
    return newton_on_bins and params.booster == "gbtree" and model.tree_weights is None
