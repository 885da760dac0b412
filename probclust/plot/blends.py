"""Topics' top words, and rows' proportions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from probclust.data.arguments import whole_number
from probclust.data.sources import in_row_order
from probclust.errors import InputError
from probclust.plot import style
from probclust.results.fit import Fit

_MOST_TOPICS, _PANELS_ACROSS = 20, 5
_MOST_BARS, _MOST_COLOURS = 2000, 20


def _require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be the result of pc.fit, not a {type(fit).__name__}")


def top_words(
    fit: Fit, n: int = 10, names: Any = None, *, topics: Any = None, ax: Axes | None = None, **ranking: Any
) -> Axes:
    """A panel of bars for each of the `topics`, by default the 20 largest. Other keywords go to `fit.top`."""
    _require_fit(fit)
    if not hasattr(fit, "top"):
        raise InputError(f"{fit.model} has no words to rank")
    table = fit.top(n, names, **ranking)
    shown = list(range(min(fit.k, _MOST_TOPICS))) if topics is None else np.ravel(topics).tolist()
    if not shown or max(whole_number("a topic", topic, least=0) for topic in shown) >= fit.k:
        raise InputError(f"topics must be numbers from 0 to {fit.k - 1}, not {topics!r}")
    across, lines = min(len(shown), _PANELS_ACROSS), table["rank"].max() + 2
    down = -(-len(shown) // across)
    ax = style.axes(ax, (2.1 * across + 0.3, 0.19 * lines * down + 0.5))
    table = table[table["cluster"].isin(shown)]
    unit, palette = table["value"].max() / 0.92, style.colours(fit.k)
    for place, topic in enumerate(shown):
        left, top, own = place % across, place // across * lines, table[table["cluster"] == topic]
        ax.barh(top + own["rank"], own["value"] / unit, 0.85, left, color=palette[topic], alpha=0.45)
        ax.text(left, top, f"topic {topic}, {fit.weights[topic]:.0%}", va="center", weight="bold", size=9)
        for rank, name in zip(own["rank"], own["name"], strict=True):
            ax.text(left + 0.02, top + rank, style.shortened(name, 24), va="center", size=8, **style.LITERAL)
    ax.set(xlim=(0, across), ylim=(down * lines - 1, -1))
    ax.set_axis_off()
    style.note(
        ax,
        [
            f"the longest bar is {table['value'].max():.2g}",
            *[f"{len(shown)} of {fit.k} topics"] * (len(shown) < fit.k),
        ],
    )
    return ax


def proportions(fit: Fit, groups: Any = None, *, ax: Axes | None = None, seed: int = 0) -> Axes:
    """A stacked bar for each row. Rows are sorted by `groups`, if given, then by their largest cluster."""
    _require_fit(fit)
    if (shares := fit.responsibilities).ndim > 2:
        raise InputError("an image has no rows to stack: use pc.plot.segmentation")
    if not fit.k:
        raise InputError("every row is noise, so there are no proportions to draw")
    codes, names = np.zeros(len(shares), int), pd.Index([])
    if groups is not None:
        if np.shape(groups) != (len(shares),):
            raise InputError(
                f"groups must have one value for each of the {len(shares)} rows, not shape {np.shape(groups)}"
            )
        codes, names = pd.factorize(pd.Series(in_row_order(groups, fit._table.index)), use_na_sentinel=False)
    rows = style.sample_rows(codes, _MOST_BARS, seed)
    rows = rows[np.lexsort([-shares[rows].max(axis=1), fit.labels[rows], codes[rows]])]
    own, palette = shares[rows, :_MOST_COLOURS], style.colours(min(fit.k, _MOST_COLOURS))
    tops = np.column_stack([np.zeros(len(rows)), own.cumsum(axis=1), np.ones(len(rows))]).T
    ax, edges = style.axes(ax, (8, 3.4)), np.arange(len(rows) + 1)
    labels = [*range(own.shape[1]), *["the others"] * (fit.k > _MOST_COLOURS)]
    bands = [
        ax.stairs(tops[j + 1], edges, baseline=tops[j], fill=True, color=palette[j], lw=0)
        for j in range(len(labels))
    ]
    ax.set(xlim=(0, len(rows)), ylim=(0, 1), xticks=[])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if groups is not None:
        present, sizes = np.unique(codes[rows], return_counts=True)
        ax.vlines(sizes.cumsum()[:-1], 0, 1, color="white", lw=1.5)
        style.name_ticks(ax.xaxis, sizes.cumsum() - sizes / 2, names[present])
    style.name_axes(ax, "rows" if groups is None else getattr(groups, "name", None) or "", "proportion")
    style.legend(ax, list(zip(bands, labels, strict=True)))
    style.note(ax, [f"{len(rows):,} of {len(shares):,} rows"] * (len(rows) < len(shares)))
    return ax
