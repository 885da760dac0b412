"""MkDocs hooks: pages for the API reference, the notebooks and the two galleries, made at each build."""

import json
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

import probclust as pc
from probclust.models.base import Model

ROOT = Path(__file__).resolve().parents[2]

# A public name goes on the page for its part of the package, or else on the first.
PARTS = {
    "api": "Fitting and data",
    "models": "Models",
    "families": "Families",
    "inference": "Engines",
    "results": "Results",
    "selection": "Choosing and checking",
}
MODULES = ("classical", "metrics", "plot", "sklearn", "testing")


def on_files(files, config):
    for uri, content in (*reference(), *notebooks(), *galleries()):
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown, **_):
    """In the repository these links lead to files. Here they lead to the pages made from them."""
    markdown = re.sub(r"\]\(\.\./((?:models|inference|notebooks)/\w+)\.(?:py|ipynb)\)", r"](\1.md)", markdown)
    return re.sub(r"\]\((\w+)\.ipynb\)", r"](\1.md)", markdown).replace("](../docs/", "](../")


def reference():
    entries = {part: [] for part in PARTS}
    for name in sorted(pc.__all__, key=str.swapcase):  # functions first
        part = getattr(pc, name).__module__.split(".")[1]
        entries[part if part in PARTS else "api"].append(entry(pc, name))
    kinds = sorted(kinds_of(pc.Fit), key=lambda kind: "classical" in kind.__module__)
    entries["results"] += [entry(sys.modules[kind.__module__], kind.__name__) for kind in kinds]
    for part, title in PARTS.items():
        yield f"reference/{part}.md", "\n".join([f"# {title}\n", *entries[part]])

    for name in MODULES:
        module = getattr(pc, name)
        members = [entry(module, member) for member in module.__all__]
        yield f"reference/{name}.md", "\n".join([f"# pc.{name}\n", f"{module.__doc__}\n", *members])


def entry(module, name):
    """What a user makes is shown by its arguments, and what a user is given by its members."""
    thing, options = getattr(module, name), {}
    if isinstance(thing, type) and module is not pc.sklearn and thing not in (pc.Family, pc.Engine, pc.Steps):
        if issubclass(thing, Model | pc.Family | pc.Engine | pc.Distance | pc.Prepare | Exception):
            options = {"members": False, "show_bases": False}
        else:
            options = {"merge_init_into_class": False, "separate_signature": False}
            options |= {"inherited_members": thing is pc.Fit, "show_bases": thing is not pc.Fit}
    return f"::: {module.__name__}.{name}\n    options: {json.dumps(options)}\n"


def kinds_of(base):
    for kind in base.__subclasses__():
        yield kind
        yield from kinds_of(kind)


def notebooks():
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = [
            (cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_bytes())["cells"]
        ]
        parts = [fenced(source) if kind == "code" else source for kind, source in cells]
        title, _, opening = parts[0].partition("\n")
        note = f"*[Download this notebook](./{path.name}) and run it to see the results and figures.*"
        yield f"notebooks/{path.stem}.md", "\n\n".join([title, note, opening, *parts[1:]])
        yield f"notebooks/{path.name}", path.read_bytes()


def galleries():
    for path in sorted([*ROOT.glob("models/*.py"), *ROOT.glob("inference/*.py")]):
        name = path.relative_to(ROOT)
        yield name.with_suffix(".md").as_posix(), f"# {name.as_posix()}\n\n{fenced(path.read_text('utf-8'))}"


def fenced(source):
    return f"```python\n{source.strip()}\n```"
