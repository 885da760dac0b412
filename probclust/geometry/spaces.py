"""Coordinates in which to measure distances between rows."""

from typing import Any

import numpy as np

from probclust.data.scales import MAD_TO_SD, common_spread, glance, scales_of
from probclust.data.table import Table, chunks
from probclust.families.base import Space
from probclust.geometry.seeding import cluster_means, distances_to, kmeans_plus_plus, refine
from probclust.runtime import quiet_product

ANGULAR = ("directions", "profiles")
"""Their coordinates are in falling order of importance."""
_ANGULAR_RANK = 64
_DONORS = 128
_CORNERS = 16  # a column with more levels gets random directions in this many dimensions
_CORNER = 1.7  # two rows then differ by about as much in a categorical column as in a numeric one


def embed(table: Table, space: Space) -> np.ndarray:
    """The table's rows as points with no gaps, in units of order 1."""
    return table.remember(("space", space), lambda: _embed(table, space))


def standardised(table: Table, values: np.ndarray, common_unit: bool = False) -> np.ndarray:
    """Rows with the table's columns, centred on its median and divided by its spread."""
    scales = scales_of(table)
    unit = common_spread(scales) if common_unit else np.where(scales.spread > 0, scales.spread, 1)
    return (values - scales.centre) / unit


def numeric_part(table: Table) -> Table | None:
    positions = [position for position, name in enumerate(table.columns) if name not in table.codings]
    return table.part(positions) if positions and not table.sparse else None


def _embed(table: Table, space: Space) -> np.ndarray:
    if callable(space):
        points = space(table)
    elif space in ANGULAR:
        points = _leading_directions(table, counts=space == "profiles")
    elif space == "clipped":  # so that seeds are not spent on outliers
        points = embed(table, "scaled")
        return np.clip(points, *np.quantile(points, [0.1, 0.9], axis=0))
    elif space == "logged":
        sizes = np.abs(table.values, dtype=np.float64)
        return embed(table.with_values(np.log(sizes + (sizes == 0).any(axis=0))), "scaled")
    else:
        numbers = numeric_part(table)
        parts = [] if numbers is None else [standardised(numbers, numbers.values, space == "raw")]
        points = filled(np.hstack([*parts, *_corners(table)]) if table.codings else parts[0])
    if table.context.groups is not None:  # a group starts in one cluster
        groups = table.context.groups[: table.n_rows]
        points = cluster_means(points, table.weights, groups, int(table.n_labels))[1][groups]
    if space == "whitened" and table.n_rows > (d := table.n_columns - len(table.codings)) > 0:
        points = np.hstack([_whiten(points[:, :d], table), points[:, d:]])
    return points


def _corners(table: Table) -> list[np.ndarray]:
    """Each level as a corner of a simplex, and a gap as its centre."""

    def of_column(cells: np.ndarray, count: int) -> np.ndarray:
        corners = np.eye(count)
        if count > _CORNERS:
            corners = np.random.default_rng(count).standard_normal((count, _CORNERS)) / _CORNERS**0.5
        codes = np.nan_to_num(cells, nan=count).astype(int)
        shares = np.bincount(codes, minlength=count + 1)[:count]
        return _CORNER * np.vstack([corners, shares @ corners / max(shares.sum(), 1)])[codes]

    columns = zip(table.columns, table.values.T, strict=True)
    return [
        of_column(cells, len(table.codings[name].levels)) for name, cells in columns if name in table.codings
    ]


def filled(points: np.ndarray) -> np.ndarray:
    """Gaps take the values of the nearest of some whole rows. At the median they would look like clusters."""
    missing = np.isnan(points)
    if not len(gappy := np.flatnonzero(missing.any(axis=1))):
        return points
    order = np.random.default_rng(0).permutation(len(points))
    donors = np.nan_to_num(points[order[np.argsort(missing.sum(axis=1)[order], kind="stable")[:_DONORS]]])
    for part in chunks(len(gappy), points.shape[1] + _DONORS):
        rows = gappy[part]
        points[rows] = np.where(
            missing[rows], donors[distances_to(donors, points[rows]).argmin(axis=0)], points[rows]
        )
    return points


def _whiten(points: np.ndarray, table: Table) -> np.ndarray:
    # Far rows are drawn in first, so that one outlier does not flatten all the others.
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    limit = 10 * np.sqrt(points.shape[1])
    tamed = points * (limit / np.maximum(lengths, limit))
    tamed -= np.average(tamed, axis=0, weights=table.weights)
    covariance = quiet_product(tamed.T * (table.weights / table.n), tamed)
    variances, axes = np.linalg.eigh(covariance)
    return quiet_product(points, axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] + 1e-300)))


def unit_rows(rows: Any) -> Any:
    return rows * ((rows * rows).sum(axis=1)[:, None] + 1e-300) ** -0.5


def _leading_directions(table: Table, counts: bool) -> np.ndarray:
    """Rows of length 1 on their first singular vectors (Halko, Martinsson and Tropp 2011).

    Counts are damped and weighted by rarity first, or frequent columns would decide everything.
    """
    rows: Any = table.values if table.sparse else np.nan_to_num(table.values.astype(np.float64))
    if counts:
        rows = abs(rows) ** 0.5 * np.log1p(table.n_rows / ((rows != 0).sum(axis=0) + 1))
    rows = unit_rows(rows)
    rows = rows.tocsr() if table.sparse else rows
    rank = min(_ANGULAR_RANK, *rows.shape)
    axes = np.random.default_rng(0).standard_normal((table.n_columns, rank))
    for _ in range(3):
        axes = rows.T @ (rows @ axes)
        values, turn = np.linalg.eigh(axes.T @ axes)
        axes = axes @ (turn / np.sqrt(np.maximum(values, 1e-14 * values[-1]) + 1e-300))
    points = rows @ axes
    return points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]


def within_cluster_variance(table: Table, k: int) -> np.ndarray:
    """A rough, robust variance of each column within k clusters, whatever the rows' order. It scales
    priors."""

    def measure() -> np.ndarray:
        rows = glance(table)
        points, same = np.unique(filled(standardised(table, table.values[rows])), axis=0, return_inverse=True)
        weights = np.bincount(same.ravel(), table.weights[rows])
        # A column's typical density bounds the answer, also where the partition below does not follow it.
        steps = np.arange(1, 4 * k) / (4 * k)
        gaps = np.diff(np.quantile(points, steps, axis=0, weights=weights, method="inverted_cdf"), axis=0)
        bound = np.median(gaps, axis=0) * 4 * k / 3
        # Clipped, so that the centres are not spent on outliers.
        points = np.clip(
            points, *np.quantile(points, [0.1, 0.9], axis=0, weights=weights, method="inverted_cdf")
        )
        count = min(k, len(points))
        labels = kmeans_plus_plus(points, weights, count, 1, np.random.default_rng(0))[0]
        labels = refine(points, weights, labels, count, steps=5)
        residuals = np.abs(points - cluster_means(points, weights, labels, count)[1][labels])
        typical = np.quantile(residuals, 0.5, axis=0, weights=weights, method="inverted_cdf")
        typical = np.where(bound > 1e-9, np.minimum(typical, bound), typical)
        # With ties the typical residual is nothing: then let a cluster have a tenth of the column's spread.
        return (MAD_TO_SD * np.where(typical > 1e-9, typical, 0.1) * scales_of(table).spread) ** 2

    return table.remember(("within", k), measure)


def evident_clusters(table: Table, most: int) -> int:
    """A rough count of the clusters that are tighter than slices of one, which have 1/k of its volume."""

    def log_volume(k: int) -> float:
        variances = within_cluster_variance(table, k)
        return np.log(variances[variances > 0]).sum() / 2 + 1.3 * np.log(k)

    return min((k for k in (1, 2, 3, 4, 6, 8, 12, 16, 24) if k <= most), key=log_volume)
