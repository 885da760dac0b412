"""The emission of words, levels and trials, under Dirichlet priors."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from probclust.data.table import Table
from probclust.models import simplices
from probclust.models.blend.passes import Factors
from probclust.models.blend.vocabularies import Sections
from probclust.models.emissions import Emission, Logs, Own
from probclust.runtime import pytree, static

_ETA_RANGE = 1e-4, 1e3


@pytree
class Simplices(Emission):
    """It keeps the concentration of its prior."""

    centre: Float[Array, "sections levels"]
    """The prior over eta. Its mean over a section's levels is 1, and it is 0 where there is no level."""
    eta: Any
    learnt: Any
    kind: type[Sections] = static()

    def _by_section(self, counts: Any) -> Any:
        return counts.reshape(*self.centre.shape, -1)

    def _named(self, shares: Any) -> dict[str, Any]:
        return self.kind(None).named(shares.transpose(2, 0, 1))

    def first(self, table: Table, shares: np.ndarray, learnt: Own | None) -> tuple[Own, int]:
        return self.eta if learnt is None else learnt, 0

    def update(
        self, rule: str, counts: Array, own: Own, active: Array, learning: Any
    ) -> tuple[Own, Any, Any]:
        shape, counts = counts.shape, self._by_section(counts)
        totals, levels = counts.sum(axis=1, dtype=np.float64), self.centre.sum(axis=1, keepdims=True)

        def learn() -> Array:
            exposure = jnp.where(active, levels * simplices.exposure(totals, levels * own), 0).sum()
            tables = simplices.tables(counts, own * self.centre[..., None]).sum(dtype=np.float64)
            free = levels - 1
            # A centre that is taken from the data uses up one cluster's worth of the spread about it.
            spent = (free * levels * own / (levels * own + 1)).sum() / 2 * (len(levels) > 1)
            learnt = simplices.better_prior(
                own, jnp.maximum(tables - spent, tables / 2), exposure, free.sum() * active.sum()
            )
            return jnp.clip(learnt, *_ETA_RANGE)

        if rule == "omit":
            eta = lax.cond(learning & self.learnt, learn, lambda: own)
            table = (counts + (eta * self.centre[..., None]).astype(counts.dtype)).reshape(shape)
            return eta, Factors(table, (totals + levels * eta).astype(counts.dtype)), 0.0
        logs, terms = simplices.log_shares(rule, counts.astype(np.float64), self.centre[..., None] * own)
        return own, logs.reshape(shape), jnp.where(active, terms, 0).sum()

    def estimate(self, rule: str, counts: np.ndarray, own: Own) -> dict[str, np.ndarray]:
        posterior = self._by_section(counts) + np.asarray(self.centre)[..., None] * float(own)
        return self._named(posterior / posterior.sum(axis=1, keepdims=True))

    def constants(self, own: Own) -> dict[str, float]:
        return {"eta": float(own)}

    def draw(
        self, key: Array, counts: Array, own: Own, variational: bool
    ) -> tuple[Own, Logs, dict[str, Any]]:
        logs = simplices.draw_log_shares(key, self._by_section(counts), self.centre[..., None] * own)
        shares = jnp.exp(logs).astype(np.float64)
        return own, logs.reshape(counts.shape), self._named(shares / shares.sum(axis=1, keepdims=True))

    def guess(self, counts: np.ndarray, own: Own) -> tuple[np.ndarray, np.ndarray]:
        return simplices.warped_guess(
            self._by_section(counts), np.asarray(self.centre)[..., None] * float(own)
        )

    def at(self, free: Array, counts: Array, own: Own) -> tuple[Logs, Any, dict[str, Any]]:
        logs, log_prior = simplices.warped(self._by_section(free), self.centre[..., None] * own)
        scales = logsumexp(logs, axis=1, keepdims=True)
        # The likelihood ignores a simplex's scale, so it may be made as narrow as the other directions.
        log_prior += (scales * self._by_section(counts).sum(axis=1, keepdims=True)).sum()
        return (logs - scales).reshape(counts.shape), log_prior, self._named(jnp.exp(logs - scales))
