"""The examples of the page on these tools, which the quick suite lacks the packages for."""

from tests.docs.conftest import sample_files, working_folder  # noqa: F401
from tests.docs.pages import ROOT, blocks
from tests.docs.test_manual_examples import compiled


def test_the_examples_run(working_folder, mlflow_store):  # noqa: F811
    page, namespace = ROOT / "docs" / "tools.md", {"__name__": "manual"}
    for block in blocks(page):
        exec(compiled(page, block), namespace)
    assert {"explanation", "exported", "forest", "served"} <= namespace.keys()
