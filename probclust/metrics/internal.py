"""Scores of labels against the data they cluster."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.distance import cdist

from probclust.classical.fit import ClassicalFit
from probclust.data.points import read_points
from probclust.data.table import chunks
from probclust.errors import InputError
from probclust.geometry.clouds import Cloud, read_cloud
from probclust.geometry.distances import Distance
from probclust.geometry.seeding import cluster_means
from probclust.metrics.labels import NOISE, read_row_labels
from probclust.metrics.pairs import pair_sums
from probclust.results.fit import Fit


class _Clustered(NamedTuple):
    """The rows that are not noise."""

    points: Float[np.ndarray, "rows d"]
    codes: Int[np.ndarray, " rows"]
    kept: Bool[np.ndarray, " all_rows"]


class Scatter(NamedTuple):
    sizes: Float[np.ndarray, " k"]
    offsets: Float[np.ndarray, "k d"]
    """Each cluster's mean, from the mean of all."""
    squares: Float[np.ndarray, " rows"]
    """Each row's squared distance to its cluster's mean, times its weight."""

    @property
    def within(self) -> float:
        return float(self.squares.sum())

    @property
    def between(self) -> float:
        return float(self.sizes @ (self.offsets**2).sum(axis=1))


def scatter(points: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> Scatter:
    weights = np.ones(len(points)) if weights is None else weights
    # Measured from one of its own rows, a cluster keeps its digits however far away it is.
    anchors = np.zeros((codes.max() + 1, points.shape[1]))
    anchors[codes] = points
    deviations = points - anchors[codes]
    sizes, shifts = cluster_means(deviations, weights, codes, len(anchors))
    deviations -= shifts[codes]
    means = anchors - points[0] + shifts
    squares = weights * np.einsum("ij,ij->i", deviations, deviations)
    return Scatter(sizes, means - np.average(means, axis=0, weights=sizes), squares)


def within_ss(data: Any, labels: Any, *, noise: Hashable = NOISE) -> float:
    """The summed squared distance from each row to its cluster's mean: cohesion. Lower is better."""
    return scatter(*_read("within_ss", data, labels, noise)[:2]).within


def between_ss(data: Any, labels: Any, *, noise: Hashable = NOISE) -> float:
    """The total sum of squares less `within_ss`: separation. Higher is better."""
    return scatter(*_read("between_ss", data, labels, noise)[:2]).between


def calinski_harabasz(data: Any, labels: Any, *, noise: Hashable = NOISE) -> float:
    """(between / (k - 1)) / (within / (n - k)) (Caliński and Harabasz 1974). Higher is better."""
    points, codes, _ = _read("calinski_harabasz", data, labels, noise, compares=True)
    spread = scatter(points, codes)
    n, k = len(points), len(spread.sizes)
    return spread.between * (n - k) / (spread.within * (k - 1)) if spread.within else np.inf


def davies_bouldin(data: Any, labels: Any, *, noise: Hashable = NOISE) -> float:
    """The mean over clusters of the worst (radius + other's radius) / distance between their means.

    A radius is the mean distance to the mean (Davies and Bouldin 1979). Lower is better, and it is infinite
    if two clusters have the same mean.
    """
    points, codes, _ = _read("davies_bouldin", data, labels, noise, compares=True)
    sizes, means, squares = scatter(points, codes)
    radii, clusters = np.bincount(codes, np.sqrt(squares)) / sizes, np.arange(len(sizes))

    def worst(part: slice) -> np.ndarray:
        apart = cdist(means[part], means)
        ratios = np.divide(radii[part, None] + radii, apart, np.full_like(apart, np.inf), where=apart > 0)
        return ratios.max(axis=1, where=clusters[part, None] != clusters, initial=0)

    return float(np.concatenate([worst(part) for part in chunks(len(means), len(means))]).mean())


def silhouette(
    data: Any, labels: Any, *, metric: Any = None, noise: Hashable = NOISE
) -> Float[np.ndarray, " rows"]:
    """(b - a) / max(a, b) for each row, from -1 to 1 (Rousseeuw 1987). Higher is better.

    a is the row's mean distance to the rest of its cluster, and b to the nearest other cluster. A row that is
    alone in its cluster has 0, and noise has NaN.

    Args:
        metric: as for `pc.distances`, or "precomputed". By default that of a fit, or else "euclidean".
    """
    cloud, index = cloud_for(data, labels, metric, "silhouette")
    _, codes, kept = _clustered("silhouette", cloud.points, index, labels, noise, compares=True)
    sums, others = pair_sums(cloud.take(kept), codes), np.bincount(codes)[codes] - 1
    own = sums.own / np.maximum(others, 1)
    larger = np.maximum(own, sums.neighbour)
    values = np.full(len(kept), np.nan)
    values[kept] = np.divide(sums.neighbour - own, larger, np.zeros_like(own), where=others * larger > 0)
    return values


def mean_silhouette(data: Any, labels: Any, *, metric: Any = None, noise: Hashable = NOISE) -> float:
    """The mean of `silhouette` over the rows that are not noise."""
    return float(np.nanmean(silhouette(data, labels, metric=metric, noise=noise)))


def incidence_correlation(data: Any, labels: Any, *, noise: Hashable = NOISE) -> float:
    """The correlation, over pairs of rows, of the proximity and incidence matrices. Higher is better.

    Proximity is minus the Euclidean distance. Incidence is 1 for a pair in one cluster, and otherwise 0.
    """
    points, codes, _ = _read("incidence_correlation", data, labels, noise, compares=True)
    sums, spread, n = pair_sums(Cloud.euclidean(points), codes), scatter(points, codes), len(points)
    pairs = n * (n - 1)
    together, mean = spread.sizes @ (spread.sizes - 1) / pairs, sums.total.sum() / pairs
    variance = 2 * (spread.within + spread.between) / (n - 1) - mean**2
    if variance <= 1e-12 * mean**2:
        raise InputError(
            "incidence_correlation needs distances that vary, but all rows are equally far apart"
        )
    covariance = together * mean - sums.own.sum() / pairs
    return float(np.clip(covariance / np.sqrt(variance * together * (1 - together)), -1, 1))


def cloud_for(data: Any, labels: Any, metric: Any, purpose: str) -> tuple[Cloud, Any]:
    """The rows as a fit saw them, if `labels` is one; and their index."""
    if isinstance(labels, Fit):
        data, metric = labels._as_prepared(data), metric or getattr(labels.model, "metric", None)
    if metric is None:
        points = read_points(data, purpose)
        return Cloud.euclidean(points.values), points.index
    # A classical fit calls a row with no values noise, so it has no part in a score.
    cloud, table, _ = read_cloud(data, metric, empty_rows=isinstance(labels, ClassicalFit))
    return cloud, table.index


def _read(purpose: str, data: Any, labels: Any, noise: Hashable, compares: bool = False) -> _Clustered:
    if isinstance(labels, Fit) and Distance.is_given_to(labels.model):
        raise InputError(
            f"{purpose} needs coordinates, but {labels.model} was given distances: use silhouette, or pass "
            "the coordinates and fit.labels"
        )
    points, _, index = read_points(labels._as_prepared(data) if isinstance(labels, Fit) else data, purpose)
    return _clustered(purpose, points, index, labels, noise, compares)


def _clustered(
    purpose: str, points: np.ndarray, index: Any, labels: Any, noise: Hashable, compares: bool
) -> _Clustered:
    """A score that `compares` clusters needs two of them, one with two rows, and rows that differ."""
    read = read_row_labels(labels, len(points), noise, index)
    kept = read.codes != NOISE
    points = points if kept.all() else points[kept]
    if compares and not 2 <= read.k < len(points):
        aside = "" if kept.all() else f", besides noise ({noise!r}); pass noise=None if that is a cluster"
        raise InputError(
            f"{purpose} needs at least 2 clusters and fewer clusters than rows, "
            f"but labels has {read.k} in {len(points)} rows{aside}"
        )
    if compares and (points == points[0]).all():
        raise InputError(f"{purpose} needs rows that differ, but all are equal")
    return _Clustered(points, read.codes[kept], kept)
