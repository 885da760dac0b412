"""The evidence for each number of clusters."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from probclust.errors import InputError
from probclust.plot import style
from probclust.selection.elbows import Elbow
from probclust.selection.gaps import Gap
from probclust.selection.refits import Choice
from probclust.selection.resampling import Stability

_LINE: dict[str, Any] = {"color": style.colours(1)[0], "marker": "o", "markersize": 5}
_GUIDE: dict[str, Any] = {"color": style.FAINT, "ls": "dashed", "lw": 1, "zorder": 1}


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """The loss at each k from `pc.elbow`, and the chord that the elbow is farthest from."""
    ax, table = _begin(result, Elbow, ax), result.table
    ks, losses = table["k"].to_numpy(), table[result.by].to_numpy()
    (curve,) = ax.plot(ks, losses, **_LINE)
    entries, name = [(curve, result.by)], result.by
    if result.by != "deviance" and losses.all():  # the scale on which the elbow was found
        ax.set_yscale("log")
        name += " (log scale)"
        if losses.max() < 100 * losses.min():
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    if result.by == "deviance" or losses.all():
        entries.append((ax.plot(ks[[0, -1]], losses[[0, -1]], **_GUIDE)[0], "chord"))
    return _finish(ax, result, result.by, name, entries)


def gap(result: Gap, *, ax: Axes | None = None) -> Axes:
    """The gap at each k from `pc.gap`, with one standard error either side."""
    ax, table = _begin(result, Gap, ax), result.table
    finite = table[np.isfinite(table["gap"])]
    bars = ax.errorbar(finite["k"], finite["gap"], finite["se"], capsize=3, **_LINE)
    style.note(ax, [f"the gap is infinite at k = {k}" for k in table["k"].drop(finite.index)])
    return _finish(ax, result, "gap", "gap", [(bars, "gap ± 1 SE")])


def stability(result: Stability, *, ax: Axes | None = None) -> Axes:
    """Each cluster's mean Jaccard similarity at each k from `pc.stability`, with a line on the weakest."""
    ax, table = _begin(result, Stability, ax), result.table
    for k in table["k"]:
        jaccard = result.clusters(k)["jaccard"].to_numpy()
        across = k + (np.arange(len(jaccard)) - (len(jaccard) - 1) / 2) * 0.5 / max(len(jaccard), 6)
        dots = ax.scatter(across, jaccard, s=12, color=style.FAINT, lw=0)
    (line,) = ax.plot(table["k"], table["weakest"], **_LINE)
    bar = ax.axhline(result.threshold, **_GUIDE)
    ax.set_ylim(-0.02, 1.05)
    entries = [(dots, "each cluster"), (line, "the weakest"), (bar, f"threshold {result.threshold:g}")]
    return _finish(ax, result, "weakest", "mean Jaccard similarity", entries)


def _begin(result: Any, kind: type, ax: Axes | None) -> Axes:
    if not isinstance(result, kind):
        raise InputError(
            f"result must come from pc.{kind.__name__.lower()}, not be a {type(result).__name__}"
        )
    return style.axes(ax)


def _finish(ax: Axes, result: Choice, column: str, name: str, entries: list[tuple[Any, str]]) -> Axes:
    """Ring the chosen k."""
    table = result.table.set_index("k")
    ring: Artist = ax.plot(
        result.k, table[column][result.k], "o", ms=13, mfc="none", mec=style.ACCENT, mew=2
    )[0]
    style.name_ticks(ax.xaxis, table.index, table.index)
    style.name_axes(ax, "number of clusters, k", name)
    style.legend(ax, [*entries, (ring, f"chosen: k = {result.k}")])
    return ax
