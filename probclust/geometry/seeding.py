"""Partitions to start from: greedy k-means++ (Arthur and Vassilvitskii 2007), for many starts at once.

This is NumPy because it runs on at most a few thousand rows, where compiling would be the whole cost.
"""

import numpy as np
from jaxtyping import Float, Int

from probclust.data.table import Table, chunks
from probclust.geometry.nearest import rank_scores
from probclust.runtime import checkpoint, quiet_product

_MEMBERSHIP_CELLS = 2**20

Points = Float[np.ndarray, "rows d"]
Partitions = Int[np.ndarray, "starts rows"]


def kmeans_plus_plus(
    points: Points, weights: np.ndarray, k: int, starts: int, rng: np.random.Generator
) -> Partitions:
    """Each row's nearest seed. A seed is the best of a few drawn in proportion to squared distance."""
    lengths = np.einsum("ij,ij->i", points, points)[:, None]
    ones = np.ones_like(lengths)
    left, right = np.hstack([-2 * points, lengths, ones]), np.hstack([points, ones, lengths]).T.copy()
    every_start = np.arange(starts)
    labels = np.zeros((starts, len(points)), np.int32)
    nearest = np.full(labels.shape, np.inf)
    odds = np.broadcast_to(weights, labels.shape)
    for label in range(k):
        checkpoint()
        ladder = np.cumsum(odds, axis=1)
        draws = rng.random((starts, 2 + int(np.log(k)) if label else 1)) * ladder[:, -1:]
        trials = np.array([np.searchsorted(rungs, draw) for rungs, draw in zip(ladder, draws, strict=True)])
        distances = quiet_product(left[trials.ravel()], right).reshape(*trials.shape, -1)
        np.minimum(distances, nearest[:, None], out=distances)
        best = np.einsum("stn,n->st", distances, weights).argmin(axis=1)
        closer, seeds = distances[every_start, best], trials[every_start, best]
        labels[closer < nearest] = label
        labels[every_start, seeds] = label
        nearest = np.maximum(closer, 0)
        nearest[every_start, seeds] = 0
        odds = nearest * weights
    return labels


def nearest_centre(points: Points, centres: Float[np.ndarray, "k d"]) -> Int[np.ndarray, " rows"]:
    halved = 0.5 * np.einsum("ij,ij->i", centres, centres)
    parts = [
        rank_scores(quiet_product(centres, points[rows].T) - halved[:, None]).position
        for rows in chunks(len(points), len(centres))
    ]
    return np.concatenate(parts).astype(np.int32)


def distances_to(centres: Points, points: Points) -> Float[np.ndarray, "k rows"]:
    """Squared distances, over the cells that are not NaN."""
    missing = np.isnan(points)
    known = np.where(missing, 0, points) if (gaps := missing.any()) else points
    lengths = quiet_product(centres**2, 1.0 - missing.T) if gaps else (centres**2).sum(axis=1)[:, None]
    return quiet_product(-2 * centres, known.T) + lengths + np.einsum("ij,ij->i", known, known)


def cluster_means(
    points: Points, weights: np.ndarray, labels: np.ndarray, k: int
) -> tuple[np.ndarray, Points]:
    """Each cluster's size and mean."""
    sizes = np.bincount(labels, weights, k)
    if k <= 4 * points.shape[1] and k * len(labels) <= _MEMBERSHIP_CELLS:
        sums = quiet_product((labels == np.arange(k)[:, None]) * weights, points)
    else:
        cells = labels[:, None] * points.shape[1] + np.arange(points.shape[1])
        sums = np.bincount(cells.ravel(), (points * weights[:, None]).ravel(), k * points.shape[1])
    return sizes, sums.reshape(k, -1) / np.where(sizes > 0, sizes, 1)[:, None]


def merge_costs(sizes: np.ndarray, means: Points) -> Float[np.ndarray, "k k"]:
    """What merging each pair of clusters would add to the inertia (Ward 1963)."""
    lengths = (means**2).sum(axis=1)
    gaps = lengths[:, None] + lengths - 2 * quiet_product(means, means.T)
    return gaps * np.outer(sizes, sizes) / (sizes[:, None] + sizes + 1e-300)


def refine(points: Points, weights: np.ndarray, labels: np.ndarray, k: int, steps: int) -> np.ndarray:
    """A few Lloyd steps on one partition, stopping before one that would empty a cluster."""
    for _ in range(steps):
        checkpoint()
        moved = nearest_centre(points, cluster_means(points, weights, labels, k)[1])
        if np.array_equal(moved, labels) or not np.bincount(moved, minlength=k).all():
            break
        labels = moved
    return labels


def bisect(points: Points, weights: np.ndarray) -> np.ndarray:
    """Which rows lie on the far side of the mean, along the axis of greatest spread."""
    deviations = points - np.average(points, axis=0, weights=weights)
    axis = deviations[np.einsum("ij,ij->i", deviations, deviations).argmax()]
    for _ in range(8):  # power iteration
        axis = np.einsum("i,ij->j", np.einsum("ij,j->i", deviations, axis) * weights, deviations)
        axis /= np.linalg.norm(axis) + 1e-300
    return np.einsum("ij,j->i", deviations, axis) > 0


def matched_to_known(labels: np.ndarray, table: Table, k: int) -> np.ndarray:
    """The partition, renumbered to agree with as many known labels as it can, and then made to agree."""
    if table.context.known is None:
        return labels
    from scipy.optimize import linear_sum_assignment

    known = table.context.known[: table.n_rows]
    votes = np.bincount((labels * k + known)[known >= 0], table.weights[known >= 0], k * k).reshape(k, k)
    numbers = linear_sum_assignment(votes + 1e-9 * np.eye(k), maximize=True)[1]
    return np.where(known >= 0, known, numbers[labels]).astype(np.int32)
