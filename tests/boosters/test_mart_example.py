import runpy
from pathlib import Path

from sklearn.datasets import load_breast_cancer

import distboost as db


def test_newton_gets_the_lower_loss_on_stumps():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mart.py"))
    figure, losses = example["draw"](db.DMatrix(*load_breast_cancer(return_X_y=True)), rounds=25)
    assert losses["Newton"] < losses["MART"] < 0.2
    assert [len(axes.lines) for axes in figure.axes] == [2, 6, 8]
