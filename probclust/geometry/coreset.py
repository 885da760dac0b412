"""A small weighted sample that stands in for a large table."""

import numpy as np

from probclust.data.scales import glance
from probclust.data.table import Table, chunks
from probclust.geometry.seeding import cluster_means, distances_to, kmeans_plus_plus
from probclust.geometry.spaces import filled, numeric_part, standardised
from probclust.runtime import parallel_map

_PILOT_CENTRES = 12


def coreset(table: Table, size: int, rng: np.random.Generator, room: int = 0) -> Table:
    return table.take(*coreset_rows(table, size, rng), room=max(size, room))


def coreset_rows(table: Table, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` rows, with weights that add up to the table's n (Bachem, Lucic and Krause 2017).

    Half are drawn evenly, and half by squared distance from a rough clustering: an even sample would miss
    small far clusters.
    """
    remoteness = table.remember("remoteness", lambda: _remoteness(table))
    labelled = _chances_of_labelled(table, size)
    expected = (size - 4 * np.sqrt(size) - labelled.sum()) / (2 if remoteness.any() else 1)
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
            expected / table.n * table.weights[rows] + rate * remoteness[rows].astype(float) + labelled[rows],
            1,
        )
        drawn = np.flatnonzero(rng.random(len(chances)) < chances)
        picked.append(rows.start + drawn)
        weights.append(table.weights[rows][drawn] / chances[drawn])
    chosen, counts = np.concatenate(picked)[:size], np.concatenate(weights)[:size]
    return chosen, counts * (table.n / counts.sum())


def _chances_of_labelled(table: Table, size: int) -> np.ndarray:
    """Every known class must be in the sample, or a search on it could not tell which cluster is which."""
    if table.context.known is None:
        return np.broadcast_to(0.0, table.n_rows)
    known = table.context.known[: table.n_rows]
    counts = np.bincount(known + 1)
    return np.where(known >= 0, np.minimum(size / 8 / len(counts) / counts[known + 1], 1), 0)


def _remoteness(table: Table) -> np.ndarray:
    """Each row's squared distance to the nearest of a few centres, times its frequency."""
    if (numbers := numeric_part(table)) is None:
        return np.zeros(table.n_rows, np.float32)
    table = numbers
    points = filled(standardised(table, table.values[glance(table)][:1024]))
    ones = np.ones(len(points))
    labels = kmeans_plus_plus(points, ones, _PILOT_CENTRES, 1, np.random.default_rng(0))[0]
    sizes, means = cluster_means(points, ones, labels, _PILOT_CENTRES)
    means = means[sizes >= min(5, sizes.max())]  # a centre on a few remote rows would make them look ordinary
    remoteness, scale = np.empty(table.n_rows, np.float32), table.n_rows / table.n

    def measure(rows: slice) -> None:
        distances = distances_to(means, standardised(table, table.values[rows])).min(axis=0)
        remoteness[rows] = np.clip(distances * table.weights[rows] * scale, 0, 1e30)

    parallel_map(measure, list(chunks(table.n_rows, table.n_columns + _PILOT_CENTRES)))
    return remoteness
