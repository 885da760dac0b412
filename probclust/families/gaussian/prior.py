"""The Gaussian's conjugate prior and posterior, in scaled units.

A diagonal covariance is the same mathematics with a one-dimensional Wishart for each column, and a
spherical one with a single such Wishart that all columns share.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.families.gaussian import matrices as mat
from probclust.families.gaussian.constraints import Constraint, Covariances
from probclust.families.noise import log_gamma_draws


class PseudoRows(NamedTuple):
    """A normal-inverse-Wishart prior as what it adds to each cluster. All 0 for maximum likelihood."""

    mean: Any
    strength: Any
    """Rows' worth of pull on the mean."""
    degrees: Any
    scatter: Any
    """The inverse Wishart's scale, laid out as one covariance."""
    log_determinant: Any
    part: Any
    """How much of `scatter` one cluster's matrix holds: less than 1 where clusters or columns share it."""
    count: Any
    """The power of a cluster's determinant in the prior, times -2."""

    @staticmethod
    def none(d: int, diagonal: bool) -> "PseudoRows":
        zero = np.float64(0)
        return PseudoRows(np.zeros(d), zero, zero, np.zeros(d if diagonal else (d, d)), zero, zero, zero)

    @staticmethod
    def of(
        code: str, k: int, mean: np.ndarray, strength: float, degrees: float, scale: np.ndarray
    ) -> "PseudoRows":
        d, diagonal = len(mean), code[2] == "I"
        part = 1 / ((1 if "V" in code else k) * (d if code[1] == "I" else 1))
        count = 1 + part * (degrees + (2 if diagonal else d + 1))
        log_determinant = np.log(scale).sum() if diagonal else np.linalg.slogdet(scale)[1]
        strength, degrees, part, count = map(np.float64, (strength, degrees, part, count))
        return PseudoRows(mean, strength, degrees, scale, log_determinant, part, count)


class NormalWishart(NamedTuple):
    """The posterior of each cluster. A shared covariance is repeated."""

    mean: Float[Array, "slots d"]
    strength: Float[Array, " slots"]
    degrees: Float[Array, " slots"]
    scale: Array
    whitener: Array
    log_determinant: Float[Array, " slots"]

    @staticmethod
    def given(
        prior: PseudoRows, constraint: Constraint, mean: Array, scatter: Array, sizes: Array, active: Array
    ) -> "NormalWishart":
        pooled = jnp.where(mat.each(active, scatter), scatter, 0).sum(axis=0)
        scale = jnp.where(constraint.own_volume, scatter, pooled)
        rows = jnp.where(constraint.own_volume, sizes, sizes.sum())
        if scale.ndim == 2:
            scale = jnp.where(constraint.spherical, scale.sum(axis=1, keepdims=True), scale)
            rows *= jnp.where(constraint.spherical, scale.shape[1], 1)
        whitener, pivots = mat.factorise(scale)
        return NormalWishart(
            mean, prior.strength + sizes, prior.degrees + rows, scale, whitener, jnp.log(pivots).sum(axis=1)
        )

    def _halves(self, degrees: Array) -> Float[Array, "slots d"]:
        """Half the degrees of freedom of each pivot of Bartlett's decomposition."""
        return (jnp.reshape(degrees, (-1, 1)) - np.arange(self.mean.shape[1]) * (self.scale.ndim == 3)) / 2

    def _covariances(self, matrix: Array, whitener: Array) -> Covariances:
        return Covariances(matrix, whitener, jnp.ones_like(self.mean), jnp.ones_like(self.strength), None)

    def expected(self) -> tuple[Covariances, Array]:
        """The mean covariance, a root of the mean precision, and the log determinant that completes the
        expected log-likelihood."""
        d = self.mean.shape[1]
        divisor = self.degrees - (d + 1 if self.scale.ndim == 3 else 2)
        matrix = self.scale / mat.each(jnp.where(divisor > 0, divisor, self.degrees), self.scale)
        log_precision = (
            lax.digamma(self._halves(self.degrees)).sum(axis=1) + d * np.log(2) - self.log_determinant
        )
        whitener = self.whitener * mat.each(jnp.sqrt(self.degrees), self.scale)
        return self._covariances(matrix, whitener), d / self.strength - log_precision

    def divergence(self, prior: PseudoRows) -> Float[Array, " slots"]:
        """Each cluster's part of the Kullback-Leibler divergence from the prior."""
        d, halves = self.mean.shape[1], self._halves(self.degrees)
        ratio = prior.strength / self.strength
        distance = self.degrees * (mat.apply(self.whitener, self.mean - prior.mean) ** 2).sum(axis=1)
        of_mean = d * (ratio - 1 - jnp.log(ratio)) + prior.strength * distance
        of_covariance = (
            (self.degrees - prior.degrees) * lax.digamma(halves).sum(axis=1)
            + prior.degrees * (self.log_determinant - prior.log_determinant)
            + self.degrees * (mat.inner(mat.precision_of(self.whitener), prior.scatter) - d)
            + 2 * (lax.lgamma(self._halves(prior.degrees)) - lax.lgamma(halves)).sum(axis=1)
        )
        return (of_mean + prior.part * of_covariance) / 2

    def draw(self, key: Array, constraint: Constraint) -> tuple[Array, Covariances, Array]:
        """Means, covariances and their log determinants."""
        slots, d = self.mean.shape
        full = self.scale.ndim == 3
        normal_key, gamma_key = jax.random.split(key)
        normals = jax.random.normal(normal_key, (slots, 1 + d * full, d))
        squares = 2 * jnp.exp(log_gamma_draws(gamma_key, self._halves(self.degrees)))
        squares = jnp.where(constraint.own_volume, squares, squares[0])
        if full:
            below = jnp.where(constraint.own_volume, normals[:, 1:], normals[0, 1:]) * np.tri(d, k=-1)
            whitener = mat.product((below + mat.like(self.scale, jnp.sqrt(squares))).mT, self.whitener)
        else:
            squares = jnp.where(constraint.spherical, squares[:, :1], squares)
            whitener = self.whitener * jnp.sqrt(squares)
        root, pivots = mat.factorise(mat.precision_of(whitener))
        noise = mat.apply(root.mT if full else root, normals[:, 0])
        mean = self.mean + noise * lax.rsqrt(self.strength)[:, None]
        return mean, self._covariances(mat.precision_of(root), whitener), -jnp.log(pivots).sum(axis=1)
