"""The demo and the tuning examples, at a small size."""

import importlib
from pathlib import Path

import pytest
import ray
from pyarrow import parquet

import distboost as db
from distboost.distributed import loading
from tests.samples import mixed_table

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def test_the_demo_can_run_twice(example, ray_workers, tmp_path, capsys):
    flights = example("flights").load_flights()
    assert (flights.num_rows, flights["late"].to_numpy().sum()) == (327_346, 80_100)
    for _ in range(2):
        example("flight_delays").main(flights[::20], tmp_path, ray_workers, rounds=8)
        printed = capsys.readouterr().out
        assert "uninterrupted one: True" in printed
        # The timetable says something about delays, but far from all: a higher figure would mean a leak.
        assert 0.6 < float(printed.partition("never saw: ")[2].split()[0]) < 0.75
    assert len(list(tmp_path.glob("model_*.ubj"))) == 4


def test_the_recipe_bins_once_and_picks_the_better_choices(example, monkeypatch):
    plans, plan = [], loading.plan_binning
    monkeypatch.setattr(loading, "plan_binning", lambda *args, **options: plans.append(args) or plan(*args, **options))
    data = db.DMatrix(mixed_table(900), label="positive", drop="y")
    stages = [{"max_depth": [1, 4], "min_child_weight": [1, 40]}, {"gamma": [60, 0]}]
    with db.Workers(threads=1) as workers:
        params, rounds, score = example("tune_by_recipe").tune(data, workers, stages, most_rounds=60)
    assert (params["max_depth"], params["min_child_weight"], params["gamma"], params["eta"]) == (4, 1, 0, 0.1)
    assert rounds > 10
    assert score > 0.8
    assert len(plans) == 1


@pytest.mark.slow
def test_tune_stops_a_poor_trial_and_runs_trials_that_each_need_every_cpu(example, ray_workers, tmp_path):
    ray_workers.group()
    search = example("tune_with_ray")
    ray.cloudpickle.register_pickle_by_value(search)  # as a script is; Ray's workers cannot import the examples
    parquet.write_table(mixed_table(900).drop_columns("y"), tmp_path / "rows.parquet")
    space = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": ray.tune.grid_search([5, 1])}
    cpus = int(ray.cluster_resources()["CPU"])
    size = {"actors": min(cpus, 2), "threads": max(cpus // 2, 1)}
    results = search.search(tmp_path / "rows.parquet", "positive", tmp_path, space, trials=1, rounds=10, **size)
    rounds = {result.config["max_depth"]: result.metrics["training_iteration"] for result in results}
    assert not results.errors
    assert rounds[1] < rounds[5] == 10
