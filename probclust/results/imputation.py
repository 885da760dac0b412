"""Filling in gaps."""

from typing import Any

import numpy as np

from probclust.data.table import Table, chunks
from probclust.families.clusters import draw_levels
from probclust.results.predictor import Predictor
from probclust.runtime import checkpoint, scope


def completed(
    predictor: Predictor, table: Table, rng: np.random.Generator | None, unseen: np.ndarray | None = None
) -> np.ndarray:
    """Every input row, with the best guess in each gap or, given `rng`, a draw.

    A gap stays if its row is likelier than not in clusters to which that column is `unseen`.
    """
    values = np.array(table.all_rows(), np.float64)
    if not len(gappy := np.flatnonzero(np.isnan(values).any(axis=1))):
        return values
    shares, clusters = predictor.for_all_rows(table, "responsibilities"), predictor.population.clusters
    labels: Any = None if rng is None else draw_levels(shares, rng)
    if rng is not None and (groups := table.remarks.groups) is not None:
        labels = labels[np.unique(groups, return_index=True)[1][groups]]
    with scope():
        for part in chunks(len(gappy), table.n_columns // 8 + 1):
            checkpoint()
            rows = gappy[part]
            cells = values[rows]
            covariates = None if table.remarks.covariates is None else table.remarks.covariates[rows]
            if rng is None:
                guesses = clusters.expect_gaps(shares[rows], cells, covariates)
            else:
                guesses = clusters.draw_gaps(labels[rows], cells, covariates, rng)
            if unseen is not None and unseen.any():
                guesses = np.where(shares[rows, : len(unseen)] @ unseen > 0.5, np.nan, guesses)
            values[rows] = np.where(np.isnan(cells), guesses, cells)
    return values
