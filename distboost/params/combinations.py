"""Values that are each in range, but cannot go together."""

from collections.abc import Iterator

from distboost.params.declarations import GROWERS, LINEAR_UPDATERS, Declared


def conflicts(params: Declared) -> Iterator[str]:
    yield from _objective_conflicts(params)
    if params.booster == "gblinear":
        yield from _linear_conflicts(params)
    else:
        yield from _updater_conflicts(params)
        yield from _method_conflicts(params)


def _objective_conflicts(params: Declared) -> Iterator[str]:
    if params.num_class > 1 and params.num_target > 1:
        yield "num_class and num_target cannot both be above 1."
    for family, levels in (("quantile", params.quantile_alpha), ("expectile", params.expectile_alpha)):
        if not levels and (params.objective == f"reg:{family}error" or family in params.eval_metric):
            yield f"The {family} loss needs {family}_alpha, as in {family}_alpha=0.5."
        if list(levels) != sorted(levels):
            yield f"{family}_alpha must be in ascending order, as the predictions are, not {list(levels)}."


def _linear_conflicts(params: Declared) -> Iterator[str]:
    if len(params.updater) != 1 or params.updater[0] not in LINEAR_UPDATERS:
        yield f"booster=gblinear needs updater=shotgun or coord_descent, not {','.join(params.updater)}."
    if params.updater == ("shotgun",) and params.feature_selector not in ("cyclic", "shuffle"):
        yield f"feature_selector={params.feature_selector} needs updater=coord_descent."


def _updater_conflicts(params: Declared) -> Iterator[str]:
    steps = params.updater
    if steps[0] in LINEAR_UPDATERS:
        yield f"updater={steps[0]} needs booster=gblinear."
    if params.process_type == "update":
        if not set(steps) <= {"refresh", "prune"}:
            yield "process_type=update needs an updater made of refresh and prune, as in updater=refresh."
    elif steps[0] not in GROWERS:
        yield f"updater={steps[0]} grows no tree: put a grower before it, or set process_type=update."
    elif not set(steps[1:]) <= {"refresh", "prune"}:
        yield f"Only prune and refresh can follow the grower in updater={','.join(steps)}."
    if "refresh" in steps and any(sign for _, sign in params.monotone_constraints):
        yield "updater=refresh cannot keep monotone_constraints."


def _method_conflicts(params: Declared) -> Iterator[str]:
    if params.booster == "dart" and params.process_type == "update":
        yield "process_type=update needs booster=gbtree, not dart, whose later rounds reweight the earlier ones."
    if params.boosting_step == "gradient":
        if any(sign for _, sign in params.monotone_constraints):
            yield "boosting_step=gradient cannot keep monotone_constraints."
        if params.sampling_method != "uniform":
            yield "sampling_method=gradient_based needs boosting_step=newton, since it draws rows by their hessians."
        if "refresh" in params.updater or params.process_type == "update":
            yield "updater=refresh and process_type=update need boosting_step=newton."
    if params.multi_strategy == "multi_output_tree" and params.tree_method != "hist":
        yield f"multi_strategy=multi_output_tree needs tree_method=hist, not {params.tree_method}."
    if params.tree_method == "exact":
        if params.max_depth == 0:
            yield "tree_method=exact needs a max_depth above 0."
        if params.sampling_method != "uniform":
            yield "sampling_method=gradient_based needs tree_method=hist or approx, not exact."
        if params.colsample_bynode != 1:
            yield "colsample_bynode needs tree_method=hist or approx, not exact."
