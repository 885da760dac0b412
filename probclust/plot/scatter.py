"""The rows, coloured by cluster."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from scipy.stats import t as student

from probclust.data.arguments import positive, read_seed, whole_number
from probclust.errors import InputError
from probclust.metrics.labels import NOISE, Labels
from probclust.plot import style
from probclust.plot.members import read_members
from probclust.plot.projection import View, numeric_columns, view_of
from probclust.results.fit import Fit
from probclust.results.summary import counted

_MOST_NAMED = 14
_LEAST_DOUBT = 0.05  # bits

Entries = list[tuple[Artist, str]]


def clusters(
    fit: Any,
    data: Any,
    *,
    columns: Any = None,
    level: float = 0.95,
    max_rows: int = 10_000,
    seed: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """The fitted rows by cluster, with each Gaussian's or t's ellipse, and a dark ring on the rows in doubt.

    More than two columns are shown as principal components, and one as a histogram.

    Args:
        fit: a `Fit`, or a label for each row.
        columns: those to draw. By default the numeric ones that the fit used.
        level: the share of a cluster that its ellipse holds.
        max_rows: draw a random sample of this many, if there are more.
    """
    if positive("level", level) >= 1:
        raise InputError(f"level must be below 1, not {level!r}")
    labels, data = read_members(fit, data)
    # Named columns are the data's own, and a prepared fit has no shapes in their units.
    prepared = isinstance(fit, Fit) and fit.preparation is not None
    shaped = None if prepared and columns is not None else fit
    frame = numeric_columns(fit._as_prepared(data) if prepared and columns is None else data, shaped, columns)
    # A histogram has room for every row, and the small clusters of a sample would be too tall in it.
    most = len(frame) if frame.shape[1] == 1 else whole_number("max_rows", max_rows)
    rows = style.sample_rows(labels.codes, most, read_seed(seed))
    view = view_of(frame.iloc[rows], labels.codes[rows], shaped)
    if not (placed := ~np.isnan(view.points).any(axis=1)).any():
        raise InputError("no row has a value in every column to draw")
    remarks = [f"{len(rows):,} of {len(frame):,} rows"] * (len(rows) < len(frame))
    remarks += [f"{counted((~placed).sum(), 'row')} with gaps left out"] * (not placed.all())
    remarks += [f"gaps in {counted(view.filled, 'row')} set to the cluster's mean"] * bool(view.filled)
    rows, view = rows[placed], view._replace(points=view.points[placed])
    soft = isinstance(fit, Fit) and fit.k > 1
    doubt = np.clip(fit.entropy.ravel()[rows] / np.log(2), 0, 1) if soft else np.zeros(len(rows))
    ax, palette = style.axes(ax), style.colours(labels.k)
    if len(view.names) == 1:
        entries = _histogram(ax, view, labels.codes[rows], doubt, palette, getattr(fit, "weights", None))
    else:
        entries = _scatter(ax, view, labels.codes[rows], doubt, palette, level)
        if labels.k > _MOST_NAMED:
            _name_in_place(ax, view, labels.codes[rows], labels)
    if entries := _cluster_entries(labels, palette, isinstance(fit, Fit)) + entries:
        style.legend(ax, entries)
    style.note(ax, remarks)
    return ax


def _scatter(
    ax: Axes, view: View, codes: np.ndarray, doubt: np.ndarray, palette: np.ndarray, level: float
) -> Entries:
    size = np.clip(600 / np.sqrt(len(codes)), 4, 30) * (1 + doubt) / 1.5
    fills, rings = palette[codes] * [1, 1, 1, 0.75], _inked(doubt)
    order = np.argsort(doubt > _LEAST_DOUBT, kind="stable")
    across, up = view.points[order].T
    width = np.sqrt(size[order]) / 6
    ax.scatter(
        across, up, size[order], fills[order], edgecolors=rings[order], lw=width, rasterized=len(up) > 5000
    )
    style.name_axes(ax, *view.names)
    entries: Entries = []
    if doubt.max() > _LEAST_DOUBT:
        entries.append((style.marker("o", "none", style.INK), "row in doubt"))
    if (shapes := view.shapes) is None:
        return entries
    if len(shapes.means) <= _MOST_NAMED:
        across, up = shapes.means.T
        ax.scatter(across, up, s=70, c=style.INK, marker="X", edgecolors="white", zorder=4)
        entries.append((style.marker("X", style.INK, "white"), "mean"))
    for cluster in shapes.elliptical:
        mean, scale, degrees = (own[cluster] for own in shapes)
        ax.add_patch(_ellipse(mean, scale * _squared_radius(level, degrees), palette[cluster]))
    if len(shapes.elliptical):
        ax.autoscale_view()
        entries.append((Line2D([], [], color=style.INK, lw=1.2), f"{100 * level:g}% ellipse"))
    return entries


def _squared_radius(level: float, degrees: float) -> float:
    """Of the circle that holds `level` of a standard t in two dimensions."""
    normal = -2 * np.log1p(-level)
    return normal if np.isinf(degrees) else degrees * np.expm1(normal / degrees)


def _ellipse(mean: np.ndarray, matrix: np.ndarray, colour: Any) -> Ellipse:
    variances, directions = np.linalg.eigh(matrix)
    height, width = 2 * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
    return Ellipse((mean[0], mean[1]), width, height, angle=angle, fill=False, ec=colour, lw=1.4, zorder=3)


def _histogram(
    ax: Axes, view: View, codes: np.ndarray, doubt: np.ndarray, palette: np.ndarray, weights: Any
) -> Entries:
    values = view.points[:, 0]
    edges = style.bin_edges(values)
    floor, area = np.zeros(len(edges) - 1), len(values) * (edges[1] - edges[0])
    for code in np.unique(codes):
        top = floor + np.histogram(values[codes == code], edges)[0] / area
        ax.stairs(top, edges, baseline=floor, fill=True, color=palette[code], alpha=0.5, lw=0)
        floor = top
    style.name_axes(ax, view.names[0], "density")
    entries: Entries = []
    if (shapes := view.shapes) and len(shapes.elliptical):
        for cluster in shapes.elliptical:
            mean, scale, degrees = (own[cluster].item() for own in shapes)
            density = student(degrees, mean, np.sqrt(scale))
            # A t's tails reach far beyond the rows.
            ends = np.clip(density.interval(0.9995), *(edges[[0, -1]] + 3.5 * np.sqrt(scale) * np.r_[-1, 1]))
            grid = np.union1d(
                np.linspace(ends[0], ends[1], 141), np.clip(density.ppf(np.linspace(0, 1, 51)), *ends)
            )
            ax.plot(grid, weights[cluster] * density.pdf(grid), color=palette[cluster])
        entries.append((Line2D([], [], color=style.INK), "fitted density"))
    elif shapes:
        ax.vlines(shapes.means[:, 0], 0, floor.max(), list(palette[:-1]), "dashed")
        entries.append((Line2D([], [], color=style.INK, ls="dashed"), "mean"))
    if len(unsure := np.flatnonzero(doubt > _LEAST_DOUBT)[:1000]):
        ax.vlines(values[unsure], 0, 0.03, _inked(doubt[unsure]), lw=0.8, transform=ax.get_xaxis_transform())
        entries.append((style.marker("|", style.INK, style.INK), "row in doubt"))
    ax.set_ylim(bottom=0)
    return entries


def _name_in_place(ax: Axes, view: View, codes: np.ndarray, labels: Labels) -> None:
    """Many colours cannot be told apart in a legend."""
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for code in np.unique(codes[codes != NOISE])[:200]:
        across, up = np.median(view.points[codes == code], axis=0)
        name = str(labels.names[code])
        ax.text(across, up, name, ha="center", va="center", size="small", path_effects=halo, **style.LITERAL)


def _cluster_entries(labels: Labels, palette: np.ndarray, numbered: bool) -> Entries:
    names = labels.names if labels.k <= _MOST_NAMED else []
    entries: Entries = [
        (style.marker("o", colour, "none"), f"cluster {name}" if numbered else str(name))
        for name, colour in zip(names, palette, strict=False)
    ]
    return entries + [(style.marker("o", palette[NOISE], "none"), "noise")] * bool(
        (labels.codes == NOISE).any()
    )


def _inked(opacities: np.ndarray) -> Any:
    return to_rgba_array([style.INK] * len(opacities), opacities)
