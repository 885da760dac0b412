"""A mixture as a smooth function of one vector: the log odds and the parameters that are neither fixed nor
copies."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probclust.data.blocks import Blocks
from probclust.families.generic import Densities
from probclust.models.base import LabelRule, Total
from probclust.models.independent import MixtureParams, MixtureStructure, MixtureSums
from probclust.runtime import pytree

Cells = Float[Array, "slots cells"]
"""For each cluster, its log odds, its unconstrained parameters, and any slopes of its log odds."""


@pytree
class DifferentiableMixture(MixtureStructure):
    components: Densities
    places: Int[Array, "slots cells"]
    """Where each cell is in the vector; -1 if it is not free."""
    base: Cells
    """The cells that are not free."""
    prior_shares: Float[Array, "slots size"]
    jacobian: Any
    """1 for the density of the vector, and 0 for that of the parameters."""

    differentiable: ClassVar[bool] = True

    @property
    def with_prior(self) -> bool:
        return self.components.kinds[0].density.with_prior

    def n_parameters(self) -> int:
        return int(self.places.max()) + 1

    def without_information(self) -> "DifferentiableMixture":
        return replace(self, components=replace(self.components, with_information=False))

    def cells(self, vector: Any) -> Any:
        """NumPy or JAX."""
        xp = vector.__array_namespace__()
        return xp.where(self.places >= 0, xp.concatenate([vector, xp.zeros(1)])[self.places], self.base)

    def vector(self, cells: np.ndarray) -> np.ndarray:
        """The inverse of `cells`. Copies of a shared parameter are averaged."""
        cells = cells.copy()
        cells[:, 0] -= cells[0, 0] - self.base[0, 0]
        cells[:, 1 + self.components.size :] -= cells[0, 1 + self.components.size :]
        return self.add_up(cells) / self.add_up(np.ones(cells.shape))

    def add_up(self, cells: Any, size: int = 0) -> Any:
        """For each element of the vector, the sum of its cells. Compiled code must give its `size`."""
        if isinstance(cells, np.ndarray):
            free = np.asarray(self.places) >= 0
            return np.bincount(np.asarray(self.places)[free], cells[free], self.n_parameters())
        return jnp.zeros(size + 1).at[self.places].add(cells)[:-1]

    def params(self, cells: Any) -> MixtureParams:
        xp = cells.__array_namespace__()
        odds = cells[:, 0] - cells[:, 0].max()
        end = 1 + self.components.size
        slopes = None if self.membership is None else cells[:, end:]
        return MixtureParams(odds - xp.log(xp.exp(odds).sum()), cells[:, 1:end], slopes)

    def at(self, vector: Any) -> MixtureParams:
        return self.params(self.cells(vector))

    def log_prior(self, cells: Cells) -> Array:
        log_weights, free, slopes = self.params(cells)
        of_weights = self.weight_prior.log_density(log_weights, self.active, self.jacobian)
        if self.membership is not None:
            of_weights += self.membership.log_prior(slopes, self.active)
        of_components = self.components.log_prior(free, self.prior_shares, self.jacobian)
        return jnp.where((self.places[:, 0] >= 0).any(), of_weights, 0) + of_components

    def slope(
        self, cells: Cells, rule: LabelRule, total: Total, prior_share: Any = 1.0
    ) -> tuple[Array, Cells, MixtureSums]:
        """The log-likelihood of some rows plus a share of any log prior, its gradient, and the sums."""
        params = self.params(cells)
        sums = self.sweep(params, rule, total, np.float64)
        # Fisher's identity: the gradient is that of the expected log joint, which the pass has summed.
        if sums.membership is None:
            of_odds = (sums.counts - sums.counts.sum() * jnp.exp(params.log_weights))[:, None]
        else:
            of_odds = sums.membership.observed - sums.membership.information[:, 0]
        value, gradient = (
            sums.objective,
            jnp.hstack([of_odds[:, :1], sums.components.gradient, of_odds[:, 1:]]),
        )
        if self.with_prior:
            log_prior, pull = jax.value_and_grad(self.log_prior)(cells)
            value, gradient = value + prior_share * log_prior, gradient + prior_share * pull
        return value, jnp.where(self.places >= 0, gradient, 0), sums

    def log_posterior(self, rule: LabelRule, blocks: Blocks) -> Callable[[Array], tuple[Array, Array]]:
        """The function from a vector to its log posterior on these rows, and the gradient."""

        def value_and_gradient(vector: Array) -> tuple[Array, Array]:
            value, gradient, _ = self.slope(self.cells(vector), rule, blocks.total)
            return value, self.add_up(gradient, len(vector))

        return value_and_gradient
