import numpy as np
import pytest
import xgboost

import distboost as db
from tests.oracle import assert_same_trees
from tests.samples import few_valued

PARAMS = {"max_depth": 3, "min_child_weight": 12}


def huber(slope):
    def objective(margins, rows):
        residuals = margins - rows.get_label()
        root = np.sqrt(1 + (residuals / slope) ** 2)
        return residuals / root * rows.get_weight(), rows.get_weight() / root

    return objective


def data(library=db):
    x, y = few_valued()
    return library.DMatrix(x, y, weight=np.linspace(0.5, 2, len(y)))


def test_an_objective_gives_xgboosts_trees():
    assert_same_trees(db.train(PARAMS, data(), 3, obj=huber(2)), xgboost.train(PARAMS, data(xgboost), 3, obj=huber(2)))


def test_an_objective_with_several_outputs():
    def softmax(margins, rows):
        shares = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        return shares - np.eye(3)[rows.get_label().astype(int)], 2 * shares * (1 - shares)

    x, y = few_valued()
    params, labels = PARAMS | {"num_class": 3}, np.digitize(y, [-1, 1])
    assert_same_trees(*(library.train(params, library.DMatrix(x, labels), 2, obj=softmax) for library in (db, xgboost)))


@pytest.mark.parametrize("mark", [lambda function: function, db.row_wise], ids=["driver", "workers"])
def test_closures_give_one_model_on_every_backend(workers, mark):
    expected = db.train(PARAMS, data(), 3, obj=huber(2)).save_raw()
    assert db.train(PARAMS, data(), 3, obj=mark(huber(2)), workers=workers).save_raw() == expected


def test_metrics_at_the_driver_and_on_the_workers(workers):
    def errors(predictions, rows):
        return np.abs(predictions - rows.get_label())

    at_driver = lambda p, rows: ("whole", np.average(errors(p, rows), weights=rows.get_weight()))  # noqa: E731
    for name, metric in [("whole", at_driver), ("parts", db.row_wise(lambda p, rows: ("parts", errors(p, rows))))]:
        history = {}
        options = {"custom_metric": metric, "evals_result": history, "verbose_eval": False, "workers": workers}
        db.train({"eval_metric": "mae"}, data(), 2, [(data(), "all")], **options)
        assert history["all"][name] == pytest.approx(history["all"]["mae"], rel=1e-5)


@pytest.mark.parametrize("objective", [None, huber(1)], ids=["built-in", "custom"])
def test_a_metric_gets_margins_only_beside_a_custom_objective(objective):
    seen = []
    matrix = data()
    matrix.set_label(matrix.get_label() > 0)
    options = {"obj": objective, "custom_metric": lambda p, _: seen.append(p) or ("zero", 0), "verbose_eval": False}
    model = db.train({"objective": "binary:logistic"}, matrix, 1, [(matrix, "all")], **options)
    np.testing.assert_array_equal(seen[0], model.predict(matrix, output_margin=objective is not None))


def test_an_error_is_the_users_own_and_the_workers_stay_usable(process_workers):
    with pytest.raises(ZeroDivisionError):
        db.train({}, data(), 2, obj=db.row_wise(lambda margins, rows: 1 // 0), workers=process_workers)
    assert db.train({}, data(), 2, workers=process_workers).save_raw() == db.train({}, data(), 2).save_raw()


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda margins, rows: margins, "must return"),
        (lambda margins, rows: (margins[1:], margins[1:]), r"shape \(1999,\)"),
        (lambda margins, rows: (margins * np.nan, margins), "not a finite"),
    ],
)
def test_bad_gradients_are_refused(objective, message):
    with pytest.raises(db.DataError, match=message):
        db.train({}, data(), 1, obj=objective)
