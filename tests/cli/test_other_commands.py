"""The program as a whole, and the commands other than `train`."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import distboost as db
from distboost.cli import main, predict
from distboost.cli.options import READING, TRAINING_COLUMNS, WORKERS
from distboost.scoring.scorer import KINDS
from distboost.workers import BACKENDS


@pytest.fixture
def model(run):
    run("train train.csv --label answer --drop y --eval test=test.csv --rounds 4 --save-period 0 --output model.json")
    return db.Booster(model_file="model.json")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "distboost", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "pyarrow", "pandas", "ray"}
    assert "Usage: distboost train" in result.stdout


def test_version(run):
    assert run("--version").stdout == f"distboost {db.__version__}\n"


@pytest.mark.parametrize("name", main.commands)
def test_help_explains_every_option(run, name):
    text = run(f"{name} --help").stdout
    for option in main.commands[name].params:
        assert option.param_type_name == "argument" or (option.help and option.opts[0] in text)


def test_options_match_the_library_that_help_cannot_import():
    def names(*groups):
        return {option.name for group in groups for option in group.options}

    assert names(WORKERS) == set(inspect.signature(db.Workers).parameters)
    assert names(TRAINING_COLUMNS, READING) < set(inspect.signature(db.DMatrix).parameters)
    assert (tuple(predict.KINDS), tuple(WORKERS.options[0].type.choices)) == (KINDS, BACKENDS)


def test_predict_keeps_columns_as_they_were_written(run, model, folder):
    table = csv.read_csv("test.csv", convert_options=csv.ConvertOptions(strings_can_be_null=True))
    ids = [f"{row:05}" for row in range(300)]
    csv.write_csv(table.drop_columns("answer").append_column("id", pa.array(ids)), "new.csv")
    run("predict model.json new.csv --keep id --rounds 2 --output out/scores.csv")
    written = csv.read_csv("out/scores.csv", convert_options=csv.ConvertOptions(column_types={"id": pa.string()}))
    assert written["id"].to_pylist() == ids
    np.testing.assert_array_equal(np.float32(written["prediction"]), model[:2].predict("test.csv"))
    assert set(written["predicted_class"].to_pylist()) == {"yes", "no"}


def test_predict_never_writes_over_its_input(refused, model):
    assert "is an input" in refused("predict model.json test.csv --output test.csv")
    assert "absent.json" in refused("predict absent.json test.csv --output out.csv")
    assert "not a model" in refused("predict test.csv model.json --output out.csv")


def test_eval_knows_the_label(run, model):
    assert json.loads(run("eval model.json test.csv --json").stdout) == {
        "logloss": model.evaluation_log["test"]["logloss"][-1]
    }
    expected = db.evaluate(model, "test.csv", ["auc", "error"])
    lines = run("eval model.json test.csv -m auc -m error").stdout.splitlines()
    assert {line.split()[0]: float(line.split()[1]) for line in lines} == pytest.approx(expected, rel=1e-5)


def test_cv_prints_the_table_that_python_returns(run):
    line = "cv train.csv --label answer --drop y --rounds 3 --nfold 4 --stratified --seed 5 -p eval_metric=auc"
    data = db.DMatrix("train.csv", label="answer", drop="y")
    expected = db.cv({"eval_metric": "auc"}, data, 3, nfold=4, stratified=True, seed=5, as_pandas=False)
    assert json.loads(run(f"{line} --json").stdout) == expected
    header, *rows = run(line).stdout.splitlines()
    assert (header.split(), len(rows)) == (["rounds", *expected], 3)


def test_cv_takes_folds_or_groups_from_a_column(run, refused):
    line = "cv train.csv --label y --drop answer --rounds 2 --json"
    sizes = np.array(csv.read_csv("train.csv")["size"])
    folds = [(sizes != size, sizes == size) for size in dict.fromkeys(sizes)]
    expected = db.cv({}, db.DMatrix("train.csv", label="y", drop=["answer", "size"]), 2, folds=folds, as_pandas=False)
    for options in ("--fold-column size", "--group-by size --no-shuffle"):
        assert json.loads(run(f"{line} {options}").stdout) == expected
    assert "'size' has 3" in refused(f"{line} --group-by size --nfold 4")
    assert "--group-by" in refused(f"{line} --fold-column x0")


@pytest.mark.parametrize("option", ["--fold-column", "--no-shuffle --group-by"])
def test_cv_keeps_a_group_whole_however_its_cells_are_padded(run, tmp_path, option):
    results = []
    for padding in ("", " "):
        rows = "".join(f"{row},{'abc'[row % 3]}{padding * (row % 2)},{row % 3}\n" for row in range(30))
        (tmp_path / "groups.csv").write_text(f"x,shop,y\n{rows}")
        results.append(run(f"cv {tmp_path}/groups.csv --label y --rounds 2 --json {option} shop").stdout)
    assert results[0] == results[1]


def test_inspect_tells_a_model_from_a_checkpoint(run, model):
    facts = json.loads(run("inspect model.json --json").stdout)
    assert (facts["checkpoint"], facts["checksum"], facts["rounds"], facts["classes"]) == (
        False,
        "sound",
        4,
        ["no", "yes"],
    )
    assert facts["features"][5].items() >= {"name": "town", "type": "category", "categories": 12}.items()
    text = run("inspect xgboost.model").stdout
    assert all(part in text for part in ("a checkpoint", "no, yes (positive)", "Last test-logloss", "12 categories"))


def test_inspect_fails_on_a_changed_or_cut_file(run, refused, model, folder):
    text = (folder / "model.json").read_text()
    (folder / "changed.json").write_text(text.replace('"x0"', '"x9"'))
    (folder / "cut.json").write_text(text[: len(text) // 2])
    assert "BAD" in run("inspect changed.json", status=1).stdout
    assert "damaged" in refused("inspect cut.json")


def test_names_cannot_steer_the_terminal(run, model):
    model.feature_names = ["\x1b[2J\nRounds 99", *model.feature_names[1:]]
    model.save_model("model.json")
    assert r"\x1b[2J\nRounds 99" in run("inspect model.json").stdout


def test_report_writes_one_page(run, refused, model, folder):
    run("report model.json")
    run("report model.json --output pages/report.html")
    page = (folder / "pages/report.html").read_text()
    assert page == (folder / "model.json.html").read_text()
    assert all(part in page for part in ("<polyline", "town", "binary:logistic", "First tree"))
    assert "is an input" in refused("report model.json --output model.json")


@pytest.mark.parametrize("label", ["y --drop answer", "answer --drop y", "size", "size -p objective=multi:softmax"])
def test_cv_writes_what_each_folds_model_predicts_for_its_rows(run, label):
    run(f"cv train.csv --label {label} --rounds 3 --no-shuffle --prediction out.parquet --save-models folds")
    written = parquet.read_table("out.parquet")
    for fold in range(3):
        run(f"predict folds/fold-{fold}.ubj train.csv --output whole.parquet")
        assert written.slice(200 * fold, 200).equals(parquet.read_table("whole.parquet").slice(200 * fold, 200))


def test_cv_checks_its_outputs_first(refused):
    assert "would overwrite" in refused("cv train.csv --label y --prediction train.csv")
    assert "must end in" in refused("cv train.csv --label y --prediction out.txt")
    assert "Cannot write --save-models" in refused("cv train.csv --label y --save-models test.csv")
