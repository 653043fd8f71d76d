"""`eval`, `report --data`, `predict --reasons`, and what `train` says of new categories."""

import json

import pyarrow.compute as pc
import pytest
from pyarrow import csv

import distboost as db


@pytest.fixture
def model(run):
    run("train train.csv --label answer --drop y --rounds 4 --output model.json")
    return db.Booster(model_file="model.json")


def rename_sizes(name):
    table = csv.read_csv("test.csv")
    sizes = pc.replace_substring(table["size"], "small", name)
    csv.write_csv(table.drop_columns("size").append_column("size", sizes), "new.csv")


def test_eval_prints_segments_and_matrices(run, model):
    expected = db.evaluate(model, "test.csv", ["f1", "confusion"], by="town")
    line = "eval model.json test.csv -m f1 -m confusion --by town"
    assert json.loads(run(f"{line} --json").stdout) == expected
    table, matrix, *others = ([row.split() for row in part.splitlines()] for part in run(line).stdout.split("\n\n"))
    assert table[0] == ["town", "rows", "f1"]
    assert [row[0] for row in table[-2:]] == ["(missing)", "(all)"]
    assert float(table[-1][2]) == pytest.approx(expected["f1"], rel=1e-5)
    assert matrix[-1] == ["yes", *map(str, expected["confusion"]["yes"].values())]
    assert len(others) == len(expected["segments"]) == 13


@pytest.mark.filterwarnings("ignore:Categories")
def test_segments_stay_text_in_a_file(run, refused, model):
    rename_sizes("=1+1")
    run("eval model.json new.csv -m recall -m confusion --by size --output segments.csv")
    written = csv.read_csv("segments.csv").to_pydict()
    assert written["size"] == ["'=1+1", "large", "medium"]
    assert written["recall"][0] == written["confusion:yes:yes"][0] / (
        written["confusion:yes:yes"][0] + written["confusion:yes:no"][0]
    )
    assert "is an input" in refused("eval model.json new.csv --by size --output new.csv")
    assert "needs --by" in refused("eval model.json new.csv --output out.csv", 2)


def test_predict_writes_the_score_and_the_reasons_together(run, model):
    run("predict model.json test.csv --keep town --reasons 1 --output out.csv")
    names = ["town", "prediction", "predicted_class", "reason_1", "reason_1_value", "reason_1_contribution"]
    assert csv.read_csv("out.csv").column_names == names


def test_report_judges_the_chosen_rounds_on_data(run, refused, model, folder):
    run("report model.json --data test.csv --by size --rounds 2 -m f1@0.3 --output page.html")
    page = (folder / "page.html").read_text()
    assert f">{db.evaluate(model[:2], 'test.csv', 'f1@0.3')['f1@0.3']:#.4g}<" in page
    assert all(text in page for text in ("with 2 rounds", "ROC curve", "Segments", "SHAP summary"))
    assert "is an input" in refused("report model.json --data test.csv --output test.csv")
    assert "need --data" in refused("report model.json --by size", 2)


def test_train_and_its_dry_run_name_new_categories(run, model):
    rename_sizes("tiny")
    line = "train new.csv --label answer --xgb-model model.json --rounds 1 --output more.json"
    assert "1 in 'size' ('tiny')" in run(f"{line} --dry-run").stdout
    result = run(f"{line} --json")
    assert "1 in 'size' ('tiny')" in result.stderr
    assert json.loads(result.stdout)["new_categories"] == {"size": ["tiny"]}
