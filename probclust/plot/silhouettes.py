"""Each row's silhouette, sorted within its cluster."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from probclust import metrics
from probclust.metrics.labels import NOISE
from probclust.plot import style
from probclust.plot.members import read_fitted_rows
from probclust.results.fit import Fit
from probclust.results.summary import counted

_MOST_STEPS = 1000  # in one cluster's outline


def silhouette(fit: Any, data: Any, *, metric: Any = None, ax: Axes | None = None) -> Axes:
    """A bar for each row, and a line at their mean. A row left of 0 is nearer to another cluster.

    Args:
        fit: a `Fit`, or a label for each row.
    """
    labels, data = read_fitted_rows(fit, data)
    values = metrics.silhouette(data, fit if isinstance(fit, Fit) else labels.codes, metric=metric)
    ax, palette, sizes = style.axes(ax), style.colours(labels.k), labels.sizes
    present = np.flatnonzero(sizes)
    space = sizes.sum() * min(0.03, 0.2 / len(present))
    starts = np.cumsum(sizes[present] + space) - sizes[present]
    names = []
    for code, start in zip(present, starts, strict=True):
        own = -np.sort(-values[labels.codes == code])
        steps = np.linspace(0, len(own), min(len(own), _MOST_STEPS) + 1).round().astype(int)
        heights = np.add.reduceat(own, steps[:-1]) / np.diff(steps)
        ax.stairs(heights, start + steps, orientation="horizontal", fill=True, color=palette[code], lw=0)
        names.append(labels.names[code])
    mean, lowest = np.nanmean(values), np.nanmin(values)
    ax.axvline(0, color=style.INK, lw=0.8)
    style.legend(ax, [(ax.axvline(mean, color=style.INK, ls="dashed", lw=1), f"mean {mean:.3f}")])
    ax.set(xlim=(min(lowest, 0) - 0.05, 1), ylim=(starts[-1] + sizes[present[-1]] + space, 0))
    style.name_ticks(ax.yaxis, starts + sizes[present] / 2, names)
    style.name_axes(ax, "silhouette", "cluster")
    noise = (labels.codes == NOISE).sum()
    style.note(ax, [f"{counted(noise, 'row')} of noise left out"] * bool(noise))
    return ax
