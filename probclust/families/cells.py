"""The log density of each cell by itself, for models in which the cells of a row have different labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.blocks import sealed
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.binomial import BinomialClusters
from probclust.families.categorical import CategoricalClusters
from probclust.families.clusters import Clusters
from probclust.families.columns import ColumnClusters
from probclust.families.custom import CustomClusters
from probclust.families.likelihood import Likelihood, Values, over_clusters
from probclust.families.marginals import observed_terms, unwrapped
from probclust.runtime import compiled


def log_cells(distribution: Any, row: Float[Array, " d"]) -> Float[Array, " d"]:
    """0 in a gap."""
    if hasattr(distribution, "parts"):
        terms = jnp.concatenate([log_cells(part, row[positions]) for part, positions in distribution.parts])
        return terms[np.argsort(np.concatenate([positions for _, positions in distribution.parts]))]
    inner = unwrapped(distribution)
    if hasattr(inner, "margins"):
        inner = inner.margins()
    elif inner.event_shape:
        raise InputError(
            f"in a mixed membership model each cell has a label of its own, but the likelihood is a "
            f"{type(inner).__name__}, which does not factorise over columns"
        )
    return observed_terms(inner, row.reshape(distribution.shape())).ravel()


def _of_rows(likelihood: Likelihood, values: Values, rows: Array, covariates: Any) -> Float[Array, "rows d"]:
    return jax.vmap(lambda row, own: log_cells(likelihood.distribution(values, own), row))(rows, covariates)


@compiled(static_argnums=0)
def _score(likelihood: Likelihood, slots: Array, params: Values, rows: Array, covariates: Any) -> Array:
    return over_clusters(
        likelihood, lambda _, own: _of_rows(likelihood, own, rows, covariates), slots, params
    )


def score_cells(clusters: Clusters, table: Table) -> Float[np.ndarray, "k rows d"]:
    """From reported parameters."""
    k, family = len(next(iter(clusters.params.values()), [0])), clusters.family
    if isinstance(clusters, ColumnClusters):
        scores = np.empty((k, *table.values.shape))
        for part, own in clusters._parts():
            scores[..., part.positions] = score_cells(own, table.part(part.positions))
        return scores
    if isinstance(clusters, CategoricalClusters):
        codes = np.nan_to_num(table.values).astype(int)
        chances = clusters.params["probabilities"][:, np.arange(table.n_columns), codes]
        return np.log(np.where(np.isnan(table.values), 1, chances))
    if isinstance(clusters, BinomialClusters):
        family = family.adapt(clusters.table, None)
    likelihood = CustomClusters(family, clusters.table, clusters.params)._likelihood
    rows = sealed(table.values), None if table.covariates is None else sealed(table.covariates)
    return np.asarray(_score(likelihood, np.zeros(k), clusters.params, *rows))[:, : table.n_rows]
