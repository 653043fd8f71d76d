"""`distboost train`."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import distboost as db
from distboost.cli import main
from distboost.cli.options import make_workers

TRAIN = "train train.csv --label y --drop answer"
TO_MODEL = f"{TRAIN} --output model.json"


def matrix(name="train.csv"):
    return db.DMatrix(name, label="y", drop="answer")


@pytest.mark.parametrize("workers", ["", "--backend processes --workers 2 --threads 1"])
def test_it_writes_the_model_that_python_trains(run, folder, workers):
    result = run(f"{TO_MODEL} --rounds 4 -p max_depth=3 -p subsample=0.5 {workers}")
    expected = db.train({"max_depth": 3, "subsample": 0.5}, matrix(), 4)
    assert (folder / "model.json").read_bytes() == expected.save_raw("json")
    assert "600 rows and 7 features" in result.stderr
    assert "model.json" in result.stdout


def test_after_early_stopping_the_output_ends_at_the_best_round(run, folder):
    result = run(
        f"{TO_MODEL} -p eta=0.8 --eval test=test.csv --early-stopping-rounds 3 --summary s.json --log log.jsonl"
    )
    model, summary = db.Booster(model_file="model.json"), json.loads((folder / "s.json").read_text())
    assert model.num_boosted_rounds() == summary["best_iteration"] + 1 == summary["rounds"] - 3
    assert db.evaluate(model, matrix("test.csv")) == {"rmse": summary["best_score"]}
    assert f"the {model.num_boosted_rounds()} rounds up to the best" in result.stdout
    assert f"test-rmse: {summary['best_score']:.6g}" in result.stdout
    assert len([json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]) > summary["rounds"]


def test_text_labels_classify_and_name_the_positive_class(run):
    result = run("train train.csv --label answer --drop y --positive-label no --rounds 5 --output model.json")
    model = db.Booster(model_file="model.json")
    assert (model.model.params.objective, model.class_names) == ("binary:logistic", ["yes", "no"])
    assert "The positive class is 'no'." in result.stderr
    run("train train.csv --label size --rounds 1 --output model.json")
    assert db.Booster(model_file="model.json").predict("test.csv").shape == (300, 3)


def test_a_held_out_share_is_the_set_that_early_stopping_watches(run):
    result = run(f"{TO_MODEL} --valid-fraction 0.25 --eval train=train.csv --early-stopping-rounds 2 --json --quiet")
    outcome, (train, valid) = json.loads(result.stdout), matrix().holdout(0.25)
    scores = {name: db.evaluate("model.json", rows) for name, rows in (("train", train), ("valid", valid))}
    assert (outcome["stopped"], outcome["best_metrics"], result.stderr) == ("early_stopping", scores, "")


def test_a_dry_run_shows_the_columns_and_writes_nothing(run, folder):
    line = "train train.csv --label answer --drop y --dry-run --output new/model.json"
    found = json.loads(run(f"{line} --json").stdout)
    roles = {column["name"]: column["role"] for column in found["columns"]}
    assert (roles["answer"], roles["y"], roles["town"]) == ("label", "dropped", "feature")
    assert list(found["classes"]) == ["no", "yes"]
    assert sum(found["classes"].values()) == found["rows"] == 600
    assert "600 rows and 7 features to train on, with binary:logistic." in run(line).stdout
    assert sorted(path.name for path in folder.iterdir()) == ["test.csv", "train.csv"]


def test_checkpoints_resume_continue_and_are_protected(run, refused, folder):
    run(f"{TRAIN} -p subsample=0.5 --rounds 6 --output whole.json")
    saving = f"{TO_MODEL} -p subsample=0.5 --save-period 2 --save-name run/m_%02d.ubj"
    run(f"{saving} --rounds 4 --resume")
    run(f"{TRAIN} --xgb-model run/m_02.ubj --rounds 4 --output continued.json")
    assert "--overwrite" in refused(f"{saving} --rounds 6")
    run(f"{saving} --rounds 6 --resume --keep-checkpoints 2")
    assert len({(folder / name).read_bytes() for name in ("whole.json", "model.json", "continued.json")}) == 1
    assert sorted(path.name for path in (folder / "run").iterdir()) == ["m_04.ubj", "m_06.ubj"]
    run(f"{saving} --rounds 2 --overwrite")
    assert [path.name for path in (folder / "run").iterdir()] == ["m_02.ubj"]


def test_a_failure_before_training_replaces_the_last_runs_summary(run, refused, folder):
    line = f"{TO_MODEL} --rounds 1 --summary summary.json"
    run(line)
    (folder / "train.csv").unlink()
    message = refused(line)
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["stopped"], f"Error: {summary['error']}") == ("failed", message)


def test_max_time_ends_with_a_model(run):
    assert "Reached --max-time" in run(f"{TO_MODEL} --rounds 1000000 --max-time 0.01s").stdout
    assert db.Booster(model_file="model.json").num_boosted_rounds() >= 1


def test_a_config_file_takes_any_option_and_the_command_line_wins(run, folder):
    (folder / "job.toml").write_text(
        """\ufeff
        data = "train.csv"
        label = 7
        drop = ["answer"]
        header = true
        output = "model.json"
        rounds = 2
        save_period = 1
        max-time = "1h"
        eval = {test = "test.csv"}
        [params]
        learning_rate = 0.5
        max_depth = 2
        eval_metric = ["mae", "rmse"]
        """,
        encoding="utf-8",
    )
    run("train --config job.toml --rounds 3 -p eta=0.1")
    model = db.Booster(model_file="model.json")
    np.testing.assert_array_equal(
        model.predict(matrix()), db.train({"eta": 0.1, "max_depth": 2}, matrix(), 3).predict(matrix())
    )
    assert list(model.evaluation_log["test"]) == ["mae", "rmse"]
    assert (folder / "xgboost.model").exists()


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("round = 3", 1, "Did you mean 'rounds'?"),
        ("eta = 0.1", 1, "under [params]"),
        ("rounds = 2.5", 2, "2.5"),
        ("rounds = [2]", 1, "single value"),
        ("eval = 'test.csv'", 1, "must be a table"),
        ("max_time = 1\nmax-time = 2", 1, "set twice"),
        ("rounds =", 1, "line 1"),
        ("[params]\nmax_dept = 3", 1, "Did you mean 'max_depth'?"),
    ],
)
def test_a_faulty_config_file_is_refused(refused, folder, text, status, message):
    (folder / "job.toml").write_text(text + "\n")
    assert message in refused(f"{TO_MODEL} --config job.toml", status)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (TRAIN, 2, "--output"),
        (f"{TO_MODEL} --round 3", 2, "--rounds"),
        (f"{TO_MODEL} -p eta", 2, "KEY=VALUE"),
        (f"{TO_MODEL} -p eta=-1", 1, "eta"),
        (f"{TO_MODEL} --max-time soon", 2, "45m"),
        (f"{TO_MODEL} --early-stopping-rounds 3", 2, "--valid-fraction"),
        (f"{TO_MODEL} --eval valid=test.csv --valid-fraction 0.1", 2, "named 'valid'"),
        (f"{TO_MODEL} --eval test=absent.csv", 1, "absent.csv"),
        (f"{TO_MODEL} --config absent.toml", 1, "absent.toml"),
        (f"{TO_MODEL} --ports 20000-20010", 1, "ray backend only"),
        ("train train.csv --label Y0 --output model.json", 1, "Y0"),
        ("train train.csv --output model.json", 1, "--label"),
    ],
)
def test_mistakes_get_one_line(refused, line, status, message):
    assert message in refused(line, status)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--output ./broken.csv", 1, "is an input"),
        ("--output link.json", 1, "is an input"),
        ("--output m.json --eval test=test.csv --log test.csv", 1, "is an input"),
        ("--output test.csv --xgb-model test.csv", 1, "is an input"),
        ("--output m.json --summary m.json", 1, "also the --output"),
        ("--output m_10.ubj --save-name m_%d.ubj", 2, "also be a checkpoint"),
        ("--output m.json --save-name broken.csv --overwrite", 2, "also be a checkpoint"),
        ("--output .", 1, "Cannot write --output"),
        ("--output test.csv/m.json", 1, "Cannot write --output"),
    ],
)
def test_outputs_are_checked_before_any_data_is_read(refused, folder, options, status, message):
    (folder / "broken.csv").write_text("a,y\n1\n")
    (folder / "link.json").symlink_to("broken.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in refused(f"train broken.csv --label y {options}", status)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_ray_is_the_default_inside_a_job(monkeypatch):
    assert make_workers({}, {"nthread": 3}).settings.threads == 3
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert (make_workers({}).backend, make_workers({"backend": "threads"}).backend) == ("ray", "threads")


def test_resources_reach_the_workers(run, monkeypatch):
    made = []
    monkeypatch.setattr(
        db, "train", lambda *args, workers, **options: sys.exit(made.append(workers) or 0), raising=False
    )
    resources = "--cpus-per-worker 0.5 --memory-per-worker 2GiB --resources-per-worker ssd=1 --ports 20000-20001"
    run(f"{TO_MODEL} --backend ray --workers 3 --max-restarts 0 --start-timeout 2m {resources}")
    settings = made[0].settings
    assert (settings.count, settings.cpus, settings.memory, settings.resources) == (3, 0.5, 2**31, {"ssd": 1})
    assert (settings.ports, settings.start_timeout, made[0].max_restarts) == (range(20000, 20002), 120, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_fails_and_writes_no_output(folder, number):
    line = f"{TO_MODEL} --rounds 1000000 --threads 1 --save-period 5 --summary summary.json"
    command = [sys.executable, "-m", "distboost", *line.split()]
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background jobs ignore SIGINT
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as job:
        while job.poll() is None and not (folder / "xgboost.model").exists():
            time.sleep(0.05)
        job.send_signal(number)
        assert "Traceback" not in job.communicate()[1]
    assert job.returncode == 128 + number
    assert json.loads((folder / "summary.json").read_text())["stopped"] == "interrupted"
    assert not (folder / "model.json").exists()


def test_an_interrupt_while_the_model_is_saved_is_in_the_summary(folder, monkeypatch):
    monkeypatch.setattr(db.Booster, "save_model", lambda *_: sys.exit(143))
    CliRunner().invoke(main, f"{TO_MODEL} --rounds 2 --summary summary.json")
    assert json.loads((folder / "summary.json").read_text())["stopped"] == "interrupted"


def test_early_stopping_keeps_a_starting_model_that_no_round_beats(run):
    line = "train train.csv --label y --drop answer --eval valid=test.csv --early-stopping-rounds 3"
    run(f"{line} --output start.ubj")
    result = run(f"{line} --xgb-model start.ubj --output next.ubj -p eta=3")
    assert "The model to continue has valid-rmse:" in result.stderr
    assert "Saved the starting model, which no new round beat, to next.ubj" in result.stdout
    assert db.Booster(model_file="next.ubj").get_dump() == db.Booster(model_file="start.ubj").get_dump()
