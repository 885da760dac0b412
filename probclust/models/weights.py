"""Priors on the mixing weights."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array

from probclust.families.noise import log_gamma_draws
from probclust.runtime import pytree


@pytree
class Dirichlet:
    """A symmetric Dirichlet. Methods take each slot's count of labels, and give log weights."""

    concentration: Any

    def mode(self, counts: Array, active: Array) -> tuple[Array, Any]:
        """With the log prior, but for a constant. Below 1 the density has no mode, and the prior counts as
        flat."""
        extra = jnp.maximum(self.concentration - 1, 0) * active
        log_weights = jnp.log((counts + extra) / (counts + extra).sum())
        return log_weights, jnp.where(extra > 0, extra * log_weights, 0).sum()

    def expect(self, counts: Array, active: Array) -> tuple[Array, Any]:
        """With minus the posterior's KL from the prior."""
        posterior = jnp.where(counts >= 0, counts + self.concentration, np.nan)
        expected = lax.digamma(posterior) - lax.digamma((posterior * active).sum())
        log_weights = jnp.where(active, expected, -np.inf)
        return log_weights, self.log_marginal(counts, active) - (counts * expected).sum()

    def draw(self, key: Array, counts: Array, active: Array) -> Array:
        logs = jnp.where(active, log_gamma_draws(key, counts + self.concentration), -np.inf)
        return logs - logsumexp(logs)

    def log_density(self, log_weights: Array, active: Array, jacobian: Any) -> Array:
        """With `jacobian` 1, that of the log odds against one cluster."""
        power = jnp.maximum(self.concentration - 1 + jacobian, 0)
        terms = jnp.where(
            active, power * jnp.where(active, log_weights, 0) - lax.lgamma(self.concentration), 0
        )
        return terms.sum() + lax.lgamma(self.concentration * active.sum())

    def log_marginal(self, counts: Array, active: Array) -> Array:
        """The log probability of a labelling with these counts."""
        total = self.concentration * active.sum()
        own = lax.lgamma(counts + self.concentration) - lax.lgamma(self.concentration)
        return own.sum() + lax.lgamma(total) - lax.lgamma(total + counts.sum())


@pytree
class StickBreaking(Dirichlet):
    """A Dirichlet process, for samplers. The mass that no cluster holds is broken over the empty slots."""

    def draw(self, key: Array, counts: Array, active: Array) -> Array:
        empty = active & (counts < 0.5)
        ones = jnp.ones_like(counts)
        shapes = jnp.stack(
            [jnp.maximum(counts, 0.5), ones, ones * self.concentration, ones * self.concentration]
        )
        held, taken, left, unheld = log_gamma_draws(key, shapes)
        stick = jnp.logaddexp(taken, left)
        remains = jnp.where(empty, left - stick, 0)
        last = empty & (jnp.cumsum(empty) == empty.sum())
        broken = unheld[0] + jnp.cumsum(remains) - remains + jnp.where(last, 0, taken - stick)
        logs = jnp.where(empty, broken, jnp.where(active, held, -np.inf))
        return logs - logsumexp(logs)

    def log_marginal(self, counts: Array, active: Array) -> Array:
        """The log probability of the partition: Ewens's formula."""
        own = jnp.where(counts > 0.5, jnp.log(self.concentration) + lax.lgamma(jnp.maximum(counts, 0.5)), 0)
        return own.sum() + lax.lgamma(self.concentration) - lax.lgamma(self.concentration + counts.sum())


def log_partition_odds(counts: np.ndarray, concentration: float) -> float:
    """A Dirichlet process's log probability of a partition, less that of one labelling of it under flat
    weights."""
    k, n = len(counts), counts.sum()
    process = k * math.log(concentration) + math.lgamma(concentration) - math.lgamma(concentration + n)
    return process + math.lgamma(k + n) - math.lgamma(k) - float(np.log(counts).sum())
