"""LightGBM's names, checked against LightGBM: the same parameters give the same predictions and metrics."""

import json
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import gammaln
from sklearn.base import clone

import distboost as db
from distboost.cli import main
from distboost.params import Params, lightgbm_names
from distboost.params.declarations import CANONICAL, WITHOUT_EFFECT
from distboost.params.lightgbm import parameter_of

ALIASES = lightgbm.basic._ConfigAliases._get_all_param_aliases()
ROWS, QUERY = 1200, 20
RNG = np.random.default_rng(0)
# With few distinct values, both libraries have the same bins.
X = RNG.integers(1, 13, (ROWS, 4)).astype(float)
# Each feature helps by itself, since LightGBM drops one from a branch once it has no split with a gain there.
SIGNAL = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 40 - 1 + RNG.standard_normal(ROWS) / 2
LABELS = {
    "regression": SIGNAL,
    "binary": (SIGNAL > 0.6).astype(float),
    "cross_entropy": 1 / (1 + np.exp(-SIGNAL)),
    "poisson": RNG.poisson(np.exp(SIGNAL / 2)).astype(float),
    "gamma": np.exp(SIGNAL / 2),
    "tweedie": np.maximum(SIGNAL, 0),
    "multiclass": np.digitize(SIGNAL, [-0.5, 0.5]),
    "lambdarank": np.digitize(SIGNAL, [0.5]),
    "quantile": SIGNAL,
    "regression_l1": SIGNAL,
}
# The parameters whose defaults differ.
BASE = {"learning_rate": 0.2, "num_leaves": 12, "min_data_in_leaf": 0, "min_sum_hessian_in_leaf": 2.5, "lambda_l2": 0}


def data_options(params):
    objective = params.get("objective", "regression")
    return {"label": LABELS[objective], "group": [QUERY] * (ROWS // QUERY) if objective == "lambdarank" else None}


def theirs(params, rounds=4, **options):
    data = lightgbm.Dataset(X, **data_options(params), **options)
    return lightgbm.train(params | {"verbose": -1, "num_threads": 1}, data, rounds, keep_training_booster=True)


def ours(params, rounds=4, **options):
    return db.train(params, db.DMatrix(X, **data_options(params), **options), rounds)


def parsed_with_warnings(given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return Params.parse(given), " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "params",
    [
        {"num_leaves": 90},  # deeper than XGBoost's default
        {"num_leaves": 20, "max_depth": 5},
        {"num_leaves": None, "max_depth": -1},
        {"lambda_l1": 9},
        {"lambda_l2": 40},
        {"min_gain_to_split": 14},
        {"min_data_in_leaf": 90},
        {"min_sum_hessian_in_leaf": 90.5},
        {"max_leaf_output": 0.4},
        {"mc": [0, -1, 0, 0]},
        {"objective": "binary"},
        {"objective": "cross_entropy"},
        {"objective": "poisson", "learning_rate": 0.1, "poisson_max_delta_step": 1.5},
        {"objective": "gamma"},
        {"objective": "tweedie", "tweedie_variance_power": 1.3},
    ],
    ids=str,
)
def test_the_same_parameters_give_the_same_predictions(params):
    params = {name: value for name, value in (BASE | params).items() if value is not None}
    np.testing.assert_allclose(ours(params).predict(X), theirs(params).predict(X), rtol=1e-4, atol=1e-5)
    assert not np.allclose(ours(params).predict(X), ours(BASE).predict(X), atol=0.01)


@pytest.mark.parametrize(
    "params", [{"bagging_fraction": 0.5}, {"subsample": 0.5, "subsample_freq": 0}, {"drop_rate": 0.5}], ids=str
)
def test_what_lightgbm_ignores_gets_a_warning(params):
    with pytest.warns(UserWarning, match=r"is not used|turns the sampling of rows off"):
        np.testing.assert_allclose(ours(BASE | params).predict(X), theirs(BASE | params).predict(X), atol=1e-5)


def test_a_feature_in_no_interaction_constraint_is_used_only_here():
    params = BASE | {"interaction_constraints": [[1, 2]]}
    assert "f0" in ours(params).get_score()
    assert theirs(params).feature_importance()[0] == 0


def test_is_unbalance_gives_the_same_trees_from_the_same_start():
    params, start = BASE | {"objective": "binary", "is_unbalance": True}, np.zeros(ROWS)
    margins = ours(params, base_margin=start).inplace_predict(X, predict_type="margin", base_margin=start)
    np.testing.assert_allclose(margins, theirs(params, init_score=start).predict(X, raw_score=True), atol=1e-5)


def test_multiclass_takes_smaller_steps():
    """Hessians are scaled by 2 here, and by K / (K - 1) there."""
    params = BASE | {"objective": "multiclass", "num_classes": 3, "min_sum_hessian_in_leaf": 1e-3}
    expected = theirs(params).predict(X)
    np.testing.assert_allclose(ours(params | {"learning_rate": 0.2 * 4 / 3}).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "quantile"},
        {"objective": "quantile", "alpha": 0.25},
        {"objective": "regression_l1"},
        {"objective": "lambdarank", "lambdarank_truncation_level": 10, "lambdarank_norm": False},
    ],
    ids=str,
)
def test_the_same_losses_by_other_methods_give_close_predictions(params):
    mine, other = (train(BASE | params, 60).predict(X) for train in (ours, theirs))
    assert np.corrcoef(mine, other)[0, 1] > 0.9
    if params["objective"] != "lambdarank":
        assert np.mean(mine > SIGNAL) == pytest.approx(np.mean(other > SIGNAL), abs=0.04)


def entropy(label):
    return -np.mean(label * np.log(label) + (1 - label) * np.log(1 - label))


# The objective to try each of our metrics with.
OBJECTIVE_FOR = {
    **{"mae": "regression", "rmse": "regression", "poisson-nloglik": "poisson", "tweedie-nloglik": "tweedie"},
    **{"gamma-nloglik": "gamma", "gamma-deviance": "gamma", "logloss": "cross_entropy", "error": "binary"},
    **{"mlogloss": "multiclass", "merror": "multiclass", "ndcg": "lambdarank", "map": "lambdarank"},
}
# From their value to ours.
DIFFERENCES = {
    "l2": lambda value: value**0.5,
    "poisson": lambda value: value + gammaln(LABELS["poisson"] + 1).mean(),
    "gamma_deviance": lambda value: value / ROWS,
    "kullback_leibler": lambda value: value + entropy(LABELS["cross_entropy"]),
}


@pytest.mark.parametrize("key", lightgbm_names.METRICS, ids=lambda key: key.split()[0])
def test_the_same_metrics_have_the_same_values(key):
    first, name = key.split()[0], lightgbm_names.METRICS[key].name
    for spelling in key.split():
        objective = "binary" if spelling.startswith("binary") else OBJECTIVE_FOR[name]
        params = {"objective": objective, "metric": spelling} | ({"num_class": 3} if objective == "multiclass" else {})
        other = theirs(params, 9)
        expected = [DIFFERENCES.get(first, float)(each[2]) for each in other.eval_train()]
        parsed, messages = parsed_with_warnings(params)
        assert ("is reported as" in messages) == (first in DIFFERENCES)
        matrix = db.DMatrix(X, **data_options(params), base_margin=other.predict(X, raw_score=True))
        line = db.Booster(parsed, [matrix]).eval(matrix)
        assert [float(field.rpartition(":")[2]) for field in line.split("\t")[1:]] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("table", [lightgbm_names.OBJECTIVES, lightgbm_names.OTHER_OBJECTIVES])
def test_lightgbm_has_the_same_aliases_of_objectives(table):
    for key in table:
        found = set()
        for spelling in key.split():
            classes = {"num_class": 2} if key.startswith("multiclass") else {}
            label = LABELS["gamma" if key == "gamma" else "binary"]
            booster = lightgbm.Booster(
                {"objective": spelling, "verbose": -1} | classes, lightgbm.Dataset(X, label, group=[ROWS])
            )
            found.add(booster.dump_model().get("objective", "none").split()[0])
        assert len(found) == 1 or found == {"binary", "cross_entropy"}


def test_every_name_of_lightgbm_is_known_and_grouped_as_there():
    tables = (lightgbm_names.SAME, lightgbm_names.CONVERTED, lightgbm_names.IGNORED, lightgbm_names.REFUSED)
    groups = [key.split() for table in tables for key in table]
    for first, *others in groups:
        assert first == "topk" or set(others) <= set(ALIASES[first])
    listed = [spelling for group in groups for spelling in group]
    assert len(listed) == len(set(listed))
    for spellings in ALIASES.values():
        assert set(spellings) <= {*listed, *CANONICAL, *WITHOUT_EFFECT}
        accepted = [name for name in spellings if name not in WITHOUT_EFFECT and name != "top_k"]  # that is gblinear's
        assert len(set(map(parameter_of, accepted))) <= 1, spellings


def test_a_dump_of_all_lightgbms_defaults_is_accepted():
    """A saved model lists every parameter. Only those that ask for something that we lack may be refused."""
    defaults = lightgbm.Booster(model_str=theirs({}, 1).model_to_string()).params
    assert len(defaults) > 90
    with pytest.raises(db.ParameterError, match=r"^num_iterations is LightGBM's: [^.]*\.$"):
        Params.parse(defaults)
    del defaults["num_iterations"]
    params = Params.parse(defaults | {"verbosity": -1})
    assert (params.max_leaves, params.max_depth, params.min_child_samples, params.eta) == (31, 0, 20, 0.1)


@pytest.mark.parametrize(
    ("given", "same", "warning"),
    [
        ({"num_leaves": 9, "grow_policy": "depthwise"}, {"max_leaves": 9, "max_depth": 0}, ""),
        ({"loss": "L1", "random_seed": 3}, {"objective": "reg:absoluteerror", "seed": 3}, ""),
        (
            {"feature_fraction": 0.5, "sub_feature_bynode": 0.25},
            {"colsample_bytree": 0.5, "colsample_bynode": 0.25},
            "",
        ),
        ({"bagging_fraction": 0.5, "bagging_freq": 1}, {"subsample": 0.5}, ""),
        ({"bagging": 0.5, "subsample_freq": 5}, {"subsample": 0.5}, "subsample_freq=5 is read as 1"),
        ({"bagging_fraction": 0.5}, {}, "it needs bagging_freq=1"),
        ({"lambda_l1": 2, "reg_alpha": 0}, {"alpha": 2}, "reg_alpha=0 is not used"),
        ({"l1_regularization": 2, "reg_alpha": "2.0"}, {"alpha": 2}, ""),
        ({"shrinkage_rate": 0.5, "eta": 0.1}, {"eta": 0.1}, "shrinkage_rate=0.5 is not used"),
        (
            {"objective": "quantile", "alpha": 0.1, "lambda_l1": 2},
            {"objective": "reg:quantileerror", "quantile_alpha": 0.1, "reg_alpha": 2},
            "",
        ),
        ({"objective": "l2", "alpha": 2}, {"reg_alpha": 2}, "alpha is the L1 penalty here"),
        ({"objective": "l2", "is_unbalance": True}, {}, "is_unbalance is not used"),
        (
            {"boosting_type": "dart", "drop_rate": 0.3},
            {"booster": "dart", "rate_drop": 0.3, "skip_drop": 0.5, "sample_type": "weighted"},
            "xgboost_dart_mode",
        ),
        (
            {"boost": "dart", "uniform_drop": True, "xgboost_dart_mode": True, "skip_drop": 0},
            {"booster": "dart", "rate_drop": 0.1},
            "",
        ),
        ({"metric": "None"}, {"disable_default_eval_metric": True}, ""),
        ({"metric": "auc,l1", "first_metric_only": True}, {"eval_metric": ["mae", "auc"]}, ""),
        ({"eval_metric": ["binary_error", "ndcg"]}, {"eval_metric": ["error", "ndcg"]}, ""),
        ({"metrics": ["map", "auc"], "eval_at": [3, 9]}, {"eval_metric": ["map@3", "map@9", "auc"]}, ""),
        ({"objective": "lambdarank", "ndcg_at": "5"}, {"objective": "rank:ndcg", "eval_metric": "ndcg@5"}, ""),
        ({"eval_metric": "auc", "metric": "l1"}, {"eval_metric": ["mae", "auc"]}, ""),
        ({"eval_at": 5}, {}, "eval_at is not used"),
        ({"verbose": -1, "force_col_wise": True}, {"verbosity": 0}, ""),
        ({"force_col_wise": True, "extra_trees": "false", "path_smooth": 0.0}, {}, "force_col_wise is not used"),
        ({"extra_trees": True, "validate_parameters": False}, {"validate_parameters": False}, "colsample_bynode"),
    ],
    ids=str,
)
def test_what_parameters_become(given, same, warning):
    params, messages = parsed_with_warnings(given)
    assert params == Params.parse(same)
    assert warning in messages and bool(warning) == bool(messages)


def test_num_leaves_keeps_an_earlier_depth():
    assert Params.parse({"max_depth": 3}).updated({"num_leaves": 5}).max_depth == 3


def test_rounds_among_lightgbms_parameters_are_not_lost_in_silence():
    with pytest.raises(db.ParameterError, match=r"early_stopping_rounds is not a .* n_estimators is not a parameter"):
        Params.parse({"objective": "binary", "n_estimators": 900, "early_stopping_rounds": 9, "verbose": -1})
    with pytest.warns(UserWarning, match="n_estimators is not used"):
        Params.parse({"objective": "binary:logistic", "n_estimators": 900})


def test_one_error_has_every_problem():
    given = {"objective": "huber", "boosting": "goss", "metric": "auc_mu", "eta": -1, "max_dept": 3, "lambda_11": 1}
    with pytest.raises(db.ParameterError) as error:
        Params.parse(given | {"num_trees": 500, "cat_feature": "town", "num_leaves": 1.5, "is_unbalance": "maybe"})
    for part in (
        *("reg:pseudohubererror", "gradient_based", "the nearest is auc", "eta must be", "Did you mean 'max_depth'"),
        *("Did you mean 'lambda_l1'", "num_trees is LightGBM's", "num_boost_round", "--categorical"),
        *("num_leaves must be", "is_unbalance must be"),
    ):
        assert part in str(error.value)


def test_cv_and_the_command_take_the_names(tmp_path):
    params = BASE | {"objective": "binary", "metric": "binary_error", "lambda_l1": 2}
    assert "test-error-mean" in db.cv(params, db.DMatrix(X, LABELS["binary"]), 2)
    pd.DataFrame(X, columns=list("abcd")).assign(y=LABELS["binary"]).to_parquet(tmp_path / "a.parquet")
    in_file = params | {"lambda_l1": 50, "max_depth": 3}
    del in_file["num_leaves"]
    (tmp_path / "a.toml").write_text("[params]\n" + "\n".join(f"{k} = {json.dumps(v)}" for k, v in in_file.items()))
    line = "train {0}/a.parquet --label y --rounds 4 --config {0}/a.toml -p reg_alpha=2 -p num_leaves=6 -o {0}/m.json"
    result = CliRunner().invoke(main, [word.format(tmp_path) for word in line.split()])
    assert result.exit_code == 0, result.output
    expected = theirs(params | {"num_leaves": 6, "max_depth": 3}).predict(X)
    np.testing.assert_allclose(db.Booster(model_file=tmp_path / "m.json").predict(X), expected, atol=1e-5)


def test_an_estimator_takes_all_the_arguments_of_lightgbms():
    other = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X, SIGNAL)
    mine = db.XGBRegressor(**other.get_params()).fit(X, SIGNAL)
    np.testing.assert_allclose(mine.predict(X), other.booster_.predict(X), atol=1e-5)


@pytest.mark.parametrize(("objective", "classes"), [("binary", 2), ("multiclass", 2), ("multiclass", 3)])
def test_a_classifier_takes_the_objectives(objective, classes):
    y = np.minimum(LABELS["multiclass"], classes - 1)
    given = {"objective": objective, "n_estimators": 3, "num_leaves": 5, "metric": objective}
    model = db.XGBClassifier(**given).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert list(model.evals_result()["validation_0"]) == ["logloss" if objective == "binary" else "mlogloss"]
    assert clone(model).get_params().items() >= given.items()
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(model.to_xgboost().predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_a_dart_estimator_keeps_its_best_model():
    model = db.XGBRegressor(boosting_type="dart", xgboost_dart_mode=True, early_stopping_rounds=2, learning_rate=1)
    model.fit(X[:200], SIGNAL[:200], eval_set=[(X[200:], SIGNAL[200:])], verbose=False)
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 1
