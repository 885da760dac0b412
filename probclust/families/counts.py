"""Counts of levels under Dirichlet priors: what the categorical, binomial and multinomial families share."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from probclust.families.base import Need
from probclust.families.cellwise import off_the_bound
from probclust.families.linear import UNBOUND, Exponential
from probclust.families.noise import log_gamma_draws
from probclust.families.special import log_gamma, namespace
from probclust.runtime import pytree

Levels = Float[Array, "slots items levels"]


class CountParams(NamedTuple):
    probabilities: Any
    logs: Any
    """Under VI, the expected logs. 0 for a level that an item does not have."""

    @staticmethod
    def given(probabilities: Any) -> "CountParams":
        xp = namespace(probabilities)
        return CountParams(probabilities, xp.log(xp.maximum(probabilities, 1e-300)))


@pytree
class Counts(Exponential):
    """Its statistics are each cluster's mean counts, over `unit`."""

    prior: Any
    """Items x levels, with 0 for a level that an item does not have. Flat for maximum likelihood."""
    unit: Any
    """A typical total of one item in one row."""

    @classmethod
    def of(
        cls, exists: np.ndarray, concentration: float = 1, need: Need = "likelihood", **fields: Any
    ) -> Any:
        prior = exists * float(1 if need == "likelihood" else concentration)
        return cls(**{**UNBOUND, "unit": np.float64(1), **fields}, prior=prior)

    @property
    def rugged(self) -> bool:
        return len(self.prior) > 1

    @abstractmethod
    def counts(self, params: CountParams, sizes: Array, sums: Any) -> Levels: ...

    def blank(self, slots: int) -> tuple[CountParams, np.ndarray]:
        zeros = np.zeros((slots, *self.prior.shape))
        return CountParams.given(zeros + self._even), zeros

    @property
    def _even(self) -> Any:
        return self.prior / self.prior.sum(axis=1, keepdims=True)

    def summarise(self, params: CountParams, sizes: Array, sums: Any) -> Levels:
        return (
            self.counts(params, sizes, sums) * jnp.where(sizes > 0, 1 / (sizes * self.unit), 0)[:, None, None]
        )

    def loosened(self, statistics: Any) -> Any:
        return statistics + 0.01 * (self._even * statistics.sum(axis=2, keepdims=True) - statistics)

    def _observed(self, sizes: Array, statistics: Levels) -> Levels:
        return statistics * (sizes * self.unit)[:, None, None]

    def maximise(
        self, sizes: Array, statistics: Levels, previous: CountParams, active: Array
    ) -> tuple[Any, Any]:
        extra = jnp.maximum(self.prior - 1, 0)  # below 1 the density has no mode, and counts as flat
        counts = self._observed(sizes, statistics) + extra
        totals = counts.sum(axis=2, keepdims=True)
        shares = jnp.where(totals > 0, counts / totals, previous.probabilities)
        shares = off_the_bound(shares, previous.probabilities) * (self.prior > 0)
        params = CountParams.given(shares / shares.sum(axis=2, keepdims=True))
        return params, jnp.where(active[:, None, None], extra * params.logs, 0).sum()

    def expect(
        self, sizes: Array, statistics: Levels, previous: CountParams, active: Array
    ) -> tuple[Any, Any]:
        counts, exists = jnp.maximum(self._observed(sizes, statistics), 0), self.prior > 0
        posterior = (self.prior + counts) * exists
        totals = posterior.sum(axis=2, keepdims=True)
        logs = jnp.where(exists, lax.digamma(posterior) - lax.digamma(totals), 0)
        by_level = jnp.where(exists, log_gamma(self.prior) - log_gamma(posterior) + counts * logs, 0)
        divergence = by_level.sum(axis=2) + log_gamma(totals[..., 0]) - log_gamma(self.prior.sum(axis=1))
        return CountParams(posterior / totals, logs), -jnp.where(active[:, None], divergence, 0).sum()

    def draw(self, key: Array, sizes: Array, statistics: Levels, previous: CountParams, active: Array) -> Any:
        exists = self.prior > 0
        shapes = jnp.where(exists, self.prior + jnp.maximum(self._observed(sizes, statistics), 0), 1)
        logs = jnp.where(exists, log_gamma_draws(key, shapes), -np.inf)
        logs -= logsumexp(logs, axis=2, keepdims=True)
        return CountParams(jnp.exp(logs), jnp.where(exists, logs, 0))

    def n_parameters(self, k: int) -> int:
        return k * (int(np.count_nonzero(self.prior)) - len(self.prior))
