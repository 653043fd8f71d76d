"""Warnings of a suspect model, and the scores of a model that is continued."""

import json

import numpy as np
import pytest
from sklearn.metrics import log_loss

import distboost as db
from distboost.callback import EarlyStopping
from tests.samples import base
from tests.training.runs import At, interrupt

X, Y = base(1200, 5)
NOISE = np.random.default_rng(5).standard_normal(len(Y))


def sets(y, x=X, **targets):
    return [db.DMatrix(x[rows], y[rows], **{k: v[rows] for k, v in targets.items()}) for rows in np.s_[:800, 800:]]


def train(params, data, valid=None, rounds=10, **options):
    summary, evals = {}, [] if valid is None else [(valid, "valid")]
    return db.train(params, data, rounds, evals, summary=summary, **{"verbose_eval": False} | options), summary


def warnings_of(*args, **options):
    return train(*args, **options)[1]["warnings"]


def test_a_sound_model_gets_no_warning(caplog):
    assert warnings_of({}, *sets(Y), early_stopping_rounds=3) == [] == caplog.messages


def test_a_model_of_noise_is_no_better_than_a_constant(workers, caplog):
    y, weight = NOISE > 0.5, 1 + X[:, 0] ** 2
    (line,) = warnings_of({"objective": "binary:logistic"}, *sets(y, weight=weight), workers=workers)
    constant = log_loss(y[800:], np.full(400, np.average(y[:800], weights=weight[:800])), sample_weight=weight[800:])
    assert line.startswith("The model is no better than a constant: valid-logloss is")
    assert f"a constant gets {constant:.6g}." in line and line in caplog.messages


@pytest.mark.parametrize("metric, sign", [("auc", -1), ("aucpr", -1), ("error", -1), ("auc", 1), ("error", 1)])
def test_the_direction_of_the_metric_counts(metric, sign):
    data, valid = sets(np.concatenate([Y[:800], sign * Y[800:]]) > 0)
    assert len(warnings_of({"objective": "binary:logistic", "eval_metric": metric}, data, valid)) == (sign < 0)


def test_with_early_stopping_the_best_round_is_judged():
    data = sets(X[:, 0] + X[:, 1] + 3.5 * NOISE)
    assert len(warnings_of({}, *data, rounds=60)) == 1
    assert warnings_of({}, *data, rounds=60, early_stopping_rounds=60) == []


def test_queries_that_are_sorted_by_their_labels_raise_no_alarm():
    y, qid = np.tile(np.arange(10)[::-1] // 4, 120), np.arange(1200) // 10
    assert warnings_of({"objective": "rank:ndcg"}, *sets(y, X + 0.2 * y[:, None], qid=qid)) == []


def test_a_feature_that_gives_away_the_label_is_named(caplog):
    data = db.DMatrix(np.column_stack([X, Y + NOISE / 100]), Y, feature_names=[*"abcde", "refund\nissued"])
    (line,) = warnings_of({}, data)
    assert line.startswith("The feature 'refund\\nissued' has ")
    assert warnings_of({"max_depth": 1}, data, rounds=3) == [] == warnings_of({"booster": "gblinear"}, data)
    caplog.clear()
    assert warnings_of({"verbosity": 0}, data) == [line] and not caplog.messages


def test_early_stopping_on_the_training_rows_is_noticed_in_a_copy_too():
    data, valid = sets(Y)
    for same in (data, sets(Y)[0]):
        (line,) = warnings_of({}, data, same, early_stopping_rounds=2)
        assert line.startswith("Early stopping watches 'valid', which is the training rows")
    summary, evals = {}, [(valid, "valid"), (data, "train")]
    db.train({}, data, 2, evals, callbacks=[EarlyStopping(2, data_name="valid")], summary=summary, verbose_eval=False)
    assert summary["warnings"] == [] == warnings_of({}, data, data)


@pytest.mark.parametrize("params", [{}, {"booster": "dart", "rate_drop": 0.5}, {"booster": "gblinear"}])
def test_the_starting_scores_are_printed_and_recorded(params, workers, capsys, tmp_path):
    data, valid = sets(Y)
    start, first = train(params, data, valid, 4)
    options = {"verbose_eval": True, "log_file": tmp_path / "log", "workers": workers}
    model, summary = train(params, data, valid, 2, xgb_model=start, **options)
    assert first["start_metrics"] == {} and summary["start_metrics"] == first["metrics"]
    assert capsys.readouterr().out.startswith(f"[start]\tvalid-rmse:{first['metrics']['valid']['rmse']:.5f}\n[0]")
    assert json.loads((tmp_path / "log").read_text().splitlines()[0])["start_metrics"] == first["metrics"]
    assert model.save_raw() == train(params, data, valid, 6)[0].save_raw()


@pytest.mark.parametrize("params", [{}, {"booster": "dart", "rate_drop": 0.5}, {"booster": "gblinear"}])
def test_a_starting_model_that_no_round_beats_is_kept_across_a_resume(params, tmp_path):
    data, valid = sets(Y)
    start, first = train(params, data, valid, 8)

    def proceed(*callbacks, **options):
        stopping = EarlyStopping(3, save_best=True, include_start=True)
        return train(params, sets(-Y)[0], valid, 20, xgb_model=start, callbacks=[stopping, *callbacks], **options)

    model, summary = proceed()
    np.testing.assert_array_equal(model.predict(valid), start.predict(valid))
    assert (model.num_boosted_rounds(), summary["rounds"], summary["best_iteration"]) == (8, 11, 7)
    assert summary["best_metrics"] == first["metrics"]
    saving = {"save_name": tmp_path / "run.ubj", "save_period": 1, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        proceed(At(9, interrupt), **saving)
    resumed, summary = proceed(**saving)
    assert (resumed.save_raw(), summary["start_metrics"]) == (model.save_raw(), first["metrics"])


def test_better_rounds_beat_the_starting_model():
    data, valid = sets(Y)
    start, stopping = train({}, data, valid, 2)[0], EarlyStopping(3, save_best=True, include_start=True)
    assert train({}, data, valid, 4, xgb_model=start, callbacks=[stopping])[0].num_boosted_rounds() == 6
    with pytest.raises(db.ParameterError, match="takes no custom_metric"):
        train({}, data, valid, callbacks=[stopping], custom_metric=lambda *_: ("zero", 0))
