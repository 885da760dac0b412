"""The colours, axes and text that all plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from probclust.errors import InputError

INK, MUTED, FAINT, ACCENT = "#222222", "#555555", "#999999", "#D55E00"
SHADES = "Blues"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keywords for any text that holds the user's words, so that `$x$` is not read as a formula."""

# The first six stay apart under colour blindness. None is grey, which is for noise.
_PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#5D3A9B", "#999933", "#882255"]
_GOLDEN_TURN = 0.618034
_MOST_TICKS, _LONGEST_NAME = 30, 40
_NARROW = 5.5  # inches


def colours(k: int) -> Float[np.ndarray, "k_and_noise 4"]:
    """RGBA for each of k clusters, and then grey, which the label -1 picks. They do not depend on k."""
    extra = np.arange(max(k - len(_PALETTE), 0))
    hues = np.column_stack([extra * _GOLDEN_TURN % 1, 0.5 + 0.2 * (extra % 3), 0.9 - 0.3 * (extra % 2)])
    return to_rgba_array([*_PALETTE[:k], *hsv_to_rgb(hues), FAINT])


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is None:
        from matplotlib import pyplot  # it starts a back end, which a user's own Figure does not need

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    return ax


def name_axes(ax: Axes, x: Any, y: Any) -> None:
    ax.set_xlabel(str(x), **LITERAL)
    ax.set_ylabel(str(y), **LITERAL)


def name_ticks(axis: Axis, positions: Any, names: Sequence[Any]) -> None:
    """Names along an axis, thinned if they are many and slanted if they are long."""
    step = -(-len(names) // _MOST_TICKS)
    texts = [shortened(name) for name in names[::step]]
    crowded = isinstance(axis, XAxis) and len(texts) * max(map(len, texts)) > 40
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(positions[::step], texts, **LITERAL, **slant)


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]]) -> None:
    """A legend of (handle, name). If the figure will make room, beside the axes, or under narrow ones."""
    figure = ax.figure
    owner: Any = ax
    engine = figure.get_layout_engine()
    place: dict[str, Any] = {"loc": "best"}
    alone = isinstance(engine, ConstrainedLayoutEngine) and len(figure.axes) == 1
    if alone and figure.bbox.width < _NARROW * figure.dpi:
        owner, place = figure, {"loc": "outside lower center", "ncols": 3, "frameon": False}
    elif engine is not None:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    # Names are put in afterwards, since matplotlib may drop one that begins with an underscore.
    box = owner.legend([handle for handle, _ in entries], ["name"] * len(entries), fontsize="small", **place)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=shortened(name), **LITERAL)


def marker(shape: str, fill: Any, edge: Any) -> Line2D:
    """For a legend."""
    return Line2D([], [], ls="none", marker=shape, markersize=8 if shape == "X" else 6, mfc=fill, mec=edge)


def note(ax: Axes, remarks: Sequence[str]) -> None:
    """Small print above the axes, such as what was left out. It leaves the title free."""
    if remarks:
        ax.set_title("; ".join(remarks), loc="left", fontsize="small", color=MUTED, **LITERAL)


def sample_rows(codes: np.ndarray, most: int, seed: int, least: int = 10) -> np.ndarray:
    """At most `most` rows in random order. Each cluster keeps up to `least`, so that none vanishes."""
    rows = np.random.default_rng(seed).permutation(len(codes))
    if len(rows) <= most:
        return rows
    by_cluster = np.argsort(codes[rows], kind="stable")
    ordered = codes[rows][by_cluster]
    ranks = np.empty_like(rows)
    ranks[by_cluster] = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    return rows[np.sort(np.argsort(np.minimum(ranks, least), kind="stable")[:most])]


def bin_edges(values: np.ndarray) -> Any:
    edges = np.histogram_bin_edges(values, int(np.clip(2 * np.sqrt(len(values)), 10, 60)))
    if (values % 1 == 0).all():  # otherwise some bins would hold more whole numbers than others
        step = np.ceil(edges[1] - edges[0])
        edges = values.min() - 0.5 + step * np.arange(np.ptp(values) // step + 2)
    return edges


def shortened(name: Any, limit: int = _LONGEST_NAME) -> str:
    """Its middle is left out, since long names often differ only at the end."""
    text, tail = str(name), limit // 3
    return text if len(text) <= limit else f"{text[: limit - 1 - tail]}…{text[-tail:]}"


def rounded(value: float, spread: float) -> str:
    """With the digits that show `spread` to two figures."""
    spread = max(spread, 1e-12 * abs(value)) if spread > 0 else abs(value) / 100 or 10
    decimals = 1 - int(np.floor(np.log10(spread)))
    if value and (decimals > 7 or abs(value) >= 1e10):
        return f"{value:.{max(int(np.floor(np.log10(abs(value)))) + decimals, 0)}e}"
    return f"{value:z,.{np.clip(decimals, 0, 7)}f}"
