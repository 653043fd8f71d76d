"""XGBoost predicts from prepared rows what distboost does from the raw ones."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import distboost as db
from tests.model.peers import assert_close
from tests.oracle import needs_xgboost_34

pytestmark = needs_xgboost_34


def test_a_raw_table_is_scored_alike():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Bern", "Graz"], 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 300), "D"),
            "flight": rng.choice([7, 90, 1545], 300),
            "age": rng.choice([-999, 20, 60], 300),
        }
    )
    model = db.train({}, db.DMatrix(table, rng.random(300), categorical=["flight"], missing=-999), 10)
    later = table.iloc[:, ::-1].replace({"Graz": "Rome", 90: 91})
    theirs = xgboost.Booster(model_file=model.save_raw())
    with pytest.warns(UserWarning, match="never saw"):
        assert_close(theirs.inplace_predict(model.prepare(later)), model.predict(later))
