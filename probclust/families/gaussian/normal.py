"""The Gaussian as a NumPyro distribution, for the engines that follow gradients."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from probclust.families.gaussian.matrices import factorise


class _Whitened(dist.MultivariateNormal):
    """NumPyro's solves a triangular system for the rows, which on the CPU costs ten times this product."""

    def log_prob(self, value: Array) -> Array:
        whitener, pivots = factorise(self.covariance_matrix[None])
        whitened = whitener[0] @ (value - self.loc)
        return -0.5 * (whitened @ whitened + jnp.log(2 * np.pi * pivots).sum())


def normal(mean: Array, covariance: Array) -> Any:
    """For one row, with a covariance that is a matrix, a diagonal or a number."""
    if jnp.ndim(covariance) == 2:
        return _Whitened(mean, covariance)
    return dist.Normal(mean, jnp.sqrt(covariance)).to_event(1)
