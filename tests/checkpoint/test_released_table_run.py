"""Files of format 1 with categories of every kind, dates and a text label."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import distboost as db
from distboost.checkpoint.state import Checkpoint
from tests.fixtures.stored_table_run import CHECKPOINT, MODEL, SCORES, array, frame, train

RELEASED = json.loads(SCORES.read_text())


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_of_format_1_scores_as_it_did(saved_again):
    model, rows = db.Booster(model_file=MODEL), frame(800, 860)
    model = db.Booster(model_file=model.save_raw()) if saved_again else model
    as_values = rows.astype({"size": str, "quarter": int, "member": bool}).assign(booked=array(800, 860)[:, 5])
    for data in (rows, as_values, array(800, 860)):
        np.testing.assert_array_equal(model.predict(data), np.float32(RELEASED["predictions"]))


def test_a_checkpoint_of_format_1_resumes_with_its_own_codes(tmp_path):
    summary = {}
    resumed = train(10, save_name=shutil.copy(CHECKPOINT, tmp_path), resume=True, summary=summary)
    assert summary["resumed_from"] == 5
    assert resumed.get_dump() == RELEASED["resumed_trees"]
    np.testing.assert_array_equal(resumed.predict(frame(800, 860)), np.float32(RELEASED["predictions"]))


def test_checking_the_features_leaves_a_schema_of_format_1_alone():
    checkpoint = Checkpoint.from_model(str(CHECKPOINT), db.Booster(model_file=CHECKPOINT).model)
    trained = checkpoint.model.schema
    now = replace(trained, format_1=False, time_kinds={5: "date"})
    checkpoint.check_features(now)
    assert checkpoint.upgraded(now).model.schema == now
    assert trained.format_1 and checkpoint.model.schema is trained
