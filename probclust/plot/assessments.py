"""Scores against k, and predictive checks."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probclust.errors import InputError
from probclust.plot.style import ACCENT, FAINT, INK, LITERAL, axes, colours, legend, name_axes, note
from probclust.selection.comparison import Comparison
from probclust.selection.verdicts import Check

_MOST_NAMED = 8
_REACH = 6.0  # SDs


def scores(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each model's score against k, with a line for each setting of the other arguments. The best is ringed."""
    if not isinstance(comparison, Comparison):
        raise InputError(
            f"comparison must be the result of pc.select or pc.compare, not a {type(comparison).__name__}"
        )
    table, by = comparison.table, comparison.by
    others = [name for name in table.columns[: table.columns.get_loc(by)] if name not in ("k", "model")]
    table = table[table["not_ranked"] == ""]
    table = table.assign(
        k=table["k"] if "k" in table else [fit.k for fit in comparison.fits.values()][: len(table)]
    )
    if "model" in table and table["k"].duplicated().any():
        others = ["model"]
    settings = table[others].astype(str).agg(", ".join, axis=1) if others else np.full(len(table), "")
    lines = [(name, own.sort_values("k")) for name, own in table.groupby(settings, sort=False)]
    ax, palette, entries = axes(ax), colours(_MOST_NAMED), []
    for rank, (name, own) in reversed(list(enumerate(lines))):
        style: dict[str, Any] = (
            {"color": palette[rank]} if rank < _MOST_NAMED else {"color": FAINT, "alpha": 0.4}
        )
        (line,) = ax.plot(own["k"], own[by], marker="o", markersize=4, linewidth=1.3, **style)
        if len(lines) == 1:
            ax.errorbar(own["k"], own[by], own["se"].fillna(0), fmt="none", **style)
        entries[:0] = [(line, name)] * (rank < _MOST_NAMED)
    ax.scatter(table["k"].iloc[:1], table[by].iloc[:1], 160, "none", edgecolors=INK, zorder=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    name_axes(ax, "k", f"{by.upper()} ({'lower' if by in ('bic', 'aic', 'icl') else 'higher'} is better)")
    if len(lines) > 1:
        legend(ax, entries)
    remarks = ["bars: standard error of the difference from the top"] * (len(lines) == 1)
    note(ax, remarks + [f"{len(lines) - _MOST_NAMED} worse settings in grey"] * (len(lines) > _MOST_NAMED))
    return ax


def ppc(check: Check, statistic: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Every statistic's replicates with the data's value, in SDs of the replicates; or one as a histogram."""
    if not isinstance(check, Check):
        raise InputError(f"check must be the result of pc.ppc, not a {type(check).__name__}")
    rows, replicated = check.table.to_dict("records"), check.replicated
    if statistic is not None and statistic not in replicated:
        raise InputError(
            f"the check has no statistic {statistic!r}: it has {', '.join(map(repr, replicated))}"
        )
    names = {
        row["statistic"]: str(row["statistic"]) + f"\n{row['where'][:40]}" * bool(row["where"])
        for row in rows
    }
    ax = axes(ax, (6.4, 4.4 if statistic is not None else 1.2 + 0.45 * len(rows)))
    note(ax, [f"{check.kind} check"])
    if statistic is not None:
        row = next(row for row in rows if row["statistic"] == statistic)
        bars = ax.hist(replicated[statistic], 30, color=FAINT)[2]
        line = ax.axvline(row["observed"], color=INK if row["passed"] else ACCENT, linewidth=2)
        name_axes(ax, names[statistic].replace("\n", ", "), "replicates")
        legend(ax, [(bars, "replicates"), (line, f"data, p = {row['p_value']:.3f}")])
        return ax
    marks = {}
    for height, row in enumerate(rows):
        values = replicated[row["statistic"]]
        centre, spread = values.mean(), values.std() + 1e-300
        heights = height + np.random.default_rng(0).uniform(-0.22, 0.22, len(values))
        marks["replicates"] = ax.scatter(
            np.clip((values - centre) / spread, -_REACH, _REACH), heights, 6, FAINT, alpha=0.5, linewidths=0
        )
        place = float((row["observed"] - centre) / spread)
        marker, colour = "D" if abs(place) <= _REACH else "><"[place < 0], INK if row["passed"] else ACCENT
        point = ax.scatter(np.clip(place, -_REACH, _REACH), height, 45, colour, marker=marker, zorder=3)
        marks["data: passed" if row["passed"] else "data: failed"] = point
    ax.set_yticks(np.arange(len(rows)), list(names.values()), fontsize="small", **LITERAL)
    ax.set(xlim=(-_REACH - 0.4, _REACH + 0.4), ylim=(len(rows) - 0.5, -0.5))
    name_axes(ax, "SDs from the replicates' mean (an arrow is farther out)", "")
    legend(ax, [(handle, name) for name, handle in marks.items()])
    return ax
