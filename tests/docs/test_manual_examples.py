"""Every Python and shell block in the manual runs, unless `<!-- not run: EXCUSE -->` stands above it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from distboost.cli import main
from tests.docs.pages import PAGES, blocks, each_page

EXCUSES = {
    "needs a cluster",
    "needs a cloud",
    "needs a GPU",
    "installs packages",
    "needs other packages",
    "takes minutes",
}
CODE = {"python", "sh"}
DISPLAYS = {"text", "toml", "json", "yaml"}
REACHES_OUT = re.compile(r"\w://|\bray (job|up|start)\b|\bpip install\b")


def commands(block):
    return block.code.replace("\\\n", " ").splitlines()


def compiled(page, block):
    """With the page's line numbers, for tracebacks."""
    return compile("\n" * block.line + block.code, str(page), "exec")


def run_command(line):
    # A new interpreter for each command would take most of the time.
    if line.startswith("distboost ") and not re.search(r"[|&;<>$]", line):
        result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-o", "pipefail", "-c", line], env={**os.environ, "PATH": path}, check=True)


@each_page
@pytest.mark.filterwarnings("ignore:Categories that training never saw")  # the sample is small
def test_the_examples_run(page, working_folder, request):
    namespace = {"__name__": "manual"}
    for block in blocks(page):
        assert block.language in CODE | DISPLAYS, f"Line {block.line} must say what language follows."
        if block.language in CODE and not block.excuse:
            assert not REACHES_OUT.search(block.code), f"Line {block.line} would use the network, so needs an excuse."
        if block.language == "python" and not block.excuse:
            if 'Workers("ray"' in block.code:
                request.getfixturevalue("ray_workers").group()  # so that all pages share one Ray
            exec(compiled(page, block), namespace)
        elif block.language == "sh" and not block.excuse:
            for line in commands(block):
                run_command(line)


@each_page
def test_the_examples_that_cannot_run_are_well_formed(page):
    for block in [block for block in blocks(page) if block.excuse]:
        assert block.excuse in EXCUSES
        if block.language == "python":
            compiled(page, block)
            continue
        subprocess.run(["bash", "-n", "-c", block.code], check=True)
        for name, arguments in re.findall(rf"\bdistboost ({'|'.join(main.commands)}) (.*)", "\n".join(commands(block))):
            main.commands[name].make_context(name, shlex.split(arguments, comments=True))


def test_most_examples_run():
    excuses = [block.excuse for page in PAGES for block in blocks(page) if block.language in CODE]
    assert excuses.count(None) >= 0.7 * len(excuses) > 0
