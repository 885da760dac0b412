"""Parameter rules for counts under Dirichlet priors. The simplex is axis 1; a prior of 0 is no level."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array

from probclust.families.noise import log_gamma_draws
from probclust.families.special import log_gamma, namespace

_STILL = 1e-6  # a count this small has no direction worth following


def digamma(x: Array) -> Array:
    return jax.jvp(log_gamma, (x,), (jnp.ones_like(x),))[1]


def ahead(counts: Array, before: Array, momentum: Any) -> Array:
    """Rows of counts, further along their last move in logs, with the same totals."""
    moved = counts * jnp.exp(momentum.astype(counts.dtype) * jnp.log((counts + _STILL) / (before + _STILL)))
    totals = counts.sum(axis=1, keepdims=True), moved.sum(axis=1, keepdims=True)
    return moved * (totals[0] / jnp.maximum(totals[1], jnp.finfo(counts.dtype).tiny))


def log_shares(rule: str, counts: Array, prior: Array) -> tuple[Array, Array]:
    """The mode's logs with its log prior but for a constant, or the expected logs with minus the KL.

    The mode is that of the log odds, which exists however small the prior.
    """
    exists = prior > 0
    posterior = jnp.where(exists, counts + prior, 1)
    totals = jnp.where(exists, posterior, 0).sum(axis=1, keepdims=True)
    if rule == "maximise":
        logs = jnp.log(posterior / totals)
        return jnp.where(exists, logs, -np.inf), (prior * logs).sum(axis=1)
    logs = digamma(posterior) - digamma(totals)
    by_level = jnp.where(
        exists, log_gamma(posterior) - log_gamma(jnp.where(exists, prior, 1)) - counts * logs, 0
    )
    terms = by_level.sum(axis=1) + log_gamma(prior.sum(axis=1)) - log_gamma(totals[:, 0])
    return jnp.where(exists, logs, -np.inf), terms


def draw_log_shares(key: Array, counts: Array, prior: Array) -> Array:
    shapes = jnp.where(prior > 0, counts + prior, 1).astype(counts.dtype)
    logs = jnp.where(prior > 0, log_gamma_draws(key, shapes), -np.inf)
    return logs - logsumexp(logs, axis=1, keepdims=True)


def scaled(logs: Array, dtype: Any) -> tuple[Array, Array]:
    """Rows of factors whose largest is 1, so that products do not underflow; and the logs taken out."""
    peaks = jnp.nan_to_num(logs.max(axis=1), neginf=0)
    return jnp.exp((logs - peaks[:, None]).astype(dtype)), peaks


def tables(counts: Array, prior: Any, variances: Array | None = None) -> Array:
    """How many of each expected count the prior accounts for: Minka's (2000) fixed point adds these up.

    Taking the expected counts for real ones would double the prior. So each is a Poisson variable, or with
    `variances` a negative binomial one, whose zero is treated apart (Teh, Kurihara and Welling 2008).
    """
    counts, prior = counts + _STILL**2, jnp.maximum(prior, _STILL).astype(counts.dtype)
    if variances is None:
        some, spread = -jnp.expm1(-counts), jnp.zeros((), counts.dtype)
    else:
        excess = jnp.maximum(variances / counts - 1, -0.9999)
        excess = jnp.where(jnp.abs(excess) < 1e-4, 1e-4, excess)
        some = jnp.minimum(-jnp.expm1(-counts * jnp.log1p(excess) / excess), counts)
        among_some = jnp.maximum(variances / some + (counts / some) ** 2 * (some - 1), 0)
        spread = jnp.log1p(among_some / (prior + counts / some) ** 2) / 2
    return some * (1 + prior * jnp.maximum(digamma(prior + counts / some) - digamma(prior + 1) - spread, 0))


def with_feedback(variances: Array, counts: Array, prior: Array) -> Array:
    """The variances of counts whose labels pull on each other, from those of independent ones."""
    posterior = counts + prior.astype(counts.dtype)
    room = posterior * (1 - posterior / posterior.sum(axis=1, keepdims=True))
    return variances / (1 - jnp.clip(variances / (room + _STILL**2), 0, 0.999))


def exposure(totals: Array, prior_total: Any) -> Array:
    """What `tables` would add up to for each unit of prior."""
    return digamma(totals + prior_total) - digamma(prior_total)


def better_prior(prior: Any, tables: Any, exposure: Any, free: Any) -> Any:
    """Minka's step, lengthened for a strong prior, about which each of the `free` numbers says little."""
    xp = namespace(prior, tables)
    length = xp.maximum(tables / (free + _STILL), 1)
    return prior * xp.exp(
        xp.clip(length * xp.log((tables + 1e-300) / (prior * exposure + 1e-300)), -0.3, 0.3)
    )


def warped(free: Array, prior: Array) -> tuple[Array, Array]:
    """The logs of Gamma(prior) variables, and the log density of `free`.

    Under a small prior such a log's left tail is a hundred times its right one. The warp shortens it.
    """
    logs = free - jnp.exp(-free)
    density = jnp.where(prior > 0, prior * logs - jnp.exp(logs) + jax.nn.softplus(-free), -(free**2) / 2)
    return jnp.where(prior > 0, logs, -np.inf), density.sum()


def warped_guess(counts: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spread of what `warped` takes, given the counts."""
    from scipy.special import polygamma, psi, wrightomega

    shapes = np.where(prior > 0, counts + prior, 1)
    stretch = wrightomega(-psi(shapes))
    return psi(shapes) + stretch, np.sqrt(polygamma(1, shapes)) / (1 + stretch)
