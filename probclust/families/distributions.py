"""The NumPyro distributions that built-in families need and NumPyro lacks, for engines that follow gradients.

One with `log_marginal(row, observed)` can sum out gaps, and one with `margins()` can score cells one by one.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.distributions import constraints

from probclust.families.marginals import mahalanobis
from probclust.families.special import (
    log_gamma,
    log_multinomial,
    log_negative_binomial,
    log_student,
    log_von_mises_fisher,
)


class _Whitened(dist.MultivariateNormal):
    """NumPyro's solves a triangular system for the rows, which on the CPU costs ten times a product."""

    def log_prob(self, value: Array) -> Array:
        distance, log_determinant = mahalanobis(self.covariance_matrix, value - self.loc)
        return -0.5 * (distance + log_determinant + len(value) * np.log(2 * np.pi))

    def margins(self) -> Any:
        return dist.Normal(self.loc, jnp.sqrt(jnp.diag(self.covariance_matrix)))


def normal(mean: Array, covariance: Array) -> Any:
    """For one row, with a covariance that is a matrix, a diagonal or a number."""
    if jnp.ndim(covariance) == 2:
        return _Whitened(mean, covariance)
    return dist.Normal(mean, jnp.sqrt(covariance)).to_event(1)


class _Row(dist.Distribution):
    support = constraints.real_vector

    def __init__(self, d: int):
        super().__init__(event_shape=(d,), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return self.log_marginal(value, None)


class Student(_Row):
    def __init__(self, mean: Array, scale: Array, degrees: Any):
        self.loc, self.scale, self.degrees = mean, scale, degrees
        super().__init__(len(mean))

    def log_marginal(self, row: Array, observed: Array | None) -> Array:
        distance, log_determinant = mahalanobis(self.scale, row - self.loc, observed)
        cells = len(row) if observed is None else observed.sum()
        return log_student(distance, self.degrees, cells) - (log_determinant + cells * np.log(2 * np.pi)) / 2

    def margins(self) -> Any:
        variances = jnp.diag(self.scale) if jnp.ndim(self.scale) == 2 else self.scale
        return dist.StudentT(self.degrees, self.loc, jnp.sqrt(variances))

    def sample(self, key: Array, sample_shape: tuple[()] = ()) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        precision = jax.random.chisquare(gamma_key, self.degrees) / self.degrees
        return self.loc + normal(0 * self.loc, self.scale).sample(normal_key) * precision**-0.5


class Direction(_Row):
    """The von Mises-Fisher distribution, by its mean direction times its concentration."""

    def __init__(self, natural: Array):
        self.natural = natural
        super().__init__(len(natural))

    def log_marginal(self, row: Array, observed: Array | None) -> Array:
        return log_von_mises_fisher(
            self.natural[None], row[None], None if observed is None else observed[None]
        )[0, 0]


class Proportions(_Row):
    """The multinomial, given the row's total."""

    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, probabilities: Array, total: int):
        self.probabilities, self.total = probabilities, total
        super().__init__(len(probabilities))

    def log_marginal(self, row: Array, observed: Array | None) -> Array:
        row = row.astype(jnp.float64)
        seen = 1.0 if observed is None else jnp.maximum(self.probabilities @ observed, 1e-300)
        return row @ jnp.log(self.probabilities) - row.sum() * jnp.log(seen) + log_multinomial(row[None])[0]

    def sample(self, key: Array, sample_shape: tuple[()] = ()) -> Array:
        return jax.random.multinomial(key, self.total, self.probabilities)


class Overdispersed(dist.NegativeBinomial2):
    """NumPyro's log density loses its digits as the concentration grows."""

    def __init__(self, mean: Array, concentration: Array):
        self._mean = mean
        super().__init__(mean, concentration)

    def log_prob(self, value: Array) -> Array:
        return log_negative_binomial(value, self._mean, self.concentration) - log_gamma(value + 1.0)


class Joint(dist.Distribution):
    """Independent distributions, each over some of a row's columns."""

    def __init__(self, parts: Sequence[tuple[Any, np.ndarray]]):
        self.parts = parts
        super().__init__(event_shape=(sum(len(positions) for _, positions in parts),), validate_args=False)

    @property
    def support(self) -> Any:
        discrete = all(part.support is not None and part.support.is_discrete for part, _ in self.parts)
        return constraints.independent(constraints.nonnegative_integer if discrete else constraints.real, 1)

    def sample(self, key: Array, sample_shape: tuple[()] = ()) -> Array:
        row = jnp.zeros(self.event_shape)
        for number, (part, positions) in enumerate(self.parts):
            row = row.at[positions].set(part.sample(jax.random.fold_in(key, number)).ravel())
        return row


class Coefficients(dist.Normal):
    """Independent normal slopes, and a normal for the predictor at the covariates' `centre`."""

    def __init__(self, loc: np.ndarray, scale: np.ndarray, centre: np.ndarray):
        self._shift = np.zeros((len(loc), len(loc)))
        self._shift[0, 1:] = centre
        super().__init__(loc, scale)

    @property
    def variance(self) -> Any:
        return self.scale**2 + self._shift**2 @ self.scale**2

    def log_prob(self, value: Array) -> Array:
        return super().log_prob(value + self._shift @ value)

    def sample(self, key: Array, sample_shape: tuple[()] = ()) -> Array:
        draw = super().sample(key, sample_shape)
        return draw - draw @ self._shift.T
