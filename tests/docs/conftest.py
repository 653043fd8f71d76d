import runpy
import shutil

import pytest
from pyarrow import csv, parquet

import distboost as db
from tests.docs.pages import ROOT


@pytest.fixture(scope="session")
def sample_files(tmp_path_factory):
    """The files that the pages take for granted, made of a few of the demo's flights."""
    folder = tmp_path_factory.mktemp("manual")
    demo = runpy.run_path(str(ROOT / "examples" / "flights.py"))
    flights = demo["load_flights"]()
    flights = flights.take(list(range(0, len(flights), 250)))
    train, test = demo["split_flights"](flights)
    tables = {
        "build/demo/train": train,
        "build/demo/test": test,
        "flights/a": train,
        "data/a": train,
        "holdout/a": test,
    }
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, folder / f"{name}.parquet")
    customers = train.rename_columns({"late": "churned", "flight": "customer_id"})
    csv.write_csv(customers, folder / "customers.csv")
    db.train({"objective": "binary:logistic"}, db.DMatrix(train, label="late"), 10).save_model(folder / "model.json")
    return folder


@pytest.fixture
def working_folder(sample_files, tmp_path, monkeypatch):
    shutil.copytree(sample_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
