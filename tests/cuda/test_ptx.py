"""Every kernel compiles for real cards, with the CPU's arithmetic. That needs no GPU."""

import re

import numpy as np
import pytest

import distboost as db
from distboost.cuda.gradients import can_compute
from distboost.device import compiler
from distboost.device.language import gpu_kernel
from distboost.objectives.registry import make_objective
from distboost.params import Params
from tests.cuda.conftest import Pretended
from tests.objectives.tasks import TASKS
from tests.samples import base

# Fused, flushed to zero or approximate; or free to be fused by the assembler, for want of a rounding mode.
INEXACT = re.compile(r"\b(fma|mad)\.\S*f(32|64)|\.ftz|\.approx|div\.full|\b(add|sub|mul)\.f(32|64)")
OTHER_METRICS = {
    "reg:gamma": ["mape", "gamma-nloglik", "gamma-deviance"],
    "multi:softmax": ["merror"],
    "survival:aft": ["interval-regression-accuracy"],
}


@pytest.fixture
def launches(simulator, monkeypatch):
    """The kernels that training asks for, with their signatures. They do not run, so no tree has a split."""
    seen = {}

    def note(kernel, *args):
        seen[kernel, compiler.signature_of(args)] = None

    monkeypatch.setattr(simulator, "launch", note)
    return seen


def assert_exact(launches, capability):
    for kernel, signature in launches:
        ptx = compiler.make_ptx(kernel, signature, capability)
        assert ".target sm_{}{}".format(*capability) in ptx
        assert not INEXACT.search(ptx), kernel.function.__qualname__


@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_every_kernel_compiles_to_exact_arithmetic(launches, any_rows_are_packed):
    x, signal = base(300, 3)
    data = db.DMatrix(x, signal > 0)
    for params in ({"objective": "binary:logistic"}, {"objective": "multi:softprob", "num_class": 2}):
        db.train(params | {"device": "cuda"}, data, 1, evals=[(data, "train")], verbose_eval=False)
    params = {"device": "cuda", "max_bin": 300, "subsample": 0.5, "sampling_method": "gradient_based"}
    db.train(params, db.DMatrix(x, signal, weight=[1e9] + [1] * 299), 1, obj=lambda *_: (signal**9, signal**2))
    db.DMatrix(Pretended(x))
    db.train({"device": "cuda"}, db.QuantileDMatrix(Pretended(x), signal), 1)
    one_of_each = {(launch[0].function.__module__, launch[0].function.__qualname__): launch for launch in launches}
    assert len(one_of_each) == 24
    assert_exact(one_of_each.values(), (9, 0))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_every_objective_and_type_of_array_compiles_for_the_oldest_cards(launches, any_rows_are_packed):
    x, signal = base(300, 3)
    x[:, 0] = x[:, 0].round()
    for task in TASKS:
        if can_compute(make_objective(Params.parse(task.all_params))):
            data, metrics = task.matrix(db, x, signal), OTHER_METRICS.get(task.name, [])
            for params in ({}, {"eval_metric": metrics}) if metrics else ({},):
                params |= task.all_params | {"device": "cuda"}
                db.train(params, data, 1, evals=[(data, "train")], verbose_eval=False)
    for dtype in ("f8", "i8", "u1", "?"):
        db.train({"device": "cuda"}, db.QuantileDMatrix(Pretended(np.abs(x).astype(dtype)), signal), 1)
    assert len(launches) > 50
    assert_exact(launches, compiler.OLDEST)


@gpu_kernel()
def multiply_and_add(values):
    values[0] = values[1] * values[2] + values[3]


def test_the_check_would_notice_fusing(monkeypatch):
    monkeypatch.setitem(compiler._ARITHMETIC, "fma", True)
    assert INEXACT.search(
        compiler.make_ptx(multiply_and_add._replace(threads=32), compiler.signature_of((np.zeros(4),)), (9, 0))
    )


@pytest.fixture
def arguments(monkeypatch):
    """For `machine_code`, which caches only the package's own kernels."""
    monkeypatch.setattr(multiply_and_add.function, "__module__", "distboost.cuda")
    return multiply_and_add, compiler.signature_of((np.zeros(4),)), (8, 0)


def test_machine_code_is_compiled_once(arguments, monkeypatch, tmp_path):
    monkeypatch.setattr("distboost.compiler.folders.cache_directory", lambda: tmp_path)
    code = compiler.machine_code(*arguments)
    monkeypatch.delattr(compiler, "make_ptx")
    assert code.startswith(b"\x7fELF") and compiler.machine_code(*arguments) == code


def test_damaged_machine_code_is_compiled_again_and_a_cache_is_not_needed(arguments, monkeypatch, tmp_path):
    monkeypatch.setattr("distboost.compiler.folders.cache_directory", lambda: tmp_path / "cache")
    code = compiler.machine_code(*arguments)
    (file,) = tmp_path.rglob("*.cubin")
    sound = file.read_bytes()
    file.write_bytes(sound[:500] + bytes([sound[500] ^ 1]) + sound[501:])
    assert compiler.machine_code(*arguments) == code and file.read_bytes() == sound
    monkeypatch.setattr("distboost.compiler.folders.cache_directory", lambda: file / "cache")
    assert compiler.machine_code(*arguments) == code
