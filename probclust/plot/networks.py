"""A graph's links in the order of its blocks, and the rates between blocks."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, PowerNorm

from probclust.errors import InputError
from probclust.plot import style
from probclust.results.network_fit import NetworkFit

_MOST_PIXELS, _MOST_WRITTEN = 400, 12


def _require_network(fit: Any) -> None:
    if not isinstance(fit, NetworkFit):
        raise InputError(
            f"fit must be that of an SBM or MMSB, not {getattr(fit, 'model', type(fit).__name__)}"
        )


def _name_sides(ax: Axes, fit: NetworkFit) -> None:
    names = {"undirected": ("block", "block"), "directed": ("to block", "from block")}
    style.name_axes(ax, *names.get(fit.kind, ("block of columns", "block of rows")))


def adjacency(fit: NetworkFit, *, ax: Axes | None = None) -> Axes:
    """The adjacency matrix, with the nodes in order of block and then of degree."""
    _require_network(fit)
    matrix: Any = fit._data("adjacency").values
    ax = style.axes(ax, (5.6, 5))
    entries, places, pixels = matrix.tocoo(), [], np.minimum(matrix.shape, _MOST_PIXELS)
    for side, (shares, axis) in enumerate(((fit.responsibilities, ax.yaxis), (fit._receivers, ax.xaxis))):
        labels, degrees = shares.argmax(axis=1), matrix.sum(axis=1 - side)
        degrees = degrees if fit.kind == "bipartite" else matrix.sum(axis=0) + matrix.sum(axis=1)
        places.append(
            np.argsort(np.lexsort([-degrees, labels]))[entries.coords[side]] * pixels[side] // len(labels)
        )
        present, sizes = np.unique(labels, return_counts=True)
        style.name_ticks(axis, sizes.cumsum() - sizes / 2, present.tolist())
        for edge in sizes.cumsum()[:-1]:
            (ax.axvline if side else ax.axhline)(edge, color=style.ACCENT, lw=0.6)
    image = np.bincount(places[0] * pixels[1] + places[1], entries.data, pixels.prod()).reshape(pixels)
    norm, extent = (
        PowerNorm(0.5, 0, np.quantile(image[image > 0], 0.95)),
        (0, matrix.shape[1], matrix.shape[0], 0),
    )
    ax.imshow(image, style.SHADES, norm, aspect="auto", interpolation="nearest", extent=extent)
    _name_sides(ax, fit)
    style.note(
        ax,
        [f"each point is about {matrix.shape[0] / pixels[0]:.0f} nodes high"]
        * bool(matrix.shape[0] > 1.5 * pixels[0]),
    )
    return ax


def block_matrix(fit: NetworkFit, *, ax: Axes | None = None) -> Axes:
    """The affinity of each pair of blocks, on a log scale."""
    _require_network(fit)
    affinity, ax = fit.params["affinity"], style.axes(ax, (5.8, 4.8))
    norm = LogNorm(min(affinity.min(), affinity.max() / 10), affinity.max())
    ax.figure.colorbar(ax.imshow(affinity, style.SHADES, norm, aspect="auto"), ax=ax, label="affinity")
    for axis, count in zip((ax.yaxis, ax.xaxis), affinity.shape, strict=True):
        style.name_ticks(axis, np.arange(count), range(count))
    for (row, column), value in np.ndenumerate(affinity) if max(affinity.shape) <= _MOST_WRITTEN else ():
        colour, size = "white" if norm(value) > 0.6 else style.INK, min(10, 66 / affinity.shape[1])
        ax.text(column, row, f"{value:.2g}", ha="center", va="center", color=colour, size=size)
    _name_sides(ax, fit)
    return ax
