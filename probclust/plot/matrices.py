"""Rows against rows, and classes against clusters."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from probclust import metrics
from probclust.data.arguments import read_seed, whole_number
from probclust.errors import InputError
from probclust.metrics.internal import cloud_for
from probclust.metrics.labels import NOISE
from probclust.plot import style
from probclust.plot.members import read_fitted_rows
from probclust.results.fit import Fit
from probclust.selection.resampling import Stability

_SQUARE = (5.8, 4.8)
_LEGIBLE = 6  # points


class _Pairs(NamedTuple):
    matrix: np.ndarray
    codes: np.ndarray
    names: Any
    meaning: str
    n_rows: int
    """Before any were sampled."""


def similarity(
    source: Any,
    data: Any = None,
    *,
    k: int | None = None,
    max_rows: int = 1000,
    seed: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """A rows x rows matrix, ordered by cluster: good clusters are dark blocks on the diagonal.

    Args:
        source: with `data`, a `Fit` or labels, for 1 - distance / the largest distance. Without it, a `Fit`
            for the probability that two rows share a cluster, or the result of `pc.stability` for its
            consensus at `k`.
        max_rows: draw a random sample of this many, if there are more.
    """
    pairs = _pairs(source, data, k, whole_number("max_rows", max_rows, least=2), read_seed(seed))
    codes = np.where(pairs.codes == NOISE, len(pairs.names), pairs.codes)
    belonging = np.nansum(pairs.matrix * (codes[:, None] == codes), axis=1)
    order = np.lexsort([-belonging, codes])
    ax, shades = style.axes(ax, _SQUARE), mpl.colormaps[style.SHADES].with_extremes(bad=style.FAINT)
    image = ax.imshow(pairs.matrix[np.ix_(order, order)], shades, vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label=pairs.meaning)
    present, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    for start, size in zip(starts[present < len(pairs.names)] - 0.5, sizes, strict=False):
        ax.add_patch(Rectangle((start, start), size, size, fill=False, ec=style.ACCENT, lw=0.8))
    names = [*pairs.names, "noise"]
    for axis in (ax.xaxis, ax.yaxis):
        style.name_ticks(axis, starts + (sizes - 1) / 2, [names[code] for code in present])
    style.name_axes(ax, "rows, by cluster", "rows, by cluster")
    ax.spines[:].set_visible(True)
    style.note(ax, [f"{len(order):,} of {pairs.n_rows:,} rows"] * (len(order) < pairs.n_rows))
    return ax


def _pairs(source: Any, data: Any, k: int | None, most: int, seed: int) -> _Pairs:
    if isinstance(source, Stability):
        if data is not None:
            raise InputError("a consensus needs no data: for distances, give result.best and the data")
        codes, fit = source.consensus_labels(k), source.fits[source.k if k is None else k]
        rows = style.sample_rows(codes, most, seed)
        matrix = source.consensus(k).to_numpy()[np.ix_(rows, rows)]
        return _Pairs(matrix, codes[rows], range(fit.k), "share of resamples in one cluster", len(fit.labels))
    if k is not None:
        raise InputError("k is only for the result of pc.stability")
    if data is not None:
        labels, data = read_fitted_rows(source, data)
        cloud = cloud_for(data, source, None, "the similarity plot")[0]
        rows = style.sample_rows(labels.codes, most, seed)
        distances = cloud.take(rows).matrix()
        matrix = 1 - distances / (distances.max() or 1)
        return _Pairs(matrix, labels.codes[rows], labels.names, "1 - distance / largest distance", len(cloud))
    if not isinstance(source, Fit):
        raise InputError(f"without data, source must be a Fit or a Stability, not a {type(source).__name__}")
    codes = source.labels.ravel()
    rows = style.sample_rows(codes, most, seed)
    try:
        matrix, meaning = source.co_clustering()[np.ix_(rows, rows)], "posterior probability of one cluster"
    except (InputError, AttributeError):  # it is no mixture, has no posterior, or has too many rows for it
        shares = source.responsibilities.reshape(len(codes), -1)[rows]
        matrix = np.maximum(shares @ shares.T, np.eye(len(rows)))
        meaning = (
            "shared membership"
            if source.engine is None
            else "probability of one cluster, from the responsibilities"
        )
    return _Pairs(matrix, codes[rows], range(source.k), meaning, len(codes))


def contingency(truth: Any, labels: Any, *, noise: Hashable = None, ax: Axes | None = None) -> Axes:
    """The count in each class and cluster. Clusters are in the order of their commonest class."""
    table = metrics.contingency(truth, labels, noise=noise)
    table = table.iloc[:, np.lexsort([-table.max().to_numpy(), table.to_numpy().argmax(axis=0)])]
    counts = table.to_numpy()
    digits = counts.shape[1] * (len(f"{counts.max():,}") + 1)
    ax = style.axes(ax, (np.clip(2 + digits / 12, _SQUARE[0], 11), _SQUARE[1]))
    image = ax.imshow(counts, style.SHADES, vmin=0, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="rows", ticks=MaxNLocator(integer=True))
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    if (size := min(10, 1.6 * width / digits, 0.7 * height / len(counts))) >= _LEGIBLE:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > 0.6 * counts.max() else style.INK if count else style.FAINT
            ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=size)
    style.name_ticks(ax.xaxis, range(table.shape[1]), table.columns)
    style.name_ticks(ax.yaxis, range(table.shape[0]), table.index)
    style.name_axes(ax, table.columns.name, table.index.name)
    ax.spines[:].set_visible(True)
    return ax
