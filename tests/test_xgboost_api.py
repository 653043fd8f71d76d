"""XGBoost's documented Python interface, name by name beside the installed package."""

import importlib
import inspect
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost

import distboost as db
from tests.docs.pages import ROOT
from tests.oracle import needs_xgboost_34
from tests.samples import base, mixed_table

pytestmark = needs_xgboost_34

# The modules of XGBoost's API reference, with their names where they have no `__all__`.
MODULES = {
    "": xgboost.__all__,
    ".callback": xgboost.callback.__all__,
    ".config": ["config_context", "get_config", "set_config"],
    ".core": [
        "Booster",
        "DMatrix",
        "DataIter",
        "ExtMemQuantileDMatrix",
        "QuantileDMatrix",
        "XGBoostError",
        "build_info",
    ],
    ".interpret": ["shap_values"],
    ".objective": ["Objective", "TreeObjective"],
    ".plotting": ["plot_importance", "plot_tree", "to_graphviz"],
    ".sklearn": [name for name in xgboost.__all__ if name.startswith("XGB")],
    ".training": ["cv", "train"],
}
ABSENT = {
    "RabitTracker",
    "collective",
    "CallbackContainer",
    "DataIter.get_callbacks",
    "DataIter.proxy",
    "DataIter.reraise",
}
OTHER_DEFAULTS = {"plot_importance(height)", "plot_importance(values_format)"}
# Our default is None, and stands for XGBoost's. It tells that another name of the argument, or the model, may decide.
UNSET = {"train(num_boost_round)", "cv(num_boost_round)", "Booster.inplace_predict(missing)"}
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

X, Y = base(200, 4)


def pairs():
    """Each name, with XGBoost's object and ours. A class is followed by its members."""
    for module, names in MODULES.items():
        theirs, ours = (importlib.import_module(package + module) for package in ("xgboost", "distboost"))
        for name in names:
            one, other = getattr(theirs, name), getattr(ours, name, None)
            yield name, one, other
            if inspect.isclass(one) and other:
                for member, value in inspect.getmembers(one):
                    if not member.startswith("_") and not (
                        isinstance(value, property) and member in ("classes_", "ref")
                    ):
                        yield f"{name}.{member}", value, getattr(other, member, None)


def arguments(thing):
    """Those of a class include what its constructor passes on to its parents'."""
    found = {}
    for function in [vars(each).get("__init__") for each in thing.__mro__] if inspect.isclass(thing) else [thing]:
        if inspect.isfunction(function) or inspect.ismethod(function):
            own = inspect.signature(function).parameters
            found = {name: each for name, each in own.items() if each.kind not in VARIADIC and name != "self"} | found
            if not any(each.kind is each.VAR_KEYWORD for each in own.values()):
                break
    return found


def test_every_name_is_present_or_listed_in_the_manual():
    assert {name for name, _, ours in pairs() if ours is None} == ABSENT
    manual = (ROOT / "docs" / "differences.md").read_text() + (ROOT / "docs" / "limits.md").read_text()
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", manual))))
    assert {word for name in ABSENT | OTHER_DEFAULTS for word in re.findall(r"\w+", name)} <= listed


def test_every_argument_has_its_name_its_place_and_its_default():
    absent, moved, changed, compared = set(), set(), set(), 0
    for name, theirs, ours in pairs():
        if name in ABSENT:
            continue
        mine = arguments(ours)
        for place, (keyword, wanted) in enumerate(arguments(theirs).items()):
            label, compared = f"{name}({keyword})", compared + 1
            if keyword not in mine:
                absent.add(label)
            elif wanted.kind is wanted.POSITIONAL_OR_KEYWORD and (
                mine[keyword].kind is not wanted.kind or list(mine).index(keyword) != place
            ):
                moved.add(label)
            elif wanted.default is not wanted.empty and not callable(wanted.default):
                changed |= {label} if repr(mine[keyword].default) != repr(wanted.default) else set()
    assert (absent, moved, changed) == (set(), set(), OTHER_DEFAULTS | UNSET)
    assert compared > 500


def fitted(library, name):
    options = {"qid": np.arange(200) // 10, "eval_qid": [np.arange(200) // 10]} if name == "XGBRanker" else {}
    x, y = pd.DataFrame(X, columns=list("abcd")), (Y > 0).astype(int)
    with warnings.catch_warnings(action="ignore"):  # XGBoost deprecates its forests
        return getattr(library, name)(n_estimators=2, seed=1).fit(x, y, eval_set=[(x, y)], verbose=False, **options)


@pytest.mark.parametrize("name", [name for name in MODULES[".sklearn"] if name != "XGBModel"])
def test_a_fitted_estimator_has_every_attribute_and_parameter(name):
    theirs, ours = fitted(xgboost, name), fitted(db, name)
    public = [each for each in dir(theirs) if not each.startswith("_") and hasattr(theirs, each)]
    assert [each for each in public if not hasattr(ours, each)] == []
    np.testing.assert_equal({key: ours.get_params()[key] for key in theirs.get_params()}, theirs.get_params())


def stopped(library, train):
    stopping = library.callback.EarlyStopping(rounds=3, min_delta=0.01)
    train(library, stopping)
    return stopping


def by_train(library, stopping):
    x = X.round()
    rows, evals = library.DMatrix(x[:150], Y[:150]), [(library.DMatrix(x[150:], Y[150:]), "valid")]
    start = library.train({"max_depth": 2}, rows, 2)
    library.train({"max_depth": 2}, rows, 50, evals=evals, xgb_model=start, callbacks=[stopping], verbose_eval=False)


def by_cv(library, stopping):
    library.cv({"max_depth": 2}, library.DMatrix(X.round().clip(-1, 1), Y), 50, callbacks=[stopping])


@pytest.mark.parametrize("train", [by_train, by_cv])
def test_early_stopping_has_the_same_attributes(train):
    theirs, ours = stopped(xgboost, train), stopped(db, train)
    assert [name for name in vars(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []
    assert (ours.starting_round, ours.current_rounds) == (theirs.starting_round, theirs.current_rounds)
    for name in ("stopping_history", "best_scores"):
        ((data, wanted),) = getattr(theirs, name).items()
        np.testing.assert_allclose(getattr(ours, name)[data]["rmse"], wanted["rmse"], atol=1e-5)


def levels(categories):
    return [(name, None if found is None else (found.type, found.to_pylist())) for name, found in categories.to_arrow()]


def test_get_categories():
    frame = pd.DataFrame({"x": X[:, 0], "t": pd.Categorical(list("ba") * 100, list("bca")), "n": np.int8([7, 3] * 100)})
    frame = frame.astype({"n": "category"})
    theirs, ours = xgboost.DMatrix(frame, Y), db.DMatrix(frame, Y)
    model, wanted = db.train({}, ours, 1), levels(theirs.get_categories(export_to_arrow=True))
    assert levels(ours.get_categories(export_to_arrow=True)) == levels(model.get_categories(True)) == wanted
    assert (ours.get_categories().empty(), db.DMatrix(X).get_categories().empty()) == (False, True)
    reordered = frame.assign(t=frame["t"].cat.reorder_categories(list("abc")))
    recoded = db.DMatrix(reordered, feature_types=model.get_categories())
    assert np.array_equal(model.predict(recoded), model.predict(frame))


@pytest.mark.parametrize("classes", [2, 3])
def test_shap_values(classes):
    frame = mixed_table(300).to_pandas()
    x, y = frame.drop(columns=["y", "positive"]), pd.qcut(frame["y"], classes, labels=False)
    model = db.XGBClassifier(n_estimators=3).fit(x, y)
    booster = model.get_booster()
    booster.best_iteration = 1
    for ours, data in [(model, x), (model, db.DMatrix(x)), (booster, x)]:
        wanted = xgboost.interpret.shap_values(ours.to_xgboost(), xgboost.DMatrix(booster.prepare(x)))
        for mine, theirs in zip(db.interpret.shap_values(ours, data), wanted, strict=True):
            np.testing.assert_allclose(mine, theirs, atol=1e-5)
    marked = db.interpret.shap_values(booster, x.fillna({"x0": -9}), missing=-9)
    assert np.array_equal(marked[0], db.interpret.shap_values(booster, x)[0])
    with pytest.raises(db.ParameterError, match="X_background"):
        db.interpret.shap_values(model, x, X_background=x)


@pytest.mark.parametrize("parent", [db.objective.TreeObjective, xgboost.objective.Objective])
def test_an_objective_class_is_told_the_round(parent):
    def fading(parent):
        class Fading(parent):
            def __call__(self, iteration, y_pred, dtrain):
                return (y_pred - dtrain.get_label()) / (1 + iteration), np.ones_like(y_pred)

        return Fading()

    x, params = X.round(), {"max_depth": 2, "base_score": 0.5}
    data = db.DMatrix(x, Y)
    wanted = xgboost.train(params, xgboost.DMatrix(x, Y), 3, obj=fading(xgboost.objective.Objective)).inplace_predict(x)
    by_hand = db.Booster(params, [data])
    by_hand.update(data, 0, fading(parent))
    for iteration in (1, 2):
        by_hand.boost(data, iteration, fobj=fading(parent))
    estimator = db.XGBRegressor(n_estimators=3, objective=fading(parent), **params).fit(x, Y)
    everything = [(np.arange(200), np.arange(200))]
    (fold,) = db.cv(params, data, 3, folds=everything, obj=fading(parent), save_models=True).models
    for model in (db.train(params, data, 3, obj=fading(parent)), by_hand, estimator, fold):
        np.testing.assert_allclose(model.predict(x), wanted, atol=1e-5)


def test_other_gradients_for_the_splits_are_refused():
    class Reduced(db.objective.TreeObjective):
        def __call__(self, iteration, y_pred, dtrain):
            return y_pred, np.ones_like(y_pred)

        def split_grad(self, iteration, grad, hess):
            return grad, hess

    with pytest.raises(db.ParameterError, match="split_grad must return None"):
        db.train({}, db.DMatrix(X, Y), obj=Reduced())


@pytest.mark.filterwarnings("ignore:.*Text file input")
@pytest.mark.parametrize(("mode", "first"), [(0, 1), (1, 1), (-1, 1), (-1, 0)])
def test_indexing_mode(mode, first, tmp_path):
    (tmp_path / "rows").write_text(f"1 {first}:2 3:4\n0 2:1\n")
    uri = f"{tmp_path}/rows?format=libsvm&indexing_mode={mode}"
    assert db.DMatrix(uri).get_data().toarray().tolist() == xgboost.DMatrix(uri).get_data().toarray().tolist()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 0:2\n", "format=libsvm&indexing_mode=1", "has the index 0"),
        ("1 1:2\n", "format=libsvm&indexing_mode=one", "must be 0, 1 or -1"),
        ("1,2\n", "format=csv&indexing_mode=1", "is for LIBSVM files"),
    ],
)
def test_an_indexing_mode_that_does_not_fit_is_refused(text, options, message, tmp_path):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(db.DistboostError, match=message):
        db.DMatrix(f"{tmp_path}/rows?{options}").num_col()


def test_minus_infinity_is_no_lower_bound():
    x, upper, censored = X.round(), np.exp(Y), np.arange(200) % 3 == 0

    def predictions(library, none):
        data = library.DMatrix(x, label_lower_bound=np.where(censored, none, upper), label_upper_bound=upper)
        params = {"objective": "survival:aft", "max_depth": 2, "eval_metric": "aft-nloglik"}
        model = library.train(params, data, 2)
        return [*model.predict(data), float(model.eval(data).partition(":")[2])]

    assert predictions(db, -np.inf) == predictions(db, 0) == pytest.approx(predictions(xgboost, -np.inf), rel=1e-4)


def test_small_liberties_in_the_arguments_of_a_matrix():
    assert db.DMatrix(X, feature_weights=np.ones((4, 1)), data_split_mode=0).feature_weights.tolist() == [1] * 4
    with pytest.raises(db.ParameterError, match="by rows only"):
        db.DMatrix(X, data_split_mode=1)


def test_build_info_has_the_versions_in_use():
    assert (db.build_info()["distboost"], db.build_info()["numpy"]) == (db.__version__, np.__version__)
