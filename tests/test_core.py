"""The less common names that scripts written for XGBoost use."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost

import distboost as db
from tests.oracle import needs_xgboost_34
from tests.samples import base, few_valued


def test_submodules_and_the_error_are_where_scripts_look():
    script = """
import distboost as xgb
assert xgb.core.XGBoostError is xgb.XGBoostError is xgb.DistboostError
assert xgb.core.DMatrix is xgb.DMatrix and xgb.plotting.plot_tree is xgb.plot_tree
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_xgboost_34
def test_the_cuts_of_few_valued_features_are_xgboosts():
    x, _ = few_valued(500, features=3, missing=0.1)
    options = {"feature_types": ["q", "c", "q"], "enable_categorical": True}
    starts, values = db.QuantileDMatrix(x, **options).get_quantile_cut()
    their_starts, their_values = xgboost.QuantileDMatrix(x, **options).get_quantile_cut()
    assert starts.tolist() == their_starts.tolist()
    assert (starts.dtype, values.dtype) == (their_starts.dtype, their_values.dtype)
    assert values == pytest.approx(their_values)


def test_the_cuts_are_those_that_training_used():
    x, y = base(1000, 3)
    data = db.DMatrix(x, y, weight=np.exp(x[:, 0]))
    assert np.diff(data.get_quantile_cut()[0]).tolist() == [257] * 3
    (tree,) = db.train({"max_bin": 8}, data, 1).model.trees
    cuts = data.get_quantile_cut()[1].reshape(3, 9)
    assert all(tree.threshold[node] in cuts[tree.feature[node]] for node in np.flatnonzero(tree.left >= 0))
    assert db.QuantileDMatrix(x[:9], ref=data).get_quantile_cut()[1].tolist() == cuts.ravel().tolist()
    assert len(db.QuantileDMatrix(x, max_bin=4).get_quantile_cut()[1]) == 3 * 5


def test_the_global_verbosity_holds_where_none_is_given():
    data, unused = db.DMatrix(*base(100)), {"top_k": 1}
    with db.config_context(verbosity=0):
        with warnings.catch_warnings(action="error"):
            model = db.train(unused, data, 1)
        with pytest.warns(UserWarning, match="top_k is not used"):
            assert db.train({**unused, "verbosity": 1}, data, 1).save_raw() == model.save_raw()
        with ThreadPoolExecutor(1) as other:
            assert other.submit(db.get_config).result()["verbosity"] == 1
    assert db.get_config() == {"verbosity": 1, "nthread": 0}


def test_the_global_nthread_holds_where_none_is_given():
    data = db.DMatrix(*base(100))
    with db.config_context(nthread=1):
        assert [db.train(given, data, 1).model.params.nthread for given in ({}, {"nthread": 2})] == [1, 2]


@pytest.mark.parametrize("settings", [{"verbosity": 4}, {"nthread": "all"}, {"use_rmm": True}])
def test_other_global_settings_are_refused(settings):
    with pytest.raises(db.ParameterError, match=next(iter(settings))):
        db.set_config(**settings)
