"""What becomes of each of LightGBM's parameters, objectives and metrics. Names that XGBoost has too keep its meaning.

In a key, the spellings of one name are joined by spaces, and LightGBM's main one comes first.
"""

from typing import NamedTuple

SAME = {
    "objective objective_type app application loss": "objective",
    "learning_rate shrinkage_rate": "eta",
    "num_leaves num_leaf max_leaf max_leaf_nodes": "max_leaves",
    "min_data_in_leaf min_data min_data_per_leaf min_samples_leaf": "min_child_samples",
    "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian": "min_child_weight",
    "min_gain_to_split min_split_gain": "gamma",
    "lambda_l1 l1_regularization": "reg_alpha",
    "lambda_l2 l2_regularization": "reg_lambda",
    "max_delta_step max_tree_output max_leaf_output": "max_delta_step",
    "bagging_fraction sub_row bagging": "subsample",
    "feature_fraction sub_feature": "colsample_bytree",
    "feature_fraction_bynode sub_feature_bynode": "colsample_bynode",
    "max_bin max_bins": "max_bin",
    "monotone_constraints monotone_constraint monotonic_cst mc": "monotone_constraints",
    "drop_rate": "rate_drop",
    "num_class num_classes": "num_class",
    "lambdarank_truncation_level": "lambdarank_num_pair_per_sample",
    "lambdarank_norm": "lambdarank_normalization",
    "seed random_seed": "seed",
    "num_threads num_thread": "nthread",
    "device_type": "device",
}

# These depend on their values or on other parameters: see `lightgbm.py`.
CONVERTED = {
    "boosting boosting_type boost": "`booster`: gbdt is gbtree, and dart is dart",
    "metric metrics metric_types": "`eval_metric`. None turns off the default metric",
    "eval_at ndcg_eval_at ndcg_at map_eval_at map_at": "The cutoffs of `ndcg@k` and `map@k`",
    "first_metric_only": "Puts the first metric last, since early stopping watches the last one",
    "bagging_freq subsample_freq": "0 turns `subsample` off. Otherwise the rows are sampled anew for each tree",
    "is_unbalance unbalance unbalanced_sets": "`scale_pos_weight=auto`",
    "poisson_max_delta_step": "`max_delta_step` for count:poisson, which here limits the leaf values too",
    "uniform_drop": "`sample_type`",
    "xgboost_dart_mode": "Always on",
}


class Advice(NamedTuple):
    text: str  # completes "NAME is not used: ..." or "NAME is LightGBM's: ..."
    off: tuple[object, ...] = ()  # the values that ask for what distboost does anyway, and so pass in silence


_ONE_SEED = Advice("seed decides all sampling")
_AUTOMATIC = Advice("distboost chooses how to store and read the data")
_ALL_ROWS = Advice("the cuts are chosen as in XGBoost, and max_bin limits them")
_FIXED_POINT = Advice("distboost chooses the precision of the gradients")
_NO_GOSS = Advice("it is for GOSS, whose nearest match is sampling_method=gradient_based with a subsample")

# Leaving these out changes the model little or not at all, so they get a warning.
IGNORED = {
    "bagging_seed bagging_fraction_seed": _ONE_SEED,
    "data_random_seed data_seed": _ONE_SEED,
    **dict.fromkeys(("feature_fraction_seed", "drop_seed", "extra_seed", "objective_seed"), _ONE_SEED),
    "deterministic": Advice("training is always deterministic", (True,)),
    **dict.fromkeys(("force_col_wise", "force_row_wise", "feature_pre_filter", "precise_float_parser"), _AUTOMATIC),
    "is_enable_sparse is_sparse enable_sparse sparse": _AUTOMATIC,
    "enable_bundle is_enable_bundle bundle": _AUTOMATIC,
    "two_round two_round_loading use_two_round_loading": _AUTOMATIC,
    "pre_partition is_pre_partition": _AUTOMATIC,
    "histogram_pool_size hist_pool_size": Advice("max_memory, an argument of Workers, limits the memory"),
    "bin_construct_sample_cnt subsample_for_bin": _ALL_ROWS._replace(off=(200_000,)),
    "min_data_in_bin": _ALL_ROWS,
    **dict.fromkeys(("use_quantized_grad", "num_grad_quant_bins", "quant_train_renew_leaf"), _FIXED_POINT),
    **dict.fromkeys(("stochastic_rounding", "gpu_use_dp"), _FIXED_POINT),
    "tree_learner tree tree_type tree_learner_type": Advice("the rows are divided among the workers", ("serial",)),
    "topk": Advice("there is no voting, since every feature is searched on all rows"),
    **dict.fromkeys(("top_rate", "other_rate"), _NO_GOSS),
    "max_drop": Advice("DART has no limit on the trees that it drops", (0, -1)),
    "fair_c": Advice("it is for the Fair loss, which distboost lacks"),
    "auc_mu_weights": Advice("it is for auc_mu, which distboost lacks"),
    "refit_decay_rate": Advice("updater=refresh replaces the leaf values whole"),
    "saved_feature_importance_type": Advice("get_score computes every type of importance from the model"),
    "metric_freq output_freq": Advice("verbose_eval (--print-every) says how often metrics are printed", (1,)),
    "gpu_platform_id": Advice("GPUs are used through CUDA, not OpenCL", (-1,)),
}

_GPUS = Advice("choose a GPU with device=cuda:N, or use several by giving workers", (-1,))
_WORKERS = Advice("pass Workers(...) as the argument workers (--workers), which finds and connects the machines")
_EVERY_TREE = Advice("prediction always uses every tree in iteration_range", (False,))
_NO_CEGB = Advice("features have no costs here, but gamma sets the least gain of a split", (0,))
_NO_CODE = Advice("to compile a model, give its file to Treelite")
_BY_CLASS = Advice("rows are not sampled by class, so use subsample with scale_pos_weight", (1,))
_BASIC = Advice("monotone_constraints has only the basic method, with no penalty", ("basic", 0))

# Leaving these out would not give what was asked for, so they are errors.
REFUSED = {
    "num_iterations num_iteration n_iter num_tree num_trees max_iter": Advice(
        "give the rounds as the argument num_boost_round (--rounds), or as an estimator's n_estimators"
    ),
    "early_stopping_round early_stopping n_iter_no_change": Advice(
        "give the argument early_stopping_rounds (--early-stopping-rounds)", (0, False)
    ),
    "early_stopping_min_delta": Advice("use the callback EarlyStopping(rounds, min_delta=...)", (0,)),
    "data_sample_strategy": Advice(
        "the nearest to GOSS is sampling_method=gradient_based with subsample=0.3", ("bagging",)
    ),
    "pos_bagging_fraction pos_sub_row pos_subsample pos_bagging": _BY_CLASS,
    "neg_bagging_fraction neg_sub_row neg_subsample neg_bagging": _BY_CLASS,
    "bagging_by_query": Advice("subsample samples rows, not queries", (False,)),
    "extra_trees extra_tree": Advice("thresholds are never random, but colsample_bynode randomises splits", (False,)),
    "path_smooth": Advice("leaves are not smoothed towards their parents, but reg_lambda shrinks small ones", (0,)),
    "linear_tree linear_trees": Advice("leaves are constants, and booster=gblinear is one linear model", (False,)),
    "linear_lambda": Advice("leaves are constants, which reg_lambda penalises", (0,)),
    "monotone_constraints_method monotone_constraining_method mc_method": _BASIC,
    "monotone_penalty monotone_splits_penalty ms_penalty mc_penalty": _BASIC,
    "feature_contri feature_contrib fc fp feature_penalty": Advice(
        "gains are not weighted, but the feature_weights of DMatrix weight the sampling of columns"
    ),
    **dict.fromkeys(("cegb_penalty_split", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"), _NO_CEGB),
    "cegb_tradeoff": _NO_CEGB._replace(off=(0, 1)),
    "forcedsplits_filename fs forced_splits_filename forced_splits_file forced_splits": Advice(
        "splits cannot be forced"
    ),
    "forcedbins_filename": Advice("cuts cannot be forced, so round the feature to the bins that you want"),
    "max_bin_by_feature": Advice("one max_bin holds for all features"),
    "boost_from_average": Advice("give the first prediction as base_score", (True,)),
    "sigmoid": Advice("the sigmoid's slope is always 1", (1,)),
    "reg_sqrt": Advice("train on the label's square root yourself, or use reg:squaredlogerror", (False,)),
    "label_gain": Advice("make the labels the gains, and set ndcg_exp_gain=false"),
    "lambdarank_position_bias_regularization": Advice("use lambdarank_unbiased with lambdarank_bias_norm", (0,)),
    "multi_error_top_k": Advice("merror looks only at the top class, so write a custom_metric", (1,)),
    "is_provide_training_metric training_metric is_training_metric train_metric": Advice(
        "add the training set to evals (--eval)", (False,)
    ),
    "categorical_feature cat_feature categorical_column cat_column categorical_features": Advice(
        "give categorical to DMatrix (--categorical), or make the columns text or categories", ("auto",)
    ),
    "zero_as_missing": Advice("give missing=0 to DMatrix or the estimator (--missing 0)", (False,)),
    "use_missing": Advice("NaN is always missing, so fill it in beforehand", (True,)),
    "label_column label": Advice("give label to DMatrix (--label)"),
    "weight_column weight": Advice("give weight to DMatrix (--weight)"),
    "group_column group group_id query_column query query_id": Advice("give qid to DMatrix (--qid)"),
    "ignore_column ignore_feature blacklist": Advice("give drop to DMatrix (--drop)"),
    "header has_header": Advice("a header is detected, or give header to DMatrix (--header)", (False,)),
    "parser_config_file": Advice("describe the file with the arguments of DMatrix, such as delimiter"),
    "save_binary is_save_binary is_save_binary_file": Advice("call DMatrix.save_binary", (False,)),
    "data train train_data train_data_file data_filename": Advice("give the path to DMatrix, or to the command"),
    "valid test valid_data valid_data_file test_data test_data_file valid_filenames": Advice(
        "give the argument evals (--eval)"
    ),
    "task task_type": Advice("call train or predict, or use the command of that name", ("train", "training")),
    "config config_file": Advice("the command reads a TOML file with --config"),
    "input_model model_input model_in": Advice("give xgb_model (--xgb-model), which cannot be a LightGBM model"),
    "output_model model_output model_out": Advice("call save_model (--output)"),
    "snapshot_freq": Advice("give the argument save_period (--save-period)", (0, -1)),
    "output_result predict_result prediction_result predict_name prediction_name pred_name name_pred": Advice(
        "call predict_to_file (distboost predict --output)"
    ),
    **dict.fromkeys(("start_iteration_predict", "num_iteration_predict"), Advice("give iteration_range to predict")),
    "predict_raw_score is_predict_raw_score predict_rawscore raw_score": Advice("give output_margin to predict"),
    "predict_leaf_index is_predict_leaf_index leaf_index": Advice("give pred_leaf to predict"),
    "predict_contrib is_predict_contrib contrib": Advice("give pred_contribs to predict"),
    "predict_disable_shape_check": Advice("predict matches columns by name, and needs every feature", (False,)),
    **dict.fromkeys(("pred_early_stop", "pred_early_stop_freq", "pred_early_stop_margin"), _EVERY_TREE),
    "convert_model convert_model_file": _NO_CODE,
    "convert_model_language": _NO_CODE,
    "num_machines num_machine": _WORKERS._replace(off=(1,)),
    "machines workers nodes": _WORKERS,
    "machine_list_filename machine_list_file machine_list mlist": _WORKERS,
    "local_listen_port local_port port": _WORKERS._replace(off=(12_400,)),
    "time_out": _WORKERS._replace(off=(120,)),
    **dict.fromkeys(("gpu_device_id", "gpu_device_id_list"), _GPUS),
    "num_gpu": _GPUS._replace(off=(1,)),
}

# XGBoost ignores these aliases, but LightGBM obeys them. So they are refused only beside other names of LightGBM's.
SHARED_ALIASES = {
    "n_estimators num_boost_round num_round num_rounds nrounds": "num_iterations",
    "early_stopping_rounds": "early_stopping_round",
    "save_period": "snapshot_freq",
}

_ONE_AGAINST_REST = "multiclassova multiclass_ova ova ovr"
_XENDCG = "rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart"

OBJECTIVES = {
    "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse": "reg:squarederror",
    "regression_l1 l1 mean_absolute_error mae": "reg:absoluteerror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "binary cross_entropy xentropy": "binary:logistic",
    "multiclass softmax": "multi:softprob",
    "lambdarank": "rank:ndcg",
}
OTHER_OBJECTIVES = {
    "huber": "the nearest is reg:pseudohubererror, with huber_slope in place of alpha",
    "fair": "the nearest is reg:pseudohubererror, with huber_slope in place of fair_c",
    "mape mean_absolute_percentage_error": "use reg:absoluteerror, and weight each row by 1 / max(1, abs(label))",
    _ONE_AGAINST_REST: "use multi:softprob, or binary:logistic with a label column for each class",
    "cross_entropy_lambda xentlambda": "the nearest is binary:logistic",
    _XENDCG: "the nearest is rank:ndcg",
    "custom none null na": "pass your function as the argument obj, or as an estimator's objective",
}
BOOSTERS = {"gbdt gbrt": "gbtree", "dart": "dart"}
OTHER_BOOSTERS = {
    "goss": REFUSED["data_sample_strategy"].text,
    "rf random_forest": "use XGBRFRegressor or XGBRFClassifier, or one round of num_parallel_tree with subsample",
}


class Metric(NamedTuple):
    name: str
    difference: str = ""  # completes "METRIC is reported as NAME, which is ...". Both order models alike


METRICS = {
    "l1 mean_absolute_error regression_l1": Metric("mae"),
    "l2 mean_squared_error mse regression_l2 regression": Metric("rmse", "its square root"),
    "root_mean_squared_error l2_root": Metric("rmse"),
    "poisson": Metric("poisson-nloglik", "larger by a constant"),
    "gamma": Metric("gamma-nloglik"),
    "gamma_deviance": Metric("gamma-deviance", "a mean and not a sum"),
    "tweedie": Metric("tweedie-nloglik"),
    "binary_logloss binary cross_entropy xentropy": Metric("logloss"),
    "kullback_leibler kldiv": Metric("logloss", "larger by the labels' entropy"),
    "binary_error": Metric("error"),
    f"multi_logloss multiclass softmax {_ONE_AGAINST_REST}": Metric("mlogloss"),
    "multi_error": Metric("merror"),
    f"lambdarank {_XENDCG}": Metric("ndcg"),
    "mean_average_precision": Metric("map"),
}
OTHER_METRICS = {
    "huber fair": "the nearest is mphe, with huber_slope",
    "mean_absolute_percentage_error": "the nearest is mape, which divides by the label even if that is below 1",
    "r2": "rmse orders models in the same way",
    "average_precision": "the nearest is aucpr, which interpolates the curve",
    "auc_mu": "the nearest is auc, the weighted mean of each class against the rest",
    "cross_entropy_lambda xentlambda": "the nearest is logloss",
}
NO_METRIC = ("none", "null", "na", "custom")
