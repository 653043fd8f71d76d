"""The numbers in docs/one-round.md are the product's."""

import re

import numpy as np
import pytest
from pytest import approx

import distboost as db
from tests.docs.pages import ROOT, blocks, prose

PAGE = ROOT / "docs" / "one-round.md"


def table(heading):
    """The rows of the table under a heading. A cell is the list of the numbers in it."""
    section = prose(PAGE).split(f". {heading}\n")[1].split("\n#")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")][2:]
    assert rows
    return [[[float(number) for number in re.findall(r"-?\d+\.?\d*", cell)] for cell in row] for row in rows]


@pytest.fixture(scope="module")
def example():
    namespace = {}
    exec(blocks(PAGE)[-2].code, namespace)
    return namespace


def stump(example, residuals, column):
    """One split of the houses that have these residuals, on `column(area)`, with its leaves not shrunk."""
    rows = np.isin(example["price"] - 25, residuals)
    data = db.DMatrix(column(example["area"][rows]), example["price"][rows])
    return db.train({**example["params"], "max_depth": 1, "eta": 1, "base_score": 25}, data, 1).model.trees[0]


def similarity(example, residuals):
    leaf = stump(example, residuals, np.zeros_like)
    return leaf.value[0, 0] ** 2 * (leaf.cover[0] + 1)


def test_the_start_and_the_residuals(example):
    start = example["model"].model.base_score[0]
    expected = [[[area], [price], [start], [price - start]] for (area,), price in zip(*data(example), strict=True)]
    assert table("Residuals") == expected


def data(example):
    return example["area"], example["price"]


@pytest.mark.filterwarnings("ignore:No tree has a split")
@pytest.mark.parametrize("heading", ["The root", "The second level"])
def test_the_similarities_and_gains(example, heading):
    for (threshold,), left, right, (left_score,), (right_score,), (parent_score,), (gain,) in table(heading):
        scores = [similarity(example, side) for side in (left, right, left + right)]
        assert [left_score, right_score, parent_score] == approx(scores, abs=0.005)
        assert gain == approx(scores[0] + scores[1] - scores[2], abs=0.005)
        tree = stump(example, left + right, lambda area, threshold=threshold: area >= threshold)
        assert tree.gain[0] == approx(max(gain, 0), abs=0.005)
        assert gain < 0 or tree.cover[1:].tolist() == [len(left), len(right)]


def test_the_update(example):
    rows = table("The update")
    for (area,), residuals, (weight,), (step,), (prediction,), (residual,) in rows:
        assert example["model"].inplace_predict(np.array([[area]]))[0] == approx(prediction)
        assert weight == approx(sum(residuals) / (len(residuals) + 1), abs=0.005)
        assert step == approx(prediction - 25)
        assert residual == approx(example["price"][example["area"][:, 0] == area][0] - prediction)
    assert len(rows) == len(example["price"])


def test_the_dump(example):
    assert example["model"].get_dump(with_stats=True)[0].expandtabs(4) == blocks(PAGE)[-1].code


@pytest.mark.parametrize(("gamma", "leaves"), [(42, 3), (44, 2)])
def test_gamma_removes_the_weaker_split(example, gamma, leaves):
    model = db.train({**example["params"], "gamma": gamma}, db.DMatrix(*data(example)), 1)
    assert model.get_dump()[0].count("leaf") == leaves
