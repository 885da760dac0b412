"""Newton steps where there is no closed form. A pass sums the derivatives; the step is the statistic."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.families.gaussian import matrices as mat


def step_in_logs(gradient: Array, hessian: Array) -> Array:
    """For each element by itself, uphill, and by at most 1."""
    return gradient / jnp.maximum(jnp.maximum(-hessian, jnp.abs(gradient)), 1e-300)


def weighted_products(weights: Float[Array, "slots rows"], terms: Float[Array, "p rows"]) -> Array:
    """Slots x p x p."""
    return ((weights[:, None] * terms).reshape(-1, terms.shape[1]) @ terms.T).reshape(
        -1, len(terms), len(terms)
    )


def solve(information: Float[Array, "slots p p"], gradient: Float[Array, "slots p"]) -> Array:
    """No step is taken in a direction that a cluster's rows say nothing about."""
    own = mat.diagonal(information)
    ridge = 1e-11 * own + 1e-14 * own.max(axis=1, keepdims=True) + 1e-100
    whitener = mat.factorise(information + ridge[:, None] * np.eye(own.shape[1]))[0]
    return mat.apply(whitener.mT, mat.apply(whitener, gradient))


def at_most(step: Float[Array, "slots p"], longest: Array | float) -> Array:
    return step * jnp.minimum(1, longest / (jnp.abs(step).max(axis=1, keepdims=True) + 1e-300))
