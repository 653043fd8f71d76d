"""Which method the parameters ask for. Each is imported only then, so that none loads the kernels of another."""

from distboost.boosters.base import Context, Method
from distboost.boosters.trees import TreeBoosting


def make_method(context: Context) -> Method:
    params = context.model.params
    if params.booster == "gblinear":
        from distboost.boosters.linear import LinearBoosting

        return LinearBoosting(context)
    if params.process_type == "update":
        from distboost.boosters.revision import Updating

        return Updating(context)
    uniform = params.sampling_method == "uniform" or params.subsample == 1
    newton_on_bins = params.updater == ("grow_quantile_histmaker",) and params.boosting_step == "newton" and uniform
    if newton_on_bins and params.booster == "gbtree" and context.model.tree_weights is None:
        return TreeBoosting(context)
    from distboost.boosters.stages import StagedBoosting

    return StagedBoosting(context)
