import numpy as np
import pytest

import distboost as db
from tests.samples import base
from tests.training.runs import PARAMS, matrix, raw, run


@pytest.mark.parametrize("name", ["half.json", "half.ubj"])
def test_fifty_and_fifty_rounds_through_a_file_are_a_hundred(tmp_path, name):
    run(50).save_model(tmp_path / name)
    evals = [(matrix(300, seed=5), "valid")]
    result = {}
    continued = db.train({}, matrix(), 50, evals, xgb_model=tmp_path / name, evals_result=result, verbose_eval=False)
    assert raw(continued) == raw(run(100))
    assert result["valid"]["auc"] == continued.evaluation_log["valid"]["auc"][50:]


def test_thirty_continuations_of_one_round(tmp_path):
    path = None
    for number in range(30):
        model = run(1, xgb_model=path, save_name=tmp_path / "model_%d.ubj")
        path = tmp_path / f"model_{number + 1}.ubj"
    assert raw(model) == raw(run(30))


def test_xgb_model_is_copied_and_its_parameters_hold_unless_overridden():
    first = run(3)
    before = raw(first)
    models = [db.train({"eta": 0.1}, matrix(), 2, xgb_model=start) for start in (first, before, bytearray(before))]
    assert raw(first) == before
    assert {raw(model) for model in models} == {raw(run(2, {"eta": 0.1}, xgb_model=first, evals=[]))}
    assert models[0].num_boosted_rounds() == 5
    assert models[0].evaluation_log == {}


def test_a_continuation_forgets_the_old_best_round():
    stopped = run(100, early_stopping_rounds=2)
    assert not hasattr(run(2, xgb_model=stopped), "best_iteration")
    again = run(50, xgb_model=stopped, early_stopping_rounds=2)
    assert again.best_iteration == again.num_boosted_rounds() - 3 >= stopped.num_boosted_rounds()


def test_the_spellings_of_r(capsys):
    data, log = matrix(), {"stale": {}}
    model = db.train(PARAMS, data, nrounds=6, watchlist={"train": data}, print_every_n=4, evals_result=log)
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == ["[0]", "[4]", "[5]"]
    assert model.evaluation_log == log
    assert raw(db.train(PARAMS, data, 6, [(data, "train")], verbose=0)) == raw(model)
    assert capsys.readouterr().out == ""


def test_the_one_call_form():
    x, y = base(300)
    x[::3, 0], weight = -999, np.linspace(1, 2, 300)
    model = db.xgboost(x, y, missing=-999, weight=weight, params={"eta": 1}, nrounds=3, verbose=0, **{"max.depth": 2})
    data = db.DMatrix(x, y, missing=-999, weight=weight)
    assert raw(model) == raw(db.train({"eta": 1, "max_depth": 2}, data, 3, [(data, "train")], verbose_eval=False))
    assert raw(db.xgboost(data, nrounds=3, eta=1, max_depth=2, verbose_eval=False)) == raw(model)
    with pytest.raises(db.ParameterError, match="label must be given to that"):
        db.xgboost(data, y)


def test_feval_is_the_custom_metric_and_is_watched_last():
    scores = iter([1, 3, 2, 2, 9])
    model = run(9, feval=lambda predictions, data: ("score", next(scores)), maximize=True, early_stopping_rounds=2)
    assert model.evaluation_log["valid"]["score"] == [1, 3, 2, 2]
    assert (model.best_iteration, model.best_score) == (1, 3)


def test_no_rounds_give_a_model_of_the_base_score(tmp_path):
    data = db.DMatrix(*base(100))
    model = db.train({"base_score": 2}, data, 0, [(data, "train")], save_name=tmp_path / "model")
    assert (model.predict(data) == 2).all()
    assert db.train({"base_score": 2}, data, 2, [(data, "train")], save_name=tmp_path / "model", resume=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"max_dept": 3}}, "Did you mean"),
        ({"params": {"eval_metric": "rsme"}}, "rmse"),
        ({"params": {"objective": "binary:logistic", "num_class": 2}}, "needs a multi: objective"),
        ({"params": {"process_type": "update", "updater": "refresh"}}, "xgb_model"),
        ({"dtrain": np.ones((3, 2))}, "must be a DMatrix"),
        ({"num_boost_round": -1}, "num_boost_round must be"),
        ({"num_boost_round": 5, "nrounds": 6}, "give only one"),
        ({"evals": [("valid", "valid")]}, "pairs"),
        ({"evals": matrix()}, "pairs"),
        ({"evals": [(matrix(), "a"), (matrix(), "a")]}, "named 'a'"),
        ({"early_stopping_rounds": 3}, "nothing to watch"),
        ({"evals": {"a": matrix()}, "callbacks": [db.callback.EarlyStopping(3, data_name="b")]}, "only a"),
        ({"callbacks": [db.callback.EvaluationMonitor]}, "an instance"),
        ({"obj": "binary:logistic"}, "must be a function"),
        ({"workers": 4}, "must be a Workers"),
        ({"save_period": -1}, "save_period must be"),
        ({"save_name": "run_%d/model"}, "one %d"),
        ({"save_name": "model_%d_%d"}, "one %d"),
        ({"save_name": "folder/"}, "a file name"),
        ({"keep_checkpoints": 2}, "save_period"),
        ({"resume": True, "overwrite": True}, "choose one"),
        ({"max_time": 0}, "max_time must be"),
        ({"summary_file": "/dev/null/summary.json"}, "Cannot write"),
        ({"log_file": "/dev/null/log.jsonl"}, "Cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_any_data_is_read(arguments, message):
    unreadable = db.DMatrix(np.full((3, 2), np.inf), [0, 1, 0])
    with pytest.raises(db.ParameterError, match=message):
        db.train(**{"params": {}, "dtrain": unreadable} | arguments)
