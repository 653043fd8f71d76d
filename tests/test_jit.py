"""The compile cache, on a copy of the package's lowest modules."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import distboost
from distboost.compiler.machine_code import RUNNABLE_CPUS, TRIPLE

pytestmark = pytest.mark.slow

KERNEL = "@kernel\ndef {}(number):\n    return part() + number\n\n"
CALLER = "from distboost.callee import part\nfrom distboost.jit import kernel\n\n"
CALLEE = "from distboost.jit import formula\n\n@formula\ndef part():\n    return {}\n"
PRELUDE = """
import logging, os, resource, shutil, signal, threading, time
from distboost import caller, jit
from distboost.compiler import cache
from distboost.compiler.machine_code import PORTABLE_CPUS

kernels = [getattr(caller, name) for name in vars(caller) if name[-1].isdigit()]

def report():
    answers = {kernel(0) for kernel in kernels}
    print(*answers, sum(len(kernel.stats.cache_misses) for kernel in kernels), flush=True)

def on_compiling(action):
    logging.getLogger("distboost").setLevel(logging.INFO)
    logging.getLogger("distboost").filters = [lambda record: action()]
"""


def make_package(folder, answer=1, kernels=1):
    package = folder / "distboost"
    package.mkdir(parents=True)
    for name in ("jit.py", "cache_files.py", "background.py"):
        shutil.copy(Path(distboost.__file__).with_name(name), package)
    shutil.copytree(Path(distboost.__file__).with_name("compiler"), package / "compiler")
    caller = CALLER + "".join(KERNEL.format(f"kernel{number}") for number in range(kernels))
    for name, text in {"__init__": "", "caller": caller, "callee": CALLEE.format(answer)}.items():
        (package / f"{name}.py").write_text(text)
    return folder


def start(folder, cache, program="report()"):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "TMPDIR": str(folder)}
    command = [sys.executable, "-B", "-c", PRELUDE + program]
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE)


def output(process):
    """The kernels' answer, and how many of them were compiled."""
    try:
        printed = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return printed.split()


def run(*arguments):
    return output(start(*arguments))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_the_cache_follows_the_source_and_not_its_path(tmp_path, cache):
    assert run(make_package(tmp_path / "first", 1), cache) == ["1", "1"]
    assert run(make_package(tmp_path / "moved", 1), cache) == ["1", "0"]
    assert run(make_package(tmp_path / "edited", 2), cache) == ["2", "1"]


OUTSIDE = """
from outside import part

def make(held):
    return jit.kernel(lambda number: held() + number)

kernels = [make(part)]
report()
"""


def test_code_from_outside_the_package_is_never_served_from_the_cache(tmp_path, cache):
    make_package(tmp_path)
    for answer in "12":
        (tmp_path / "outside.py").write_text(CALLEE.format(answer))
        assert run(tmp_path, cache, OUTSIDE) == [answer, "1"]


def test_bounds_checks_get_machine_code_of_their_own(tmp_path, cache, monkeypatch):
    assert run(make_package(tmp_path), cache) == ["1", "1"]
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    assert run(tmp_path, cache) == ["1", "1"]


def test_another_cpu_takes_portable_code_or_else_compiles_only_the_bitcode(tmp_path, cache, monkeypatch):
    assert run(make_package(tmp_path), cache) == ["1", "1"]
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert run(tmp_path, cache, "cache.make_bitcode = None; report()") == ["1", "1"]
    run(tmp_path, cache, "[cache.compile_cached(*cache.cached_kernels(), cpu) for cpu in PORTABLE_CPUS]")
    for file in cache.rglob("*.code"):
        if not file.match(f"*-{RUNNABLE_CPUS[-1].name}-*"):
            file.unlink()
    monkeypatch.delenv("NUMBA_CPU_NAME")
    assert run(tmp_path, cache) == ["1", "0"]


@pytest.mark.skipif(not TRIPLE.startswith("x86_64"), reason="Other architectures have one portable CPU.")
def test_portable_code_is_not_run_by_a_cpu_that_lacks_its_instructions(tmp_path, cache, monkeypatch):
    program = "report(); [cache.compile_cached(*cache.cached_kernels(), cpu) for cpu in PORTABLE_CPUS]"
    assert run(make_package(tmp_path), cache, program) == ["1", "1"]
    monkeypatch.setenv("NUMBA_CPU_NAME", "nehalem")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+sse4.2,+popcnt")
    assert run(tmp_path, cache) == ["1", "1"]


def test_no_usable_folder_means_no_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run(make_package(tmp_path), tmp_path / "file" / "cache") == ["1", "1"]
    assert not list(tmp_path.rglob("*.code"))


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_damaged_files_are_misses_and_are_repaired(tmp_path, cache):
    harms = [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:200] + bytes(4096) + b[4296:], flipped]
    harms.append(lambda b: next(cache.rglob("kernel5-*.code")).read_bytes())  # valid, but another's
    assert run(make_package(tmp_path, kernels=6), cache) == ["1", "6"]
    for number, harm in enumerate(harms):
        (file,) = cache.rglob(f"kernel{number}-*.code")
        file.write_bytes(harm(file.read_bytes()))
    assert run(tmp_path, cache) == ["1", "5"]
    assert run(tmp_path, cache) == ["1", "0"]


def test_a_disk_that_takes_no_more_is_read_and_gets_no_half_files(tmp_path, cache):
    assert run(make_package(tmp_path, kernels=2), cache, "kernels[0](0)") == []
    assert run(tmp_path, cache, "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); report()") == ["1", "1"]
    assert not [file for file in cache.rglob("*") if file.stat().st_size == 100]


def test_the_folder_may_be_deleted_during_a_compilation(tmp_path, cache):
    program = f"on_compiling(lambda: shutil.rmtree({str(cache)!r})); report()"
    assert run(make_package(tmp_path, kernels=2), cache, program) == ["1", "2"]
    assert run(tmp_path, cache) == ["1", "1"]


# It stops as it compiles, holding the locks of all kernels.
SUSPENDED = """
def go_deeper():
    kernels.pop()(0) if kernels else os.kill(os.getpid(), signal.SIGSTOP)

on_compiling(go_deeper)
go_deeper()
"""
COUNTING_WAITS = """
waits = []
time.sleep = waits.append
report()
print(round(sum(waits)))
"""


def test_a_suspended_job_is_awaited_for_a_limited_time_in_all(tmp_path, cache):
    with start(make_package(tmp_path, kernels=3), cache, SUSPENDED) as holder:
        try:
            assert os.WIFSTOPPED(os.waitpid(holder.pid, os.WUNTRACED)[1])
            assert run(tmp_path, cache, COUNTING_WAITS) == ["1", "3", "20"]
            assert run(tmp_path, cache, COUNTING_WAITS) == ["1", "0", "0"]
        finally:
            holder.kill()


def test_a_job_that_waits_gets_the_other_ones_kernel(tmp_path, cache):
    with start(make_package(tmp_path), cache, SUSPENDED) as holder:
        try:
            os.waitpid(holder.pid, os.WUNTRACED)
            resume = f"sleep = time.sleep; time.sleep = lambda s: (os.kill({holder.pid}, {signal.SIGCONT:d}), sleep(1))"
            assert run(tmp_path, cache, f"{resume}; report()") == ["1", "0"]
        finally:
            holder.kill()


FORK_WHILE_COMPILING = """
compiling = threading.Event()
on_compiling(lambda: (compiling.set(), time.sleep(0.2)) and False)
threading.Thread(target=kernels[0], args=[0]).start()
compiling.wait()
if os.fork():
    assert os.wait()[1] == 0
else:
    signal.alarm(60)
    threading.Thread(target=report).start()
"""


def test_a_fork_while_another_thread_compiles_can_compile(tmp_path, cache):
    assert run(make_package(tmp_path, kernels=2), cache, FORK_WHILE_COMPILING) == ["1", "2"]
