"""How long the command, or a program, takes when there is almost nothing to do."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.libraries import OURS
from benchmarks.measure import Case

_PROGRAM = """
import numpy as np
import distboost as db

x = np.random.default_rng(0).normal(size=(2000, 8))
db.train({"objective": "binary:logistic"}, db.DMatrix(x, x[:, 0] > 0), 20)
"""


def startup(scale, threads):
    yield Case("help", "distboost --help", {OURS: _help})
    for name, cold in (("warm", False), ("cold", True)):
        title = f"2,000 x 8 from CSV, 20 rounds, {name} compile cache"
        yield Case(name, f"distboost train, {title}", {OURS: partial(_train, _command, cold)})
        title = f"A Python program, {title.replace('CSV', 'an array')}"
        yield Case(f"python-{name}", title, {OURS: partial(_train, _program, cold)})


def _help():
    return _time_python(["-m", "distboost", "--help"])


def _command(output):
    data = Data(continuous, 2000, 8).files("csv")
    options = ["--label", "y", "--rounds", "20", "-p", "objective=binary:logistic", "--output", output]
    return ["-m", "distboost", "train", data, *options]


def _program(output):
    return ["-c", _PROGRAM]


def _train(arguments, cold):
    with tempfile.TemporaryDirectory() as folder:
        if not cold:
            _time_python(arguments(f"{folder}/warm-up.json"))
        return _time_python(arguments(f"{folder}/model.json"), {"NUMBA_CACHE_DIR": folder} if cold else {})


def _time_python(arguments, environment=None):
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    run = subprocess.run(command, env=os.environ | (environment or {}), capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return {"seconds": time.perf_counter() - start}
