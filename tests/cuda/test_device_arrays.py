"""Arrays that are on a GPU give what the same arrays on the host give."""

import numpy as np
import pytest

import distboost as db
from distboost.data.binning.device_statistics import ON_DEVICE
from distboost.data.binning.plan import plan_binning
from distboost.data.dataset import describe
from distboost.distributed.pages import PagedBins
from distboost.errors import DataError
from tests.cuda.conftest import Pretended, has_card
from tests.samples import few_valued


def awkward(rows, seed=0):
    """Columns that take every path of the cuts: continuous, few-valued, constant, missing, and category codes."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 8)).astype(np.float32)
    x[:, 1], x[:, 2], x[:, 3], x[:, 4] = x[:, 1].round(), 7, np.nan, rng.integers(0, 9, rows)  # rounding gives -0.0
    x[rng.random(rows) < 0.97, 5] = np.nan
    x[rng.random(rows) < 0.2, 6] = np.nan
    x[:, 7] = rng.integers(0, 300, rows) / 7
    return x, x[:, 0] + x[:, 1] + x[:, 4] % 2 + np.isnan(x[:, 6])


TYPES = {"feature_types": [*"qqqqcqqq"]}


def weights_of(kind, x):
    weight = np.random.default_rng(1).exponential(size=len(x)) ** 3 if kind == "skewed" else np.ones(len(x))
    weight[(x[:, 0] > 1) | (x[:, 4] == 8)] = 0
    return None if kind == "none" else weight


@pytest.mark.parametrize("weights", ["none", "zeros", "skewed"])
@pytest.mark.parametrize("max_bin", [4, 256, 1000])
def test_the_cuts_are_the_hosts(trial, weights, max_bin, monkeypatch):
    if trial.simulated:  # so that these few rows are sampled, and their distinct values listed
        for name in ("_MOST_PER_BIN", "_LEAST_PER_BIN", "_ENOUGH_PER_BIN"):
            monkeypatch.setattr(f"distboost.data.binning.plan.{name}", 1)
    x, y = awkward(trial.size(400, 700_000))
    x = np.asfortranarray(x) if max_bin == 4 else x
    host, device = (
        describe(db.DMatrix.borrowing(v, label=y, weight=weights_of(weights, x), **TYPES)) for v in (x, trial.on_gpu(x))
    )
    expected = plan_binning(host, max_bin, lambda step, *args: [step(b, *args) for b in host.blocks(2)], for_gpu=True)
    found = plan_binning(
        device, max_bin, lambda step, *args: [ON_DEVICE[step](device.on_device(), *args)], for_gpu=True
    )
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("kind", [db.DMatrix, db.QuantileDMatrix])
def test_the_model_and_the_fingerprints_are_the_hosts(trial, device, kind, tmp_path):
    (x, y), (other_x, other_y) = awkward(trial.size(70, 300_000)), awkward(trial.size(20, 50_000), 1)
    other_x[0, 4] = 3.0

    def sets(move):
        weight = move(weights_of("skewed", x))
        valid = kind(move(other_x * ([3] * 4 + [1] * 4)), move(other_y), missing=1, **TYPES)
        return kind(move(x), move(y), weight=weight, missing=1, **TYPES), [(valid, "valid")]

    # A resume compares the fingerprints.
    options = {"save_name": str(tmp_path / "moved.ubj"), "resume": True}
    train, evals = sets(trial.on_gpu)
    trial.train({"max_bin": 300}, train, device, 1, evals=evals, **options)
    train, evals = sets(np.array)
    resumed = trial.train({"max_bin": 300}, train, "cpu", 2, evals=evals, **options)
    assert resumed == trial.train({"max_bin": 300}, train, "cpu", 2, evals=evals, save_name=str(tmp_path / "plain.ubj"))


@pytest.mark.parametrize("dtype", ["f8", "f2", "i8", "u1", "?"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1:], np.s_[:, 1]], ids=["whole", "strided", "one-column"])
def test_any_type_and_order_in_memory(trial, dtype, view):
    x, y = few_valued(trial.size(24, 50_000), 3)
    x, y = np.asfortranarray(np.abs(np.nan_to_num(x)).astype(dtype)), y[view[0] if isinstance(view, tuple) else view]
    on_gpu, params = trial.on_gpu(x)[view], {"max_depth": 1, "min_child_weight": 0, "gamma": 0}
    expected = trial.train(params, db.DMatrix(x[view], y), "cpu", 1)
    assert trial.train(params, db.QuantileDMatrix(on_gpu, y), "cuda", 1) == expected
    np.testing.assert_array_equal(db.DMatrix(on_gpu).get_data().toarray(), x[view].reshape(len(y), -1))


def test_the_rows_stay_on_the_gpu(trial, monkeypatch):
    x, y = few_valued(trial.size(40, 100_000), 2)
    data = db.DMatrix(trial.on_gpu(x), trial.on_gpu(y))
    expected = trial.train({}, db.DMatrix(x, y), "cpu")
    monkeypatch.delattr("distboost.data.sources.device_arrays.DeviceSource.read")
    monkeypatch.delattr(PagedBins, "fill")
    assert trial.train({}, data, "cuda") == expected


def test_the_host_gets_what_it_needs(trial):
    x, y = few_valued(trial.size(40, 100_000), 3)
    on_gpu, params = trial.on_gpu(x), {"booster": "dart", "rate_drop": 0.5, "max_depth": 1}
    for make in (lambda v: db.DMatrix(v, y).slice(np.arange(len(y))[::-2]), lambda v: db.DMatrix(v, label=2)):
        assert trial.train(params, make(on_gpu), "cuda") == trial.train(params, make(x), "cpu")
    model = db.train({}, db.DMatrix(x, y), 3)
    np.testing.assert_array_equal(model.inplace_predict(on_gpu), model.inplace_predict(x))
    np.testing.assert_array_equal(model.predict(db.DMatrix(on_gpu)), model.inplace_predict(x))


def test_workers_in_other_processes_get_their_rows(trial):
    x, y = few_valued(trial.size(40, 100_000), 2)
    with db.Workers("processes", 2, 1) as workers:
        found = trial.train({}, db.DMatrix(trial.on_gpu(x), y), trial.size("cpu", "cuda"), workers=workers)
    assert found == trial.train({}, db.DMatrix(x, y), "cpu")


def test_estimators_iterators_and_objectives_take_them(trial):
    class Batches(db.DataIter):
        def reset(self):
            self.starts = [0, len(y) // 2]

        def next(self, input_data):
            if not self.starts:
                return False
            own = slice(start := self.starts.pop(0), start + len(y) // 2)
            input_data(data=trial.on_gpu(x[own]), label=trial.on_gpu(y[own]))
            return True

    def fit(move, device):
        estimator = db.XGBClassifier(n_estimators=1, max_depth=1, device=device)
        evals = [(move(x), move(y > 0))]
        estimator.fit(move(x), move(y > 0), sample_weight=move(1 + y**2), eval_set=evals, verbose=False)
        return estimator.predict_proba(move(x)).tolist(), estimator.evals_result()

    def train(move, data):
        return trial.train({}, data, "cpu", obj=lambda margins, _: (move(margins - y), move(np.ones(len(y)))))

    x, y = few_valued(trial.size(40, 100_000), 2)
    assert fit(trial.on_gpu, "cuda") == fit(np.array, "cpu")
    assert train(trial.on_gpu, db.DMatrix(Batches())) == train(np.array, db.DMatrix(x, y))


def test_a_later_change_is_ignored_or_refused(trial):
    x, y = few_valued(trial.size(30, 100_000), 2)
    on_gpu = trial.on_gpu(x)
    copied, checked = db.DMatrix(on_gpu, y), db.QuantileDMatrix(on_gpu, y)
    on_gpu[7, 1] = 1234
    assert trial.train({}, copied, "cuda", 1) == trial.train({}, db.DMatrix(x, y), "cpu", 1)
    with pytest.raises(DataError, match="changed since its matrix was made"):
        trial.train({}, checked, "cuda")


@pytest.mark.parametrize(
    "value, feature, message",
    [(np.inf, 0, "feature 0 in row 5"), (-np.inf, 6, "feature 6 in row 5"), (0.5, 4, "the value 0.5")],
)
def test_bad_values_are_named(trial, value, feature, message):
    x, y = awkward(trial.size(20, 100_000))
    x[5, feature] = value
    with pytest.raises(DataError, match=message):
        trial.train({}, db.DMatrix(trial.on_gpu(x), y, **TYPES), "cuda")


def test_arrays_that_cannot_be_read_are_refused(simulator):
    with pytest.raises(DataError, match="type complex"):
        db.DMatrix(Pretended(np.ones((2, 2), complex)))
    with pytest.raises(DataError, match=r"shape \(2, 2, 2\)"):
        db.DMatrix(Pretended(np.ones((2, 2, 2))))
    with pytest.raises(DataError, match="not aligned"):
        db.DMatrix(Pretended(np.zeros(4, "f4,u1")["f0"]))
    assert db.DMatrix(Pretended(np.ones((0, 3)))).num_col() == 3


@pytest.mark.skipif(not has_card(), reason="needs a GPU")
def test_a_tensor_that_another_stream_is_still_writing():
    torch = pytest.importorskip("torch")
    x, y = few_valued(200_000, 4)
    given, tensor = torch.tensor(x, device="cuda"), torch.zeros(x.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        tensor.copy_(given)
    found = db.train({"device": "cuda"}, db.DMatrix(tensor, torch.tensor(y, device="cuda")), 3)
    assert found.save_raw() == db.train({}, db.DMatrix(x, y), 3).save_raw()
