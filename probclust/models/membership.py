"""Mixing weights that depend on covariates, by a multinomial logit."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probclust.data.blocks import padded
from probclust.data.design import Design
from probclust.data.table import Table, chunks, find_distinct
from probclust.families import newton
from probclust.families.special import namespace
from probclust.runtime import pytree

PRIOR_SPREAD = 2.0
"""The SD of each cluster's slope on one SD of a term."""
_LONGEST_STEP = 2.0
_SAMPLE = 1024


class MembershipSums(NamedTuple):
    observed: Float[Array, "slots terms"]
    """The terms, summed with the responsibilities."""
    information: Float[Array, "slots terms terms"]
    """Their products, summed with the weights."""


def log_softmax(logits: Any, axis: int) -> Any:
    xp = namespace(logits)
    shifted = logits - logits.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


@pytree
class Membership:
    design: Design
    sample: Any
    """Rows x terms, without the intercept, that stand for the fitted rows in an average,"""
    sample_shares: Any
    """with these weights."""

    @staticmethod
    def of(table: Table, names: Sequence[Hashable]) -> "Membership":
        def measure() -> Membership:
            design = Design.of(table, names)
            terms, shares = (
                design.matrix(table.covariates, table.weights)[1:].T,
                table.label_weights / table.n_labels,
            )
            firsts, copies = find_distinct(terms[: 8 * _SAMPLE])
            if len(firsts) <= _SAMPLE:
                firsts, copies = find_distinct(terms)
            if len(firsts) <= _SAMPLE:
                return Membership(design, padded(terms[firsts]), padded(np.bincount(copies, shares)))
            return Membership(design, _with_the_moments(terms, shares), np.full(_SAMPLE, 1 / _SAMPLE))

        return table.remember(("membership", tuple(names)), measure)

    @property
    def size(self) -> int:
        return len(self.design.centre)

    def log_weights(self, intercepts: Any, slopes: Any, terms: Any) -> Float[Array, "slots rows"]:
        return log_softmax(intercepts[:, None] + slopes @ terms[1:], axis=0)

    def sums(self, terms: Array, responsibilities: Array, weights: Array) -> MembershipSums:
        return MembershipSums(responsibilities @ terms.T, newton.weighted_products(weights, terms))

    def step(self, intercepts: Array, slopes: Array, sums: MembershipSums, active: Array) -> Array:
        """The next intercepts and slopes. Each cluster's weights are scaled to its count, and take a Newton
        step with the others' held still, which overstates the curvature and so does not overshoot."""
        ratio = jnp.where(active, jnp.maximum(sums.observed[:, 0], 1e-100) / sums.information[:, 0, 0], 1)
        information = sums.information * ratio[:, None, None]
        step = newton.at_most(newton.solve(information, sums.observed - information[:, 0]), _LONGEST_STEP)
        following = jnp.column_stack([intercepts + jnp.log(ratio), slopes]) + step
        following = jnp.where(active[:, None], following, 0)
        return jnp.where(active[:, None], following - following.sum(axis=0) / active.sum(), 0)

    def log_prior(self, slopes: Array, active: Array) -> Array:
        """That of the differences from one cluster's slopes, if all are independent normals."""
        k = active.sum()
        own = jnp.where(active[:, None], slopes, 0)
        squares = (own**2).sum() - (own.sum(axis=0) ** 2).sum() / k
        return -0.5 * (
            squares / PRIOR_SPREAD**2
            + self.size * ((k - 1) * np.log(2 * np.pi * PRIOR_SPREAD**2) + jnp.log(k))
        )

    def describe(self, intercepts: np.ndarray, slopes: np.ndarray) -> dict[str, np.ndarray]:
        """Of draws: the weights averaged over the rows, and the log odds against the first cluster."""
        sample, shares = np.asarray(self.sample), np.asarray(self.sample_shares)
        weights = np.empty(intercepts.shape)
        for draws in chunks(len(intercepts), intercepts.shape[1] * len(sample)):
            logits = intercepts[draws, :, None] + np.einsum("dkq,nq->dkn", slopes[draws], sample)
            weights[draws] = np.einsum("dkn,n->dk", np.exp(log_softmax(logits, axis=1)), shares)
        both = np.concatenate([np.nan_to_num(intercepts, neginf=0)[..., None], slopes], axis=-1)
        return {"weights": weights, "membership": self.design.in_own_units(both - both[:, :1])}


def _with_the_moments(terms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A sample of the rows, moved to have their mean and covariance."""

    def root(covariance: np.ndarray, power: float) -> np.ndarray:
        values, axes = np.linalg.eigh(np.atleast_2d(covariance))
        return axes * np.maximum(values, 1e-9) ** power @ axes.T

    sample = terms[np.random.default_rng(0).choice(len(terms), _SAMPLE, p=shares / shares.sum())]
    whitened = (sample - sample.mean(axis=0)) @ root(np.cov(sample.T, ddof=0), -0.5)
    return np.average(terms, axis=0, weights=shares) + whitened @ root(
        np.cov(terms.T, ddof=0, aweights=shares), 0.5
    )
