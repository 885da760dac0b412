"""Each part of the package imports only the parts above it."""

import ast

from support import ROOT

PARTS = [
    "errors",
    "runtime",
    "files",
    "memory",
    "team",
    "checkpoints",
    "data",
    "families",
    "geometry",
    "models",
    "inference",
    "results",
    "classical",
    "reading",
    "starting",
    "api",
    "quantising",
    "metrics",
    "selection",
    "plot",
    "testing",
    "sklearn",
    "cli",
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        # The package itself gives the whole public API.
        yield from (
            [*name.split("."), "selection"][1]
            for name in names
            if name.split(".")[0] == "probclust" and name != "probclust.__version__"
        )


def test_parts_import_only_upwards():
    package = ROOT / "probclust"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for part in imported_parts(path):
            assert PARTS.index(part) <= PARTS.index(own), f"{path} imports {part}"
