"""The compile cache, on a copy of the package's lowest modules."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import distboost

KERNEL = (
    "from distboost.callee import part\nfrom distboost.jit import lean_kernel\n\n"
    "@lean_kernel\ndef whole():\n    return part()\n"
)
CALLEE = "from distboost.jit import formula\n\n@formula\ndef part():\n    return {}\n"
PROGRAM = "from distboost.caller import whole; print(whole(), len(whole.stats.cache_misses))"


def run(folder, answer, cache):
    package = folder / "distboost"
    package.mkdir(parents=True)
    shutil.copy(Path(distboost.__file__).with_name("jit.py"), package)
    for name, text in {"__init__": "", "caller": KERNEL, "callee": CALLEE.format(answer)}.items():
        (package / f"{name}.py").write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "TMPDIR": str(folder.parent)}
    return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=folder, env=environment, text=True).split()


def test_the_cache_follows_the_source_and_not_its_path(tmp_path):
    assert run(tmp_path / "first", 1, tmp_path / "cache") == ["1", "1"]
    assert run(tmp_path / "moved", 1, tmp_path / "cache") == ["1", "0"]
    assert run(tmp_path / "edited", 2, tmp_path / "cache") == ["2", "1"]


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "code", 1, tmp_path / "file" / "cache") == ["1", "1"]
    assert run(tmp_path / "again", 1, tmp_path / "file" / "cache") == ["1", "0"]
