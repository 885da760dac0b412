"""How surprising each row is, on a scale that does not depend on its units or its gaps."""

import numpy as np

from probclust.data.table import Table, chunks, find_distinct
from probclust.results.predictor import Predictor
from probclust.runtime import scope

_SIMULATED_CELLS = 2**23
_REPEATS = 100, 20_000  # the least and the most, for each kind of row


def outlier_scores(predictor: Predictor, table: Table, rng: np.random.Generator) -> np.ndarray:
    """For every input row, by how many SDs its log density is below that of simulated rows like it."""
    values, covariates, population = table.all_rows(), table.remarks.covariates, predictor.population
    missing = np.zeros((values.shape[0], 1)) if table.sparse else np.isnan(values)
    _, patterns = find_distinct(
        np.column_stack([np.packbits(missing > 0, axis=1), population.clusters.taken_as_given(values)]) * 1.0
    )
    firsts, kinds = find_distinct(
        np.column_stack([patterns * 1.0, *([] if covariates is None else [covariates])])
    )

    def like(rows: np.ndarray) -> Table:
        return table.of_rows(values[rows], None if covariates is None else covariates[rows])

    repeats = int(np.clip(_SIMULATED_CELLS // (len(firsts) * table.n_columns), *_REPEATS))
    moments = np.empty((2, len(firsts)))
    for part in chunks(len(firsts), repeats * table.n_columns // 32 + 1):
        rows = np.repeat(firsts[part], repeats)
        pattern = like(rows)
        with scope():
            simulated = table.of_rows(population.replicate(pattern, rng), pattern.covariates)
        densities = predictor.scores(simulated, "log_density")[0].reshape(-1, repeats)
        moments[:, part] = densities.mean(axis=1), densities.var(axis=1, ddof=1)
    # Pooled over the covariates, as a few draws measure a variance badly.
    deviations = np.sqrt(np.bincount(patterns[firsts], moments[1]) / np.bincount(patterns[firsts]))[patterns]
    (densities,) = predictor.scores(like(np.arange(values.shape[0])), "log_density")
    return (moments[0, kinds] - densities) / np.maximum(deviations, 1e-6)
