"""A small weighted sample that stands in for a large table."""

import numpy as np

from probclust.data.scales import glance
from probclust.data.table import Table, chunks
from probclust.geometry.seeding import cluster_means, kmeans_plus_plus
from probclust.geometry.spaces import embed
from probclust.runtime import parallel_map, quiet_product

_PILOT_CENTRES = 12


def coreset(table: Table, size: int, rng: np.random.Generator) -> Table:
    """At most `size` rows, with weights that add up to the table's n (Bachem, Lucic and Krause 2017).

    Half are drawn evenly, and half by squared distance from a rough clustering: an even sample would miss
    small far clusters.
    """
    remoteness = table.remember("remoteness", lambda: _remoteness(table))
    expected = (size - 4 * np.sqrt(size)) / 2
    # Rows that are sure to be drawn must not use up the others' chances.
    rate = expected / (remoteness.sum(dtype=float) + 1e-300)
    while (sure := remoteness > 1 / rate).any():
        rest = remoteness.sum(where=~sure, dtype=float)
        if not rest or (raised := (expected - sure.sum()) / rest) < 1.05 * rate:
            break
        rate = raised
    picked, weights = [], []
    for rows in chunks(table.n_rows, 1):
        chances = np.minimum(
            expected / table.n * table.weights[rows] + rate * remoteness[rows].astype(float), 1
        )
        drawn = np.flatnonzero(rng.random(len(chances)) < chances)
        picked.append(rows.start + drawn)
        weights.append(table.weights[rows][drawn] / chances[drawn])
    chosen, counts = np.concatenate(picked)[:size], np.concatenate(weights)[:size]
    return table.take(chosen, counts * (table.n / counts.sum()), room=size)


def _remoteness(table: Table) -> np.ndarray:
    """Each row's squared distance to the nearest of a few centres, times its frequency."""
    points = embed(table, "scaled", table.values[glance(table)][:1024])
    ones = np.ones(len(points))
    labels = kmeans_plus_plus(points, ones, _PILOT_CENTRES, 1, np.random.default_rng(0))[0]
    sizes, means = cluster_means(points, ones, labels, _PILOT_CENTRES)
    means = means[sizes >= min(5, sizes.max())]  # a centre on a few remote rows would make them look ordinary
    remoteness, scale = np.empty(table.n_rows, np.float32), table.n_rows / table.n

    def measure(rows: slice) -> None:
        scaled = embed(table, "scaled", table.values[rows])
        nearest = (quiet_product(-2 * means, scaled.T) + (means**2).sum(axis=1)[:, None]).min(axis=0)
        distances = nearest + np.einsum("ij,ij->i", scaled, scaled)
        remoteness[rows] = np.clip(distances * table.weights[rows] * scale, 0, 1e30)

    parallel_map(measure, list(chunks(table.n_rows, table.n_columns + _PILOT_CENTRES)))
    return remoteness
