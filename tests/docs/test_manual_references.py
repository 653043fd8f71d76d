"""What the manual points to exists, and what exists is in the manual."""

import inspect
import re

import distboost as db
from tests.docs.pages import PAGES, ROOT, each_page, prose


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_the_source_files_that_are_named_exist(page):
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", prose(page)):
        assert any((ROOT / folder / name).exists() for folder in (".", "distboost", "actors")), name


def test_the_readme_links_every_page():
    readme, *others = PAGES
    assert set(others) <= {ROOT / link.partition("#")[0] for link in links(readme)}


def test_the_api_page_names_all_that_is_public():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", prose(ROOT / "docs" / "api.md")))))
    public = {*dir(db), *dir(db.Booster), *dir(db.DMatrix), *inspect.signature(db.train).parameters}
    for_the_engine = {"as_trained", "times", "at_version", "borrowing", "check_trainable", "content_key", "from_model"}
    assert {name for name in public if not name.startswith("_")} - named == for_the_engine
