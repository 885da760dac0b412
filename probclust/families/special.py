"""Special functions and log densities for NumPy or JAX, which XLA can vectorise and differentiate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probclust.data.sparse import row_sums

_STIRLING_SHIFT = 8
_DEBYE_SHIFT = 24
_DEBYE_TERMS = (  # polynomials in t², from the highest power, each to be multiplied by a power of t
    np.array([-5, 3]) / 24,
    np.array([385, -462, 81]) / 1152,
    np.array([-425425, 765765, -369603, 30375]) / 414720,
    np.array([185910725, -446185740, 349922430, -94121676, 4465125]) / 39813120,
)


def namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in jax.tree.leaves(arrays)) else np


def _polynomial(coefficients: Any, x: Any) -> Any:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


def log_gamma(x: Any) -> Any:
    """For x above 0. In JAX by Stirling's series, which is several times faster than `lax.lgamma`."""
    if namespace(x) is np:
        from scipy.special import gammaln

        return gammaln(x)
    z, rising = x + _STIRLING_SHIFT, x
    for step in range(1, _STIRLING_SHIFT):
        rising = rising * (x + step)
    series = _polynomial([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], 1 / (z * z)) / z
    return (z - 0.5) * jnp.log(z) - z + 0.5 * np.log(2 * np.pi) + series - jnp.log(rising)


def derivatives(function: Callable[[Any], Any], x: Any) -> tuple[Any, Any]:
    """The first two of a function that acts on each element by itself."""
    ones = jnp.ones_like(x)
    return jax.jvp(lambda x: jax.jvp(function, (x,), (ones,))[1], (x,), (ones,))


def is_count(x: Any) -> Any:
    return (x >= 0) & (x == namespace(x).floor(x))


def log_choose(trials: Any, x: Any) -> Any:
    return log_gamma(trials + 1.0) - log_gamma(x + 1.0) - log_gamma(trials - x + 1.0)


def log_multinomial(counts: Any) -> Any:
    """The log of each row's multinomial coefficient; minus infinity unless it holds counts."""
    xp = namespace(counts)
    cells = row_sums(
        counts, lambda x: xp.where(x == 0, 0, xp.where(is_count(x), log_gamma(abs(x) + 1.0), np.inf))
    )
    return log_gamma(row_sums(counts, abs) + 1.0) - cells


def log_negative_binomial(x: Any, mean: Any, concentration: Any) -> Any:
    """Without the term -log x!."""
    xp, r = namespace(x, mean, concentration), concentration
    return log_gamma(x + r) - log_gamma(r) - r * xp.log1p(mean / r) + x * xp.log(mean / (mean + r))


def log_student(distance: Any, degrees: Any, cells: Any) -> Any:
    """The log density of a multivariate t at a squared distance, less that of the normal at its mean."""
    half = (degrees + cells) / 2
    constant = log_gamma(half) - log_gamma(degrees / 2) - cells / 2 * jnp.log(degrees / 2)
    return constant - half * jnp.log1p(distance / degrees)


def log_sphere_mean(d: Any, squared_length: Any) -> Any:
    """The log of the mean of exp(v · x) over the unit sphere in d dimensions, given |v|².

    It is the hypergeometric function 0F1(; d/2; |v|²/4), a scaled Bessel function: Debye's expansion at a
    higher order, where that is good to 1e-9 for any argument, and then the recurrence downwards.
    """
    xp = namespace(d, squared_length)

    def debye(order: Any) -> Any:
        root = xp.sqrt(order**2 + squared_length)
        t, series = order / root, 0.0
        for terms in _DEBYE_TERMS[::-1]:
            series = (series + _polynomial(terms, t * t)) / root
        head = log_gamma(order + 1.0) + root - order * xp.log((order + root) / 2)
        return head - xp.log(2 * np.pi * root) / 2 + xp.log1p(series)

    top = d / 2 + _DEBYE_SHIFT
    total = debye(top - 1)
    ratio = xp.exp(total - debye(top))
    for step in range(1, _DEBYE_SHIFT + 1):
        ratio = 1 + squared_length / (4 * (top - step) * (top - step + 1) * ratio)
        total = total + xp.log(ratio)
    return total


def log_sphere_integral(d: Any, squared_length: Any) -> Any:
    """The log of the integral of exp(v · x) over the unit sphere."""
    return np.log(2) + d / 2 * np.log(np.pi) - log_gamma(d / 2) + log_sphere_mean(d, squared_length)


def log_von_mises_fisher(natural: Any, rows: Any, observed: Any) -> Any:
    """Clusters x rows. A whole row is scaled to length 1; one with gaps, held as 0, is assumed to be."""
    xp, squares = namespace(natural, rows), (rows * rows).sum(axis=1)
    normaliser = log_sphere_integral(rows.shape[1], (natural * natural).sum(axis=1, keepdims=True))
    whole = natural @ rows.T / xp.sqrt(xp.where(squares > 0, squares, 1))
    if observed is None:
        return whole - normaliser
    missing, left = xp.maximum((~observed).sum(axis=1), 1), xp.maximum(1 - squares, 1e-12)
    hidden = log_sphere_integral(missing, natural**2 @ ~observed.T * left) + (missing / 2 - 1) * xp.log(left)
    return xp.where(observed.all(axis=1), whole, natural @ rows.T + hidden) - normaliser
