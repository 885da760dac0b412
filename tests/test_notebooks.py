"""Every notebook runs and draws, and is stored without its outputs."""

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest
from support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
CHEAPEST = ("quick_start", "from_gmm_to_k_means", "classical_methods")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_notebooks_are_valid_listed_and_without_outputs():
    listed = (ROOT / "docs" / "notebooks.md").read_text()
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook)), path.name
        assert path.name in listed


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[] if path.stem.endswith(CHEAPEST) else [pytest.mark.slow])
        for path in NOTEBOOKS
    ],
)
def test_runs_and_draws(path, tmp_path, monkeypatch):
    """In this process, which has most of the programs compiled already."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "notebook"}
    for cell in code_cells(nbformat.read(path, as_version=4)):
        exec(compile(cell.source, f"{path.name}, {cell.id}", "exec"), names)

    figures = [plt.figure(number) for number in plt.get_fignums()]
    assert figures
    for figure in figures:
        figure.canvas.draw()
        assert any(ax.has_data() for ax in figure.axes)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_kernel_shows_the_summary_and_the_figures(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOKS[0], as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)

    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    shown = [output.data for output in outputs if "data" in output]
    assert "BIC" in shown[0]["text/plain"]
    assert any("image/png" in each for each in shown)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
