"""`distboost warmup`, and the helper process of a first run."""

import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import distboost
from distboost import jit
from distboost.compiler.helper import AHEAD_FILE
from distboost_actors.machine import usable_cores

ROOT = Path(__file__).parents[2]


def python(*arguments, cache=None, **options):
    path = os.pathsep.join([str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    environment = os.environ | {"PYTHONPATH": path} | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    return subprocess.run([sys.executable, *arguments], env=environment, text=True, capture_output=True, **options)


def compiled(cache):
    return {f"{file.parent.name}:{file.name}" for file in cache.rglob("*.code")}


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = python("-m", "distboost", "warmup", cache=tmp_path / "file")
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: Cannot write the compile cache {tmp_path / 'file'}")
    assert "NUMBA_CACHE_DIR" in result.stderr


def test_the_signatures_that_are_compiled_ahead_are_those_of_a_real_run():
    result = python("-c", "from distboost.warmup.ahead import ahead_lines; print(ahead_lines(), end='')", check=True)
    assert result.stdout == AHEAD_FILE.read_text(), "Run `make signatures`."


FIRST_RUN = """
import distboost as db
from distboost.tree.levels import grow_tree
from tests.samples import mixed_table

db.train({}, db.DMatrix(mixed_table(), label="y"), 2)
print(len(grow_tree.signatures), len(grow_tree.stats.cache_misses))
"""


@pytest.mark.slow
@pytest.mark.skipif(usable_cores() < 2, reason="One core gets no helper.")
def test_a_first_run_gets_its_largest_kernel_from_the_helper(tmp_path):
    assert python("-c", FIRST_RUN, cache=tmp_path, check=True).stdout.split() == ["1", "0"]


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    result = python("-m", "distboost", "warmup", cache=cache)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(cache))
    return cache


def cpu_kernels():
    for found in pkgutil.walk_packages(distboost.__path__, "distboost."):
        if found.name.split(".")[1] not in ("cuda", "device", "sklearn", "plotting"):
            for value in vars(importlib.import_module(found.name)).values():
                if jit.is_kernel(value) and value.__module__ == found.name:
                    yield value


@pytest.mark.slow
def test_the_warm_up_reaches_every_kernel(warm_cache):
    """By itself or within another: either way, a function in some bitcode has its name."""
    bitcode = b"".join(file.read_bytes() for file in warm_cache.rglob("*.bitcode"))
    assert [each for each in cpu_kernels() if f"{each.__name__}.".encode() not in bitcode] == []


@pytest.mark.slow
def test_other_jobs_compile_nothing_after_a_warm_up(warm_cache, tmp_path):
    before = compiled(warm_cache)
    result = python("-m", "tests.warmup.other_jobs", cache=warm_cache, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert compiled(warm_cache) - before == set()


@pytest.mark.skipif(usable_cores() < 2, reason="One core gets no helper.")
@pytest.mark.parametrize(("name", "helpers"), [("train", 1), ("Booster", 0)])
def test_the_helper_starts_when_a_program_first_asks_for_training(tmp_path, name, helpers):
    python("-c", f"from distboost import {name}", cache=tmp_path, check=True)
    assert len(list(tmp_path.rglob("helper.lock"))) == helpers
