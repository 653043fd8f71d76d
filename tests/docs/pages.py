"""The manual's pages, and the code blocks in them."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    excuse: str | None  # why it is not run
    language: str
    code: str
    line: int  # of the opening fence


def blocks(page):
    text = page.read_text("utf-8")
    return [Block(*found.groups(), text.count("\n", 0, found.start(3))) for found in _BLOCK.finditer(text)]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))
