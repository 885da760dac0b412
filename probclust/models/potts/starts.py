"""First labels, from small patches, in which much of the noise has averaged out."""

import numpy as np

from probclust.data.scales import scales_of
from probclust.data.table import Table
from probclust.families.base import Space
from probclust.geometry.seeding import cluster_means, distances_to, matched_to_known
from probclust.geometry.spaces import embed
from probclust.geometry.spectral import partition
from probclust.models.potts.lattice import FREE, Pixels
from probclust.models.potts.optics import Optics

_PATCHES, _SCRIBBLED, _FAR = 2048, 64, 48
_SIZES = 7, 19  # small patches show thin classes, and large ones noisy classes
_NOISY = 0.7  # of a channel's variance
_WEIGHING_STEPS = 15


def _points(pixels: Pixels, rows: np.ndarray, size: int, space: Space, with_spread: bool) -> np.ndarray:
    around = pixels.around(rows, pixels.lattice.patch(size))
    around = np.where(around >= 0, around, rows[:, None])
    points = embed(pixels.table.take(around.ravel()), space).reshape(*around.shape, -1)
    if not with_spread:
        return points.mean(axis=1)
    spreads = points.std(axis=1)
    return np.hstack([points.mean(axis=1), np.log(spreads + 0.1 * spreads.mean() + 1e-9)])


def _farthest(table: Table) -> np.ndarray:
    """The rows that are least like the typical one. A random sample would miss a small object."""
    distances = np.zeros(table.n_rows, np.float32)
    for cells, centre, spread in zip(table.values.T, *scales_of(table), strict=True):
        np.fmax(
            distances, np.abs(cells - float(centre)) / float(spread or 1), out=distances, casting="same_kind"
        )
    return np.argpartition(-distances, count := min(_FAR, table.n_rows // 100))[:count]


def _weighed(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """After some EM for round clusters of free sizes. K-means lets a small class take part of a large one."""
    shares = np.eye(k)[:, labels]
    for _ in range(_WEIGHING_STEPS):
        sizes = shares.sum(axis=1, keepdims=True) + 1e-9
        distances = distances_to(np.einsum("kn,nd->kd", shares, points) / sizes, points)
        logs = np.log(sizes) - distances / (2 * (shares * distances).sum() / points.size + 1e-12)
        shares = np.exp(logs - logs.max(axis=0))
        shares /= shares.sum(axis=0)
    found = shares.argmax(axis=0)
    return found if np.bincount(found, minlength=k).min() >= np.sqrt(len(points)) / 4 else labels


def patch_labels(
    pixels: Pixels, k: int, optics: Optics, space: Space, number: int, coupled: bool, rng: np.random.Generator
) -> np.ndarray:
    """For a sample of the rows, and `FREE` for the rest.

    Starts go in turn by patches' means, by those and their spread, by single pixels, and by another size.
    """
    table, kind, rows = pixels.table, number % 4, pixels.sample(_PATCHES, rng)
    labels, known = np.full(table.n_rows, FREE, np.int8), table.context.known
    for own in range(k) if known is not None else ():
        rows = np.union1d(rows, rng.permutation(np.flatnonzero(known[: len(labels)] == own))[:_SCRIBBLED])
    if number > 0:
        rows = np.union1d(rows, _farthest(table))
    noisy = bool((optics.noise > _NOISY * scales_of(table).spread ** 2).any())
    size = _SIZES[kind == 1 or noisy != (kind == 3)] if coupled and kind != 2 else 1
    points = _points(pixels, rows, size, space, with_spread=kind == 1)
    if number > 0:
        found = partition(points, k, rng, 1)
    elif known is not None and len(set(known[rows]) - {FREE}) == k:
        given = known[rows] >= 0
        centres = cluster_means(points[given], np.ones(given.sum()), known[rows][given], k)[1]
        found = distances_to(centres, points).argmin(axis=0)
    else:
        found = _weighed(points, partition(points, k, rng, 4), k)
    labels[rows] = matched_to_known(found, table.take(rows), k)
    return labels
