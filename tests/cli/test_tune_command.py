import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import csv

import distboost as db
from distboost.training.records import drop_records

DATA = "train.csv --label answer --drop y"


def test_its_config_file_trains_the_same_model(run):
    constraints = '-p \'monotone_constraints={"x0": 1}\' -p \'interaction_constraints=[["x0", "town"], ["x1"]]\''
    saving = "--save-config best.toml --save-trials trials.csv"
    result = run(f"tune {DATA} -o tuned.ubj --trials 4 --no-average {constraints} {saving}")
    assert "Estimated logloss: 0." in result.stdout and "After 4 trials" in result.stderr
    run(f"train {DATA} --config best.toml -o again.ubj")
    tuned = db.Booster(model_file="tuned.ubj")
    drop_records(tuned.model)
    assert Path("again.ubj").read_bytes() == tuned.save_raw()
    assert csv.read_csv("trials.csv")["trial"].to_pylist() == [0, 1, 2, 3]


def test_it_gives_what_python_does(run):
    found = json.loads(run(f"tune {DATA} -o m.ubj --trials 3 --group-by town --nfold 3 --json").stdout)
    result = db.tune(
        {}, db.DMatrix("train.csv", label="answer", drop=["y", "town"]), trials=3, group_by="town", nfold=3
    )
    assert (found["params"], found["score"], found["method"]) == (result.params, result.score, result.method)
    assert Path("m.ubj").read_bytes() == result.model.save_raw() and len(found["trials"]) == 3


def test_each_way_of_scoring_is_named(run):
    for option, named in [
        ("--eval later=test.csv", "the evaluation set 'later'"),
        ("--valid-by y --valid-fraction 0.3", "the latest 30% of the rows by 'y'"),
        ("--fold-column size --max-time 10m", "the given folds"),
    ]:
        assert f"The score on {named} is" in run(f"tune {DATA} -o m.ubj --trials 1 {option}").stdout


def test_outputs_and_options_are_checked_first(refused):
    assert "would overwrite" in refused(f"tune {DATA} -o m.ubj --save-name train.csv --overwrite")
    assert "must end in" in refused(f"tune {DATA} -o m.ubj --save-trials trials.txt")
    assert "give only one" in refused(f"tune {DATA} -o m.ubj --eval a=test.csv --nfold 3")


@pytest.mark.parametrize(
    ("command", "given", "named"),
    [
        ("tune -o m.ubj", "--group-by absent", "group_by= (--group-by)"),
        ("tune -o m.ubj", "--valid-by absent", "valid_by= (--valid-by)"),
        ("tune -o m.ubj", "--fold-column absent", "--fold-column"),
        ("tune -o m.ubj", "--group-by town --drop absent", "drop= (--drop)"),
        ("cv", "--group-by absent", "group_by= (--group-by)"),
        ("cv", "--fold-column absent", "--fold-column"),
        ("cv", "--fold-column size --drop absent", "drop= (--drop)"),
    ],
)
def test_an_absent_column_is_put_down_to_the_option_that_names_it(refused, command, given, named):
    assert f"{named} names the column 'absent'" in refused(f"{command} {DATA} {given}")


def test_in_python_too():
    with pytest.raises(db.DataError, match=r"^group_by= \(--group-by\) names the column 'absent'"):
        db.tune({}, db.DMatrix(pa.table({"x": [1, 2, 3, 4], "y": [1.5, 2, 3, 4]}), label="y"), group_by="absent")
