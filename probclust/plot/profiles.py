"""Each segment's means and shares."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probclust.errors import InputError
from probclust.plot import style
from probclust.results.report import SHARE, SIZE
from probclust.results.segments import Segments

MOST_LINES = 40
# A share of 0 has no spread under the bootstrap, which would make any difference from it look sure.
_LEAST_SHARE_SD = 0.005


def profile(
    fit: Any,
    external: Any = None,
    *,
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each cluster's estimate and interval, on a line for each variable that has its range at the ends.

    Args:
        fit: a `Fit`, `Segments`, or the frame that their `profile` returns.
        external, options: as for `Fit.profile`.
        columns: the variables to draw; by default all. Of over 40 lines, those that differ most are drawn.
    """
    frame = _read_profile(fit, external, options)
    lines = lines_to_draw(frame, columns)
    shown, k = most_different(lines, MOST_LINES), int(frame["cluster"].max()) + 1
    ax, palette = style.axes(ax, (7.2, height_of(lines))), style.colours(k)
    names = [_draw_line(ax, place, own, palette) for place, own in enumerate(shown)]
    ax.set_yticks(np.arange(len(shown)), names, fontsize="small", **style.LITERAL)
    ax.set(xlim=(-0.22, 1.22), ylim=(len(shown) - 0.5, -0.5), xticks=[])
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "bottom"]].set_visible(False)
    style.name_axes(ax, "estimate and interval", "")
    shares, noun = of_sizes(frame, SHARE)["estimate"], "segment" if isinstance(fit, Segments) else "cluster"
    sizes = {cluster: f" ({100 * share:.2g}%)" if share < 0.995 else "" for cluster, share in shares.items()}
    style.legend(
        ax,
        [(style.marker("o", palette[one], "none"), f"{noun} {one}{sizes.get(one, '')}") for one in range(k)],
    )
    total, which = lines["line"].nunique(), "that differ most" if k > 1 else "that come first"
    style.note(ax, [f"the {len(shown)} of {total:,} lines {which}"] * (len(shown) < total))
    return ax


def of_sizes(frame: pd.DataFrame, which: tuple[str, None]) -> pd.DataFrame:
    """A profile's rows for `SHARE` or `SIZE`, by cluster."""
    return frame[(frame["variable"] == which[0]) & frame["level"].isna()].set_index("cluster")


def numbered_lines(frame: pd.DataFrame) -> pd.DataFrame:
    """A profile without its sizes. `line` numbers each variable and level, and `is_share` marks levels."""
    frame = frame[~(frame["variable"].isin([SHARE[0], SIZE[0]]) & frame["level"].isna())]
    # Coefficients have a level too, but do not add up to 1.
    totals = frame.groupby(["variable", "cluster"], sort=False)["estimate"].transform("sum")
    adds_up = ((totals - 1).abs() < 1e-4).groupby(frame["variable"], sort=False).transform("all")
    line = frame.groupby(["variable", "level"], sort=False, dropna=False).ngroup()
    return frame.assign(line=line, is_share=frame["level"].notna() & adds_up)


def lines_to_draw(frame: pd.DataFrame, columns: Any = None) -> pd.DataFrame:
    """Of two levels only the second, which the first would mirror."""
    lines = numbered_lines(frame)
    if columns is not None:
        wanted, present = [columns] if np.ndim(columns) == 0 else list(columns), set(lines["variable"])
        if absent := [name for name in wanted if name not in present]:
            raise InputError(f"the profile has no variable {absent[0]!r}")
        lines = lines[lines["variable"].isin(wanted)]
    if lines.empty:
        raise InputError("the profile has no variables to draw")
    own = lines.groupby("variable", sort=False)["line"]
    mirrors = lines["is_share"] & (own.transform("nunique") == 2) & (lines["line"] == own.transform("min"))
    return lines[~mirrors]


def most_different(lines: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    """The lines whose estimates are the most standard errors apart, in their own order."""
    noise = np.fmax(lines["sd"], np.where(lines["is_share"], _LEAST_SHARE_SD, 1e-100))
    grouped = lines.assign(noise=noise).groupby("line")
    contrast = (grouped["estimate"].max() - grouped["estimate"].min()) / grouped["noise"].mean()
    return [own for _, own in lines[lines["line"].isin(contrast.nlargest(most).index)].groupby("line")]


def height_of(lines: pd.DataFrame) -> float:
    """Of a figure with room for these lines, in inches."""
    k = int(lines["cluster"].max()) + 1
    needed = 0.7 + min(lines["line"].nunique(), MOST_LINES) * np.clip(0.12 + 0.06 * k, 0.3, 0.9)
    return max(needed, 0.6 + 0.2 * k)  # the legend's


def _read_profile(fit: Any, external: Any, options: dict[str, Any]) -> pd.DataFrame:
    if isinstance(fit, pd.DataFrame):
        if absent := {"variable", "level", "cluster", "estimate", "sd", "lower", "upper"} - set(fit.columns):
            raise InputError(f"the frame is not a profile: it has no column {min(absent)!r}")
        if external is not None or options:
            raise InputError("a finished profile takes no external variables or options: pass the fit")
        return fit
    if not hasattr(fit, "profile"):
        raise InputError(f"fit must be a Fit, its segments or its profile, not a {type(fit).__name__}")
    return fit.profile(external, **options)


def _draw_line(ax: Axes, place: int, own: pd.DataFrame, palette: np.ndarray) -> str:
    """Returns its name. Shares are drawn from 0 to 1, and other numbers over their own range."""
    name, level, is_share = own[["variable", "level", "is_share"]].iloc[0]
    bounds, clusters = own[["estimate", "lower", "upper"]].to_numpy(), own["cluster"].to_numpy()
    low, high = bounds.min(), bounds.max()
    if is_share:  # those corrected for misclassification can lie outside
        low, high = min(round(low, 2), 0), max(round(high, 2), 1)
    across = (bounds - low) / (high - low) if high > low else np.full(bounds.shape, 0.5)
    heights = place + 0.7 * ((clusters + 0.5) / (len(palette) - 1) - 0.5)
    ax.fill_between([0, 1], place - 0.44, place + 0.44, color=style.FAINT, alpha=0.13, linewidth=0)
    ax.hlines(heights, across[:, 1], across[:, 2], palette[clusters], linewidth=1.5)
    ax.scatter(across[:, 0], heights, 14, palette[clusters], zorder=3)
    for end, value, side in ((-0.025, low, "right"), (1.025, high, "left")):
        text = f"{round(100 * value)}%" if is_share else style.rounded(value, (high - low) / 10)
        ax.text(end, place, text, ha=side, va="center", fontsize="x-small", color=style.MUTED)
    name = style.shortened(f"column {name}" if isinstance(name, int) else name, 28)
    if pd.isna(level):
        return name
    level = f"= {style.shortened(level, 26)}" if is_share else f"[{style.shortened(level, 26)}]"
    return name + ("\n" if len(name + level) > 27 else " " * bool(is_share)) + level
