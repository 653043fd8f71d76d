"""Every kernel compiles for real cards, with the CPU's arithmetic. That needs no GPU."""

import re

import numpy as np
import pytest

import distboost as db
from distboost.cuda.gradients import can_compute
from distboost.device import compiler
from distboost.device.card import CardArray
from distboost.device.language import gpu_kernel
from distboost.objectives.registry import make_objective
from distboost.params import Params
from tests.cuda.conftest import Pretended
from tests.objectives.tasks import TASKS
from tests.samples import base

pytestmark = pytest.mark.slow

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


def count_words(kind):
    if not isinstance(kind, tuple):
        return 1
    is_array = kind and isinstance(kind[0], np.dtype)
    return len(CardArray(0, (1,) * kind[1], kind[0]).words) if is_array else sum(map(count_words, kind))


def assert_exact(launches, capability):
    for kernel, signature in launches:
        ptx = compiler.make_ptx(kernel, signature, capability)
        assert ".target sm_{}{}".format(*capability) in ptx
        name = kernel.function.__name__
        assert not INEXACT.search(ptx), kernel.function.__qualname__
        # A launch finds the kernel by this name, and passes it these words.
        parameters = re.search(rf"\.entry {name}\((.*?)\)", ptx, re.DOTALL)[1]
        assert re.findall(r"\.param \.[a-z](\d+)", parameters) == ["64"] * count_words(signature), name
        assert compiler.assemble(ptx, capability).startswith(b"\x7fELF")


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
