"""Coordinates in which to measure distances between rows."""

from typing import Literal

import numpy as np

from probclust.data.scales import MAD_TO_SD, common_spread, glance, scales_of
from probclust.data.table import Table
from probclust.geometry.seeding import cluster_means, kmeans_plus_plus, refine
from probclust.runtime import quiet_product

Space = Literal["raw", "scaled", "whitened"]


def embed(table: Table, space: Space, values: np.ndarray | None = None) -> np.ndarray:
    """The table's rows, or other `values`, centred on the median and in units of order 1."""
    if values is None:
        return table.remember(("space", space), lambda: _embed_own(table, space))
    scales = scales_of(table)
    unit = common_spread(scales) if space == "raw" else np.where(scales.spread > 0, scales.spread, 1)
    return (values - scales.centre) / unit


def _embed_own(table: Table, space: Space) -> np.ndarray:
    points = embed(table, space, table.values)
    if table.context.groups is not None:  # a group starts in one cluster
        groups = table.context.groups[: table.n_rows]
        points = cluster_means(points, table.weights, groups, int(table.n_labels))[1][groups]
    if space != "whitened" or table.n_rows <= table.n_columns:
        return points
    # Far rows are drawn in first, so that one outlier does not flatten all the others.
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    limit = 10 * np.sqrt(table.n_columns)
    tamed = points * (limit / np.maximum(lengths, limit))
    tamed -= np.average(tamed, axis=0, weights=table.weights)
    covariance = quiet_product(tamed.T * (table.weights / table.n), tamed)
    variances, axes = np.linalg.eigh(covariance)
    return quiet_product(points, axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] + 1e-300)))


def within_cluster_variance(table: Table, k: int) -> np.ndarray:
    """A rough, robust variance of each column within k clusters, whatever the rows' order. It scales
    priors."""

    def measure() -> np.ndarray:
        rows = glance(table)
        values, same = np.unique(table.values[rows], axis=0, return_inverse=True)
        points, weights = embed(table, "scaled", values), np.bincount(same.ravel(), table.weights[rows])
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
