"""Each segment's means and shares."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probclust.errors import InputError
from probclust.plot.style import FAINT, LITERAL, axes, colours, legend, name_axes, note
from probclust.results.report import SHARE, SIZE

_MOST_LINES = 40


def profile(
    fit: Any,
    external: Any = None,
    *,
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each cluster's estimate and interval for each variable, on a line of its own with its range at the ends.

    Args:
        fit: a `Fit`, `Segments`, or the frame that their `profile` returns.
        external, options: as for `Fit.profile`.
        columns: the variables to draw. By default all, or the 40 lines on which the clusters differ most surely.
    """
    if not hasattr(fit, "profile") and not (isinstance(fit, pd.DataFrame) and "estimate" in fit):
        raise InputError(f"fit must be a Fit, its segments or its profile, not a {type(fit).__name__}")
    frame = fit if isinstance(fit, pd.DataFrame) else fit.profile(external, **options)
    shares = frame[frame["variable"] == SHARE[0]].set_index("cluster")["estimate"]
    frame = frame[~frame["variable"].isin([SHARE[0], SIZE[0]])]
    if columns is not None:
        if absent := [name for name in columns if name not in set(frame["variable"])]:
            raise InputError(f"the profile has no variable {absent[0]!r}")
        frame = frame[frame["variable"].isin(list(columns))]
    keys = pd.Series(list(zip(frame["variable"], frame["level"], strict=True)), dtype=object)
    lines = [own for _, own in frame.groupby(keys.factorize()[0])]
    if not lines:
        raise InputError("the profile has no variables to draw")
    contrast = np.array([np.ptp(own["estimate"]) / (own["sd"].mean() + 1e-300) for own in lines])
    shown = [lines[position] for position in np.sort(np.argsort(-contrast, kind="stable")[:_MOST_LINES])]

    k = int(frame["cluster"].max()) + 1
    ax, palette, names = axes(ax, (7.2, 1.1 + len(shown) * (0.2 + 0.045 * k))), colours(k), []
    for height, own in enumerate(shown):
        name, level = own["variable"].iloc[0], own["level"].iloc[0]
        bounds = own[["estimate", "lower", "upper"]].to_numpy()
        # Shares are drawn from 0 to 1, and other numbers over their own range.
        is_share = level is not None and bounds.min() > -0.5 and bounds.max() < 1.5
        low, high = (min(bounds.min(), 0), max(bounds.max(), 1)) if is_share else (bounds.min(), bounds.max())
        places = (bounds - low) / (high - low) if high > low else np.full(bounds.shape, 0.5)
        heights = height + 0.55 * ((own["cluster"].to_numpy() + 0.5) / k - 0.5)
        ax.axhspan(height - 0.5, height + 0.5, color=FAINT, alpha=0.1 * (height % 2 == 0), linewidth=0)
        ax.hlines(heights, places[:, 1], places[:, 2], palette[own["cluster"]], linewidth=1.6)
        ax.scatter(places[:, 0], heights, 18, palette[own["cluster"]], zorder=3)
        for end, value, side in ((-0.025, low, "right"), (1.025, high, "left")):
            ax.text(end, height, f"{value:.4g}", ha=side, va="center", fontsize="x-small", color="#555555")
        names.append(str(name) if level is None else f"{name} = {level}")
    ax.set_yticks(np.arange(len(shown)), names, **LITERAL)
    ax.set(xlim=(-0.15, 1.15), ylim=(len(shown) - 0.5, -0.5), xticks=[])
    ax.tick_params(axis="y", length=0)
    name_axes(ax, "estimate and interval, between the values at the ends of each line", "")
    handles = [ax.scatter([], [], 18, palette[[cluster]]) for cluster in range(k)]
    sizes = [f" ({shares[cluster]:.0%})" if cluster in shares else "" for cluster in range(k)]
    legend(ax, [(handle, f"cluster {cluster}{sizes[cluster]}") for cluster, handle in enumerate(handles)])
    note(ax, [f"the {len(shown)} of {len(lines)} lines that differ most"] * (len(shown) < len(lines)))
    return ax
