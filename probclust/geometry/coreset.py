"""A small weighted sample that stands in for a large table."""

import numpy as np

from probclust.data.table import Table
from probclust.geometry.spaces import embed


def coreset(table: Table, size: int, rng: np.random.Generator) -> Table:
    """About `size` rows, drawn half evenly and half by squared distance (Bachem, Lucic and Krause 2018).

    An even sample would miss small far clusters. The sample's weights add up to the table's n.
    """
    scaled = (embed(table, "scaled", table.values[rows]) for rows in table.chunks())
    distances = np.concatenate([np.einsum("ij,ij->i", points, points) for points in scaled])
    # Capped, so that a few extreme outliers do not use up the half that is drawn by distance.
    typical = np.median(distances[:: max(table.n_rows // size, 1)]) + 1
    mass = np.minimum(distances, typical * table.n / size * 4, out=distances) * table.weights
    chances = np.minimum(size / 2 * (table.weights / table.n + mass / (mass.sum() + 1e-300)), 1, out=mass)
    # Systematic sampling in a random order: each row has its chance, and there are never more than `size`.
    order = rng.permutation(table.n_rows)
    ladder = np.cumsum(chances[order])
    chosen = order[np.searchsorted(ladder, np.arange(rng.random(), ladder[-1], 1)[:size])]
    weights = table.weights[chosen] / chances[chosen]
    return table.take(chosen, weights * (table.n / weights.sum()), room=size)
