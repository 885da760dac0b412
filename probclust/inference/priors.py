"""Draws of a model's parameters from its prior."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust.data.table import Table
from probclust.inference.base import key_for
from probclust.inference.schedules import to_host
from probclust.models.base import Model
from probclust.models.membership import PRIOR_SPREAD
from probclust.runtime import compiled


@compiled()
def _draw(structure: Any, keys: Any) -> Any:
    def conjugate(key: Any) -> Any:
        """The posterior given no rows."""
        params, statistics = jax.tree.map(jnp.asarray, structure.blank())
        nothing = jnp.zeros(structure.slots)
        return structure.draw(key, statistics._replace(shares=nothing, row_shares=nothing), params)

    def differentiable(key: Any) -> Any:
        weights_key, free_key, slopes_key = jax.random.split(key, 3)
        odds = structure.weight_prior.draw(weights_key, jnp.zeros(structure.slots), structure.active)
        free = structure.components.draw_from_prior(free_key, structure.params(structure.base).components)
        slopes = PRIOR_SPREAD * jax.random.normal(slopes_key, (structure.slots, structure.n_slopes))
        cells = jnp.column_stack([odds - odds[0] + structure.base[0, 0], free, slopes - slopes[0]])
        # Through the vector, so that the copies of a shared parameter take one cluster's draw.
        places = structure.places.ravel()
        firsts = jnp.full(places.size + 1, places.size).at[places].min(np.arange(places.size))
        return structure.params(structure.cells(cells.ravel()[firsts[:-1]]))

    return lax.map(differentiable if structure.differentiable else conjugate, keys)


def prior_draws(model: Model, table: Table, count: int, seed: int) -> Mapping[str, np.ndarray]:
    """Draws x k x ... for `weights` and each parameter."""
    structure = model.bind(table, "posterior", model.most_clusters)
    return structure.describe(to_host(_draw(structure, jax.random.split(key_for(seed, 0), count))))
