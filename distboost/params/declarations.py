"""The one declaration of each parameter: default, range, meaning, aliases and scope."""

from dataclasses import dataclass, field, fields
from typing import Any

from distboost.params import scopes
from distboost.params.scopes import AFT, DART, HISTOGRAMS, LINEAR, RANKING, TREES, Scope, loss
from distboost.params.value_types import (
    BOOLEAN,
    CLASS_WEIGHT,
    DEVICE,
    FINITE,
    FRACTION,
    INTERACTION,
    MONOTONE,
    NAME,
    NOT_NEGATIVE,
    NOT_ZERO,
    POSITIVE,
    PROBABILITY,
    Feature,
    ValueType,
    choice,
    integer,
    list_of,
    number,
)

OBJECTIVES = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "reg:expectileerror", "reg:gamma", "reg:tweedie", "count:poisson"),
    *("binary:logistic", "binary:logitraw", "binary:hinge", "binary:exponential", "multi:softmax", "multi:softprob"),
    *("survival:aft", "survival:cox", "rank:ndcg", "rank:pairwise", "rank:map"),
)
GROWERS = {"grow_quantile_histmaker": "hist", "grow_histmaker": "approx", "grow_colmaker": "exact"}
GPU_GROWERS = {"grow_gpu_hist": "grow_quantile_histmaker", "grow_gpu_approx": "grow_histmaker"}
LINEAR_UPDATERS = ("shotgun", "coord_descent")

_UPDATER = choice(*GROWERS, *GPU_GROWERS, "prune", "refresh", "sync", *LINEAR_UPDATERS)
_LEVELS = list_of(PROBABILITY, "a number in [0, 1], or an ascending list of them")


@dataclass(frozen=True)
class Declaration:
    default: Any
    value_type: ValueType
    meaning: str
    scope: Scope
    aliases: tuple[str, ...]
    learning: bool  # False if it cannot change the model, which then does not store it


def _declare(
    default: Any,
    value_type: ValueType,
    meaning: str,
    scope: Scope = scopes.ALL,
    *,
    alias: str = "",
    learning: bool = True,
) -> Any:
    declaration = Declaration(default, value_type, meaning, scope, tuple(alias.split()), learning)
    return field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True)
class ParamFields:
    """The values alone. Defaults that depend on other parameters are in `dependencies.py`."""

    booster: str = _declare(
        "gbtree",
        choice("gbtree", "dart", "gblinear"),
        "The kind of model: trees, trees with dropout (DART), or a linear model.",
    )
    objective: str = _declare(
        "reg:squarederror",
        choice(*OBJECTIVES, old={"reg:linear": "reg:squarederror"}),
        "The loss to minimise. The default is multi:softmax if `num_class` is above 1. reg:linear is an old name for"
        " reg:squarederror.",
    )
    eta: float = _declare(
        0.3,
        NOT_NEGATIVE,
        "The learning rate, which scales each round's update. The default is 0.5 for gblinear.",
        alias="learning_rate",
    )
    reg_lambda: float = _declare(
        1.0, NOT_NEGATIVE, "L2 penalty on leaf values or coefficients. The default is 0 for gblinear.", alias="lambda"
    )
    reg_alpha: float = _declare(0.0, NOT_NEGATIVE, "L1 penalty on leaf values or coefficients.", alias="alpha")
    updater: tuple[str, ...] = _declare(
        ("grow_quantile_histmaker",),
        list_of(_UPDATER, "a list from " + ", ".join(_UPDATER.choices)),
        "The steps that build a tree, in order. The first grows the tree and determines `tree_method`, and prune and"
        " refresh may follow it. The default matches `tree_method`, or is shotgun for gblinear. The grow_gpu updaters"
        " set `device=cuda`. sync has no effect.",
    )
    base_score: tuple[float, ...] | None = _declare(
        None,
        list_of(FINITE, "a number, or one for each output"),
        "The prediction before the first round. By default it is estimated from the labels.",
    )
    eval_metric: tuple[str, ...] = _declare(
        (),
        list_of(NAME, "a metric's name, or a list of them"),
        "The metrics to compute on each evaluation set after each round. The default depends on the objective.",
    )
    disable_default_eval_metric: bool = _declare(False, BOOLEAN, "Turns off the objective's default metric.")
    num_class: int = _declare(
        0, integer(0), "The number of classes for a multiclass objective. With 0, it is taken from text labels."
    )
    num_target: int = _declare(0, integer(0), "The number of outputs. With 0, it is the number of label columns.")
    num_feature: int = _declare(0, integer(0), "If not 0, the data must have this many features.", learning=False)
    seed: int = _declare(0, integer(-(2**63), 2**63 - 1), "The seed for all random sampling.", alias="random_state")
    seed_per_iteration: bool = _declare(
        False, BOOLEAN, "Has no effect: sampling always depends only on the seed and the round.", learning=False
    )
    nthread: int = _declare(
        0,
        integer(-(2**31)),
        "The number of threads to use when no `Workers` is given. 0 or less uses all cores.",
        alias="n_jobs nthreads",
        learning=False,
    )
    device: str = _declare("cpu", DEVICE, "Where histograms are built. gpu is another name for cuda.", learning=False)
    verbosity: int = _declare(
        1, integer(0, 3), "0: errors, 1: warnings, 2: progress, 3: detail. `silent=1` means 0.", learning=False
    )
    validate_parameters: bool = _declare(
        True, BOOLEAN, "If false, an unknown name is a warning instead of an error.", learning=False
    )

    tree_method: str = _declare(
        "hist",
        choice("hist", "approx", "exact", "gpu_hist", old={"auto": "hist"}),
        "Which thresholds are tried: cuts that are chosen once (hist), new cuts for each tree (approx), or all values"
        " (exact). auto means hist, and gpu_hist means hist with `device=cuda`.",
        TREES,
    )
    boosting_step: str = _declare(
        "newton",
        choice("newton", "gradient"),
        "newton is XGBoost's method. gradient fits each tree to the gradients alone, and sets its leaves by a line"
        " search (Friedman's MART). XGBoost does not have this parameter.",
        TREES,
    )
    max_depth: int = _declare(6, integer(0), "The maximum depth of a tree. 0 means no limit.", TREES)
    gamma: float = _declare(0.0, NOT_NEGATIVE, "The minimum gain for a split.", TREES, alias="min_split_loss")
    min_child_weight: float = _declare(1.0, NOT_NEGATIVE, "The minimum sum of hessians in each child.", TREES)
    max_delta_step: float = _declare(
        0.0,
        NOT_NEGATIVE,
        "The maximum absolute value of a leaf, before `eta`. 0 means no limit. The default is 0.7 for count:poisson.",
        Scope("gbtree, dart and count:poisson", lambda p: TREES.holds(p) or p.objective == "count:poisson"),
    )
    subsample: float = _declare(1.0, FRACTION, "The fraction of rows that is sampled for each tree.", TREES)
    sampling_method: str = _declare(
        "uniform",
        choice("uniform", "gradient_based"),
        "gradient_based samples rows with large gradients more often.",
        TREES,
    )
    colsample_bytree: float = _declare(1.0, FRACTION, "The fraction of features sampled for each tree.", TREES)
    colsample_bylevel: float = _declare(
        1.0, FRACTION, "The fraction of the tree's features sampled for each level.", TREES
    )
    colsample_bynode: float = _declare(
        1.0, FRACTION, "The fraction of the level's features sampled for each node.", TREES
    )
    num_parallel_tree: int = _declare(
        1, integer(1), "The number of trees for each output in a round. More than 1 grows a random forest.", TREES
    )
    monotone_constraints: tuple[tuple[Feature, int], ...] = _declare(
        (),
        MONOTONE,
        "With 1, predictions never decrease as the feature grows, and with -1 they never increase. A short list is"
        " padded with 0.",
        TREES,
    )
    interaction_constraints: tuple[tuple[Feature, ...], ...] = _declare(
        (), INTERACTION, "Features can be on the same path from the root only if they are in the same list.", TREES
    )
    multi_strategy: str = _declare(
        "one_output_per_tree",
        choice("one_output_per_tree", "multi_output_tree"),
        "multi_output_tree grows one tree for all outputs, with a vector in each leaf.",
        TREES,
    )
    process_type: str = _declare(
        "default",
        choice("default", "update"),
        "update runs `updater` over the trees of `xgb_model` instead of adding trees.",
        TREES,
    )
    refresh_leaf: bool = _declare(
        True, BOOLEAN, "Recomputes the leaf values as well as the gains and covers.", scopes.REFRESH
    )

    max_bin: int = _declare(256, integer(2, 65_534), "The maximum number of bins for a numeric feature.", HISTOGRAMS)
    grow_policy: str = _declare(
        "depthwise",
        choice("depthwise", "lossguide"),
        "depthwise grows a tree level by level. lossguide always splits the leaf with the largest gain.",
        HISTOGRAMS,
    )
    max_leaves: int = _declare(0, integer(0), "The maximum number of leaves in a tree. 0 means no limit.", HISTOGRAMS)
    min_child_samples: int = _declare(
        0,
        integer(0),
        "The minimum number of rows in each child, among those that the tree samples. Rows whose hessian is zero, such"
        " as those of weight zero, do not count. XGBoost does not have this parameter.",
        HISTOGRAMS,
    )
    max_cat_to_onehot: int = _declare(
        4,
        integer(1),
        "A feature with fewer categories than this gets one-hot splits, of one category against the rest.",
        HISTOGRAMS,
    )
    max_cat_threshold: int = _declare(
        64, integer(1), "Limits how many categories are tried on one side of a split.", HISTOGRAMS
    )
    cat_smooth: float = _declare(
        0.0,
        NOT_NEGATIVE,
        "Added to `lambda` when categories are ordered for a split, which moves rare ones away from the two ends."
        " XGBoost does not have this parameter.",
        HISTOGRAMS,
    )
    cat_l2: float = _declare(
        0.0,
        NOT_NEGATIVE,
        "Added to `lambda` in the gain of splits of ordered categories, but not in the leaf values. XGBoost does not"
        " have this parameter.",
        HISTOGRAMS,
    )
    min_data_per_group: int = _declare(
        0,
        integer(0),
        "Ordered categories are joined into groups of at least this many rows, and a split never divides a group."
        " XGBoost does not have this parameter.",
        HISTOGRAMS,
    )
    default_direction: str = _declare(
        "learn", choice("learn", "left", "right"), "Where missing values go at a split.", scopes.EXACT
    )

    rate_drop: float = _declare(0.0, PROBABILITY, "The probability that each tree is dropped in a round.", DART)
    skip_drop: float = _declare(0.0, PROBABILITY, "The probability that a round skips dropout.", DART)
    one_drop: bool = _declare(
        False, BOOLEAN, "Drops at least one tree in every round that does not skip dropout.", DART
    )
    sample_type: str = _declare(
        "uniform",
        choice("uniform", "weighted"),
        "With weighted, trees are dropped in proportion to their weights.",
        DART,
    )
    normalize_type: str = _declare(
        "tree",
        choice("tree", "forest"),
        "A new tree gets the weight of one dropped tree (tree), or of all of them together (forest).",
        DART,
    )

    feature_selector: str = _declare(
        "cyclic",
        choice("cyclic", "shuffle", "random", "greedy", "thrifty"),
        "The order in which coefficients are updated. random, greedy and thrifty need `updater=coord_descent`.",
        LINEAR,
    )
    tolerance: float = _declare(
        0.0,
        NOT_NEGATIVE,
        "Updates stop once a round changes no coefficient by more than this. 0 turns the check off.",
        LINEAR,
    )
    top_k: int = _declare(
        0, integer(0), "The number of features to update in a round. 0 means all.", scopes.RANKED_FEATURES
    )

    scale_pos_weight: float | str = _declare(
        1.0,
        CLASS_WEIGHT,
        "Multiplies the weight of rows whose label is 1. auto means the ratio of negative to positive rows.",
        scopes.CLASS_WEIGHTED,
    )
    huber_slope: float = _declare(
        1.0,
        NOT_ZERO,
        "The size of error at which the loss changes from squared to linear.",
        loss("reg:pseudohubererror", metrics=("mphe",)),
    )
    tweedie_variance_power: float = _declare(
        1.5,
        number("a number in [1, 2)", lambda value: 1 <= value < 2),
        "Near 1 the distribution is close to Poisson, and near 2 it is close to gamma.",
        loss("reg:tweedie"),
    )
    quantile_alpha: tuple[float, ...] = _declare(
        (), _LEVELS, "The quantiles to predict. Required.", loss("reg:quantileerror", metrics=("quantile",))
    )
    expectile_alpha: tuple[float, ...] = _declare(
        (), _LEVELS, "The expectiles to predict. Required.", loss("reg:expectileerror", metrics=("expectile",))
    )
    aft_loss_distribution: str = _declare(
        "normal", choice("normal", "logistic", "extreme"), "The distribution of the noise in the log of the time.", AFT
    )
    aft_loss_distribution_scale: float = _declare(1.0, POSITIVE, "The scale of `aft_loss_distribution`.", AFT)
    lambdarank_pair_method: str = _declare(
        "topk",
        choice("topk", "mean"),
        "topk pairs the top rows with all rows below them. mean pairs each row with random other rows.",
        RANKING,
    )
    lambdarank_num_pair_per_sample: int = _declare(
        32,
        integer(1),
        "The number of top rows (topk), or of pairs for each row (mean). The default is 1 with mean.",
        RANKING,
    )
    lambdarank_normalization: bool = _declare(True, BOOLEAN, "Scales down queries with large gradients.", RANKING)
    lambdarank_score_normalization: bool = _declare(
        True, BOOLEAN, "Divides each pair's weight by the difference between its scores.", RANKING
    )
    lambdarank_unbiased: bool = _declare(False, BOOLEAN, "Estimates and corrects the position bias of clicks.", RANKING)
    lambdarank_bias_norm: float = _declare(1.0, NOT_NEGATIVE, "Regularises the position bias.", RANKING)
    ndcg_exp_gain: bool = _declare(
        True,
        BOOLEAN,
        "Uses 2^label - 1 as a row's gain, instead of the label.",
        loss("rank:ndcg", "rank:pairwise", "rank:map", metrics=("ndcg",)),
    )


DECLARATIONS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(ParamFields)}
CANONICAL = {spelling: name for name, declared in DECLARATIONS.items() for spelling in (name, *declared.aliases)}

_ARGUMENT = "it is an argument of train()"
_FOR_DATA = "it is an argument of DMatrix"
_NOT_NEEDED = "distboost has no use for it"
# Names that occur in parameter sets written for XGBoost. Each is accepted with a warning that gives this reason.
WITHOUT_EFFECT = {
    **dict.fromkeys(
        ("n_estimators", "num_round", "num_rounds", "nround", "nrounds"), "pass num_boost_round to train()"
    ),
    **dict.fromkeys(("num_boost_round", "early_stopping_rounds", "maximize", "verbose", "verbose_eval"), _ARGUMENT),
    **dict.fromkeys(("callbacks", "save_period", "save_name"), _ARGUMENT),
    **dict.fromkeys(("missing", "enable_categorical", "feature_types", "feature_weights"), _FOR_DATA),
    **dict.fromkeys(("num_pbuffer", "predictor", "sketch_eps", "lambda_bias", "use_label_encoder"), _NOT_NEEDED),
    **dict.fromkeys(("max_cached_hist_node", "sparse_threshold", "opt_dense_col", "importance_type"), _NOT_NEEDED),
    **dict.fromkeys(
        ("single_precision_histogram", "deterministic_histogram", "use_rmm", "debug_synchronize"), _NOT_NEEDED
    ),
    **dict.fromkeys(("gpu_id", "n_gpus"), "choose a GPU with device=cuda:N"),
}
