"""The README and the manual are true: their examples print what they show, and their links lead somewhere."""

import doctest
import re
import runpy
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from support import ROOT

import probclust as pc
from probclust.models.base import Model

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text(), re.DOTALL
    ):
        exec(code, names)
        printed = capsys.readouterr().out
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_manual(name):
    """MkDocs checks the others."""
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / name).read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == ["index.md"]


@pytest.mark.slow
def test_the_table_of_models_and_engines_is_current():
    tool = runpy.run_path(str(ROOT / "docs" / "tools" / "engine_table.py"))
    assert tool["TABLE"].search(tool["PAGE"].read_text())[0] == tool["table"](), "run `make generated`"

    models = {type(model) for model, _ in tool["cases"]().values()}
    tried = models | {type(engine) for engine in tool["ENGINES"].values()}
    public = [getattr(pc, name) for name in pc.__all__]
    kinds = [each for each in public if isinstance(each, type) and issubclass(each, Model | pc.Engine)]
    assert set(kinds) - tried == {pc.Engine}


class Loads(HTMLParser):
    """The addresses that a page fetches, as opposed to those that it links to."""

    def __init__(self, text):
        super().__init__()
        self.addresses = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.addresses += [value for name, value in attrs if name == "src" or (tag, name) == ("link", "href")]


@pytest.mark.slow
def test_the_built_manual_is_whole_and_needs_no_other_host(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-qs", "-d", tmp_path], cwd=ROOT, check=True)
    pages = [page.read_text() for page in tmp_path.rglob("*.html")]
    loaded = [address for page in pages for address in Loads(page).addresses]
    for style in tmp_path.rglob("*.css"):
        loaded += re.findall(r"""(?:url\(|@import )["']?(?!data:)([^)"']+)""", style.read_text())
    assert loaded
    assert [address for address in loaded if re.match(r"(\w+:)?//", address)] == []

    anchors = {anchor for page in pages for anchor in re.findall(r'id="probclust\.([\w.]+)"', page)}
    assert set(pc.__all__) <= anchors
