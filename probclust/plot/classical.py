"""The pictures that go with the classical methods."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from probclust.classical.archetypes import ArchetypeFit
from probclust.classical.dbscan import DBSCANFit, KDistance
from probclust.classical.optics import OPTICSFit
from probclust.classical.som import MapFit
from probclust.classical.spectral import SpectralFit
from probclust.classical.trees import TreeFit, leaves_and_joins
from probclust.data.arguments import read_seed, whole_number
from probclust.errors import InputError
from probclust.plot import style
from probclust.results.summary import counted

_GUIDE: dict[str, Any] = {"color": style.ACCENT, "ls": "dashed", "lw": 1}
_MOST_TIMES = 5


def _require(fit: Any, kind: type, makers: str) -> None:
    if not isinstance(fit, kind):
        raise InputError(
            f"this plot needs a fit of {makers}, not {getattr(fit, 'model', type(fit).__name__)}"
        )


def _top(ax: Axes, heights: np.ndarray, at_least: float = 0) -> float:
    """Of the axis. A far outlier would flatten all else, so it runs off the scale, and is counted."""
    heights = heights[np.isfinite(heights) & (heights > 0)]
    limit = max(_MOST_TIMES * np.quantile(heights, 0.9) if len(heights) else 0, at_least)
    beyond = int(np.count_nonzero(heights > limit))
    style.note(ax, [f"{counted(beyond, 'row')} off the scale"] * bool(beyond))
    return 1.05 * (limit if beyond else heights.max(initial=at_least)) or 1


def dendrogram(fit: TreeFit, *, max_leaves: int = 30, ax: Axes | None = None) -> Axes:
    """The top of the tree in the clusters' colours, and the cut. A leaf of several rows shows how many."""
    _require(fit, TreeFit, "Hierarchical or Divisive")
    tree, table = fit.linkage, fit._table
    n, order = table.n_rows, leaves_and_joins(tree)[0]
    first = max(n - whole_number("max_leaves", max_leaves, least=2), 0)
    children, members = tree[:, :2].astype(int), list(range(n))
    for left, _ in children:
        members.append(members[left])
    leaves = children[first:][children[first:] < n + first]
    leaves = leaves[np.argsort(np.argsort(order)[np.array(members)[leaves]])]
    tops = {int(node): (float(place), 0.0) for place, node in enumerate(leaves)}
    branches, palette, labels = [], style.colours(fit.k), table.of_counted(fit.labels)
    for merge in range(first, n - 1):
        (left, low), (right, high), height = *(tops[node] for node in children[merge]), tree[merge, 2]
        branches.append([(left, low), (left, height), (right, height), (right, high)])
        tops[n + merge] = (left + right) / 2, height
    shades = [
        palette[labels[members[n + merge]] if merge < n - fit.k else -1] for merge in range(first, n - 1)
    ]
    ax = style.axes(ax, (7.2, 4.4))
    ax.add_collection(LineCollection(branches, colors=shades, lw=1.3))
    ax.set(xlim=(-0.7, len(leaves) - 0.3), ylim=(0, 1.04 * tree[-1, 2] or 1))
    names = table.input_rows if table.index is None else table.index[table.input_rows]
    style.name_ticks(
        ax.xaxis,
        range(len(leaves)),
        [names[node] if node < n else f"({tree[node - n, 3]:,.0f})" for node in leaves],
    )
    if len(leaves) > 15:
        for name in ax.get_xticklabels():
            name.set(rotation=90, size="small", ha="center", va="top", rotation_mode="default")
    if fit.k > 1:
        cut = np.append(0, tree[:, 2])[n - fit.k :][:2].mean()
        style.legend(ax, [(ax.axhline(cut, **_GUIDE), f"cut: k = {fit.k}")])
    style.name_axes(ax, "row, or (number of rows)" if first else "row", "height")
    return ax


def k_distance(curve: KDistance | DBSCANFit, *, ax: Axes | None = None) -> Axes:
    """The curve from `pc.classical.k_distance` or of a DBSCAN fit, and a line at its `eps`."""
    eps = getattr(curve, "eps", None)
    if not isinstance(curve, KDistance):
        _require(curve, DBSCANFit, "DBSCAN, or the result of pc.classical.k_distance")
        weights = curve._data("the k-distance curve").weights
        curve = KDistance.of(curve._cloud, weights, curve.model.min_samples)  # type: ignore[attr-defined]
    ax = style.axes(ax)
    ax.plot(np.arange(1, len(curve.distances) + 1), curve.distances, color=style.colours(1)[0])
    style.legend(ax, [(ax.axhline(eps or curve.eps, **_GUIDE), f"eps {eps:.3g}")])
    ax.set_ylim(0, _top(ax, curve.distances, eps or curve.eps))
    style.name_axes(ax, "rows, in rising order", f"radius that holds {curve.min_samples} rows")
    return ax


def reachability(fit: OPTICSFit, *, ax: Axes | None = None) -> Axes:
    """Each row's reachability in the order of the walk. Clusters are valleys, and noise is grey."""
    _require(fit, OPTICSFit, "OPTICS")
    heights, labels = fit.reachability[fit.ordering], fit.labels[fit.ordering]
    ax, palette = style.axes(ax, (7.2, 3.6)), style.colours(fit.k)
    top = _top(ax, heights)
    for run in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1):
        edges = np.append(run, run[-1] + 1)
        ax.stairs(np.minimum(heights[run], top), edges, fill=True, color=palette[labels[run[0]]], lw=0)
    ax.set(xlim=(0, len(labels)), ylim=(0, top))
    style.name_axes(ax, "rows, in the order of the walk", "reachability")
    return ax


def eigenvalues(fit: SpectralFit, *, ax: Axes | None = None) -> Axes:
    """The Laplacian's lowest eigenvalues. A wide gap after the kth speaks for k clusters."""
    _require(fit, SpectralFit, "Spectral")
    ax, numbers = style.axes(ax), np.arange(1, len(fit.eigenvalues) + 1)
    ax.plot(numbers, fit.eigenvalues, "o", color=style.colours(1)[0])
    style.legend(ax, [(ax.axvline(fit.k + 0.5, **_GUIDE), f"k = {fit.k}")])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.name_axes(ax, "number", "eigenvalue")
    return ax


def u_matrix(fit: MapFit, *, ax: Axes | None = None) -> Axes:
    """Each unit's distance from its neighbours, and a dot for its rows. Dark ridges divide clusters."""
    _require(fit, MapFit, "SOM")
    ax = style.axes(ax, (5.8, 4.8))
    image = ax.imshow(fit.u_matrix, style.SHADES, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="mean distance to the neighbouring units")
    row, column = np.divmod(np.arange(fit.k), fit.shape[1])
    ax.scatter(column, row, fit.sizes / fit.sizes.max() * (130 / max(fit.shape)) ** 2, style.ACCENT, lw=0)
    for axis, side in zip((ax.yaxis, ax.xaxis), fit.shape, strict=True):
        style.name_ticks(axis, range(side), range(side))
    style.name_axes(ax, "column", "row")
    style.note(ax, ["a dot's area is its unit's share of the rows"])
    return ax


def simplex(fit: ArchetypeFit, *, max_rows: int = 10_000, seed: Any = 0, ax: Axes | None = None) -> Axes:
    """Each row as its blend of the archetypes, which stand at the corners of a polygon."""
    _require(fit, ArchetypeFit, "Archetypes")
    angles = np.pi / 2 + 2 * np.pi * np.arange(fit.k) / fit.k
    corners, palette = np.column_stack([np.cos(angles), np.sin(angles)]), style.colours(fit.k)
    rows = style.sample_rows(fit.labels, whole_number("max_rows", max_rows), read_seed(seed))
    ax, shares = style.axes(ax, (6.4, 5)), fit.memberships[rows]
    ax.fill(*corners.T, fill=False, ec=style.FAINT, lw=1)
    across, up = (shares @ corners).T
    ax.scatter(
        across,
        up,
        np.clip(600 / np.sqrt(len(rows)), 4, 30),
        (shares @ palette[:-1]).clip(0, 1),
        lw=0,
        alpha=0.75,
    )
    for number, (across, up) in enumerate(1.1 * corners):
        side = "center" if abs(across) < 0.1 else "left" if across > 0 else "right"
        ax.text(across, up, f"archetype {number}", color=palette[number], ha=side, va="center")
    ax.set(aspect="equal", xlim=(-1.7, 1.7), ylim=(corners[:, 1].min() - 0.25, 1.25))
    ax.set_axis_off()
    return ax
