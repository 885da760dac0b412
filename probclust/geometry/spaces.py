"""Coordinates in which to measure distances between rows."""

from typing import Literal

import numpy as np

from probclust.data.scales import common_spread, scales_of
from probclust.data.table import Table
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
