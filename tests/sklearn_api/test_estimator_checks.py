"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import distboost as db

pytestmark = pytest.mark.filterwarnings("ignore")

ESTIMATORS = [
    db.XGBClassifier(n_estimators=10, n_jobs=1),
    db.XGBRegressor(n_estimators=10, n_jobs=1),
    db.XGBRFClassifier(n_estimators=5, n_jobs=1),
    db.XGBRFRegressor(n_estimators=5, n_jobs=1),
]


def expected_failures(estimator):
    # Rows of weight zero still offer their values as thresholds, and a forest samples rows, not units of weight.
    reason = "a weight of zero is not the same as leaving the row out"
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    return failures | {"check_regressor_multioutput": "predictions are float32, as XGBoost's are"}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_passes(estimator, check):
    check(estimator)
