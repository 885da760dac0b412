"""The log density that a NumPyro distribution gives a row, with any gaps summed out."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.distributions import constraints

from probclust.families.gaussian.matrices import factorise

JOINT_NORMALS = dist.MultivariateNormal, dist.LowRankMultivariateNormal


def wrap(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def unwrapped(distribution: Any) -> Any:
    while isinstance(distribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def is_joint_normal(distribution: Any) -> bool:
    return isinstance(distribution, JOINT_NORMALS) and not distribution.batch_shape


def unsummable(distribution: Any) -> list[tuple[str, np.ndarray]]:
    """The sets of columns that a row must have all or none of, each with its distribution's name."""
    if hasattr(distribution, "parts"):
        return [
            (name, positions[own]) for part, positions in distribution.parts for name, own in unsummable(part)
        ]
    inner = unwrapped(distribution)
    if not inner.event_shape or hasattr(inner, "log_marginal") or is_joint_normal(inner):
        return []
    return [(type(inner).__name__, np.arange(math.prod(distribution.shape())))]


def log_density(distribution: Any, row: Array, gaps: bool) -> Any:
    """Minus infinity outside the support."""
    if hasattr(distribution, "parts"):
        return sum(log_density(part, row[positions], gaps) for part, positions in distribution.parts)
    row, inner = row.reshape(distribution.shape()), unwrapped(distribution)
    if not gaps:
        return _terms(distribution, row).sum()
    observed = ~jnp.isnan(row)
    if hasattr(inner, "log_marginal"):
        return inner.log_marginal(jnp.where(observed, row, 0), observed)
    if is_joint_normal(inner):
        distance, log_determinant = mahalanobis(
            inner.covariance_matrix, jnp.nan_to_num(row) - inner.loc, observed
        )
        return -0.5 * (distance + log_determinant + observed.sum() * np.log(2 * np.pi))
    return observed_terms(inner, row).sum()


def observed_terms(distribution: Any, row: Array) -> Array:
    """0 in a gap. A masked term must still be finite, or its gradient would be NaN."""
    observed, support = ~jnp.isnan(row), distribution.support
    stand_in = jnp.ones_like(row) if support is None else support.feasible_like(jnp.zeros_like(row))
    terms = _terms(distribution, jnp.where(observed, row, stand_in))
    return jnp.where(observed.all() if distribution.event_shape else observed, terms, 0)


def _terms(distribution: Any, row: Array) -> Array:
    support = distribution.support
    if support is None:
        return distribution.log_prob(row)
    if support is constraints.simplex:  # shares that were rounded when they were saved
        row = jnp.where(jnp.abs(row.sum() - 1) <= 0.005 * row.size, row / row.sum(), row)
    if support is constraints.circular:
        row = wrap(row)
    terms = distribution.log_prob(row.astype(jnp.int64) if support.is_discrete else row)
    possible = support.check(row)
    return jnp.where(
        possible if jnp.shape(possible) == jnp.shape(terms) else jnp.all(possible), terms, -np.inf
    )


def mahalanobis(covariance: Any, deviation: Array, observed: Array | None = None) -> tuple[Array, Array]:
    """The squared distance and the log determinant over the observed cells. A diagonal will do."""
    if observed is not None:
        deviation = jnp.where(observed, deviation, 0)
    if jnp.ndim(covariance) < 2:
        logs = jnp.log(covariance) * (jnp.ones(deviation.shape) if observed is None else observed)
        return (deviation**2 / covariance).sum(), logs.sum()
    if observed is not None:
        covariance = jnp.where(observed[:, None] & observed, covariance, np.eye(len(deviation)))
    whitener, pivots = factorise(covariance[None])
    whitened = whitener[0] @ deviation
    return whitened @ whitened, jnp.log(pivots).sum()
