"""Coordinates for the nodes of a graph, from its regularised normalised adjacency (Qin and Rohe 2013)."""

from typing import Any

import numpy as np
from jaxtyping import Float

from probclust.geometry.seeding import cluster_means, kmeans_plus_plus, nearest_centre, refine
from probclust.runtime import checkpoint, quiet_product

_DEGREES = 4, 6, 8, 8
_DENSE_UP_TO = 200
_SEEDING_ROWS = 4096


def normalised(matrix: Any) -> Any:
    """Adding the mean degree keeps the leading vectors from gathering on a few loosely held nodes."""
    from scipy.sparse import diags_array

    rows, columns = (
        diags_array((own + own.mean() + 1e-9) ** -0.5) for own in (matrix.sum(axis=1), matrix.sum(axis=0))
    )
    return (rows @ matrix @ columns).astype(np.float32).tocsr()


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    wide = vectors.astype(np.float64)
    values, axes = np.linalg.eigh(quiet_product(wide.T, wide))
    return quiet_product(wide, axes / np.sqrt(np.maximum(values, 1e-12 * values[-1]) + 1e-300)).astype(
        np.float32
    )


def spectrum(matrix: Any, count: int) -> tuple[np.ndarray, Float[np.ndarray, "nodes count"]]:
    """Roughly the largest eigenvalues, in falling order, of a symmetric matrix with none below -1.

    It is subspace iteration with Chebyshev filters (Zhou and Saad 2007), whose cost is the same at any gap.
    """
    if matrix.shape[0] <= max(_DENSE_UP_TO, count):
        values, vectors = np.linalg.eigh(matrix.toarray().astype(np.float64))
        return values[::-1][:count], vectors[:, ::-1][:, :count]
    vectors, least = np.random.default_rng(0).standard_normal((matrix.shape[0], count), np.float32), 0.0
    for degree in _DEGREES:
        centre, radius = (least - 1) / 2, (least + 1) / 2
        before, vectors = vectors, (matrix @ vectors - centre * vectors) / radius
        for _ in range(degree - 1):
            checkpoint()
            before, vectors = vectors, (matrix @ vectors - centre * vectors) * (2 / radius) - before
        vectors = _orthonormal(vectors)
        values, turn = np.linalg.eigh(quiet_product(vectors.T, matrix @ vectors).astype(np.float64))
        vectors, least = quiet_product(vectors, turn[:, ::-1]).astype(np.float32), max(float(values[0]), 0)
    return values[::-1], vectors


def partition(points: np.ndarray, k: int, rng: np.random.Generator, tries: int = 1) -> np.ndarray:
    """The best of some k-means runs on a sample."""
    sample = points[rng.permutation(len(points))[: max(_SEEDING_ROWS, 20 * k)]]
    ones, k = np.ones(len(sample)), min(k, len(sample))
    runs = (
        refine(sample, ones, labels, k, steps=10) for labels in kmeans_plus_plus(sample, ones, k, tries, rng)
    )
    found = (cluster_means(sample, ones, labels, k) for labels in runs)
    return nearest_centre(points, max(found, key=lambda own: own[0] @ (own[1] ** 2).sum(axis=1))[1])
