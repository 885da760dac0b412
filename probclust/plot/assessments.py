"""Scores against k, and predictive checks."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probclust.errors import InputError
from probclust.plot import style
from probclust.selection.comparison import Comparison
from probclust.selection.criteria import PENALISED
from probclust.selection.verdicts import Check

_MOST_NAMED = 6
_MARKERS = "osD^vP"  # so that lines are told apart without their colour
_REACH = 6.0  # SDs


def scores(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each model's score against k, with a line for each setting of the other arguments, the best ringed."""
    if not isinstance(comparison, Comparison):
        raise InputError(
            f"comparison must be the result of pc.select or pc.compare, not a {type(comparison).__name__}"
        )
    everything, by = comparison.table, comparison.by
    table = everything[everything["not_ranked"] == ""]
    if "k" not in table:
        table = table.assign(k=[fit.k for fit in comparison.fits.values()][: len(table)])
    lines, ax = _settings(table, by), style.axes(ax)
    entries: list[tuple[Any, str]] = []
    tried = sorted(set(everything.get("k", table["k"])))
    for rank, (name, own) in enumerate(lines):
        look: dict[str, Any] = {"color": style.FAINT, "alpha": 0.5, "marker": ".", "linewidth": 0.8}
        if rank < _MOST_NAMED:
            look = {"color": style.colours(rank + 1)[rank], "marker": _MARKERS[rank], "linewidth": 1.3}
        # A model that was not ranked leaves a break in its line.
        values = own.set_index("k")[by].reindex(tried)
        (line,) = ax.plot(tried, values, markersize=4, zorder=2 + 1 / (rank + 1), **look)
        if len(lines) == 1:
            own = own.sort_values("k")
            bars = ax.errorbar(own["k"], own[by], own["se"].fillna(0), fmt="none", color=look["color"])
            entries += [(bars, "± 1 SE of the difference")] * bool((own["se"] > 0).any())
        elif rank <= _MOST_NAMED:
            entries.append((line, name if rank < _MOST_NAMED else f"{len(lines) - rank} more"))
    ring = ax.plot(table["k"].iloc[0], table[by].iloc[0], "o", ms=13, mfc="none", mec=style.INK, zorder=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    better = "lower" if by in PENALISED else "higher"
    style.name_axes(ax, "number of clusters, k", f"{by.upper()} ({better} is better)")
    style.legend(ax, [*entries, (ring[0], f"chosen: k = {table['k'].iloc[0]}")])
    unranked = len(everything) - len(table)
    remarks = [f"{unranked} of {len(everything)} models not ranked"] * bool(unranked)
    if beyond := _zoom(ax, table, lines[0][1], by):
        remarks.append(f"{beyond} worse, off the scale")
    style.note(ax, remarks)
    return ax


def _zoom(ax: Axes, table: pd.DataFrame, best_line: pd.DataFrame, by: str) -> int:
    """Keeps a few hopeless settings from flattening the rest. Returns how many models that hides."""
    reach = max(best_line["delta"].max(), table["delta"].quantile(0.5, "higher"))
    if not 0 < 2 * reach < table["delta"].max():
        return 0
    near = table[by][table["delta"] <= 1.05 * reach]
    ax.set_ylim(near.min() - 0.06 * reach, near.max() + 0.06 * reach)
    return int((~table[by].between(*ax.get_ylim())).sum())


def _settings(table: pd.DataFrame, by: str) -> list[tuple[str, pd.DataFrame]]:
    """The models that differ only in k, with the best one's first."""
    others = [name for name in table.columns[: table.columns.get_loc(by)] if name != "k"]
    if not others or (others == ["model"] and table["k"].is_unique):
        return [("", table)]

    def word(name: str, value: Any) -> str:
        return value if isinstance(value, str) else str(value) if name == "model" else f"{name} = {value}"

    names = pd.Series([", ".join(map(word, others, row)) for row in table[others].itertuples(index=False)])
    # Models from `compare` may have one name and one k.
    repeats = names.groupby([names, table["k"].to_numpy()]).cumcount().to_numpy()
    return [(name, own) for (name, _), own in table.groupby([names.to_numpy(), repeats], sort=False)]


def ppc(check: Check, statistic: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Every statistic's replicates and the data's value, in SDs of the replicates; or one as a histogram."""
    if not isinstance(check, Check):
        raise InputError(f"check must be the result of pc.ppc, not a {type(check).__name__}")
    rows, replicated = {row["statistic"]: row for row in check.table.to_dict("records")}, check.replicated
    if statistic is None:
        ax = style.axes(ax, (7.2, height_of(check)))
        _overview(ax, list(rows.values()), replicated)
    elif statistic in rows:
        ax = style.axes(ax)
        _histogram(ax, rows[statistic], replicated[statistic])
    else:
        raise InputError(f"the check has no statistic {statistic!r}: it has {', '.join(map(repr, rows))}")
    style.note(ax, [f"{check.kind} check"])
    return ax


def height_of(check: Check) -> float:
    """Of a figure with room for every statistic, in inches."""
    return 1.0 + 0.42 * len(check.p_values)


def _name(row: dict[str, Any], separator: str, limit: int) -> str:
    return separator.join(
        style.shortened(row[key], limit) for key in ("statistic", "where") if row[key] != ""
    )


def _verdict(row: dict[str, Any]) -> tuple[str, str]:
    """Its words and its colour."""
    return ("data: passed", style.INK) if row["passed"] else ("data: failed", style.ACCENT)


def _histogram(ax: Axes, row: dict[str, Any], values: np.ndarray) -> None:
    (words, colour), bars = _verdict(row), ax.hist(values, style.bin_edges(values), color=style.FAINT)[2]
    line = ax.axvline(row["observed"], color=colour, linewidth=2)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    style.name_axes(ax, _name(row, ": ", 50), "replicates")
    style.legend(ax, [(bars, "replicates"), (line, f"{words}\nadjusted p = {row['adjusted']:.2g}")])


def _overview(ax: Axes, rows: list[dict[str, Any]], replicated: dict[str, np.ndarray]) -> None:
    entries, rng = {"replicates": style.marker(".", style.FAINT, "none")}, np.random.default_rng(0)
    for height, row in enumerate(rows):
        values = np.append(replicated[row["statistic"]], row["observed"])
        # Without a floor, rounding error would spread out a statistic that never varies.
        spread = max(values[:-1].std(), 1e-9 * np.abs(values).max(), 1e-300)
        *others, place = (values - values[:-1].mean()) / spread
        heights = height + rng.uniform(-0.22, 0.22, len(others))
        ax.scatter(np.clip(others, -_REACH, _REACH), heights, 6, style.FAINT, alpha=0.6, linewidths=0)
        (words, colour), shape = _verdict(row), "o" if row["passed"] else "D"
        entries[words] = style.marker(shape, colour, "none")
        if abs(place) > _REACH:
            shape = "<" if place < 0 else ">"
            entries[f"beyond {_REACH:g} SDs"] = style.marker(shape, "none", style.INK)
        ax.scatter(np.clip(place, -_REACH, _REACH), height, 45, colour, marker=shape, zorder=3)
    names = [_name(row, "\n", 32) for row in rows]
    ax.set_yticks(np.arange(len(rows)), names, fontsize="small", **style.LITERAL)
    ax.set(xlim=(-_REACH - 0.5, _REACH + 0.5), ylim=(len(rows) - 0.5, -0.5))
    style.name_axes(ax, "SDs from the replicates' mean", "")
    style.legend(ax, [(handle, name) for name, handle in sorted(entries.items(), reverse=True)])
